"""Which events are train, validation and test."""

import hashlib
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.feedback import Feedback, pair_starts
from distrec.data.reading.values import moment
from distrec.data.rows import Entries, Rows, Split
from distrec.settings.data import Preparing

_TIME_BINS = 1 << 16
Times = Callable[[Callable[[NDArray[np.int64]], Any]], Iterable[Any]]
"""Maps a function over the times of all events, a batch at a time, wherever those are."""
Counts = dict[str, NDArray[np.int64]]
"""The ratings [ids, splits] of each user, as `rows`, and of each item, as `cols`."""


class PairDraws:
    """A number in [0, 1) for each pair, from the seed and the two ids alone.

    So a pair stays on its side of a split when the file grows or is reordered.
    """

    def __init__(self, users: pa.Array, items: pa.Array, seed: int) -> None:
        self.users, self.items = _hashed(users, b"user", seed), _hashed(items, b"item", seed)

    def __call__(self, rows: Rows) -> NDArray[np.float64]:
        mixed = np.repeat(self.users[rows.ids], rows.counts) + self.items[rows.cols]
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
        return (mixed >> np.uint64(11)) * 2.0**-53


class Periods(NamedTuple):
    """When validation and test start, for those that are cut by time."""

    valid_from: int | None = None
    test_from: int | None = None
    valid_in_test: bool = False  # validation is half of the test period's pairs

    @classmethod
    def of(cls, options: Preparing, times: Times) -> Self:
        if not options.by_time:
            return cls()
        start = moment(options.test_from, "--test-from") if options.test_from else None
        if options.test is not None:
            return cls(start) if start else cls.before(times, None, options.valid_share)
        start = time_cutoff(times, options.test_share) if start is None else start
        if options.valid is not None or options.split != "time":
            return cls(None, start, valid_in_test=options.valid is None)
        return cls.before(times, start, options.valid_share)

    @classmethod
    def before(cls, times: Times, test_from: int | None, share: float) -> Self:
        """Validation is the last `share` of what precedes test, unless nothing precedes that."""

        def early(call: Callable[[NDArray[np.int64]], Any]) -> Iterable[Any]:
            return times(call if test_from is None else lambda each: call(each[each < test_from]))

        first = min((span[0] for span in early(_span) if span), default=None)
        start = None if first is None else time_cutoff(early, share)
        return cls(None if start == first else start, test_from)

    def apply(self, events: Entries) -> None:
        splits = events["splits"]
        if self.valid_from is not None:
            splits[(splits == Split.TRAIN) & (events["times"] >= self.valid_from)] = Split.VALID
        if self.test_from is not None:
            splits[(splits < Split.TEST) & (events["times"] >= self.test_from)] = Split.TEST


def split_by_pair(
    events: Rows, feedback: Feedback, draws: PairDraws, options: Preparing, periods: Periods
) -> None:
    """Cut what was neither given nor cut by time. All of a pair's events go the same way."""
    splits, draw = events.splits, draws(events)
    if options.split == "random":
        splits[(splits == Split.TRAIN) & (draw >= 1 - options.test_share)] = Split.TEST
        draw /= 1 - options.test_share
    elif options.split == "per-user":
        pairs = feedback.by_first_split(events)
        mine = np.flatnonzero(pairs.splits == Split.TRAIN)
        rows, kept = pairs.positions[mine], np.zeros(len(pairs.cols), bool)
        # Rank by the draw's low digits, so that being kept says nothing about validation.
        ranked = mine[np.lexsort((draws(pairs)[mine] * 2**20 % 1, rows))]
        kept[ranked] = np.arange(len(rows)) - np.searchsorted(rows, rows) < options.per_user
        splits[(splits == Split.TRAIN) & ~kept[np.cumsum(pair_starts(events)) - 1]] = Split.TEST
    if periods.valid_in_test:
        splits[(splits == Split.TEST) & (draw >= 0.5)] = Split.VALID
    elif options.valid is None and periods.valid_from is None:
        splits[(splits == Split.TRAIN) & (draw < options.valid_share)] = Split.VALID


def no_counts(users: int, items: int) -> Counts:
    sizes = {"rows": users, "cols": items}
    return {side: np.zeros((size, len(Split)), np.int64) for side, size in sizes.items()}


def add_counts(pairs: Rows, counts: Counts) -> None:
    for side, ids in ("rows", np.repeat(pairs.ids, pairs.counts)), ("cols", pairs.cols):
        np.add.at(counts[side].reshape(-1), ids * np.int64(len(Split)) + pairs.splits, 1)


def id_table(ids: pa.Array, counts: NDArray[np.int64]) -> pa.Table:
    scored = (split for split in Split if split < Split.PASSED)
    return pa.table({"id": ids, **{split.name.lower(): counts[:, split] for split in scored}})


def time_cutoff(times: Times, share: float) -> int:
    """The time at which the last `share` of the events starts, found in a few passes."""
    spans = np.array([span for span in times(_span) if span])
    low, high = int(spans[:, 0].min()), int(spans[:, 1].max())
    before = min(round(spans[:, 2].sum() * (1 - share)), spans[:, 2].sum() - 1)
    while low < high:
        width = (high - low) // _TIME_BINS + 1
        counts = reduce(np.add, times(partial(_histogram, low, high, width)))
        at = int(np.searchsorted(np.cumsum(counts), before, side="right"))
        before -= counts[:at].sum()
        low, high = low + at * width, low + (at + 1) * width - 1
    return low


def _span(times: NDArray[np.int64]) -> tuple[int, int, int] | None:
    return (times.min(), times.max(), len(times)) if len(times) else None


def _histogram(low: int, high: int, width: int, times: NDArray[np.int64]) -> NDArray[np.int64]:
    inside = times[(times >= low) & (times <= high)]
    return np.bincount((inside - low) // width, minlength=_TIME_BINS)


def _hashed(ids: pa.Array, side: bytes, seed: int) -> NDArray[np.uint64]:
    salt = seed.to_bytes(8, "little")
    digests = bytearray()
    for start in range(0, len(ids), 1 << 16):
        for name in ids[start : start + (1 << 16)].to_pylist():
            digests += hashlib.blake2b(
                name.encode(), digest_size=8, salt=salt, person=side
            ).digest()
    return np.frombuffer(digests, "<u8")
