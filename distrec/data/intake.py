"""The first steps of `prepare`: read the sources once, number the ids, and scatter the events."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.feedback import Feedback
from distrec.data.pieces import Batch, Pieces, Tally
from distrec.data.pool import Put, Stored, drained
from distrec.data.reading.finding import describe
from distrec.data.regroup import Range, Scattered, gather, range_bounds, scatter
from distrec.data.rows import Entries, Split, take_entries
from distrec.data.splits import Periods
from distrec.errors import DistrecError

MOST_IDS = 2**31 - 2
Numbers = dict[str, NDArray[np.int32]]
"""A number for each user, as `rows`, and for each item, as `cols`."""


class Numbering:
    """Numbers text ids in the order in which they come, and counts their events."""

    def __init__(self) -> None:
        self.ids = pa.array([], pa.large_string())
        self.counts = np.zeros(0, np.int64)
        self.known = 0  # once sorted: how many come before those of the test period alone

    def add(self, tallies: list[Tally]) -> list[NDArray[np.int32]]:
        ids, counts = zip((self.ids, self.counts), *tallies, strict=True)
        ends = np.cumsum([len(each) for each in ids])
        if ends[-1] > MOST_IDS:
            raise DistrecError(f"There are more users or items than the limit of {MOST_IDS:,}.")
        encoded = pa.concat_arrays(ids).dictionary_encode()
        self.ids, numbers = encoded.dictionary, encoded.indices.to_numpy()
        self.counts = np.bincount(numbers, np.concatenate(counts)).astype(np.int64)
        return np.split(numbers, ends[:-1])[1:]

    def sort(self, known: NDArray[np.bool_]) -> NDArray[np.int32]:
        """Put the known ids in order, and then the rest. Returns the new number of each old one."""
        order = pc.sort_indices(self.ids).to_numpy()
        order, self.known = order[np.argsort(~known[order], kind="stable")], int(known.sum())
        self.ids, self.counts = self.ids.take(order), self.counts[order]
        return np.argsort(order).astype(np.int32)


class _Numbered(NamedTuple):
    split: Split
    events: Stored[Entries]
    numbers: Stored[Numbers]  # of the batch's own ids


class Intake:
    """Every event of the sources, with users and items numbered in the order of their ids.

    Those that only a test period has come last, so that no model's shape depends on that period.
    """

    def __init__(self, pieces: Pieces, given: Mapping[Split, Any], listed: pa.Array | None) -> None:
        self.reader, self.pool, self.dropped = pieces.reader, pieces.pool, pieces.reader.dropped
        self.sides = {"rows": Numbering(), "cols": Numbering()}
        self.batches = [
            batch
            for split, source in given.items()
            for batch in self._numbered(split, pieces.read(source))
        ]
        self.reader.refuse_unused()
        if not self.batches:
            source = describe(given[Split.TRAIN])
            raise DistrecError(f"{source} has no ratings between --since and --until.")
        remembered = self.reader.remembered()
        self.feedback = Feedback(remembered.feedback == "implicit", remembered.threshold)
        self.periods = Periods.of(self.reader.options, self._times)
        unused = np.zeros(len(listed or ()), np.int64)
        extra = [] if listed is None else [(listed.cast(pa.large_string()), unused)]
        in_catalogue, known = self.sides["cols"].add(extra), self._known()
        for numbers in in_catalogue:
            known["cols"][numbers] = True
        self.numbers = {side: each.sort(known[side]) for side, each in self.sides.items()}

    def ranges(self, capacity: int, advance: Callable[[int], None]) -> list[Range]:
        """The events by range of users, with any split by time."""
        bounds = range_bounds(self.sides["rows"].counts, capacity)
        threshold = None if self.reader.options.test is None else self.feedback.threshold
        timed = "time" in self.reader.columns
        send = _Sender(self.numbers, self.periods, timed, threshold, bounds, self.pool.put)

        def scattered() -> Iterator[Scattered]:
            for parts, size, disliked in self.pool.map(send, drained(self.batches)):
                self.dropped["below the threshold"] += disliked
                advance(size)
                yield parts

        return gather(bounds, scattered())

    def _numbered(self, split: Split, batches: Iterable[Batch]) -> Iterator[_Numbered]:
        for group in self._groups(batches):
            numbers = [
                each.add([ids[side] for _, ids in group]) for side, each in self.sides.items()
            ]
            for (batch, _), rows, cols in zip(group, *numbers, strict=True):
                yield _Numbered(split, batch.events, self.pool.put({"rows": rows, "cols": cols}))

    def _groups(self, batches: Iterable[Batch]) -> Iterator[list[tuple[Batch, dict[str, Tally]]]]:
        """Each has as many ids as the tables do, so that numbering takes linear time."""
        group, size = [], 0
        for batch in batches:
            group.append((batch, ids := batch.ids()))
            size += sum(len(counts) for _, counts in ids.values())
            if size >= sum(len(each.ids) for each in self.sides.values()):
                yield group
                group, size = [], 0
        if group:
            yield group

    def _times(self, call: Callable[[NDArray[np.int64]], Any]) -> Iterator[Any]:
        train = [batch.events for batch in self.batches if batch.split == Split.TRAIN]
        return self.pool.map(lambda events: call(events()["times"]), train)

    def _known(self) -> dict[str, NDArray[np.bool_]]:
        """The users and the items that have an event before any test period."""
        start = None if self.periods.valid_in_test else self.periods.test_from
        known = {side: np.full(len(each.ids), start is None) for side, each in self.sides.items()}
        for early in () if start is None else self.pool.map(partial(_early, start), self.batches):
            for side, numbers in early.items():
                known[side][numbers] = True
        return known


def _early(start: int, batch: _Numbered) -> Numbers:
    events = batch.events()
    early = events["times"] < start
    return {
        side: numbers[np.bincount(events[side][early], minlength=len(numbers)) > 0]
        for side, numbers in batch.numbers().items()
    }


@dataclass(frozen=True)
class _Sender:
    """`threshold` leaves out a test file's disliked items, which nothing needs to hide."""

    numbers: Numbers
    periods: Periods
    timed: bool
    threshold: float | None
    bounds: list[int]
    put: Put

    def __call__(self, batch: _Numbered) -> tuple[Scattered, int, int]:
        """Also gives the batch's size, and the number that were left out."""
        stored = batch.events()
        size = len(stored["vals"])
        events = {
            side: self.numbers[side][own][stored[side]] for side, own in batch.numbers().items()
        }
        events |= {"vals": stored["vals"], "splits": np.full(size, batch.split, np.int8)}
        events |= {"times": stored["times"]} if self.timed else {}
        self.periods.apply(events)
        if self.threshold is not None:
            liked = events["vals"] >= np.float32(self.threshold)
            events = take_entries(events, liked | (events["splits"] != Split.TEST))
        return scatter(self.bounds, self.put, events), size, size - len(events["vals"])
