"""A sweep file: a job, a `space` of settings to vary, and how to `search` it."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from distrec.errors import DistrecError
from distrec.settings.base import Settings
from distrec.settings.job import METRIC


class Search(Settings):
    used_with = dict.fromkeys(["grace", "reduction"], ("asha", True))

    algorithm: Literal["optuna", "random", "grid"] = "optuna"
    """Optuna's TPE, random draws, or every combination of the listed values."""
    metric: str | None = Field(None, pattern=METRIC)
    """The validation metric that ranks trials: by default rmse, or ndcg@100 for ranking."""
    trials: PositiveInt | None = None
    """The most trials, the first being the untuned job. By default 20, or the whole grid."""
    seconds: PositiveFloat | None = None
    """Start no trial after this long."""
    concurrency: PositiveInt | None = None
    """The most trials at once. By default what fits, and more on a cluster that can grow."""
    asha: bool = False
    """Stop trials that fall behind."""
    grace: float = Field(0.17, gt=0, le=1)
    """The share of its epochs that a trial trains for before ASHA may stop it."""
    reduction: float = Field(3.0, gt=1)
    """ASHA keeps one in this many trials at each rung."""
    keep: bool = False
    """Finish every trial as a run in `runs/`, to evaluate or report on."""
    cpus: PositiveInt = 1
    """The CPUs of a trial, or of each of its workers."""
    gpus: float = Field(1.0, gt=0, le=1)
    """The share of a GPU that a one-process trial takes, where there are GPUs."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of the search."""


class Axis(Settings):
    """The values of one setting. A plain list stands for `choice`.

    The setting may be a whole group, such as `model`, with a list of alternatives to lay over it.
    """

    choice: list[Any] | None = Field(None, min_length=1)
    """One of these values."""
    uniform: tuple[float, float] | None = None
    """A number in this range."""
    log: tuple[PositiveFloat, PositiveFloat] | None = None
    """A number in this range, with each factor of ten as likely as another."""
    integer: tuple[int, int] | None = None
    """A whole number in this range."""
    times: tuple[PositiveFloat, PositiveFloat] | None = None
    """The untuned value, or each in its list, times a factor drawn as for `log`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError(f"Give each setting in space one of {', '.join(Axis.model_fields)}")
        low, high = self.uniform or self.log or self.integer or self.times or (0, 0)
        if low > high:
            raise ValueError(f"A range in space runs from {low} down to {high}. Swap them")
        return self


def parse_space(space: Any, search: Search) -> tuple[dict[str, Any], list[str]]:
    """The axes, and those of them that a grid crosses. Ray's own domains stay as they are."""
    if not isinstance(space, Mapping) or not space:
        raise DistrecError("A sweep needs a space, such as space: {train.lr: [0.001, 0.01]}.")
    axes, crossed = {}, []
    for key, given in _ungrouped(space):
        is_grid = isinstance(given, Mapping) and "grid_search" in given
        if is_grid or not (isinstance(given, Mapping) or hasattr(given, "sample")):
            given = {"choice": given["grid_search"] if is_grid else given}
        axes[key] = Axis.parse(given, f"space.{key}.") if isinstance(given, Mapping) else given
        if is_grid or search.algorithm == "grid":
            if not getattr(axes[key], "choice", None):
                raise DistrecError(f"A grid needs a list of values for {key}.")
            crossed.append(key)
    return axes, crossed


def _ungrouped(space: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Ray's spaces are often nested, as in `{"train": {"lr": ...}}`."""
    for key, given in space.items():
        is_group = isinstance(given, Mapping) and given and "." not in key
        if is_group and not {"grid_search", *Axis.model_fields} & given.keys():
            yield from ((f"{key}.{name}", axis) for name, axis in given.items())
        else:
            yield key, given


def check_factors(space: Mapping[str, Any], untuned: Mapping[str, Any]) -> None:
    for key, axis in space.items():
        values = value if isinstance(value := untuned.get(key), list) else [value]
        is_factor = any(values) and all(type(each) in (int, float) for each in values)
        if isinstance(axis, Axis) and axis.times and not is_factor:
            raise DistrecError(
                f"space.{key}: times multiplies a number other than 0, and the untuned value is "
                f"{value}. Give a list of values, or a range."
            )
