"""What `prepare` does to one range of users: sort their events, filter, split and encode them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distrec.data import splits
from distrec.data.checksum import Checksum
from distrec.data.feedback import Feedback, pair_starts
from distrec.data.pool import Put, Stored
from distrec.data.reading.values import NO_TIME
from distrec.data.regroup import Range, sorted_events, with_order
from distrec.data.rows import Entries, Rows, Split, concat_entries, take_entries
from distrec.data.shards import Encoded, encode
from distrec.settings.data import Preparing

Masks = dict[str, NDArray[np.bool_]]
"""A flag for each user, as `rows`, and for each item, as `cols`."""


@dataclass
class Summary:
    """Of some ranges. Those of later ones are added to it."""

    counts: splits.Counts  # its users' only
    dropped: Counter[str] = field(default_factory=Counter)
    events: int = 0
    grouped: list[Stored[Rows]] = field(default_factory=list)
    shards: list[Encoded] = field(default_factory=list)
    checksums: dict[str, Checksum] = field(default_factory=dict)
    vals: list[Any] = field(default_factory=list)  # the least and the greatest
    times: list[Any] = field(default_factory=list)
    start: int = 0  # the first user

    def add(self, later: "Summary") -> None:
        self.counts["rows"][later.start :][: len(later.counts["rows"])] = later.counts["rows"]
        self.counts["cols"] += later.counts["cols"]
        self.dropped.update(later.dropped)
        for name in "events", "grouped", "shards", "vals", "times":
            setattr(self, name, getattr(self, name) + getattr(later, name))
        for name, checksum in later.checksums.items():
            self.checksums[name] = self.checksums.get(name, Checksum()).followed_by(checksum)


@dataclass(frozen=True)
class Steps:
    """Each takes a range as it was scattered, or as `group` has stored it."""

    options: Preparing
    feedback: Feedback
    periods: splits.Periods
    draws: splits.PairDraws
    put: Put
    crowded: NDArray[np.bool_]  # the users with so many events that repeats are stored merged
    kept: Masks  # by the filters
    present: Masks  # in the dataset

    def group(self, users: Range) -> Summary:
        events, summary = self._events(users)
        summary.grouped.append(self.put(events))
        return self._counted(self.feedback.by_first_split(events), summary)

    def count(self, split: bool, users: Stored[Rows]) -> Summary:
        events, summary = self._events(users)
        events = _within(self.kept, events, Counter(), "")
        events = self._split(events) if split else events
        return self._counted(self.feedback.by_first_split(events), summary)

    def finish(self, users: Range | Stored[Rows]) -> Summary:
        """Ids with nothing left are dropped, and the rest numbered anew."""
        events, summary = self._events(users)
        events = _within(self.kept, events, summary.dropped, "of users or items with too few")
        absent = summary.dropped if self.options.drop_unseen else Counter()
        events = _within(self.present, self._split(events), absent, "absent from train")
        self._counted(pairs := self.feedback.by_first_split(events), summary)
        if not len(events := self._renumbered(events)):
            return summary
        summary.shards += encode(events, self.put)
        summary.events += len(self.feedback.liked(events).cols)
        # Under a split by time, a pair's later events are learned from too.
        summed = events if self.options.split == "time" else self._renumbered(pairs)
        for name, column in summed.entries().items():
            if name != "order":
                summary.checksums[name] = Checksum.of(column)
        summary.vals += _extremes(pairs.vals, pairs.splits < Split.TEST)
        if (times := events.columns.get("times")) is not None:
            summary.times += _extremes(times, times != NO_TIME)
        return summary

    def _events(self, users: Range | Stored[Rows]) -> tuple[Rows, Summary]:
        dropped, folded = Counter[str](), 0
        if isinstance(users, Range):
            entries, folded = self._gathered(users)
            events = sorted_events(with_order(entries), users.start, users.stop)
            dropped["repeats"] = folded
            self.feedback.by_first_split(events, dropped)
        else:
            events = users()
        return events, Summary({}, dropped, folded, start=int(events.ids[0]))

    def _gathered(self, users: Range) -> tuple[Entries, int]:
        """The entries, and the number of repeats that were merged."""
        if not self.crowded[users.start : users.stop].any():
            return concat_entries([part() for part in users.parts]), 0
        held: list[Entries] = []
        others, folded = [], 0
        for part in users.parts:
            theirs = self.crowded[(entries := part())["rows"]]
            others.append(take_entries(entries, ~theirs))
            entries = concat_entries([*held, take_entries(entries, theirs)])
            events = sorted_events(entries, users.start, users.stop)
            held = [self.feedback.merged(events.only(split)).entries() for split in Split]
            folded += len(events.cols) - sum(len(each["cols"]) for each in held)
        return concat_entries([*others, *held]), folded

    def _split(self, events: Rows) -> Rows:
        events = events.with_columns(splits=events.splits.copy())
        splits.split_by_pair(events, self.feedback, self.draws, self.options, self.periods)
        return events

    def _counted(self, pairs: Rows, summary: Summary) -> Summary:
        summary.counts = splits.no_counts(len(pairs), len(self.kept["cols"]))
        own = Rows(pairs.ids - pairs.ids[0], pairs.indptr, pairs.columns)
        splits.add_counts(own, summary.counts)
        return summary

    def _renumbered(self, events: Rows) -> Rows:
        if all(mask.all() for mask in self.present.values()):
            return events
        numbers = {side: np.cumsum(mask, dtype=np.int32) - 1 for side, mask in self.present.items()}
        events = events.take(np.flatnonzero(self.present["rows"][events.ids]))
        columns = events.columns | {"cols": numbers["cols"][events.cols]}
        return Rows(numbers["rows"][events.ids], events.indptr, columns)


def _within(masks: Masks, events: Rows, dropped: Counter[str], cause: str) -> Rows:
    if all(mask.all() for mask in masks.values()):
        return events
    keep = np.repeat(masks["rows"][events.ids], events.counts) & masks["cols"][events.cols]
    dropped[cause] += int((~keep & pair_starts(events)).sum())
    return events.where(keep)


def _extremes(column: NDArray, among: NDArray[np.bool_]) -> list[Any]:
    column = column if among.all() else column[among]
    return [column.min(), column.max()] if len(column) else []
