"""One worker's batches: its share of a table, streamed in a new order each epoch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from distrec.data.dataset import Dataset, TableName
from distrec.data.prefetch import ahead
from distrec.data.rows import Rows, Split
from distrec.data.shards import Shards

ShardReader = Callable[[Shards, Sequence[int]], Iterable[pa.Table]]
"""Gives the listed shards of a table, one by one and in order."""

RESIDENT_ENTRIES = 1 << 24  # a table up to this size is read once and kept
_WINDOW = 4  # shards whose rows are shuffled together


def read_here(shards: Shards, which: Sequence[int]) -> Iterable[pa.Table]:
    return (shards.read(shard, timed=False) for shard in which)


class Feed:
    """Deals a dataset's rows among `workers`, and gives worker `rank` its share.

    The deal follows from the seed alone. Workers therefore agree, without a message, on who
    has which rows and on how many steps an epoch has, and a resumed run finds its place again.
    """

    def __init__(
        self, dataset: Dataset, read: ShardReader = read_here, rank: int = 0, workers: int = 1
    ) -> None:
        self.dataset, self.read, self.rank, self.workers = dataset, read, rank, workers
        self._resident: dict[tuple[TableName, Split], Rows] = {}

    def steps(self, name: TableName, batch_size: int) -> int:
        return -(-self.dataset.table(name).rows // batch_size)

    def scan(self, name: TableName, up_to: Split) -> Iterator[Rows]:
        """This worker's share in large runs, the same each time."""
        shards = self.dataset.table(name)
        if shards.entries <= RESIDENT_ENTRIES:
            return iter([self._keep(name, up_to)])
        return ahead(self._stream(shards, range(len(shards)), up_to)[1])

    def batches(
        self, name: TableName, up_to: Split, batch_size: int, seed: Sequence[int]
    ) -> Iterator[Rows]:
        """An epoch of this worker's rows, in `steps` batches of even size, perhaps empty."""
        shards = self.dataset.table(name)
        shuffle = np.random.default_rng([*seed, self.rank + 1])
        if shards.entries <= RESIDENT_ENTRIES:
            resident = self._keep(name, up_to)
            total, windows = len(resident), iter([resident])
        else:
            order = np.random.default_rng([*seed, 0]).permutation(len(shards)).tolist()
            total, parts = self._stream(shards, order, up_to)
            windows = ahead(_joined(parts))
        bounds = np.linspace(0, total, self.steps(name, batch_size) + 1).round().astype(int)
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

    def _keep(self, name: TableName, up_to: Split) -> Rows:
        if (name, up_to) not in self._resident:
            if up_to == max(Split):
                shards = self.dataset.table(name)
                tables = self.read(shards, range(len(shards)))
                rows = Rows.concat([self._every_nth(Rows.from_arrow(t)) for t in tables])
            else:
                rows = self._keep(name, max(Split)).up_to(up_to)
            self._resident[name, up_to] = rows
        return self._resident[name, up_to]

    def _stream(
        self, shards: Shards, order: Sequence[int], up_to: Split
    ) -> tuple[int, Iterator[Rows]]:
        """The number of rows in this worker's share, and those rows a shard at a time."""
        if len(shards) < 2 * self.workers:  # too few to deal out whole
            total = len(range(self.rank, shards.rows, self.workers))
            parts = (self._every_nth(Rows.from_arrow(t)) for t in self.read(shards, order))
        else:
            mine = order[self.rank :: self.workers]
            total = int(np.diff(shards.bounds)[list(mine)].sum())
            parts = (Rows.from_arrow(table) for table in self.read(shards, mine))
        return total, (rows.up_to(up_to) for rows in parts)

    def _every_nth(self, rows: Rows) -> Rows:
        if self.workers == 1:
            return rows
        return rows.take(np.flatnonzero(rows.ids % self.workers == self.rank))


def _joined(parts: Iterator[Rows]) -> Iterator[Rows]:
    while window := list(islice(parts, _WINDOW)):
        yield Rows.concat(window)
