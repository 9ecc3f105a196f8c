"""`predict` and `recommend` to a file, in this process or as a Ray Data job."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from upath import UPath

from distrec import storage
from distrec.data.reading.later import LaterReader
from distrec.errors import DistrecError
from distrec.inference import lists, predictions
from distrec.inference.feedback import Feedback
from distrec.inference.output import write_table
from distrec.inference.recommender import Recommender
from distrec.inference.run import MANIFEST, Run
from distrec.inference.served import Served
from distrec.settings.compute import Compute

Scored = tuple[pa.Table, Counter[str]]


def output_file(out: storage.Location, run: Run, *inputs: Any) -> UPath:
    """Refuse to write over what the command reads."""
    path = storage.locate(out)
    read = [storage.locate(each) for each in inputs if isinstance(each, storage.LOCATION_TYPES)]
    if any(path.resolve() == each.resolve() for each in read):
        raise DistrecError(f"{out} is also an input. Choose another --out.")
    if any(path.is_relative_to(run.folder / part) for part in ("data", "members")) or path.is_dir():
        raise DistrecError(f"{out} is a folder, or a part of the run. Choose another --out.")
    return path


def write_predictions(
    model: Recommender, pairs: Any, history: Any, reading: LaterReader, out: UPath, compute: Compute
) -> int:
    tables = model.predictions(pairs, history, reading)
    if compute.workers:
        counts: Counter[str] = Counter()
        start = partial(_predictor, model.run.folder, model.read_history(history, reading, counts))
        tables = _on_ray(
            model, start, predictions.pair_batches(model.served, pairs, reading), compute, counts
        )
    return write_table(out, predictions.SCHEMA, tables)


def recommendations(
    model: Recommender,
    users: Any,
    history: Any,
    filters: lists.Filters,
    reading: LaterReader,
    compute: Compute,
) -> Iterator[pa.Table]:
    if not compute.workers or users is not None:
        return model.recommendations(users, history, filters, reading)
    counts: Counter[str] = Counter()
    given = model.read_history(history, reading, counts)
    start = partial(_lister, model.run.folder, filters, given)
    return _on_ray(model, start, range(model.served.parts(given)), compute, counts)


def _on_ray(
    model: Recommender,
    start: Callable[[], Callable[[Any], Scored]],
    tasks: Iterable[Any],
    compute: Compute,
    counts: Counter[str],
) -> Iterator[pa.Table]:
    from distrec.distributed.cluster import check_visible, connected
    from distrec.distributed.placement import place
    from distrec.distributed.scoring import map_on_workers

    with connected():
        placement = place(compute.model_copy(update={"device": "cpu"}), 0, model.progress.note)
        check_visible(model.run.folder / MANIFEST)
        for table, more in map_on_workers(start, tasks, placement):
            counts.update(more)
            yield table
    model.tell(counts)


def _predictor(folder: UPath, history: Feedback | None) -> Callable[[pa.Table], Scored]:
    served = Served(Run(folder))

    def predict(pairs: pa.Table) -> Scored:
        counts: Counter[str] = Counter()
        return predictions.predict(served, pairs, history, counts), counts

    return predict


def _lister(
    folder: UPath, filters: lists.Filters, history: Feedback | None
) -> Callable[[int], Scored]:
    served = Served(Run(folder))
    lister = lists.Lister(served, filters)

    def list_part(part: int) -> Scored:
        counts: Counter[str] = Counter()
        tables = [lister.lists(audience, counts) for audience in served.part(part, history)]
        return pa.concat_tables([lists.SCHEMA.empty_table(), *tables]), counts

    return list_part
