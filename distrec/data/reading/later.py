"""Files that a trained run is given: histories, ratings to score, pairs and lists of items."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from distrec import storage
from distrec.data.reading.ids import Ids, id_list
from distrec.data.reading.items import read_items
from distrec.data.reading.ratings import BadRows, RatingsReader
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.values import NO_TIME
from distrec.settings.data import Reading


class LaterReader:
    """Reads as the run's first file was read. `items` are the run's.

    `notes` counts what was left out, under words that complete a sentence after the count.
    """

    def __init__(self, reading: Reading, remembered: Remembered, items: Ids) -> None:
        self.reading, self.remembered, self.items = reading, remembered, items
        self.notes: Counter[str] = Counter()

    def events(self, given: Any) -> pa.Table:
        """`user`, `item`, `value` (float32) and `time`, in the order of the source."""
        implicit, threshold = self.remembered.feedback == "implicit", self.remembered.threshold
        reader = RatingsReader(
            self.reading,
            needed=["user", "item", *["rating"] * (not implicit)],
            wanted=["time", "count" if threshold is None else "rating"],
            remembered=self.remembered.headers,
        )
        table = pa.concat_tables(reader.read(given), promote_options="default")
        # Without ratings, every row is an interaction.
        unrated = 1 if threshold is None else threshold
        role = next((r for r in ("rating", "count") if r in table.column_names), None)
        value = table[role].fill_null(unrated) if role else np.full(len(table), unrated, np.float32)
        timed = "time" in table.column_names
        time = table["time"].fill_null(NO_TIME) if timed else np.full(len(table), NO_TIME)
        return pa.table(
            [table["user"], table["item"], value, time], ["user", "item", "value", "time"]
        )

    def pairs(self, given: Any, timed: bool) -> Iterator[pa.Table]:
        """`user` and `item`, a row for each of the source's. With `timed`, any `time` too."""
        reader = RatingsReader(
            self.reading, wanted=["time"] * timed, remembered=self.remembered.headers
        )
        return reader.read(given, allow_empty=True)

    def banned_pairs(self, given: Any) -> pa.Table:
        """`user` and `item`."""
        return self._columns(given, ["user", "item"])

    def item_ids(self, given: Any, option: str) -> pa.Array:
        """A collection of ids, or a file or table of them, that was given as `option`."""
        if isinstance(given, (*storage.LOCATION_TYPES, pa.Table, pd.DataFrame)):
            return self._columns(given, ["item"])["item"].combine_chunks()
        return id_list(given, "item")

    def catalogue(self, given: Any) -> pa.Table:
        """`id`, `title` and `text`."""
        return read_items(given, self.reading.encoding, BadRows())

    def _columns(self, given: Any, roles: list[str]) -> pa.Table:
        plain = Reading(encoding=self.reading.encoding)
        tables = RatingsReader(plain, needed=roles, wanted=[]).read(given, allow_empty=True)
        empty = pa.schema(dict.fromkeys(roles, pa.string())).empty_table()
        return pa.concat_tables([empty, *tables])
