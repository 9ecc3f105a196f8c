"""The first pass of `prepare`: read the sources once, number the ids, and spool the entries."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.prefetch import ahead
from distrec.data.reading import values
from distrec.data.reading.finding import describe
from distrec.data.reading.ratings import BadRows, RatingsReader, joined
from distrec.data.regroup import Spool
from distrec.data.rows import Entries, Split
from distrec.errors import DistrecError
from distrec.settings.data import Preparing

MOST_IDS = 2**31 - 2


class Numbering:
    """Numbers text ids in the order in which they come, and counts them."""

    def __init__(self) -> None:
        self.ids = pa.array([], pa.large_string())
        self.counts = np.zeros(0, np.int64)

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

    def sort(self) -> NDArray[np.int32]:
        """Put the ids in order. Returns the new number of each old one."""
        order = pc.sort_indices(self.ids).to_numpy()
        self.ids, self.counts = self.ids.take(order), self.counts[order]
        return np.argsort(order).astype(np.int32)


class Intake:
    """Every event of the sources, with users and items numbered in the order of their ids."""

    def __init__(self, options: Preparing, scratch: Path, bad_rows: BadRows) -> None:
        self.options = options
        self.users, self.items = Numbering(), Numbering()
        self.dropped: Counter[str] = Counter()
        self.spool = Spool(scratch / "events")
        self.feedback = options.feedback
        needs_time = options.by_time or options.since or options.until
        needs_rating = options.feedback == "explicit" or options.threshold is not None
        self.reader = RatingsReader(
            options,
            needed=["user", "item", *["rating"] * needs_rating, *["time"] * bool(needs_time)],
            wanted=["count", "time", *["rating"] * (options.feedback != "implicit")],
            bad_rows=bad_rows,
            may_hide_a_rating=options.feedback is None,
        )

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
            tables = (self._events(table, source) for table in self.reader.read(source))
            for table in ahead(joined(tables, size)):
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
        if catalogue is not None:
            self.items.add(catalogue["id"])
        self._user_numbers, self._item_numbers = self.users.sort(), self.items.sort()

    def __iter__(self) -> Iterator[Entries]:
        for entries in self.spool:
            entries["rows"] = self._user_numbers[entries["rows"]]
            entries["cols"] = self._item_numbers[entries["cols"]]
            if "time" not in self.reader.taken:
                del entries["times"]
            yield entries

    def _events(self, table: pa.Table, source: Any) -> pa.Table:
        """The columns user, item, value and time, inside the window of dates."""
        has = table.column_names
        self.feedback = self.feedback or ("explicit" if "rating" in has else "implicit")
        if self.options.feedback is None and ("rating" in has) != (self.feedback == "explicit"):
            raise DistrecError(
                f"{describe(source)}: some files have a rating column and some have none. "
                "Give them the same columns, or pass --feedback implicit."
            )
        value = next((table[role] for role in ("rating", "count") if role in has), None)
        events = pa.table({
            "user": table["user"],
            "item": table["item"],
            "value": np.ones(len(table), np.float32) if value is None else value,
            "time": table["time"] if "time" in has else np.full(len(table), values.NO_TIME),
        })  # fmt: skip
        if since := self.options.since:
            events = events.filter(pc.field("time") >= values.moment(since, "--since"))
        if until := self.options.until:
            events = events.filter(pc.field("time") <= values.moment(until, "--until", end=True))
        self.dropped["outside the dates"] += len(table) - len(events)
        return events
