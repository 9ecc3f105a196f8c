"""One worker's batches: its share of a table, streamed in a new order each epoch."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Literal, TypeVar

import numpy as np

from distrec.data.dataset import Dataset, TableName
from distrec.data.prefetch import ahead
from distrec.data.rows import Rows, Split
from distrec.data.shards import Shards

T = TypeVar("T")
ShardReader = Callable[[Shards, Sequence[int], bool], Iterable[Rows]]
"""Gives the listed shards of a table, one by one and in order, with or without their times."""
View = Literal[TableName, "sequences"]
"""A row for each user's ratings, item's ratings, item's words, or user's events in their order."""
Share = Literal["rows", "columns"]
"""What a worker gets of a batch: its own rows whole, or its own columns of every row."""

RESIDENT_ENTRIES = 1 << 24  # a table up to this size is read once and kept
_WINDOW = 4  # shards whose rows are shuffled together


def read_here(shards: Shards, which: Sequence[int], timed: bool) -> Iterable[Rows]:
    return (shards.read(shard, timed) for shard in which)


@dataclass(eq=False)
class Feed:
    """Each worker reads some of a table's shards, and sends their entries to those who own them.

    An epoch's batches follow from the seed alone. So they are the same for any number of workers,
    and a resumed run finds its place again. Every worker must make the same calls.
    """

    dataset: Dataset
    read: ShardReader = read_here
    rank: int = 0
    workers: int = 1
    deal: Callable[[Sequence[Any]], list[Any]] = list  # the group's
    _resident: dict[Hashable, Rows] = field(default_factory=dict, init=False, repr=False)

    def steps(self, view: View, batch_size: int) -> int:
        return -(-self._table(view).rows // batch_size)

    def scan(self, view: View, up_to: Split) -> Iterator[Rows]:
        """This worker's share of the rows, whole and in large runs, the same each time."""
        shards = self._table(view)
        if shards.entries <= RESIDENT_ENTRIES:
            return iter([self._own_rows(self._kept(view, up_to, "rows"))])
        mine = self.read(shards, range(self.rank, len(shards), self.workers), view == "sequences")
        return ahead(self._viewed(rows, view, up_to) for rows in mine)

    def columns(self, view: View, up_to: Split | None) -> Iterator[Rows]:
        """This worker's columns of every row, in order. With None, the events as stored."""
        shards = self._table(view)
        if shards.entries <= RESIDENT_ENTRIES:
            return iter([self._kept(view, up_to, "columns")])
        return self._stream(view, up_to, "columns", range(len(shards)))

    def batches(
        self, view: View, up_to: Split, batch_size: int, seed: Sequence[int], share: Share = "rows"
    ) -> Iterator[Rows]:
        """This worker's share, perhaps empty, of an epoch's `steps` batches of even size."""
        shards, shuffle = self._table(view), np.random.default_rng([*seed, 1])
        if shards.entries <= RESIDENT_ENTRIES:
            windows = iter([self._kept(view, up_to, share)])
        else:
            order = np.random.default_rng([*seed, 0]).permutation(len(shards)).tolist()
            windows = map(Rows.concat, _in_windows(self._stream(view, up_to, share, order)))
        bounds = np.linspace(0, shards.rows, self.steps(view, batch_size) + 1).round().astype(int)
        window = next(windows)
        waiting = shuffle.permutation(len(window))
        for size in np.diff(bounds):
            pieces = []
            while len(waiting) < size:
                pieces.append(window.take(waiting))
                size -= len(waiting)
                window = next(windows)
                waiting = shuffle.permutation(len(window))
            batch = Rows.concat([*pieces, window.take(waiting[:size])])
            yield self._own_rows(batch) if share == "rows" else batch
            waiting = waiting[size:]

    def _table(self, view: View) -> Shards:
        return self.dataset.table("users" if view == "sequences" else view)

    def _viewed(self, rows: Rows, view: View, up_to: Split | None) -> Rows:
        if view == "text" or up_to is None:
            return rows
        feedback, events = self.dataset.feedback, rows.up_to(up_to)
        return feedback.sequences(events) if view == "sequences" else feedback.ratings(events)

    def _kept(self, view: View, up_to: Split | None, share: Share) -> Rows:
        if (key := (view, up_to, share if self.workers > 1 else None)) not in self._resident:
            if up_to is None:
                order = range(len(self._table(view)))
                self._resident[key] = Rows.concat(list(self._stream(view, None, share, order)))
            else:
                self._resident[key] = self._viewed(self._kept(view, None, share), view, up_to)
        return self._resident[key]

    def _stream(
        self, view: View, up_to: Split | None, share: Share, order: Sequence[int]
    ) -> Iterator[Rows]:
        """Each of these shards with all its rows, and only the entries of this worker's share."""
        mine = self.read(self._table(view), order[self.rank :: self.workers], view == "sequences")
        parted = (self._parted(self._viewed(rows, view, up_to), share) for rows in mine)
        ready = chain.from_iterable(ahead(_in_windows(parted)))
        for start in range(0, len(order), self.workers):
            yield from self.deal(next(ready, [None] * self.workers))[: len(order) - start]

    def _parted(self, rows: Rows, share: Share) -> list[Rows]:
        if self.workers == 1:
            return [rows]
        numbers = rows.cols if share == "columns" else np.repeat(rows.ids, rows.counts)
        owners = numbers - numbers // self.workers * self.workers  # faster than numpy's %
        return [rows.where(owners == worker) for worker in range(self.workers)]

    def _own_rows(self, rows: Rows) -> Rows:
        if self.workers == 1:
            return rows
        return rows.take(np.flatnonzero(rows.ids % self.workers == self.rank))


def _in_windows(parts: Iterator[T]) -> Iterator[list[T]]:
    while window := list(islice(parts, _WINDOW)):
        yield window
