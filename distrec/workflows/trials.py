"""One trial of a sweep, on the node that runs it."""

from dataclasses import dataclass

from distrec import storage
from distrec.data.dataset import MANIFEST, Dataset
from distrec.distributed.cluster import check_visible_here
from distrec.distributed.controller import last_line, would_recur
from distrec.distributed.tune import Report
from distrec.errors import DistrecError, DivergedError
from distrec.runs.run import Run, read_records
from distrec.runs.sweep import FORMAT, Sweep, Trial
from distrec.scoring.metrics import loss_sign
from distrec.settings.compute import Compute
from distrec.settings.request import Request
from distrec.training.job import Job
from distrec.training.loop import Controls
from distrec.training.schedule import put_back_epochs
from distrec.training.status import Status
from distrec.workflows import defaults
from distrec.workflows.train import Room, claim, complete, execute


@dataclass(frozen=True)
class Trials:
    """What every trial shares. It travels to the node that runs one."""

    sweep: Sweep
    dataset: Dataset
    request: Request
    compute: Compute
    room: Room
    keep: bool

    def job(self, trial: Trial) -> Job:
        """One that has begun keeps its defaults, which may differ on other nodes."""
        plan = self.sweep.trial_run(trial.number).plan
        begun = storage.read_manifest(plan, FORMAT)["job"] if plan.exists() else {}
        request = Request.of(self.request.tree(), trial.settings, begun)
        return defaults.choose_job(request, self.dataset, *self.room)

    def run(self, trial: Trial, report: Report) -> None:
        """Raises only what may pass, for Tune to retry."""
        try:
            check_visible_here([self.dataset.folder / MANIFEST, self.sweep.description])
            self._train(trial, report)
            if self.keep:
                self.finish(trial, self.sweep.kept_run(trial.number))
            trial.status = "finished"
        except DivergedError:
            trial.status = "diverged"
        except DistrecError as error:
            trial.status, trial.problem = "failed", str(error)
        except Exception as error:
            if not would_recur(error):
                raise
            trial.status, trial.problem = "failed", f"{type(error).__name__}: {last_line(error)}"
        report(trial, 1)

    def finish(self, trial: Trial, run: Run) -> None:
        """Make a run of a trial. It goes on from the trial's checkpoint, to put validation back."""
        job, source = self.job(trial), self.sweep.trial_run(trial.number)
        if not run.plan.exists():
            claim(run, self.dataset, Request.of(job.tree()), self.room, None)
            storage.copy(source.metrics, run.metrics)
            member = source.member(name := next(iter(job.main))).folder
            files = [file for file in member.rglob("[!.]*") if file.is_file()]
            for file in sorted(files, key=lambda file: file.name == "checkpoint.json"):
                storage.copy(file, run.member(name).folder / str(file.relative_to(member)))
        if not run.is_finished:
            complete(job, self.dataset, run, self.compute, self.room, Controls())

    def _train(self, trial: Trial, report: Report) -> None:
        metric, run = self.sweep.describe()["metric"], self.sweep.trial_run(trial.number)
        sign, key = loss_sign(metric), f"valid_{metric}"
        (member,) = (job := self.job(trial)).main.values()
        epochs = member.train.epochs - put_back_epochs(member.train)
        records = {record["epoch"]: record for record in read_records(run.metrics)}

        def sum_up() -> None:
            trial.epochs, trial.seconds = len(records), sum(r["seconds"] for r in records.values())
            if judged := [record for record in records.values() if key in record]:
                best = min(judged, key=lambda record: sign * record[key])
                trial.score, trial.best_epoch = best[key], best["epoch"]

        def observe(event: Status | str) -> None:
            if isinstance(event, Status) and (record := event.record):
                records[record["epoch"]] = record
                sum_up()
                if key in record and record["epoch"] < epochs:  # the last is too late to stop at
                    report(trial, record["epoch"] / epochs)

        if not run.plan.exists():
            storage.write_json(run.plan, {"format": FORMAT, "job": member.tree()})
        execute(job, self.dataset, run, self.compute, self.room, Controls(observe), trial=True)
        records |= {record["epoch"]: record for record in read_records(run.metrics)}
        sum_up()
