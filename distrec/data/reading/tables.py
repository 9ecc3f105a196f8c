"""Sources that are columns already: DataFrames, Arrow, Parquet, sparse matrices and workbooks."""

from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from distrec.data.reading.dialect import find_top
from distrec.data.reading.names import has_role, role_of
from distrec.data.reading.source import (
    BATCH_ROWS,
    SAMPLE_LINES,
    Batch,
    File,
    Hints,
    Reject,
    Source,
    explained,
    runs_of,
    sample_of,
)
from distrec.data.reading.values import text_array, text_of
from distrec.errors import require

UNNAMED = "the table"


class Table(Source):
    """Columns in memory, each an Arrow array or a pandas Series. `first` numbers the first row."""

    decimal: str | None = "point"

    def __init__(
        self, name: str, header: list[str] | None, columns: Sequence[Any], first: int = 1
    ) -> None:
        self.name, self.header, self.columns, self.first = name, header, columns, first
        self.sample = [sample_of(self._part(at, 0, SAMPLE_LINES)) for at in range(len(columns))]

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        for start in range(0, len(self.columns[0]) if self.columns else 0, BATCH_ROWS):
            columns = [self._part(at, start, BATCH_ROWS) for at in chosen]
            yield columns, start + self.first + np.arange(len(columns[0]))

    def parts(self, rows: int) -> Iterator[Source]:
        if len(self.columns[0]) <= rows:
            yield self
            return
        for start in range(0, len(self.columns[0]), rows):
            columns = [_cut(column, start, start + rows) for column in self.columns]
            yield self.part(start > 0, columns=columns, first=self.first + start)

    def _part(self, at: int, start: int, rows: int) -> pa.Array:
        column = self.columns[at]
        with explained(f"{self.column(at)} of {self.name}"):
            if not isinstance(column, pd.Series):
                return simple(column[start : start + rows])
            part = column.iloc[start : start + rows]
            if isinstance(part.dtype, pd.SparseDtype):
                part = part.sparse.to_dense()
            elif isinstance(part.dtype, pd.PeriodDtype):
                part = part.dt.start_time
            elif isinstance(part.dtype, pd.CategoricalDtype):
                part = pd.Series(np.asarray(part))
            # Objects may mix types, or be integers that Arrow cannot hold.
            return text_array(part) if part.dtype == object else simple(pa.array(part))


class Parquet(Source):
    """Folders named `key=value`, below the path that was given, are columns too."""

    decimal = "point"

    def __init__(self, file: File) -> None:
        self.file, self.name = file, file.name
        with file.opened(unpack=False) as opened:
            parquet = pq.ParquetFile(opened)
            self.stored, self.first = parquet.schema_arrow.names, 1
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            self.groups = [(at, group.num_rows) for at, group in enumerate(groups)]
            first = next(parquet.iter_batches(SAMPLE_LINES), None)
            self.sample = [sample_of(simple(first[n])) if first else [] for n in self.stored]
        self.keys = {key: value for key, value in file.keys.items() if key not in self.stored}
        self.header = [*self.stored, *self.keys]
        self.sample += [[value] for value in self.keys.values()]

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        names, row = [[*self.stored, *self.keys][at] for at in chosen], self.first
        with self.file.opened(unpack=False) as file:
            stored = [name for name in names if name in self.stored]
            parquet = pq.ParquetFile(file, pre_buffer=False)
            for batch in parquet.iter_batches(BATCH_ROWS, [at for at, _ in self.groups], stored):
                columns = [
                    pa.repeat(self.keys[n], len(batch)) if n in self.keys else simple(batch[n])
                    for n in names
                ]
                yield columns, row + np.arange(len(batch))
                row += len(batch)

    def parts(self, rows: int) -> Iterator[Source]:
        for first, groups in runs_of(self.groups, rows):
            yield self.part(first > 1, groups=groups, first=first)


def _cut(column: Any, start: int, stop: int) -> Any:
    """An Arrow slice is copied, or it would travel with the whole column."""
    if isinstance(column, pd.Series):
        return column.iloc[start:stop]
    return pa.concat_arrays(pa.chunked_array(column[start:stop]).chunks)


