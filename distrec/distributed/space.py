"""A sweep's space in Ray Tune's terms. A *draw* is what a searcher picks along an axis."""

import itertools
from dataclasses import dataclass
from typing import Any

from ray import tune
from ray.tune.search.sample import Categorical, Domain, Float, Integer

from distrec.settings.sweep import Axis

Draws = dict[str, Any]


@dataclass(frozen=True)
class Space:
    """An axis is a sweep file's, or else one of Ray's domains, whose draws are its values.

    A list is drawn by index, and `times` by its factor. `crossed` names the lists of a grid.
    """

    axes: dict[str, Axis | Domain]
    crossed: list[str]
    untuned: dict[str, Any]

    def domains(self) -> dict[str, Domain]:
        return {key: _domain(axis) for key, axis in self.axes.items()}

    def grid(self) -> list[Draws]:
        """Every combination along the crossed axes, but for the untuned job."""
        lists = (range(len(self.axes[key].choice or [])) for key in self.crossed)
        points = (dict(zip(self.crossed, each, strict=True)) for each in itertools.product(*lists))
        return [point for point in points if self.settings(point) != self.untuned]

    def settings(self, draws: Draws) -> dict[str, Any]:
        return {key: self._value(key, draws[key]) for key in self.axes if key in draws}

    def untuned_draws(self) -> Draws:
        """Where the untuned job lies in the space, along the axes that it lies on."""
        draws = {}
        for key, axis in self.axes.items():
            domain, draw = _domain(axis), self.untuned[key]
            if isinstance(axis, Axis) and axis.choice:
                draw = axis.choice.index(draw) if draw in axis.choice else None
            elif isinstance(axis, Axis) and axis.times:
                draw = 1.0
            in_range = isinstance(domain, Float | Integer) and isinstance(draw, int | float)
            if (in_range or isinstance(domain, Categorical)) and domain.is_valid(draw):
                draws[key] = draw
        return draws

    def describe(self) -> dict[str, Any]:
        return {key: _described(axis) for key, axis in self.axes.items()}

    def _value(self, key: str, draw: Any) -> Any:
        axis, untuned = self.axes[key], self.untuned[key]
        if not isinstance(axis, Axis):
            return draw
        if axis.choice:
            return axis.choice[draw]
        return _scaled(untuned, draw) if axis.times else _rounded(draw)


def _scaled(value: Any, factor: float) -> Any:
    if isinstance(value, list):
        return [_scaled(each, factor) for each in value]
    return max(1, round(value * factor)) if isinstance(value, int) else _rounded(value * factor)


def _rounded(number: float) -> float:
    return float(f"{number:.3g}") if isinstance(number, float) else number


def _domain(axis: Axis | Domain) -> Domain:
    if not isinstance(axis, Axis):
        return axis
    if axis.choice:
        return tune.choice(range(len(axis.choice)))
    if axis.integer:
        return tune.randint(axis.integer[0], axis.integer[1] + 1)
    if axis.uniform:
        return tune.uniform(*axis.uniform)
    return tune.loguniform(*axis.log or axis.times or ())


def _described(axis: Axis | Domain) -> dict[str, Any]:
    if isinstance(axis, Axis):
        return axis.model_dump(mode="json", exclude_none=True)
    sampler = axis.get_sampler()
    steps = f" in steps of {sampler.q}" if hasattr(sampler, "q") else ""
    kind = type(getattr(sampler, "sampler", sampler)).__name__.strip("_")
    return {"ray": f"{type(axis).__name__} {kind} {axis.domain_str}{steps}"}
