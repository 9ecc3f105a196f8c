"""One worker's batches: its share of a table, streamed in a new order each epoch."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal

import numpy as np

from distrec.data.dataset import Dataset, TableName
from distrec.data.prefetch import ahead
from distrec.data.rows import Rows, Split
from distrec.data.shards import Shards

ShardReader = Callable[[Shards, Sequence[int], bool], Iterable[Rows]]
"""Gives the listed shards of a table, one by one and in order, with or without their times."""
View = Literal[TableName, "sequences"]
"""A row for each user's ratings, item's ratings, item's words, or user's events in their order."""

RESIDENT_ENTRIES = 1 << 24  # a table up to this size is read once and kept
_WINDOW = 4  # shards whose rows are shuffled together


def read_here(shards: Shards, which: Sequence[int], timed: bool) -> Iterable[Rows]:
    return (shards.read(shard, timed) for shard in which)


class Feed:
    """Deals a dataset's rows among `workers`, and gives worker `rank` its share.

    The deal follows from the seed alone. Workers therefore agree, without a message, on who
    has which rows and on how many steps an epoch has, and a resumed run finds its place again.
    """

    def __init__(
        self, dataset: Dataset, read: ShardReader = read_here, rank: int = 0, workers: int = 1
    ) -> None:
        self.dataset, self.read, self.rank, self.workers = dataset, read, rank, workers
        self._resident: dict[Hashable, Rows] = {}

    def steps(self, view: View, batch_size: int) -> int:
        return -(-self._table(view).rows // batch_size)

    def scan(self, view: View, up_to: Split) -> Iterator[Rows]:
        """This worker's share in large runs, the same each time."""
        shards = self._table(view)
        if shards.entries <= RESIDENT_ENTRIES:
            return iter([self._kept(view, up_to)])
        _, parts = self._stream(shards, range(len(shards)), view == "sequences")
        return ahead(self._viewed(rows, view, up_to) for rows in parts)

    def events(self, timed: bool) -> Iterator[Rows]:
        """The same for the users' events as they are stored, in every split."""
        shards = self._table("users")
        if shards.entries <= RESIDENT_ENTRIES:
            return iter([self._stored(shards, timed)])
        return ahead(self._stream(shards, range(len(shards)), timed)[1])

    def batches(
        self, view: View, up_to: Split, batch_size: int, seed: Sequence[int]
    ) -> Iterator[Rows]:
        """An epoch of this worker's rows, in `steps` batches of even size, perhaps empty."""
        shards = self._table(view)
        shuffle = np.random.default_rng([*seed, self.rank + 1])
        if shards.entries <= RESIDENT_ENTRIES:
            resident = self._kept(view, up_to)
            total, windows = len(resident), iter([resident])
        else:
            order = np.random.default_rng([*seed, 0]).permutation(len(shards)).tolist()
            total, parts = self._stream(shards, order, view == "sequences")
            windows = ahead(_joined(self._viewed(rows, view, up_to) for rows in parts))
        bounds = np.linspace(0, total, self.steps(view, batch_size) + 1).round().astype(int)
        window = next(windows)
        waiting = shuffle.permutation(len(window))
        for size in np.diff(bounds):
            pieces = []
            while len(waiting) < size:
                pieces.append(window.take(waiting))
                size -= len(waiting)
                window = next(windows)
                waiting = shuffle.permutation(len(window))
            yield Rows.concat([*pieces, window.take(waiting[:size])])
            waiting = waiting[size:]

    def _table(self, view: View) -> Shards:
        return self.dataset.table("users" if view == "sequences" else view)

    def _viewed(self, rows: Rows, view: View, up_to: Split) -> Rows:
        if view == "text":
            return rows
        feedback, events = self.dataset.feedback, rows.up_to(up_to)
        return feedback.sequences(events) if view == "sequences" else feedback.ratings(events)

    def _kept(self, view: View, up_to: Split) -> Rows:
        if (view, up_to) not in self._resident:
            stored = self._stored(self._table(view), view == "sequences")
            self._resident[view, up_to] = self._viewed(stored, view, up_to)
        return self._resident[view, up_to]

    def _stored(self, shards: Shards, timed: bool) -> Rows:
        if (shards, timed) not in self._resident:
            parts = self.read(shards, range(len(shards)), timed)
            self._resident[shards, timed] = Rows.concat(list(map(self._every_nth, parts)))
        return self._resident[shards, timed]

    def _stream(
        self, shards: Shards, order: Sequence[int], timed: bool
    ) -> tuple[int, Iterator[Rows]]:
        """The number of rows in this worker's share, and those rows a shard at a time."""
        if len(shards) < 2 * self.workers:  # too few to deal out whole
            total = len(range(self.rank, shards.rows, self.workers))
            return total, map(self._every_nth, self.read(shards, order, timed))
        mine = order[self.rank :: self.workers]
        return int(np.diff(shards.bounds)[list(mine)].sum()), iter(self.read(shards, mine, timed))

    def _every_nth(self, rows: Rows) -> Rows:
        if self.workers == 1:
            return rows
        return rows.take(np.flatnonzero(rows.ids % self.workers == self.rank))


def _joined(parts: Iterator[Rows]) -> Iterator[Rows]:
    while window := list(islice(parts, _WINDOW)):
        yield Rows.concat(window)