def from_pandas(given: pd.DataFrame | pd.Series, hints: Hints) -> Table:
    """The index is columns too, unless it only labels the rows."""
    frame, index = pd.DataFrame(given), given.index
    names = [name[-1] if isinstance(name, tuple) else name for name in frame.columns]
    columns = [frame.iloc[:, at] for at in range(len(names))]
    levels = [at for at, name in enumerate(index.names) if name is None or name not in names]
    level_names = [text_of(index.names[at]) for at in levels]
    level_columns = [index.get_level_values(at).to_series() for at in levels]
    known = any(role_of(name) or name in hints.names for name in level_names)
    unnamed = names == list(range(len(names))) and not known
    if hints.layout in ("matrix", "lists"):
        shuffled = hints.layout == "lists" and index.dtype.kind == "i" and len(names) == 2
        leads = bool(index.name) or not (shuffled or index.equals(pd.RangeIndex(len(index))))
        unnamed &= not leads
    else:
        leads = index.nlevels > 1 and (known or len(names) < 2)
    if leads:
        names, columns = level_names + names, level_columns + columns
    elif known:
        names, columns = names + level_names, columns + level_columns
    return Table(UNNAMED, None if unnamed else [text_of(name) for name in names], columns)


def from_arrow(given: Any) -> Table:
    """Anything that Arrow can take as a table, such as a polars DataFrame."""
    with explained(f"A {type(given).__name__}"):
        table = pa.table(given)
    return Table(UNNAMED, table.column_names, table.columns)


def from_sparse(matrix: Any, name: str = UNNAMED, first: int = 0) -> Table:
    """A row for each stored entry. Ids are row and column numbers, from `first`."""
    from scipy.sparse import coo_array

    with explained(name):
        entries = coo_array(matrix, copy=True)
        entries.sum_duplicates()
        rows, cols = entries.coords
        table = Table(name, None, [*map(pa.array, (rows + first, cols + first, entries.data))])
    table.layout = "matrix"
    return table


def sheets(file: File, hints: Hints) -> list[Table]:
    """A workbook's main sheet, and any others with its header. The rest are counted."""
    calamine, tables = require("python_calamine", "xlsx"), []
    with file.opened() as opened:
        book = calamine.load_workbook(opened)
        for title in book.sheet_names:
            rows = book.get_sheet_by_name(title).to_python(skip_empty_area=False)
            used = [c for c in zip(*rows, strict=True) if any(cell != "" for cell in c)]
            if columns := [text_array(cells) for cells in used]:
                name = f'{file.name} sheet "{title}"'
                head = [list(cells) for cells in zip(*map(sample_of, columns), strict=True)]
                top = find_top(head, hints, name)
                table = Table(name, top.header, [c[top.skip :] for c in columns], top.skip + 1)
                table.left_out, table.options = top.left_out, frozenset({"header"})
                tables.append(table)
    if not tables:
        return []
    main = max(tables, key=lambda t: (has_role(t.header, "user", "item"), len(t.columns[0])))
    kept = [t for t in tables if t is main or (t.header and t.header == main.header)]
    others = sum(len(t.columns[0]) + bool(t.header) for t in tables if t not in kept)
    main.left_out = {**main.left_out, "rows of other sheets": others}
    return kept


def in_one_piece(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def simple(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The same values as strings, numbers, booleans or times, or as lists of those."""
    column = in_one_piece(column)
    kind, types = column.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return simple(column.storage)
    if types.is_dictionary(kind):
        return simple(column.dictionary).take(column.indices)
    if types.is_run_end_encoded(kind):
        return simple(pa.compute.run_end_decode(column))
    if hasattr(column, "value_lengths") and not types.is_map(kind):
        ends = np.cumsum(column.value_lengths().fill_null(0).to_numpy())
        return pa.ListArray.from_arrays(np.append(0, ends), simple(column.flatten()))
    if kind == pa.binary(16):
        encoded = column.dictionary_encode()
        names = text_array(UUID(bytes=cell) for cell in encoded.dictionary.to_pylist())
        return names.take(encoded.indices)
    if types.is_float16(kind):
        return column.cast(pa.float32())
    if types.is_nested(kind) or "binary" in str(kind):
        return text_array(column.to_pylist())
    return column if types.is_primitive(kind) else column.cast(pa.string())
