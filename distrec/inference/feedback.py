"""The user's files, in a run's numbering: ids, histories and held-out ratings."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.dataset import Manifest
from distrec.data.reading import values
from distrec.data.reading.ratings import RatingsReader
from distrec.data.regroup import by_pair
from distrec.data.rows import Rows
from distrec.data.splits import settle
from distrec.settings.data import Reading


class Ids:
    """An id table, for looking up in both directions."""

    def __init__(self, names: pa.ChunkedArray | pa.Array) -> None:
        self.names = names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names

    def __len__(self) -> int:
        return len(self.names)

    def numbers(self, names: pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
        """-1 for an id that is not in the table."""
        encoded = distinct(names)
        found = self._index.get_indexer(pd.Index(encoded.dictionary.to_pylist(), object))
        return found.astype(np.int32)[encoded.indices.to_numpy()]

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.names.to_pylist(), object)


def id_list(ids: Any) -> pa.Array:
    """Ids from Python, one or many and of any type, as text."""
    many = list(ids) if pd.api.types.is_list_like(ids) else [ids]
    return values.text(pa.array([values.text_of(each) for each in many], pa.string()))


@dataclass(frozen=True)
class Feedback:
    """A file of ratings, with a row for each of its users. Those whom the run knows come in order.

    Items that the run lacks are numbered past the end of its catalogue.
    """

    names: pa.Array
    numbers: NDArray[np.int32]  # in the run's dataset, or -1
    rows: Rows
    repeats: int

    @classmethod
    def read(
        cls, given: Any, reading: Reading, data: Manifest, users: Ids, items: Ids
    ) -> "Feedback":
        implicit, threshold = data.feedback == "implicit", data.threshold
        reader = RatingsReader(
            reading,
            needed=["user", "item", *["rating"] * (not implicit)],
            wanted=["time", "count" if threshold is None else "rating"],
            remembered=data.headers,
        )
        table = pa.concat_tables(reader.read(given), promote_options="default")
        who, what = distinct(table["user"]), distinct(table["item"])
        numbers, cols = users.numbers(who.dictionary), items.numbers(what.dictionary)
        cols[cols < 0] = len(items) + np.arange((cols < 0).sum())
        order = np.argsort(numbers, kind="stable")
        # Without ratings, every row is an interaction.
        unrated = 1 if threshold is None else threshold
        role = next((r for r in ("rating", "count") if r in table.column_names), None)
        entries = {
            "rows": np.argsort(order).astype(np.int32)[who.indices.to_numpy()],
            "cols": cols[what.indices.to_numpy()],
            "vals": table[role].fill_null(unrated).to_numpy()
            if role
            else np.full(len(table), unrated, np.float32),
            "splits": np.zeros(len(table), np.int8),
        }
        if "time" in table.column_names:
            entries["times"] = table["time"].fill_null(values.NO_TIME).to_numpy()
        dropped: Counter[str] = Counter()
        entries = settle(by_pair(entries), implicit, threshold, dropped)
        rows = Rows.from_entries(entries, 0, len(order))
        return cls(who.dictionary.take(order), numbers[order], rows, dropped["repeats"])


def distinct(names: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    return (
        names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names
    ).dictionary_encode()
