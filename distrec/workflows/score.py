"""`predict` and `recommend` to a file, in this process or as a Ray Data job."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
from upath import UPath

from distrec.data.numbered import NumberedEvents
from distrec.data.reading.later import LaterReader
from distrec.progress import Progress
from distrec.runs.run import MANIFEST, Run
from distrec.serving import audience, lists, predictions
from distrec.serving.output import write_table
from distrec.serving.recommender import Recommender
from distrec.settings.compute import Compute

Scored = tuple[pa.Table, Counter[str]]


def write_predictions(
    model: Recommender, pairs: Any, history: Any, reader: LaterReader, out: UPath, compute: Compute
) -> int:
    compute.check_workers()
    tables = model.predictions(pairs, history, reader)
    if compute.workers:
        start = partial(_predictor, model.run.folder, model.read_history(history, reader))
        tables = _on_ray(
            model, start, predictions.pair_batches(model, pairs, reader), compute, reader.notes
        )
    return write_table(out, predictions.SCHEMA, tables)


def recommendations(
    model: Recommender,
    users: Any,
    history: Any,
    filters: lists.Filters,
    reader: LaterReader,
    compute: Compute,
) -> Iterator[pa.Table]:
    compute.check_workers()
    if not compute.workers or users is not None:
        return model.recommendations(users, history, filters, reader)
    given = model.read_history(history, reader)
    reader.refuse_unused()
    start = partial(_lister, model.run.folder, filters, given)
    return _on_ray(model, start, range(audience.parts(model, given)), compute, reader.notes)


def _on_ray(
    model: Recommender,
    start: Callable[[], Callable[[Any], Scored]],
    tasks: Iterable[Any],
    compute: Compute,
    notes: Counter[str],
) -> Iterator[pa.Table]:
    from distrec.distributed.cluster import check_visible, connected, with_plugins
    from distrec.distributed.placement import place
    from distrec.distributed.scoring import map_on_workers

    with connected():
        placement = place(compute.model_copy(update={"device": "cpu"}), 0, model.progress.note)
        check_visible(model.run.folder / MANIFEST)
        for table, more in map_on_workers(with_plugins(start), tasks, placement):
            notes.update(more)
            yield table
    model.tell(notes)


def _predictor(folder: UPath, history: NumberedEvents | None) -> Callable[[pa.Table], Scored]:
    model = Recommender(Run(folder), Progress())

    def predict(pairs: pa.Table) -> Scored:
        notes: Counter[str] = Counter()
        return predictions.predict(model, pairs, history, notes), notes

    return predict


def _lister(
    folder: UPath, filters: lists.Filters, history: NumberedEvents | None
) -> Callable[[int], Scored]:
    model = Recommender(Run(folder), Progress())
    lister = lists.Lister(model, filters)

    def list_part(part: int) -> Scored:
        notes: Counter[str] = Counter()
        tables = [lister.lists(each, notes) for each in audience.part(model, history, part)]
        return pa.concat_tables([lists.SCHEMA.empty_table(), *tables]), notes

    return list_part
