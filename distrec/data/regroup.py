"""Group more entries than fit in memory by row, through scratch files."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distrec.data.feedback import pair_starts
from distrec.data.rows import Entries, Rows, concat_entries, take_entries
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
    batches: Iterable[Entries],
    counts: NDArray[np.integer],
    capacity: int,
    scratch: str | None,
    mark: Callable[[Entries], Entries] = lambda entries: entries,
) -> Iterator[Rows]:
    """Yield consecutive ranges of rows, as `sorted_events`.

    `counts` estimates each row's entries, and a range holds about `capacity` entries in all.
    `mark` sees a range's entries in the order of their arrival.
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
            yield sorted_events(mark(concat_entries(list(spool))), start, stop)
            spool.path.unlink()


def sorted_events(entries: Entries, start: int, stop: int) -> Rows:
    """Rows `start` to `stop`, each sorted by column, then by time, and then as they came."""
    rows, cols = entries["rows"], entries["cols"]
    order = _stable_order((rows - start).astype(np.int64) * (int(cols.max(initial=0)) + 1) + cols)
    indptr = np.append(0, np.bincount(rows - start, minlength=stop - start).cumsum())
    columns = {name: column[order] for name, column in entries.items() if name != "rows"}
    events = Rows(np.arange(start, stop, dtype=np.int32), indptr, columns)
    if "times" in columns and not (starts := pair_starts(events)).all():
        repeats = np.flatnonzero(~(starts & np.roll(starts, -1)))
        by_time = repeats[np.lexsort((columns["times"][repeats], np.cumsum(starts)[repeats]))]
        for column in columns.values():
            column[repeats] = column[by_time]
    return events


def with_order(entries: Entries) -> Entries:
    """Add each entry's place among those of its row."""
    rows = entries["rows"]
    runs = np.flatnonzero(np.diff(rows, prepend=-1))  # a file often has a user's events together
    lengths, by_row = np.diff(runs, append=len(rows)), _stable_order(rows[runs].astype(np.int64))
    starts, owners = np.cumsum(lengths[by_row]) - lengths[by_row], rows[runs][by_row]
    first = np.maximum.accumulate(np.where(np.diff(owners, prepend=-1) != 0, starts, 0))
    offsets = np.empty(len(runs), np.int32)
    offsets[by_row] = starts - first - runs[by_row]
    return entries | {"order": np.repeat(offsets, lengths) + np.arange(len(rows), dtype=np.int32)}


def _stable_order(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """A stable argsort of non-negative keys, which it overwrites."""
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        return np.argsort(keys, kind="stable")
    # With the index in the low bits, a vectorised sort of the values does it.
    keys <<= index_bits
    keys |= np.arange(len(keys))
    keys.sort()
    keys &= (1 << index_bits) - 1
    return keys
