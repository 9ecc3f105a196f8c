"""`predict` and `recommend` on Ray's workers, which hold the model and write the result."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
from upath import UPath

from distrec import storage
from distrec.data.numbered import NumberedEvents
from distrec.data.reading.later import LaterReader
from distrec.errors import Stopped
from distrec.parallel.group import ALONE
from distrec.progress import Progress
from distrec.runs.run import MANIFEST, Run
from distrec.serving import audience, lists, predictions
from distrec.serving.lookup import Lookup
from distrec.serving.output import write_table
from distrec.serving.recommender import Recommender
from distrec.settings.compute import Compute
from distrec.training.loop import Controls
from distrec.training.memory import opened_bytes
from distrec.training.worker import Worker

Part = Callable[[Counter[str]], pa.Table]
"""Gives some rows of the result, and adds to the notes."""


class Scoring(NamedTuple):
    run: Run
    history: NumberedEvents | None
    schema: pa.Schema
    out: UPath | None


def predict(
    lookup: Lookup, pairs: Any, history: Any, reader: LaterReader, out: UPath, compute: Compute
) -> int:
    """Returns the number of rows."""
    from distrec.distributed.cluster import connected, in_object_store

    job = Scoring(lookup.run, lookup.read_history(history, reader), predictions.SCHEMA, out)
    with connected():
        batches = list(map(in_object_store, predictions.pair_batches(lookup, pairs, reader)))
        return _on_ray(lookup, job, partial(_predictions, batches), reader, compute)


def recommend(
    lookup: Lookup,
    history: Any,
    filters: lists.Filters,
    reader: LaterReader,
    out: UPath | None,
    compute: Compute,
) -> Any:
    """For everyone, or the users of a history. Returns the number of rows, or else their tables."""
    from distrec.distributed.cluster import connected

    job = Scoring(lookup.run, lookup.read_history(history, reader), filters.schema, out)
    reader.refuse_unused()
    with connected():
        return _on_ray(lookup, job, partial(_lists, filters), reader, compute)


def _on_ray(
    lookup: Lookup, job: Scoring, parts: Callable, reader: LaterReader, compute: Compute
) -> Any:
    from distrec.distributed.train import train_on_ray

    lookup.tell(reader.notes)
    files, on_cpus = [job.run.folder / MANIFEST], compute.model_copy(update={"device": "cpu"})
    controls = Controls(lambda event: lookup.progress.note(str(event)))
    with ExitStack() as stack:
        if job.out:  # a folder of the same name on another machine will not do
            storage.make_folder(job.out.parent)
            files.append(stack.enter_context(storage.probe(job.out.parent)))
        result, notes = train_on_ray(partial(_score, job, parts), files, on_cpus, controls)
    lookup.tell(notes)
    return result


def _score(job: Scoring, parts_of: Callable, worker: Worker) -> tuple[Any, Counter[str]]:
    """Workers take parts in turn if each can hold the model, and else share the model out."""
    group = worker.group
    in_turn = all(group.gather(opened_bytes(job.run) <= worker.memory))
    model = Recommender(job.run, Progress(), ALONE if in_turn else group)
    notes = audience.skipped_notes(model, job.history)
    tables = _tables(parts_of(model, job.history), worker, group.size if in_turn else 1, notes)
    if group.rank:
        return deque(tables, 0), notes
    return write_table(job.out, job.schema, tables) if job.out else list(tables), notes


def _tables(
    parts: Sequence[Part], worker: Worker, at_once: int, notes: Counter[str]
) -> Iterator[pa.Table]:
    """Worker 0 gets every part's table, in order."""
    group = worker.group
    for start in range(group.rank % at_once, len(parts) + group.rank % at_once, at_once):
        if any(group.gather(worker.controls.stop.is_set())):
            raise Stopped
        more: Counter[str] = Counter()
        mine = [part(more) for part in parts[start : start + 1]]
        sent = (mine, more) if group.rank < at_once else ([], Counter())
        for tables, counted in group.deal([sent, *[([], Counter())] * (group.size - 1)]):
            notes.update(counted)
            yield from tables


def _predictions(
    batches: Iterable[Callable[[], pa.Table]], model: Recommender, history: NumberedEvents | None
) -> list[Part]:
    def part(pairs: Callable[[], pa.Table], notes: Counter[str]) -> pa.Table:
        return predictions.predict(model, pairs(), history, notes)

    return [partial(part, pairs) for pairs in batches]


def _lists(
    filters: lists.Filters, model: Recommender, history: NumberedEvents | None
) -> list[Part]:
    lister = lists.Lister(model, filters)

    def part(number: int, notes: Counter[str]) -> pa.Table:
        tables = [lister.lists(each, notes) for each in audience.part(model, history, number)]
        return pa.concat_tables([filters.schema.empty_table(), *tables])

    return [partial(part, number) for number in range(audience.parts(model, history))]
