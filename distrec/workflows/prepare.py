"""`prepare`: from the user's files to a dataset folder that appears only when it is whole."""

import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from upath import UPath

from distrec import storage
from distrec.data.build import build_dataset
from distrec.data.dataset import BAD_ROWS, Dataset, Manifest
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.values import day
from distrec.data.rewrite import recut
from distrec.errors import DistrecError
from distrec.progress import Progress
from distrec.settings.base import spelt
from distrec.settings.data import Preparing
from distrec.workflows.guards import claimed
from distrec.workflows.stopping import on_sigterm


def prepare(ratings: Any, out: storage.Location, options: Preparing, progress: Progress) -> Dataset:
    inputs = ratings, options.valid, options.test, options.items
    with (
        on_sigterm(),
        claimed(out, inputs) as folder,
        prepared(ratings, options, progress) as dataset,
    ):
        return dataset.copy_to(folder)


@contextmanager
def dataset_from(
    source: Any,
    options: Mapping[str, Any],
    implied: Mapping[str, Any],
    progress: Progress,
    earlier: Remembered | None = None,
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
    else:
        with prepared(
            source, Preparing.parse({**implied, **options}, "--"), progress, earlier
        ) as dataset:
            yield dataset, False


@contextmanager
def prepared(
    ratings: Any, options: Preparing, progress: Progress, earlier: Remembered | None = None
) -> Iterator[Dataset]:
    """The ratings as a dataset in the scratch folder."""
    with scratch_folder(options.scratch) as folder:
        with scratch_folder(folder.path) as scratch:
            dataset = build_dataset(ratings, folder, options, earlier, Path(scratch.path), progress)
        progress.note(summary(dataset.manifest))
        yield dataset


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
