"""Which settings a sweep tries next, given the trials so far."""

import itertools
import math
import time
from typing import Any

from distrec import storage
from distrec.errors import require
from distrec.progress import Progress
from distrec.runs.sweep import Sweep, Trial
from distrec.scoring.metrics import loss_sign
from distrec.settings.sweep import Axis, Search

optuna = require("optuna", "ray")
_TRIALS = 20
_RANDOM_FIRST = 5  # the trials that TPE draws blindly


class Proposer:
    """Trial 0 is the untuned job. Trials that a killed sweep left running go first."""

    def __init__(
        self,
        sweep: Sweep,
        space: dict[str, Axis],
        search: Search,
        untuned: dict[str, Any],
        progress: Progress,
    ) -> None:
        self.sweep, self.space, self.search, self.progress = sweep, space, search, progress
        self.untuned = {key: untuned.get(key, {}) for key in space}
        self.metric = sweep.describe()["metric"]
        self.sign = loss_sign(self.metric)
        self.trials = {trial.number: trial for trial in sweep.trials()}
        self.unfinished = [t for t in self.trials.values() if t.status == "running"]
        self.deadline = time.monotonic() + (search.seconds or math.inf)
        self.limit = search.trials or _TRIALS
        if search.algorithm == "grid":
            points = itertools.product(*(range(len(axis.choice or [])) for axis in space.values()))
            draws = (dict(zip(space, point, strict=True)) for point in points)
            self.grid = [each for each in draws if self._settings(each) != self.untuned]
            self.limit = min(search.trials or len(self.grid) + 1, len(self.grid) + 1)
        optuna.logging.set_verbosity(optuna.logging.ERROR)

    @property
    def has_more(self) -> bool:
        return bool(self.unfinished) or len(self.trials) < self.limit

    def propose(self) -> Trial | None:
        if not self.has_more or (self.trials and time.monotonic() > self.deadline):
            return None
        if self.unfinished:
            return self.unfinished.pop(0)
        number = len(self.trials)
        trial = Trial(number=0, settings=self.untuned, draws=self._untuned_draws())
        if number:
            draws = self.grid[number - 1] if self.search.algorithm == "grid" else self._draw(number)
            trial = Trial(number=number, settings=self._settings(draws), draws=draws)
        self.sweep.record(trial)
        self.trials[number] = trial
        return trial

    def settle(self, trial: Trial, failure: str | None) -> None:
        trial = self.trials[trial.number] = self.sweep.trial(trial.number)
        if trial.status == "running":
            trial.status, trial.problem = ("failed", failure) if failure else ("stopped", "")
            self.sweep.record(trial)
        figure = "" if trial.score is None else f", {self.metric} {trial.score:.4f}"
        self.progress.note(
            f"Trial {trial.number} ({self.limit} in all) {trial.status} after {trial.epochs} "
            f"epoch(s){figure}. {trial.problem}".strip()
        )
        # Only the leader's checkpoint is of further use.
        leader = self.sweep.leader(self.trials.values())
        for each in [trial, *(t for t in self.trials.values() if t.status == "finished")]:
            if each is not leader:
                storage.remove(self.sweep.trial_run(each.number).folder / "members")

    def _draw(self, number: int) -> dict[str, Any]:
        ranges = {key: _distribution(axis) for key, axis in self.space.items()}
        seed = (self.search.seed + 7919 * number) % 2**32
        blind = self.limit if self.search.algorithm == "random" else _RANDOM_FIRST
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=blind)
        )
        for trial in self.trials.values():
            if trial.status != "running":
                sound = trial.score is not None and trial.status != "diverged"
                value = self.sign * (trial.score or 0) if sound else math.inf
                known = {key: ranges[key] for key in trial.draws}
                study.add_trial(
                    optuna.trial.create_trial(params=trial.draws, distributions=known, value=value)
                )
        return dict(study.ask(ranges).params)

    def _settings(self, draws: dict[str, Any]) -> dict[str, Any]:
        settings = {}
        for key, axis in self.space.items():
            value = axis.choice[draws[key]] if axis.choice else draws[key]
            if axis.times:
                value *= self.untuned[key]
                value = max(1, round(value)) if isinstance(self.untuned[key], int) else value
            settings[key] = (
                float(f"{value:.3g}") if isinstance(value, float) and not axis.choice else value
            )
        return settings

    def _untuned_draws(self) -> dict[str, Any]:
        """Where the untuned job lies in the space, along the axes that it lies on."""
        draws: dict[str, Any] = {}
        for key, axis in self.space.items():
            value = 1.0 if axis.times else self.untuned[key]
            low, high = axis.uniform or axis.log or axis.integer or axis.times or (1, 0)
            if axis.choice and value in axis.choice:
                draws[key] = axis.choice.index(value)
            elif isinstance(value, int | float) and low <= value <= high:
                draws[key] = value
        return draws


def _distribution(axis: Axis) -> Any:
    if axis.choice:
        return optuna.distributions.CategoricalDistribution(range(len(axis.choice)))
    if axis.integer:
        return optuna.distributions.IntDistribution(*axis.integer)
    bounds = axis.uniform or axis.log or axis.times or ()
    return optuna.distributions.FloatDistribution(*bounds, log=not axis.uniform)
