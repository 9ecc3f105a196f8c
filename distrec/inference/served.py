"""A finished run in memory: its ensemble, its ids, and its users as the ensemble sees them."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from distrec.data.reading.ids import Ids
from distrec.data.reading.later import LaterReader
from distrec.data.rows import Rows, Split
from distrec.inference.ensemble import Users
from distrec.inference.feedback import Feedback
from distrec.inference.panel import rankable_items
from distrec.inference.run import Run
from distrec.settings.data import Reading

BLOCK_USERS = 4096


class Audience(NamedTuple):
    """Some users: their ids, their vectors, and every item that they already have."""

    names: pa.Array
    users: Users
    seen: Rows


class Served:
    def __init__(self, run: Run) -> None:
        self.run, self.manifest, self.dataset = run, run.manifest, run.dataset
        self.ensemble = run.ensemble()
        self.user_ids, self.item_ids = Ids(self.dataset.users["id"]), Ids(self.dataset.items["id"])
        self.ratings = self.dataset.table("users")
        self.explicit = self.dataset.manifest.feedback == "explicit"
        self.ranks_from = Split(max(self.manifest.learned, Split.VALID))  # and every split before

    @cached_property
    def rankable(self) -> Tensor:
        return rankable_items(self.dataset, self.ensemble.baseline, self.ensemble.scorers)

    def reader(self, reading: Reading) -> LaterReader:
        return LaterReader(reading, self.dataset.manifest.reading, self.item_ids)

    def feedback(self, given: Any, reader: LaterReader) -> Feedback:
        return Feedback.read(
            reader.events(given), self.dataset.manifest, self.user_ids, self.item_ids
        )

    def stored(self, names: pa.Array, rows: Rows) -> Audience:
        return Audience(names, self.ensemble.stored_users(rows), self._seen(rows))

    def named(self, names: pa.Array) -> Iterator[Audience]:
        for start in range(0, len(names), BLOCK_USERS):
            some = names[start : start + BLOCK_USERS]
            yield self.stored(some, self.ratings.take(self.user_ids.numbers(some), timed=False))

    def parts(self, history: Feedback | None) -> int:
        """The number of parts that the users of a history, or else everyone, come in."""
        return -(-len(history.names) // BLOCK_USERS) if history else len(self.ratings)

    def part(self, part: int, history: Feedback | None) -> Iterator[Audience]:
        """Everyone leaves out those who are known only from a test file."""
        if history:
            yield self.with_history(
                history, np.arange(len(history.names))[part * BLOCK_USERS :][:BLOCK_USERS]
            )
            return
        rows = Rows.from_arrow(self.ratings.read(part, timed=False))
        for some in rows.take(np.flatnonzero(self._seen(rows).counts)).chunks(BLOCK_USERS):
            yield self.stored(self.user_ids.names.take(some.ids), some)

    def with_history(self, history: Feedback, at: NDArray[np.integer]) -> Audience:
        """These users of a history. Its ratings add to, and replace, those that the run has."""
        stored, given = self.ratings.take(history.numbers[at]), history.rows.take(at)
        given = given.where(given.cols < len(self.item_ids))
        learned = stored.up_to(self.ranks_from)
        usable = given.overlaid_on(learned).up_to(Split.TEST)
        usable = usable.where(self.rankable.numpy()[usable.cols])
        seen = given.overlaid_on(self._seen(stored))
        return Audience(history.names.take(at), self.ensemble.new_users(usable), seen)

    def unusable(self, history: Feedback) -> int:
        """How many of a history's ratings are of items that the run knows nothing about."""
        cols = history.rows.cols
        return len(cols) - int(self.rankable.numpy()[cols[cols < len(self.item_ids)]].sum())

    def _seen(self, rows: Rows) -> Rows:
        if self.dataset.manifest.test_from_file and self.manifest.learned < Split.TEST:
            return rows.where(rows.splits != Split.TEST)
        return rows
