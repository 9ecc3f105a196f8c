"""The user's file of events, in a run's numbering: a history, or held-out ratings."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.reading.ids import Ids, distinct
from distrec.data.regroup import sorted_events, with_order
from distrec.data.rows import Rows

BLOCK_USERS = 4096  # who are read and scored together


@dataclass(frozen=True)
class NumberedEvents:
    """A row for each of the file's users. Those whom the run knows come in order.

    Items that the run lacks are numbered past the end of its catalogue.
    """

    names: pa.Array
    numbers: NDArray[np.int32]  # in the run's dataset, or -1
    events: Rows

    @classmethod
    def of(cls, table: pa.Table, users: Ids, items: Ids) -> Self:
        who, what = distinct(table["user"]), distinct(table["item"])
        numbers, cols = users.numbers(who.dictionary), items.numbers(what.dictionary)
        cols[cols < 0] = len(items) + np.arange((cols < 0).sum())
        order = np.argsort(numbers, kind="stable")
        entries = {
            "rows": np.argsort(order).astype(np.int32)[who.indices.to_numpy()],
            "cols": cols[what.indices.to_numpy()],
            "vals": table["value"].to_numpy(),
            "splits": np.zeros(len(table), np.int8),
            "times": table["time"].to_numpy(),
        }
        events = sorted_events(with_order(entries), 0, len(order))
        return cls(who.dictionary.take(order), numbers[order], events)
