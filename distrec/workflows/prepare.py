"""`prepare`: from the user's files to a dataset folder that appears only when it is whole."""

import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from upath import UPath

from distrec import storage
from distrec.data.build import build_dataset
from distrec.data.dataset import BAD_ROWS, Dataset, Manifest
from distrec.data.pool import Pool
from distrec.data.reading.finding import files_of
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.values import day
from distrec.data.rewrite import recut
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.settings.base import spelt
from distrec.settings.compute import Compute
from distrec.settings.data import SOURCES, Preparing
from distrec.workflows.guards import claimed
from distrec.workflows.stopping import on_sigterm

_STAGED = ".prepared.partial"  # where a cluster prepares for a run or sweep, inside its folder


def prepare(
    ratings: Any, out: storage.Location, options: Preparing, compute: Compute, progress: Progress
) -> Dataset:
    inputs = ratings, options.valid, options.test, options.items
    with on_sigterm(), claimed(out, inputs) as folder:
        if not (compute.workers or _has_ray_dataset(inputs)):
            return _build(ratings, folder, options, None, progress)
        from distrec.distributed.cluster import connected

        with connected():
            width = _workers(compute, progress)
            _check_visible(_first_files(inputs), folder)
            return _build(ratings, folder, options, None, progress, width)


@contextmanager
def dataset_from(
    source: Any,
    options: Mapping[str, Any],
    implied: Mapping[str, Any],
    progress: Progress,
    earlier: Remembered | None = None,
    *,
    out: UPath,
    on_cluster: bool,
) -> Iterator[tuple[Dataset, bool]]:
    """A dataset as it is, or ratings prepared. Also whether training can use it in place.

    For that it must outlast the block, and be able to take item rows.
    """
    if isinstance(source, list | tuple) and len(source) == 1:
        (source,) = source
    if isinstance(source, storage.LOCATION_TYPES) and Dataset.is_at(storage.locate(source)):
        if options:
            option = spelt("--", next(iter(options)))
            raise DistrecError(f"{source} is prepared already, so {option} cannot apply to it.")
        dataset = Dataset(storage.locate(source))
        if dataset.manifest.options["split"] == "time" and dataset.validated_period is not None:
            progress.note(f"{source} validates on its test period, so validation is cut anew.")
            with scratch_folder() as folder:
                yield recut(dataset, folder), False
        else:
            yield dataset, storage.may_write(dataset.folder)
        return
    parsed, width = Preparing.parse({**implied, **options}, "--"), None
    inputs = source, parsed.valid, parsed.test, parsed.items
    with ExitStack() as stack:
        if on_cluster or _has_ray_dataset(inputs):
            width, files = _workers(Compute(), progress), _first_files(inputs)
            try:
                _check_visible(files, out)
            except DistrecError:
                if _has_ray_dataset(inputs):
                    raise
                progress.note("Not every node sees the files, so they are prepared here.")
                width = None
        if width:
            storage.remove(folder := out / _STAGED)
            stack.callback(storage.remove, folder)
        else:
            folder = stack.enter_context(scratch_folder(parsed.scratch))
        yield _build(source, folder, parsed, earlier, progress, width), False


def _build(
    ratings: Any,
    folder: UPath,
    options: Preparing,
    earlier: Remembered | None,
    progress: Progress,
    workers: int | None = None,
) -> Dataset:
    kind: Callable[[Path], Pool] = Pool
    if workers:
        from distrec.distributed.prepare import RayPool

        progress.note(f"Preparing on {workers} Ray worker(s).")
        kind, ratings = partial(RayPool, width=workers), _as_sources(ratings)
        more = {name: _as_sources(getattr(options, name)) for name in SOURCES}
        options = options.model_copy(update={k: v for k, v in more.items() if v is not None})
    with scratch_folder(options.scratch) as scratch, kind(Path(scratch.path)) as pool:
        dataset = build_dataset(ratings, folder, options, earlier, pool, progress)
    progress.note(summary(dataset.manifest))
    return dataset


def _workers(compute: Compute, progress: Progress) -> int:
    """Each is one CPU. Unless a number is asked for, all that the cluster has."""
    from distrec.distributed.placement import await_nodes, place

    wanted = Compute(workers=compute.workers or (1, sys.maxsize), device="cpu", cpus_per_worker=1)
    await_nodes(placement := place(wanted, 0, progress.note))
    return placement.workers


def _first_files(inputs: Any) -> list[UPath]:
    """Of the ratings, validation and test. The driver reads the items."""
    located = [each for each in _flat(inputs[:3]) if isinstance(each, storage.LOCATION_TYPES)]
    return [file for each in located for file in files_of(each)[:1]]


def _check_visible(files: list[UPath], out: UPath) -> None:
    from distrec.distributed.cluster import check_visible

    with storage.probe(out) as probe:
        check_visible(probe, *files)


def _as_sources(given: Any) -> Any:
    from distrec.distributed.prepare import Blocks

    if isinstance(given, list | tuple):
        return [_as_sources(each) for each in given]
    return Blocks(given) if _has_ray_dataset(given) else given


def _has_ray_dataset(inputs: Any) -> bool:
    """Ray is not imported just to find out."""
    kind = getattr(sys.modules.get("ray.data"), "Dataset", ())
    return any(isinstance(each, kind) for each in _flat(inputs))


def _flat(inputs: Any) -> list[Any]:
    many = isinstance(inputs, list | tuple)
    return [each for part in inputs for each in _flat(part)] if many else [inputs]


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[UPath]:
    if parent:
        storage.make_folder(storage.locate(parent))
    with tempfile.TemporaryDirectory(
        prefix="distrec-", dir=parent and storage.locate(parent).path
    ) as folder:
        try:
            yield UPath(folder)
        except BaseException as error:
            # Generators that the error's frames hold have threads, which may still be writing.
            traceback.clear_frames(error.__traceback__)
            raise


def summary(data: Manifest) -> str:
    roles = ", ".join(f"{role} = {column}" for role, column in data.columns.items())
    what = f"ratings from {data.lowest:g} to {data.highest:g}"
    lines = [
        f"Columns: {roles}.",
        f"{data.users:,} users, {data.items:,} items, {data.ratings:,} "
        + (what if data.feedback == "explicit" else "interactions")
        + (f", and text with {data.words:,} words." if data.words else "."),
        f"Train {data.train:,}, validation {data.valid:,}, test {data.test:,}"
        + ("." if data.test_from is None else f" from {day(data.test_from)}."),
    ]
    if data.first_time is not None and data.last_time is not None:
        lines.append(f"Dates: {day(data.first_time)} to {day(data.last_time)}.")
    how = {
        "repeats": " (the latest wins)"
        if data.feedback == "explicit"
        else " (added to their pair)",
        "bad rows": f" (listed in the dataset's {BAD_ROWS})",
    }
    lines += [f"Left out: {n:,} {cause}{how.get(cause, '')}." for cause, n in data.dropped.items()]
    return "\n".join(lines)
