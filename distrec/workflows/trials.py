"""One trial of a sweep, on the node that runs it."""

from dataclasses import dataclass

from distrec import storage
from distrec.data.dataset import Dataset
from distrec.distributed.tune import Report
from distrec.errors import DistrecError, DivergedError
from distrec.progress import Progress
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
from distrec.workflows.train import claim, execute, memory_here, train


@dataclass(frozen=True)
class Trials:
    """What every trial shares. It travels to the node that runs one."""

    sweep: Sweep
    dataset: Dataset
    request: Request
    compute: Compute
    keep: bool

    def job(self, trial: Trial) -> Job:
        request = Request.of(self.request.tree(), trial.settings)
        return defaults.choose_job(request, self.dataset, memory_here(self.compute))

    def run(self, trial: Trial, report: Report) -> None:
        metric, run = self.sweep.describe()["metric"], self.sweep.trial_run(trial.number)
        sign, key = loss_sign(metric), f"valid_{metric}"
        records = {record["epoch"]: record for record in read_records(run.metrics)}

        def observe(event: Status | str) -> None:
            if isinstance(event, str) or not event.record:
                return
            records[event.record["epoch"]] = event.record
            trial.epochs, trial.seconds = len(records), sum(r["seconds"] for r in records.values())
            if key in event.record:
                best = min((r for r in records.values() if key in r), key=lambda r: sign * r[key])
                trial.score, trial.best_epoch = best[key], best["epoch"]
                self.sweep.record(trial)
                if event.record["epoch"] < epochs:  # there is nothing left to save after the last
                    report(event.record["epoch"] / epochs, sign * best[key])

        trial = self.sweep.trial(trial.number)
        try:
            (member,) = (job := self.job(trial)).main.values()
            epochs = member.train.epochs - put_back_epochs(member.train)
            storage.write_json(run.plan, {"format": FORMAT, "job": member.tree()})
            execute(job, self.dataset, run, self.compute, Controls(observe), trial=True)
            if self.keep:
                self.finish(trial, self.sweep.kept_run(trial.number))
            trial.status = "finished"
        except DivergedError:
            trial.status = "diverged"
        except DistrecError as error:
            trial.status, trial.problem = "failed", str(error)
        self.sweep.record(trial)

    def finish(self, trial: Trial, run: Run) -> None:
        """Make a run of a trial. It goes on from the trial's checkpoint, to put validation back."""
        job, source = self.job(trial), self.sweep.trial_run(trial.number)
        request, name = Request.of(job.tree()), next(iter(job.main))
        if not run.plan.exists():
            claim(run, self.dataset, request, self.compute, None)
            storage.copy(source.metrics, run.metrics)
            for file in sorted(storage.contents(source.member(name).folder), key=str, reverse=True):
                storage.copy(file, run.member(name).folder / file.name)
        train(
            self.dataset.folder,
            run.folder,
            request,
            {},
            self.compute if self.compute.workers else Compute(device=self.compute.device),
            Progress(quiet=True),
        )
