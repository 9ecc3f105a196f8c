"""From events to what models learn from: a rating for each pair, or each user's sequence.

Events are rows whose entries are sorted by column, and a pair's repeats by time.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distrec.data.rows import Rows, Split


@dataclass(frozen=True)
class Feedback:
    """What an event's value means: a rating, a count, or a rating that a threshold judges."""

    implicit: bool
    threshold: float | None = None

    @property
    def adds_up(self) -> bool:
        """Whether a pair's repeats add up. Otherwise the latest wins."""
        return self.implicit and self.threshold is None

    def ratings(self, events: Rows) -> Rows:
        """Each pair's rating, or its confidence: log2(1 + count). Disliked pairs are left out."""
        return self._valued(self.liked(self.merged(events)))

    def sequences(self, events: Rows) -> Rows:
        """Each row's events, oldest first. Those of one time are in the order of their file."""
        events = self.liked(events)
        keys = [events.columns[name] for name in ("order", "times") if name in events.columns]
        ordered = events.permuted(np.lexsort([*keys, events.positions]))
        return ordered if self.threshold is None else self._valued(ordered)

    def by_first_split(self, events: Rows, dropped: Counter[str] | None = None) -> Rows:
        """Each pair once, as the earliest split that has it rates it. Disliked pairs are PASSED.

        This is what splits are counted and scored by: a pair that train has is not news.
        """
        starts, earliest = pair_starts(events), events
        if not starts.all():
            first = np.minimum.reduceat(events.splits, np.flatnonzero(starts))
            earliest = events.where(events.splits == first[np.cumsum(starts) - 1])
        pairs = self.merged(earliest)
        disliked = self._disliked(pairs)
        if dropped is not None:
            dropped["held out but already trained on"] += len(events.cols) - len(earliest.cols)
            dropped["repeats"] += len(earliest.cols) - len(pairs.cols)
            dropped["below the threshold"] += int(disliked.sum())
        if self.threshold is not None:
            pairs = pairs.with_columns(splits=np.where(disliked, Split.PASSED, pairs.splits))
        return self._valued(pairs)

    def merged(self, events: Rows) -> Rows:
        """Each pair's latest event, with the pair's total where repeats add up."""
        if (starts := pair_starts(events)).all():
            return events
        latest = events.where(np.roll(starts, -1))
        if not self.adds_up:
            return latest
        totals = np.add.reduceat(events.vals, np.flatnonzero(starts), dtype=np.float64)
        return latest.with_columns(vals=totals)

    def liked(self, events: Rows) -> Rows:
        return events if self.threshold is None else events.where(~self._disliked(events))

    def _disliked(self, events: Rows) -> NDArray[np.bool_]:
        return events.vals < np.float32(-np.inf if self.threshold is None else self.threshold)

    def _valued(self, pairs: Rows) -> Rows:
        if not self.implicit:
            return pairs
        confidence = np.log2(1 + pairs.vals) if self.adds_up else np.ones_like(pairs.vals)
        return pairs.with_columns(vals=confidence)


def pair_starts(events: Rows) -> NDArray[np.bool_]:
    """Whether each event is the first of its pair."""
    starts = np.ones(len(events.cols) + 1, bool)
    np.not_equal(events.cols[1:], events.cols[:-1], out=starts[1:-1])
    starts[events.indptr] = True
    return starts[:-1]
