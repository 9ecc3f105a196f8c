"""Group more entries than fit in memory by row: scatter them to ranges of rows, and sort each."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distrec.data.feedback import pair_starts
from distrec.data.pool import Pool, Put, Stored, drained
from distrec.data.rows import Entries, Rows, concat_entries, take_entries
from distrec.data.shards import cut

_NOWHERE = -1  # a range with no entry, which stands in for any other that gets none
Scattered = dict[int, Stored[Entries]]
"""A batch's entries, by the number of their range."""


class Range(NamedTuple):
    """The entries of rows `start` to `stop`, in the order of their arrival."""

    start: int
    stop: int
    parts: list[Stored[Entries]]


def range_bounds(counts: NDArray[np.integer], capacity: int) -> list[int]:
    """`counts` estimates each row's entries, and a range holds about `capacity` in all."""
    return cut(counts, int(counts.sum()) // capacity + 1)


def scatter(bounds: list[int], put: Put, batch: Entries) -> Scattered:
    numbers = np.arange(len(bounds) - 1, dtype=np.min_scalar_type(len(bounds)))
    ranges = np.repeat(numbers, np.diff(bounds))[batch["rows"]]
    order = np.argsort(ranges, kind="stable")  # small keys sort by radix
    ends = np.searchsorted(ranges[order], numbers, side="right").tolist()
    spans = {at: order[slice(*span)] for at, span in enumerate(pairwise([0, *ends]))}
    spans = {at: span for at, span in spans.items() if len(span)} | {_NOWHERE: order[:0]}
    return {at: put(take_entries(batch, span)) for at, span in spans.items()}


def gather(bounds: list[int], batches: Iterable[Scattered]) -> list[Range]:
    parts: dict[int, list[Stored[Entries]]] = {}
    for batch in batches:
        for at, part in batch.items():
            parts.setdefault(at, []).append(part)
    nothing = parts[_NOWHERE][:1]
    return [Range(*span, parts.get(at, nothing)) for at, span in enumerate(pairwise(bounds))]


def regroup(
    batches: Iterable[Entries], counts: NDArray[np.integer], capacity: int
) -> Iterator[Rows]:
    """All of that in this process. Yields consecutive ranges of rows, as `sorted_events`."""
    bounds = range_bounds(counts, capacity)
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch, Pool(Path(scratch)) as pool:
        scattered = pool.map(partial(scatter, bounds, pool.put), batches)
        for start, stop, parts in drained(gather(bounds, scattered)):
            yield sorted_events(concat_entries([part() for part in parts]), start, stop)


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
