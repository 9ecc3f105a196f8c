"""The first pass of `prepare`: read the sources once, number the ids, and spool the entries."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.feedback import Feedback
from distrec.data.prefetch import ahead
from distrec.data.reading.events import EventReader
from distrec.data.reading.finding import describe
from distrec.data.reading.ratings import joined
from distrec.data.regroup import Spool, sorted_events
from distrec.data.rows import Entries, Split, concat_entries, take_entries
from distrec.data.splits import Periods
from distrec.errors import DistrecError

MOST_IDS = 2**31 - 2
MOST_EVENTS = 1_000_000  # of one user, beyond which their repeats are stored merged


class Numbering:
    """Numbers text ids in the order in which they come, and counts them."""

    def __init__(self) -> None:
        self.ids = pa.array([], pa.large_string())
        self.counts = np.zeros(0, np.int64)
        self.known = 0  # once sorted: how many come before those of the test period alone

    def add(self, ids: pa.ChunkedArray) -> NDArray[np.int32]:
        known = len(self.ids)
        if known + len(ids) > MOST_IDS:
            raise DistrecError(f"There are more users or items than the limit of {MOST_IDS:,}.")
        encoded = pa.concat_arrays(
            [self.ids, *ids.cast(pa.large_string()).chunks]
        ).dictionary_encode()
        numbers = encoded.indices.to_numpy()[known:]
        counts = np.bincount(numbers, minlength=len(encoded.dictionary))
        counts[:known] += self.counts
        self.ids, self.counts = encoded.dictionary, counts
        return numbers

    def sort(self, known: NDArray[np.bool_]) -> NDArray[np.int32]:
        """Put the known ids in order, and then the rest. Returns the new number of each old one."""
        order = pc.sort_indices(self.ids).to_numpy()
        order, self.known = order[np.argsort(~known[order], kind="stable")], int(known.sum())
        self.ids, self.counts = self.ids.take(order), self.counts[order]
        return np.argsort(order).astype(np.int32)


class Intake:
    """Every event of the sources, with users and items numbered in the order of their ids.

    Those that only a test period has come last, so that no model's shape depends on that period.
    """

    def __init__(self, reader: EventReader, scratch: Path) -> None:
        self.reader, self.options, self.dropped = reader, reader.options, reader.dropped
        self.folded = 0  # the repeats that were merged, of users with too many events
        self.users, self.items = Numbering(), Numbering()
        self.spool = Spool(scratch / "events")

    def read(
        self, ratings: Any, catalogue: pa.Table | None, batch: int, advance: Callable[[int], None]
    ) -> None:
        given = {
            Split.TRAIN: ratings,
            Split.VALID: self.options.valid,
            Split.TEST: self.options.test,
        }

        def size() -> int:
            """No smaller than the id tables, so that numbering takes linear time."""
            return max(batch, len(self.users.ids), len(self.items.ids))

        for split, source in given.items():
            if source is None:
                continue
            for table in ahead(joined(self.reader.read(source), size)):
                self.spool.append({
                    "rows": self.users.add(table["user"]),
                    "cols": self.items.add(table["item"]),
                    "vals": table["value"].to_numpy(),
                    "splits": np.full(len(table), split, np.int8),
                    "times": table["time"].to_numpy(),
                })  # fmt: skip
                advance(len(table))
        if not len(self.users.ids):
            raise DistrecError(f"{describe(ratings)} has no ratings between --since and --until.")
        remembered = self.reader.remembered()
        self.feedback = Feedback(remembered.feedback == "implicit", remembered.threshold)
        self.periods = Periods.of(
            self.options, lambda: (e["times"][e["splits"] == Split.TRAIN] for e in self.spool)
        )
        listed = np.zeros(0, np.int32) if catalogue is None else self.items.add(catalogue["id"])
        users, items = self._known()
        items[listed] = True
        self._user_numbers, self._item_numbers = self.users.sort(users), self.items.sort(items)

    def __iter__(self) -> Iterator[Entries]:
        """The events, with any split by time. Those of users who have too many come last."""
        crowded = self.users.counts > MOST_EVENTS
        held: list[Entries] = []
        for entries in self.spool:
            entries["rows"] = self._user_numbers[entries["rows"]]
            entries["cols"] = self._item_numbers[entries["cols"]]
            self.periods.apply(entries)
            if "time" not in self.reader.columns:
                del entries["times"]
            entries = self._meaningful(entries)
            if crowded.any():
                theirs = crowded[entries["rows"]]
                held = [self._folded(concat_entries([*held, take_entries(entries, theirs)]))]
                entries = take_entries(entries, ~theirs)
            yield entries
        self.dropped["repeats"] += self.folded
        yield from held

    def _known(self) -> list[NDArray[np.bool_]]:
        """The users and the items that have an event before any test period."""
        start = None if self.periods.valid_in_test else self.periods.test_from
        users, items = (np.full(len(each.ids), start is None) for each in (self.users, self.items))
        for entries in () if start is None else self.spool:
            early = entries["times"] < start
            users[entries["rows"][early]] = items[entries["cols"][early]] = True
        return [users, items]

    def _meaningful(self, entries: Entries) -> Entries:
        """Without counts of 0, or a test file's disliked items, which nothing needs to hide."""
        threshold = self.feedback.threshold
        if self.feedback.adds_up:
            cause, idle = "counts of 0", entries["vals"] == 0
        elif threshold is not None and self.options.test is not None:
            cause = "below the threshold"
            idle = (entries["vals"] < np.float32(threshold)) & (entries["splits"] == Split.TEST)
        else:
            return entries
        self.dropped[cause] += int(idle.sum())
        return take_entries(entries, ~idle) if idle.any() else entries

    def _folded(self, entries: Entries) -> Entries:
        events = sorted_events(entries, 0, len(self.users.ids))
        merged = concat_entries([self.feedback.merged(events.only(s)).entries() for s in Split])
        self.folded += len(entries["rows"]) - len(merged["rows"])
        return merged
