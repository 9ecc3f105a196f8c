"""Ray's callbacks for one run. Its loggers, such as MLflow's, are written for Tune's trials."""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ray import tune
from ray.train import UserCallback

from distrec.errors import DistrecError
from distrec.training.loop import Controls
from distrec.training.status import Status


def sorted_by_kind(callbacks: Sequence[Any]) -> tuple[list[UserCallback], list[tune.Callback]]:
    """Those of Ray Train, and those of Tune."""
    for each in callbacks:
        if not isinstance(each, UserCallback | tune.Callback):
            raise DistrecError(
                f"{each!r} is no callback. Give a ray.train.UserCallback or a ray.tune.Callback."
            )
    trains = [each for each in callbacks if isinstance(each, UserCallback)]
    return trains, [each for each in callbacks if each not in trains]


@dataclass(eq=False)
class _OnlyTrial:
    """What Tune's loggers read of a trial."""

    trial_id: str
    config: dict[str, Any]
    local_path: str
    checkpoint = None
    experiment_dir_name = "distrec"

    @property
    def evaluated_params(self) -> dict[str, Any]:
        return self.config

    def init_local_path(self) -> None:
        """It exists already."""

    def __str__(self) -> str:
        return self.trial_id


@contextmanager
def as_trial(
    loggers: Sequence[tune.Callback], name: str, settings: dict[str, Any], controls: Controls
) -> Iterator[Controls]:
    """Controls that also show each epoch to the loggers, as the result of a trial."""
    epochs = itertools.count(1)

    def tell(hook: str, **more: Any) -> None:
        for logger in loggers:
            getattr(logger, hook)(iteration=0, trials=[trial], trial=trial, **more)

    def observe(event: Status | str) -> None:
        controls.observe(event)
        if isinstance(event, Status) and event.record:
            tell("on_trial_result", result=event.record | {"training_iteration": next(epochs)})

    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch:
        trial, ending = _OnlyTrial(name, settings, scratch), "on_trial_error"
        for logger in loggers:
            logger.setup()
        tell("on_trial_start")
        try:
            yield replace(controls, observe=observe)
            ending = "on_trial_complete"
        finally:
            tell(ending)
            for logger in loggers:
                logger.on_experiment_end(trials=[trial])
