"""The user's files, in a run's numbering: ids, histories and held-out ratings."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.dataset import Manifest
from distrec.data.reading.ids import Ids, distinct
from distrec.data.regroup import by_pair
from distrec.data.rows import Rows
from distrec.data.splits import settle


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
    def read(cls, table: pa.Table, data: Manifest, users: Ids, items: Ids) -> "Feedback":
        implicit, threshold = data.feedback == "implicit", data.threshold
        who, what = distinct(table["user"]), distinct(table["item"])
        numbers, cols = users.numbers(who.dictionary), items.numbers(what.dictionary)
        cols[cols < 0] = len(items) + np.arange((cols < 0).sum())
        order = np.argsort(numbers, kind="stable")
        entries = {
            "rows": np.argsort(order).astype(np.int32)[who.indices.to_numpy()],
            "cols": cols[what.indices.to_numpy()],
            "vals": table["value"].to_numpy().copy(),
            "splits": np.zeros(len(table), np.int8),
            "times": table["time"].to_numpy(),
        }
        dropped: Counter[str] = Counter()
        entries = settle(by_pair(entries), implicit, threshold, dropped)
        rows = Rows.from_entries(entries, 0, len(order))
        return cls(who.dictionary.take(order), numbers[order], rows, dropped["repeats"])
