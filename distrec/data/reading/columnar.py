"""Sources that are columns already: DataFrames, Arrow tables and Parquet."""

from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from upath import UPath

from distrec.data.reading.source import BATCH_ROWS, SAMPLE_LINES, Batch, Reject, Source, explained
from distrec.data.reading.values import text_of


class Frame(Source):
    """A pandas DataFrame or an Arrow table."""

    def __init__(self, frame: Any) -> None:
        self.name, self.frame = "the table", frame
        names = frame.column_names if isinstance(frame, pa.Table) else list(frame.columns)
        self.header = None if names == list(range(len(names))) else [str(name) for name in names]
        self.sample = [_as_text(self._column(at, 0, SAMPLE_LINES)) for at in range(len(names))]

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        for start in range(0, len(self.frame), BATCH_ROWS):
            columns = [self._column(at, start, BATCH_ROWS) for at in chosen]
            yield columns, start + 1 + np.arange(len(columns[0]))

    def _column(self, at: int, start: int, rows: int) -> pa.Array:
        if isinstance(self.frame, pa.Table):
            return self.frame.column(at).slice(start, rows).combine_chunks()
        series = self.frame.iloc[start : start + rows, at]
        if series.dtype == object:  # may mix types, or hold integers that Arrow cannot
            series = series.map(text_of, na_action="ignore").astype("string")
        return pa.table({"column": series})["column"].combine_chunks()


class Parquet(Source):
    """A Parquet file. Folders named `key=value` above it are columns too."""

    def __init__(self, path: UPath, name: str) -> None:
        self.path, self.name = path, name
        with explained(name), path.open("rb") as file:
            parquet = pq.ParquetFile(file)
            self.stored = parquet.schema_arrow.names
            first = next(parquet.iter_batches(SAMPLE_LINES), None)
        pairs = (part.split("=", 1) for part in path.parent.parts if "=" in part)
        self.keys = {key: unquote(value) for key, value in pairs if key not in self.stored}
        self.header = [*self.stored, *self.keys]
        self.sample = [_as_text(first[column]) if first else [] for column in self.stored]
        self.sample += [[value] for value in self.keys.values()]

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        names, row = [[*self.stored, *self.keys][at] for at in chosen], 1
        with explained(self.name), self.path.open("rb") as file:
            stored = [name for name in names if name in self.stored]
            for batch in pq.ParquetFile(file, pre_buffer=False).iter_batches(
                BATCH_ROWS, columns=stored
            ):
                columns = [
                    pa.repeat(self.keys[name], len(batch)) if name in self.keys else batch[name]
                    for name in names
                ]
                yield columns, row + np.arange(len(batch))
                row += len(batch)


def _as_text(column: pa.Array) -> list[str]:
    return [text_of(cell) for cell in column.to_pylist() if cell is not None]
