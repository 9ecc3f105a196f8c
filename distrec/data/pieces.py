"""Read sources a piece at a time, several at once, with the outcome of reading them in order.

A piece is read on a guess: that it starts on a row, and that the pieces above have nothing new to
say about times or titles. Where that turns out wrong, it is read again.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.pool import Pool, Put, Stored
from distrec.data.reading.events import EventReader
from distrec.data.reading.ids import distinct
from distrec.data.reading.messages import InputError
from distrec.data.reading.ratings import BadRows, joined
from distrec.data.reading.source import BATCH_ROWS, Source
from distrec.data.reading.stretches import SpansLines
from distrec.data.rows import Entries

Tally = tuple[pa.Array, NDArray[np.int64]]
"""Distinct ids, and the events of each."""


class Batch(NamedTuple):
    """Events whose `rows` and `cols` are positions among the batch's own ids."""

    size: int
    events: Stored[Entries]
    ids: Stored[dict[str, Tally]]


@dataclass
class _SetAside(BadRows):
    """Keeps a piece's bad rows, until the number of its first row is known."""

    put: Any = None
    held: list[tuple[int, str]] = field(default_factory=list)
    stored: list[Stored[list[tuple[int, str]]]] = field(default_factory=list)

    def add(self, source: Source, row: int, problem: str) -> None:
        if self.file is None:
            super().add(source, row, problem)
        self.held.append((row, problem))
        if len(self.held) == BATCH_ROWS:
            self.stored.append(self.put(self.held))
            self.held = []

    def __iter__(self) -> Iterator[tuple[int, str]]:
        for rows in self.stored:
            yield from rows()
        yield from self.held


class _Piece(NamedTuple):
    source: Source
    reader: EventReader
    bad_rows: _SetAside


class _Outcome(NamedTuple):
    reader: EventReader
    bad_rows: _SetAside
    batches: list[Batch]
    rows: int  # of a stretch of text
    error: InputError | None


@dataclass
class Pieces:
    """`size` is the rows of a batch."""

    reader: EventReader
    bad_rows: BadRows
    pool: Pool
    size: int
    advance: Callable[[int], None]

    def read(self, given: Any) -> Iterator[Batch]:
        sent: list[tuple[Source, Source]] = []
        finished, before = None, 0

        def pieces() -> Iterator[_Piece]:
            for whole in self.reader.sources(given):
                for part in whole.parts(self.size):
                    if whole is not finished:
                        sent.append((whole, part))
                        yield self._piece(part)

        for outcome in self.pool.map(self._reading, pieces()):
            whole, part = sent.pop(0)
            if whole is finished:
                continue
            before *= part.continues
            misplaced = outcome.error and part.continues
            if misplaced or not self.reader.agrees(outcome.reader, part.continues):
                outcome = self._again(part, before=before)
            if isinstance(outcome.error, SpansLines):
                finished, outcome = whole, self._again(part, before=before, stop=None)
            if outcome.error:
                raise outcome.error
            self.reader.join(outcome.reader)
            for row, problem in outcome.bad_rows:
                self.bad_rows.add(part, before + row, problem)
            before += outcome.rows
            self.advance(0 if self.pool.is_local else sum(each.size for each in outcome.batches))
            yield from outcome.batches
        self.reader.check_read(given)

    @property
    def _reading(self) -> Callable[[_Piece], _Outcome]:
        return partial(_read, self.size, self.pool.put, self.pool.is_local and self.advance)

    def _piece(self, source: Source, resumes: bool = False) -> _Piece:
        bad_rows = _SetAside(self.bad_rows.file, self.bad_rows.cure, put=self.pool.put)
        return _Piece(source, self.reader.fork(bad_rows, resumes), bad_rows)

    def _again(self, part: Source, **changes: Any) -> _Outcome:
        piece = self._piece(part.part(part.continues, **changes), part.continues)
        return next(self.pool.map(self._reading, [piece]))


def _read(size: int, put: Put, advance: Any, piece: _Piece) -> _Outcome:
    source, reader, bad_rows = piece
    batches, error = [], None
    try:
        for table in joined(reader.read(source), size):
            batches.append(_batch(table, put))
            if advance:
                advance(len(table))
    except InputError as raised:
        error = raised
    return _Outcome(reader, bad_rows, batches, getattr(source, "rows_read", 0), error)


def _batch(table: pa.Table, put: Put) -> Batch:
    events, ids = {}, {}
    for side, role in ("rows", "user"), ("cols", "item"):
        encoded = distinct(table[role].cast(pa.large_string()))
        events[side] = encoded.indices.to_numpy()
        ids[side] = encoded.dictionary, np.bincount(events[side])
    events |= {"vals": table["value"].to_numpy(), "times": table["time"].to_numpy()}
    return Batch(len(table), put(events), put(ids))
