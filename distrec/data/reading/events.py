"""The events that `prepare` makes a dataset of."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.reading import values
from distrec.data.reading.finding import describe
from distrec.data.reading.ratings import BadRows, RatingsReader
from distrec.data.reading.remembered import Remembered
from distrec.errors import DistrecError
from distrec.settings.data import Preparing


class EventReader:
    """Reads the ratings, then any validation and test files. `earlier` is from `--init`'s run."""

    def __init__(self, options: Preparing, bad_rows: BadRows, earlier: Remembered | None) -> None:
        if earlier:
            implied = {"feedback": earlier.feedback, "threshold": earlier.threshold}
            options = options.model_copy(update=implied | options.model_dump(exclude_unset=True))
        self.options, self.feedback = options, options.feedback
        self.dropped: Counter[str] = Counter()  # rows that are not events, by cause
        needs_time = options.by_time or options.since or options.until
        needs_rating = options.feedback == "explicit" or options.threshold is not None
        self.reader = RatingsReader(
            options,
            needed=["user", "item", *["rating"] * needs_rating, *["time"] * bool(needs_time)],
            wanted=["count", "time", *["rating"] * (options.feedback != "implicit")],
            bad_rows=bad_rows,
            may_hide_a_rating=options.feedback is None,
        )

    @property
    def columns(self) -> dict[str, str]:
        """A description of the column that each role was read from."""
        return self.reader.taken

    def remembered(self) -> Remembered:
        options = {"threshold": self.options.threshold}
        feedback = self.feedback or "explicit"
        return Remembered.in_format_1(
            {"columns": self.columns, "feedback": feedback, "options": options}
        )

    def titles(self) -> pa.Table | None:
        """The `id` and `title` of items, where the ratings themselves have titles."""
        return None

    def read(self, given: Any) -> Iterator[pa.Table]:
        """`user`, `item`, `value` (float32) and `time`, in the order of the source."""
        return (self._events(table, given) for table in self.reader.read(given))

    def _events(self, table: pa.Table, source: Any) -> pa.Table:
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
