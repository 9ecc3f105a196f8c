"""Ray Tune: schedules a sweep's trials on the cluster, and stops those that fall behind."""

import io
import logging
import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NamedTuple

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining, TrialScheduler

from distrec.distributed.cluster import environment
from distrec.distributed.controller import last_line
from distrec.distributed.placement import Placement, capacity
from distrec.distributed.private import has_autoscaler
from distrec.distributed.search import SweepSearcher
from distrec.errors import DistrecError
from distrec.runs.sweep import Trial
from distrec.settings.compute import Compute

Report = Callable[[Trial, float], None]
"""Takes a trial as it stands, and the share of it that is done."""
_TICKS = 1000  # a whole trial's `progress`
_GROWING_TRIALS = 8  # at once on a cluster that can grow, for a search that learns as it goes
# Each of these would cost a trial more than it gives: distrec keeps its own logs and state.
_LEAN = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}


class Own(NamedTuple):
    """Ray's objects that the user gives from Python."""

    search_alg: Any = None
    scheduler: Any = None
    callbacks: Sequence[Any] = ()

    def check(self) -> None:
        scheduler = self.scheduler
        if not isinstance(scheduler, TrialScheduler | None):
            raise DistrecError("scheduler must be a ray.tune.schedulers.TrialScheduler.")
        if isinstance(scheduler, PopulationBasedTraining):
            raise DistrecError(
                "A trial keeps its settings, so population-based training cannot run."
            )
        if not all(isinstance(each, tune.Callback) for each in self.callbacks):
            raise DistrecError("A sweep's callbacks must be instances of ray.tune.Callback.")


def run_trials(
    searcher: SweepSearcher,
    run: Callable[[Trial, Report], None],
    each: Placement,
    compute: Compute,
    own: Own,
    ended: Callable[[Trial], None],
) -> None:
    """`each` is what a trial takes. With workers, it drives a Ray Train job that takes that."""
    search, metric = searcher.search, searcher.metric

    def trainable(config: dict[str, Any]) -> None:
        def report(trial: Trial, done: float) -> None:
            score = math.nan if trial.score is None else trial.score
            about = trial.model_dump(exclude={"number", "settings", "draws", "score"})
            progress = round(done * _TICKS)
            tune.report({"trial": trial.number, metric: score, "progress": progress, **about})

        torch.set_num_threads(each.cpus)
        settings = {key: value for key, value in config.items() if key != "trial"}
        run(Trial(number=config["trial"], settings=settings), report)

    asha = ASHAScheduler(
        time_attr="progress",
        max_t=_TICKS + 1,
        grace_period=max(1, round(search.grace * _TICKS)),
        reduction_factor=search.reduction,
    )
    wanted = searcher.remaining if searcher.is_blind and not compute.workers else _GROWING_TRIALS
    at_once = search.concurrency or max(capacity(each), wanted if has_autoscaler() else 1)
    reserved = {"memory": 1} if compute.workers else each.resources  # Tune wants something
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with (
        tempfile.TemporaryDirectory(prefix="distrec-") as scratch,
        environment(_LEAN),
        redirect_stdout(io.StringIO()),  # Tune prints even when it is told to be silent
    ):
        tune.Tuner(
            tune.with_resources(trainable, {"CPU": 0} | reserved),
            tune_config=tune.TuneConfig(
                metric=metric,
                mode=searcher.mode,
                search_alg=searcher,
                scheduler=own.scheduler or (asha if search.asha else None),
                num_samples=searcher.remaining,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_name_creator=lambda trial: f"trial-{trial.config['trial']}",
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Recorder(searcher, ended), *own.callbacks],
                failure_config=tune.FailureConfig(max_failures=compute.restarts),
            ),
        ).fit()


class _Recorder(tune.Callback):
    """Copies Tune's results to the sweep's folder."""

    def __init__(self, searcher: SweepSearcher, ended: Callable[[Trial], None]) -> None:
        self.ledger, self.ended = searcher.ledger, ended

    def on_trial_result(self, trial: Any, result: dict[str, Any], **info: Any) -> None:
        score = result[self.ledger.metric]
        known = {name: result[name] for name in Trial.model_fields if name in result}
        self._update(trial, **known, score=None if math.isnan(score) else score)

    def on_trial_complete(self, trial: Any, **info: Any) -> None:
        status = self.ledger.trials[trial.config["trial"]].status
        self.ended(self._update(trial, status="stopped" if status == "running" else status))

    def on_trial_error(self, trial: Any, **info: Any) -> None:
        """A trial that could not reach its store stays running, for the next command to resume."""
        error = trial.get_error()
        status = "running" if isinstance(getattr(error, "cause", None), OSError) else "failed"
        self.ended(self._update(trial, status=status, problem=last_line(error)))

    def _update(self, trial: Any, **changes: Any) -> Trial:
        return self.ledger.record(
            self.ledger.trials[trial.config["trial"]].model_copy(update=changes)
        )

    def __getstate__(self) -> dict[str, Any]:
        return {}
