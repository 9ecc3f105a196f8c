"""Autoencoder recommenders on sparse kernels, from a laptop to a Ray cluster.

    model = distrec.train(ratings, out="runs/first")
    model.recommend(users=["42"], n=10)

Heavy libraries are imported on first use.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from distrec.errors import DistrecError, DivergedError
from distrec.version import __version__ as __version__

if TYPE_CHECKING:
    from distrec.serving.recommender import Recommender
    from distrec.settings.compute import Compute
    from distrec.storage import Location
    from distrec.workflows.tune import Tuned

__all__ = ["DistrecError", "DivergedError", "blend", "info", "load", "prepare", "train", "tune"]


def prepare(
    ratings: Any, out: Location, *, workers: Any = None, quiet: bool = False, **options: Any
) -> dict[str, Any]:
    """Make a dataset and describe it. `options` are those of `distrec prepare`, as keywords.

    A Ray Dataset is prepared on its cluster, by as many workers as fit unless a number is given.
    """
    from distrec.progress import Progress
    from distrec.settings.compute import Compute
    from distrec.settings.data import Preparing
    from distrec.workflows import prepare

    parsed, compute = Preparing.parse(options), Compute.parse({"workers": workers})
    return info(prepare.prepare(ratings, out, parsed, compute, Progress(quiet)).folder)


def train(
    ratings: Any,
    out: Location,
    *,
    model: str | None = None,
    job: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    refit: bool = False,
    init: Location | None = None,
    overlap: Literal["add", "same"] | None = None,
    callbacks: Sequence[Any] = (),
    quiet: bool = False,
    **options: Any,
) -> Recommender:
    """Train on a dataset, or on ratings: a path, a DataFrame, an Arrow table or a Ray Dataset.

    `settings` is what `--set` gives, such as `{"train.lr": 0.001}`. `options` are the other options
    of `distrec train`, as keywords: `workers=2`, `split="random"`. `callbacks` are Ray's.
    """
    from distrec.progress import Progress
    from distrec.settings.request import make_request, with_shortcuts
    from distrec.workflows import train as workflow

    compute = _take_compute(train, options)
    request = make_request(job, model, with_shortcuts(settings or {}, epochs, seed, refit))
    progress = Progress(quiet)
    workflow.train(ratings, out, request, options, compute, progress, init, overlap, callbacks)
    return load(out, quiet=quiet)


def tune(
    ratings: Any,
    out: Location,
    *,
    space: Mapping[str, Any] | None = None,
    trials: int | None = None,
    model: str | None = None,
    job: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    search_alg: Any = None,
    scheduler: Any = None,
    callbacks: Sequence[Any] = (),
    quiet: bool = False,
    **options: Any,
) -> Tuned:
    """Search for better settings. The result has a `leaderboard` and the `best` model.

    `space` maps settings to Ray Tune's domains or a sweep file's axes, and replaces that of `job`.
    `search_alg`, `scheduler` and `callbacks` are Ray Tune's. The rest is as for `train`.
    """
    import pandas as pd

    from distrec.progress import Progress
    from distrec.settings.request import with_shortcuts
    from distrec.settings.trees import merge, nested
    from distrec.workflows import tune as workflow

    compute, own = _take_compute(tune, options), workflow.Own(search_alg, scheduler, callbacks)
    short = {"model.name": model, "search.trials": trials}
    given = nested({key: value for key, value in short.items() if value is not None})
    settings = merge(with_shortcuts(settings or {}, epochs, seed), given)
    sweep = workflow.tune(
        ratings, out, job, settings, options, compute, Progress(quiet), space, own
    )
    return workflow.Tuned(pd.DataFrame(sweep.rows()), load(sweep.best.folder, quiet=quiet))


def _take_compute(function: Callable[..., Any], options: dict[str, Any]) -> Compute:
    """Leaves the options that are for preparing."""
    from distrec.settings.base import check_keywords
    from distrec.settings.compute import Compute
    from distrec.settings.data import Preparing

    check_keywords(function, options, Compute, Preparing)
    return Compute.parse({key: options.pop(key) for key in Compute.model_fields if key in options})


def load(run: Location, *, quiet: bool = False) -> Recommender:
    from distrec.progress import Progress
    from distrec.runs.live import open_run
    from distrec.serving.recommender import Recommender

    return Recommender(open_run(run), Progress(quiet))


def blend(runs: Sequence[Location], out: Location) -> Recommender:
    """Combine runs on one split, with weights fitted on their validation predictions."""
    from distrec.workflows import blend

    return load(blend.blend(runs, out).folder)


def info(folder: Location) -> dict[str, Any]:
    """What a dataset, a run or a sweep holds."""
    from distrec.workflows import info

    return info.info(folder)
