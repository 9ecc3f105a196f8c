"""Rows of a sparse matrix in memory, laid out as they are in a Parquet shard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Entries = dict[str, NDArray]
"""Columns of equal length: `rows`, `cols`, `vals`, `splits`, and for events their `times`,
if any, and their `order` in the file among those of their row."""


class Split(IntEnum):
    TRAIN = 0
    VALID = 1
    TEST = 2
    PASSED = 3  # never learned or scored, but the user has the item


@dataclass(frozen=True, eq=False)
class Rows:
    """A CSR matrix whose row i is row `ids[i]` of its table.

    An entry is rated because it is present. Its value may be 0.
    """

    ids: NDArray[np.int32]
    indptr: NDArray[np.int64]
    columns: Entries = field(repr=False)  # the entries, without `rows`

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def cols(self) -> NDArray[np.int32]:
        return self.columns["cols"]

    @property
    def vals(self) -> NDArray[np.float32]:
        return self.columns["vals"]

    @property
    def splits(self) -> NDArray[np.int8]:
        return self.columns["splits"]

    @property
    def counts(self) -> NDArray[np.int64]:
        return np.diff(self.indptr)

    @property
    def positions(self) -> NDArray[np.int32]:
        """For each entry, the position of its row among these rows."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.counts)

    def entries(self) -> Entries:
        return {"rows": np.repeat(self.ids, self.counts), **self.columns}

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Self:
        lists = {name: table[name].combine_chunks() for name in table.column_names if name != "row"}
        indptr = _indptr(lists["cols"].value_lengths().to_numpy())
        columns = {name: column.flatten().to_numpy().copy() for name, column in lists.items()}
        return cls(table["row"].to_numpy().copy(), indptr, columns)

    def to_arrow(self) -> pa.Table:
        offsets = pa.array(self.indptr, pa.int32())
        lists = {name: pa.ListArray.from_arrays(offsets, c) for name, c in self.columns.items()}
        return pa.table({"row": self.ids, **lists})

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        indptr = _indptr(np.concatenate([part.counts for part in parts]))
        ids = np.concatenate([part.ids for part in parts])
        return cls(ids, indptr, concat_entries([part.columns for part in parts]))

    def slice(self, start: int, stop: int) -> Self:
        indptr = self.indptr[start : stop + 1]
        columns = {name: column[indptr[0] : indptr[-1]] for name, column in self.columns.items()}
        return type(self)(self.ids[start:stop], indptr - indptr[0], columns)

    def chunks(self, size: int) -> Iterator[Self]:
        for start in range(0, len(self), size):
            yield self.slice(start, start + size)

    def take(self, positions: NDArray[np.integer]) -> Self:
        starts = self.indptr[positions]
        counts = self.indptr[positions + 1] - starts
        indptr = _indptr(counts)
        picked = np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1])
        return type(self)(self.ids[positions], indptr, take_entries(self.columns, picked))

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """The same rows, with only some of their entries."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        indptr = np.searchsorted(kept, self.indptr)
        return replace(self, indptr=indptr, columns=take_entries(self.columns, kept))

    def permuted(self, order: NDArray[np.integer]) -> Self:
        """The entries in another order, which keeps each in its row."""
        return replace(self, columns=take_entries(self.columns, order))

    def with_columns(self, **columns: NDArray) -> Self:
        """Other values for some columns, in the types that those have."""
        typed = {n: c.astype(self.columns[n].dtype, copy=False) for n, c in columns.items()}
        return replace(self, columns=self.columns | typed)

    def also_in(self, other: "Rows") -> NDArray[np.bool_]:
        """Whether the row at the same position of `other` has each of these entries' columns."""
        return np.isin(self._keys(), other._keys())

    def overlaid_on(self, below: Self) -> Self:
        """Row by row, these entries and those below that they do not replace."""
        parts = [self, below.where(~below.also_in(self))]
        order = np.argsort(np.concatenate([part._keys() for part in parts]), kind="stable")
        names = [name for name in self.columns if name in below.columns]
        columns = {n: np.concatenate([part.columns[n] for part in parts])[order] for n in names}
        return type(self)(self.ids, parts[0].indptr + parts[1].indptr, columns)

    def _keys(self) -> NDArray[np.int64]:
        return (self.positions.astype(np.int64) << 32) + self.cols

    def up_to(self, split: Split) -> Self:
        return self.where(self.splits <= split)

    def only(self, split: Split) -> Self:
        return self.where(self.splits == split)


def take_entries(entries: Entries, picked: NDArray | slice) -> Entries:
    return {name: column[picked] for name, column in entries.items()}


def concat_entries(parts: Sequence[Entries]) -> Entries:
    """With the columns of the last part, which every other must have."""
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[-1]}


def _indptr(counts: NDArray[np.integer]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
