"""Ray Tune: schedules a sweep's trials on the cluster, and stops those that fall behind."""

import io
import logging
import os
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any, Protocol
from unittest.mock import patch

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from distrec.distributed.placement import Placement
from distrec.settings.sweep import Search

Report = Callable[[float, float], None]
"""Takes the share of a trial that is done, and its best figure so far, where lower is better."""
_TICKS = 1000  # ASHA counts a trial's progress in these
# Each of these would cost a trial more than it gives: distrec keeps its own logs and state.
_LEAN = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}


class Proposer(Protocol):
    def propose(self) -> Any | None:
        """The next trial, or None when there are no more."""

    def settle(self, trial: Any, failure: str | None) -> None:
        """Is told that a trial has ended, and why if it crashed."""


def run_trials(
    proposer: Proposer,
    run: Callable[[Any, Report], None],
    search: Search,
    each: Placement,
    concurrency: int,
) -> None:
    """A trial with no CPUs drives a Ray Train job. Tune needs it to reserve something."""

    def trainable(config: dict[str, Any]) -> None:
        def report(done: float, loss: float) -> None:
            tune.report({"ticks": round(done * _TICKS), "loss": loss})

        torch.set_num_threads(max(each.cpus, 1))
        run(config["trial"](), report)

    scheduler = ASHAScheduler(
        time_attr="ticks",
        max_t=_TICKS + 1,
        grace_period=max(1, round(search.grace * _TICKS)),
        reduction_factor=search.reduction,
    )
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    searcher = _Proposals(proposer, concurrency)
    with (
        tempfile.TemporaryDirectory(prefix="distrec-") as scratch,
        patch.dict(os.environ, _LEAN),
        redirect_stdout(io.StringIO()),  # Tune prints even when it is told to be silent
    ):
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": each.cpus, "gpu": each.gpus, "memory": 1}),
            tune_config=tune.TuneConfig(
                metric="loss",
                mode="min",
                search_alg=searcher,
                scheduler=scheduler if search.asha else None,
                num_samples=-1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[_Endings(searcher)],
                failure_config=tune.FailureConfig(max_failures=2),
            ),
        ).fit()


class _Proposals(Searcher):
    def __init__(self, proposer: Proposer, concurrency: int) -> None:
        super().__init__("loss", "min")
        self.proposer, self.concurrency = proposer, concurrency
        self.live: dict[str, Any] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if len(self.live) >= self.concurrency:
            return None
        if (trial := self.proposer.propose()) is None:
            return Searcher.FINISHED
        self.live[trial_id] = trial
        return {"trial": lambda: trial}  # wrapped, so that Tune leaves its contents alone

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Endings` does this, since it is also told the error."""

    def save(self, checkpoint_path: str) -> None:
        """The sweep's folder holds its state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Endings(tune.Callback):
    def __init__(self, searcher: _Proposals) -> None:
        self.searcher = searcher

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.searcher.proposer.settle(self.searcher.live.pop(trial.trial_id), None)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        cause = str(trial.get_error()).strip().splitlines()[-1]
        self.searcher.proposer.settle(self.searcher.live.pop(trial.trial_id), cause)

    def __getstate__(self) -> dict[str, Any]:
        return {}
