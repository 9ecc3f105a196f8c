"""Which entries are train, validation and test, and what becomes of repeats."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.rows import Entries, Split, take_entries
from distrec.settings.data import Preparing

_TIME_BINS = 1 << 16


class PairDraws:
    """A number in [0, 1) for each pair, from the seed and the two ids alone.

    So a pair stays on its side of a split when the file grows or is reordered.
    """

    def __init__(self, users: pa.Array, items: pa.Array, seed: int) -> None:
        self.users, self.items = _hashed(users, b"user", seed), _hashed(items, b"item", seed)

    def __call__(self, entries: Entries) -> NDArray[np.float64]:
        mixed = self.users[entries["rows"]] + self.items[entries["cols"]]
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):  # SplitMix64
            mixed ^= mixed >> np.uint64(shift)
            mixed *= np.uint64(factor)
        return (mixed >> np.uint64(11)) * 2.0**-53


def split_by_time(entries: Entries, cutoff: int, draws: PairDraws, options: Preparing) -> None:
    """Hold out events from `cutoff` on, at even odds between the sets that were not given."""
    later = np.flatnonzero((entries["splits"] == Split.TRAIN) & (entries["times"] >= cutoff))
    test_odds = 0 if options.test is not None else 1 if options.valid is not None else 0.5
    to_test = draws(take_entries(entries, later)) < test_odds
    entries["splits"][later] = np.where(to_test, Split.TEST, Split.VALID)


def split_by_pair(entries: Entries, draws: PairDraws, options: Preparing) -> None:
    """Cut test and validation from merged entries, which hold whole users."""
    splits, draw = entries["splits"], draws(entries)
    if options.split == "random":
        splits[(splits == Split.TRAIN) & (draw >= 1 - options.test_share)] = Split.TEST
        draw /= 1 - options.test_share
    elif options.split == "per-user":
        # Rank by the draw's low digits, so that being kept says nothing about validation.
        mine = np.flatnonzero(splits == Split.TRAIN)
        rows = entries["rows"][mine]
        ranked = mine[np.lexsort((draw[mine] * 2**20 % 1, rows))]
        rank = np.arange(len(rows)) - np.searchsorted(rows, rows)
        splits[ranked[rank >= options.per_user]] = Split.TEST
    if options.valid is None:
        splits[(splits == Split.TRAIN) & (draw < options.valid_share)] = Split.VALID


def settle(
    entries: Entries,
    implicit: bool,
    threshold: float | None,
    dropped: Counter[str],
    test_from_file: bool = False,
) -> Entries:
    """From events sorted by pair to each pair's rating, or its confidence: log2(1 + count)."""
    entries = _merge_repeats(entries, implicit and threshold is None, dropped)
    if not implicit:
        return entries
    if threshold is None:
        dropped["counts of 0"] += int((entries["vals"] == 0).sum())
        entries["vals"] = np.log2(1 + entries["vals"])
        return take_entries(entries, entries["vals"] > 0)
    below = entries["vals"] < np.float32(threshold)
    dropped["below the threshold"] += int(below.sum())
    keep = ~(below & (entries["splits"] == Split.TEST) & test_from_file)  # which hides no item
    entries["splits"][below], entries["vals"][:] = Split.PASSED, 1
    return take_entries(entries, keep)


def _merge_repeats(entries: Entries, add_up: bool, dropped: Counter[str]) -> Entries:
    """One entry a pair, from entries that are sorted by pair.

    A pair belongs to the earliest split that has it. Within that, values add up or the latest wins.
    """
    rows, cols = entries["rows"], entries["cols"]
    repeat = (rows[1:] == rows[:-1]) & (cols[1:] == cols[:-1])
    if not repeat.any():
        return entries
    pair = np.concatenate([[0], np.cumsum(~repeat)])
    involved = np.flatnonzero(np.append(repeat, False) | np.insert(repeat, 0, False))
    pair, splits = pair[involved], entries["splits"][involved]
    times = entries["times"][involved] if "times" in entries else involved
    order = np.lexsort((times, -splits, pair))  # each pair's winner comes last
    involved, pair, splits = involved[order], pair[order], splits[order]
    winner = np.searchsorted(pair, pair, side="right") - 1
    same_split = splits == splits[winner]
    losers = winner != np.arange(len(winner))
    dropped["repeats"] += int((same_split & losers).sum())
    dropped["held out but already trained on"] += int((~same_split).sum())
    if add_up:
        totals = np.bincount(winner, entries["vals"][involved] * same_split)
        entries["vals"][involved[~losers]] = totals[~losers]
    keep = np.ones(len(rows), bool)
    keep[involved[losers]] = False
    return take_entries(entries, keep)


def count_entries(entries: Entries, counts: dict[str, NDArray[np.int64]]) -> None:
    """Add to the counts [ids, splits] of `rows` and of `cols`."""
    for side, table in counts.items():
        np.add.at(table.reshape(-1), entries[side] * np.int64(len(Split)) + entries["splits"], 1)


def id_table(ids: pa.Array, counts: NDArray[np.int64]) -> pa.Table:
    scored = (split for split in Split if split < Split.PASSED)
    return pa.table({"id": ids, **{split.name.lower(): counts[:, split] for split in scored}})


def time_cutoff(times: Callable[[], Iterable[NDArray[np.int64]]], share: float) -> int:
    """The time at which the last `share` of the events starts, found in a few passes."""
    spans = np.array([(t.min(), t.max(), len(t)) for t in times() if len(t)])
    low, high = int(spans[:, 0].min()), int(spans[:, 1].max())
    before = min(round(spans[:, 2].sum() * (1 - share)), spans[:, 2].sum() - 1)
    while low < high:
        width = (high - low) // _TIME_BINS + 1
        inside = (t[(t >= low) & (t <= high)] for t in times())
        counts = np.sum([np.bincount((t - low) // width, minlength=_TIME_BINS) for t in inside], 0)
        at = int(np.searchsorted(np.cumsum(counts), before, side="right"))
        before -= counts[:at].sum()
        low, high = low + at * width, low + (at + 1) * width - 1
    return low


def _hashed(ids: pa.Array, side: bytes, seed: int) -> NDArray[np.uint64]:
    salt = seed.to_bytes(8, "little")
    digests = bytearray()
    for start in range(0, len(ids), 1 << 16):
        for name in ids[start : start + (1 << 16)].to_pylist():
            digests += hashlib.blake2b(
                name.encode(), digest_size=8, salt=salt, person=side
            ).digest()
    return np.frombuffer(digests, "<u8")
