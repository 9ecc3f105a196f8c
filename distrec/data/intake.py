"""The first pass of `prepare`: read the sources once, number the ids, and spool the entries."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.prefetch import ahead
from distrec.data.reading.events import EventReader
from distrec.data.reading.finding import describe
from distrec.data.reading.ratings import joined
from distrec.data.regroup import Spool
from distrec.data.rows import Entries, Split
from distrec.errors import DistrecError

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

    def __init__(self, reader: EventReader, scratch: Path) -> None:
        self.reader, self.options = reader, reader.options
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
        if catalogue is not None:
            self.items.add(catalogue["id"])
        self._user_numbers, self._item_numbers = self.users.sort(), self.items.sort()

    def __iter__(self) -> Iterator[Entries]:
        for entries in self.spool:
            entries["rows"] = self._user_numbers[entries["rows"]]
            entries["cols"] = self._item_numbers[entries["cols"]]
            if "time" not in self.reader.columns:
                del entries["times"]
            yield entries
