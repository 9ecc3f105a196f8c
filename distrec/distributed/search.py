"""Which trial Tune runs next: one that was cut short, the untuned job, or a searcher's draw."""

import math
import time
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python
from ray.tune.search import BasicVariantGenerator, Searcher
from ray.tune.search.optuna import OptunaSearch
from ray.tune.search.variant_generator import generate_variants

from distrec.distributed.space import Draws, Space
from distrec.errors import DistrecError, require
from distrec.runs.sweep import Ledger, Trial
from distrec.settings.sweep import Search

optuna = require("optuna", "ray")
_TRIALS = 20
_RANDOM_FIRST = 5  # the trials that TPE draws blindly


class SweepSearcher(Searcher):
    """Goes on from the trials in the ledger. `given` is the user's own searcher, if any."""

    def __init__(self, ledger: Ledger, space: Space, search: Search, given: Any = None) -> None:
        super().__init__(ledger.metric, "min" if ledger.sign > 0 else "max")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.ledger, self.space, self.search = ledger, space, search
        self.unfinished = [trial for trial in ledger.trials.values() if trial.status == "running"]
        self.deadline = time.monotonic() + (search.seconds or math.inf)
        self.grid = space.grid()
        self.limit = search.trials or (len(self.grid) + 1 if space.crossed else _TRIALS)
        if len(space.crossed) == len(space.axes):
            self.limit = min(self.limit, len(self.grid) + 1)
        self.plain = bool(space.crossed) or isinstance(given, BasicVariantGenerator)
        self.given = None if isinstance(given, BasicVariantGenerator | None) else given
        self.drawn: set[str] = set()  # Tune's ids of the trials that `given` drew
        if self.given and (self.plain or not isinstance(given, Searcher)):
            raise DistrecError("search_alg must be a ray.tune.search.Searcher, and takes no grid.")
        if not self.plain:
            self._informed(self.given or OptunaSearch())  # or refuse the space, before any trial

    @property
    def remaining(self) -> int:
        return len(self.unfinished) + max(0, self.limit - len(self.ledger.trials))

    @property
    def is_blind(self) -> bool:
        """Whether trials may as well be drawn all at once."""
        learns = self.given or (self.search.algorithm == "optuna" and not self.plain)
        return not (learns or self.search.seconds)

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        number = len(self.ledger.trials)
        if not self.remaining or (number and time.monotonic() > self.deadline):
            return Searcher.FINISHED
        if self.unfinished:
            trial = self.unfinished.pop(0)
        elif not number:
            trial = Trial(number=0, settings=self.space.untuned, draws=self.space.untuned_draws())
        elif isinstance(draws := self._draw(number, trial_id), dict):
            draws = to_jsonable_python(draws, fallback=lambda array: array.tolist())
            trial = Trial(number=number, settings=self.space.settings(draws), draws=draws)
        else:
            return draws
        self.ledger.record(trial)
        return {"trial": trial.number, **trial.settings}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if self.given and trial_id in self.drawn:
            self.given.on_trial_result(trial_id, result)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if self.given and trial_id in self.drawn:
            self.given.on_trial_complete(trial_id, result, error)
        elif self.given and result:
            self._tell(self.given, self.ledger.trials[result["trial"]])

    def save(self, checkpoint_path: str) -> None:
        """The sweep's folder holds its state."""

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def _draw(self, number: int, trial_id: str) -> Draws | str | None:
        """Seeded by the number, so that a resumed sweep draws as an undisturbed one would."""
        seed = (self.search.seed + 7919 * number) % 2**32
        if self.plain:
            axes = self.space.domains() | self.grid[(number - 1) % len(self.grid)]
            return next(generate_variants(axes, random_state=seed))[1]
        if self.given:
            self.drawn.add(trial_id)
            return self.given.suggest(trial_id)
        blind = self.limit if self.search.algorithm == "random" else _RANDOM_FIRST
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=blind)
        return self._informed(OptunaSearch(sampler=sampler)).suggest(trial_id)

    def _informed(self, searcher: Searcher) -> Searcher:
        name = type(searcher).__name__
        try:
            taken = searcher.set_search_properties(self.metric, self.mode, self.space.domains())
        except ValueError as error:
            raise DistrecError(
                f"{name} cannot search this space: {error}. Give another search_alg, such as "
                "ray.tune.search.BasicVariantGenerator()."
            ) from error
        if not taken:
            raise DistrecError(f"{name} has a space or a metric of its own. Leave those out.")
        for trial in self.ledger.trials.values():
            if trial.status != "running":
                self._tell(searcher, trial)
        return searcher

    def _tell(self, searcher: Searcher, trial: Trial) -> None:
        """Not every searcher can be told, and the untuned job may lie outside the space."""
        sound = trial.score is not None and trial.status != "diverged"
        with suppress(NotImplementedError, ValueError):
            score = trial.score if sound else self.ledger.sign * math.inf
            searcher.add_evaluated_point(trial.draws, score)
