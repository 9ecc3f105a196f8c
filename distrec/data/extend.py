"""A newer dataset joined with an earlier run's events, for going on from that run."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from upath import UPath

from distrec.data.dataset import Dataset, digest
from distrec.data.feedback import pair_starts
from distrec.data.reading.values import NO_TIME, day
from distrec.data.regroup import sorted_events
from distrec.data.rewrite import SIDES, rewrite, union
from distrec.data.rows import Rows, Split, concat_entries
from distrec.errors import DistrecError

Overlap = Literal["add", "same"]
"""Whether newer events without times add to a run's own of the same pair, or are those again."""


def extend(
    new: Dataset, old: Dataset, learned: Split, overlap: Overlap | None, folder: UPath
) -> Dataset:
    """The events of both, each once. Those of `old` up to `learned` are in train."""
    if new.feedback != old.feedback:
        raise DistrecError(
            "The earlier run and the new ratings differ in their feedback or their threshold. "
            "Prepare them in the same way."
        )
    joiner = _Joiner(new, old, learned, overlap)
    known = {}
    for side in SIDES:
        olds = getattr(Dataset(old.folder, hide_test=learned < Split.TEST), side)
        known[side] = union(olds["id"], getattr(Dataset(new.folder, hide_test=True), side)["id"])
    both = f"{new.manifest.fingerprint} {old.manifest.fingerprint} {int(learned)}"
    changes = {
        "fingerprint": digest(both + " add" * (overlap == "add")),
        "valid_in_test": new.validated_period is not None,
        "test_from": new.manifest.test_from or new.validated_period,
        "reading": old.manifest.reading.model_dump(),
    }
    joined = rewrite([new, old], known, joiner, folder, changes)
    if joiner.unclear and joiner.lacking:
        raise DistrecError(
            f"{joiner.unclear:,} pair(s) are in both the new ratings and the earlier run, and no "
            "times tell their events apart. If these events are all new, pass --overlap add. "
            "If they include the earlier ones, pass --overlap same."
        )
    return joined


class _Joiner:
    """Joins some users' newer and older events, and notes what it could not tell apart."""

    def __init__(self, new: Dataset, old: Dataset, learned: Split, overlap: Overlap | None) -> None:
        self.new, self.old, self.learned, self.overlap = new, old, learned, overlap
        self.unclear = 0  # pairs that both have, without times
        self.lacking = False  # whether the newer events are plainly not the whole log again

    def __call__(self, newer: Rows, older: Rows) -> Rows:
        if self.old.manifest.test_from_file and self.learned < Split.TEST:
            older = older.where(older.splits != Split.TEST)
        # What was held out before is not scored again, but the user still has the item.
        trained = older.splits <= max(self.learned, Split.VALID)
        older = older.with_columns(splits=np.where(trained, Split.TRAIN, Split.PASSED))
        start, again = self.new.manifest.test_from, newer.also_in(older.only(Split.TRAIN))
        if start is not None:
            self._check_period(older.only(Split.TRAIN), start)
            again &= newer.splits == Split.VALID
        newer.splits[again & (newer.splits <= Split.TEST)] = Split.TRAIN
        parts = [older.entries(), newer.entries()]
        for age, part in enumerate(parts):
            part.setdefault("times", np.full(len(part["cols"]), NO_TIME))
            part["newer"] = np.full(len(part["cols"]), bool(age))
        before = np.repeat(older.counts.astype(np.int32), newer.counts)
        parts[0].setdefault("order", np.zeros(len(older.cols), np.int32))
        parts[1]["order"] = parts[1].get("order", 0) + before
        events = sorted_events(concat_entries(parts), newer.ids[0], newer.ids[-1] + 1)
        events = events.where(self._distinct(events))
        del events.columns["newer"]
        if self.new.manifest.first_time is None and self.old.manifest.first_time is None:
            del events.columns["times"]
        return events

    def _distinct(self, events: Rows) -> NDArray[np.bool_]:
        """Where both sides have events of one pair at one time, only one side's are kept."""
        newer, times = events.columns["newer"], events.columns["times"]
        pair = np.cumsum(starts := pair_starts(events)) - 1
        untimed = np.bincount(pair, times == NO_TIME)[pair] > 0
        starts[1:] |= (times[1:] != times[:-1]) & ~untimed[1:]
        if self.old.manifest.format == 1:
            # Its one event stands for all of the pair's until then.
            last = np.full(starts.size, NO_TIME)
            last[pair[~newer]] = times[~newer]
            starts &= pair_starts(events) | (times > last[pair])
        moment = np.cumsum(starts) - 1
        adds_up = self.new.feedback.adds_up
        weights = events.vals if adds_up else 1.0
        news, olds = (np.bincount(moment, side * weights)[moment] for side in (newer, ~newer))
        if not adds_up:
            return newer | (news == 0)
        if self.overlap is None:
            self.unclear += int((starts & untimed & (news > 0) & (olds > 0)).sum())
            self.lacking |= bool((news < olds).any())
        newer_wins = news >= olds
        return (newer == newer_wins) | (untimed & (self.overlap == "add"))

    @staticmethod
    def _check_period(learned: Rows, start: int) -> None:
        latest = learned.columns.get("times", np.zeros(0, int)).max(initial=NO_TIME)
        if latest >= start:
            raise DistrecError(
                f"The run of --init has learned from events of {day(latest)}, and the test period "
                f"starts on {day(start)}. Give a later --test-from, or train without --init."
            )
