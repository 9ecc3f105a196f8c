"""Group more entries than fit in memory by row, through scratch files."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distrec.data.rows import Entries, concat_entries, take_entries
from distrec.data.shards import cut


class Spool:
    """Batches of entries in a scratch file, which can be read back any number of times."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = []
        self.batches = 0

    def append(self, entries: Entries) -> None:
        self.names = self.names or list(entries)
        with self.path.open("ab") as file:
            for name in self.names:
                np.save(file, entries[name])
        self.batches += 1

    def __iter__(self) -> Iterator[Entries]:
        if self.batches:
            with self.path.open("rb") as file:
                for _ in range(self.batches):
                    yield {name: np.load(file) for name in self.names}


def regroup(
    batches: Iterable[Entries], counts: NDArray[np.integer], capacity: int, scratch: str | None
) -> Iterator[tuple[Entries, int, int]]:
    """Yield (entries, start, stop) for consecutive ranges of rows, sorted by row and column.

    `counts` bounds each row's entries, and a range holds about `capacity` entries in all.
    Entries of one pair stay in the order of their arrival.
    """
    bounds = cut(counts, int(counts.sum()) // capacity + 1)
    bucket_of = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    bucket_of = bucket_of.astype(np.min_scalar_type(len(bounds)))  # small keys sort by radix
    with tempfile.TemporaryDirectory(prefix="distrec-", dir=scratch) as folder:
        spools = [Spool(Path(folder, str(start))) for start in bounds[:-1]]
        for batch in batches:
            buckets = bucket_of[batch["rows"]]
            ordered = take_entries(batch, np.argsort(buckets, kind="stable"))
            ends = np.cumsum(np.bincount(buckets, minlength=len(spools))).tolist()
            for spool, (start, stop) in zip(spools, pairwise([0, *ends]), strict=True):
                if stop > start or not spool.batches:
                    spool.append(take_entries(ordered, slice(start, stop)))
        for spool, (start, stop) in zip(spools, pairwise(bounds), strict=True):
            yield by_pair(concat_entries(list(spool))), start, stop
            spool.path.unlink()


def by_pair(entries: Entries) -> Entries:
    """Sort stably by row, then column."""
    rows, cols = entries["rows"], entries["cols"]
    if not len(rows):
        return entries
    keys = (rows - rows.min()).astype(np.int64) * (int(cols.max()) + 1) + cols
    index_bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + index_bits > 63:
        return take_entries(entries, np.argsort(keys, kind="stable"))
    # With the index in the low bits, a vectorised sort of the values is a stable argsort.
    keys <<= index_bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= (1 << index_bits) - 1
    return take_entries(entries, keys)
