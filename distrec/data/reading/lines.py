"""Sources that are lines of text: delimited, JSON Lines, and the Netflix Prize's layout."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray
from upath import UPath

from distrec.data.reading.layout import WHITESPACE, Layout, choose_layout
from distrec.data.reading.source import (
    BATCH_ROWS,
    LONGEST_LINE,
    SAMPLE_LINES,
    Batch,
    Reject,
    Source,
    explained,
    too_long,
)
from distrec.data.reading.values import text_of

_NETFLIX_FILM = r"^\s*(\d+):\s*$"
_NETFLIX_COLUMNS = {1: ["user"], 2: ["user", "date"], 3: ["user", "rating", "date"]}


class Text(Source):
    """A text file, perhaps compressed."""

    def __init__(self, path: UPath, name: str, encoding: str) -> None:
        self.path, self.name, self.encoding = path, name, encoding

    def place(self, row: int) -> str:
        return f"{self.name} line {row}"

    @contextmanager
    def lines(self) -> Iterator[IO[str]]:
        with _opened(self.path, self.name, self.encoding) as file:
            yield _decoded(file, self.encoding)


class JsonLines(Text):
    def __init__(self, path: UPath, name: str, encoding: str, lines: list[str]) -> None:
        super().__init__(path, name, encoding)
        records = [record for line in lines if (record := _json_object(line))]
        self.keys = list(dict.fromkeys(key for record in records for key in record))
        self.header = self.keys
        self.sample = [[text_of(r[key]) for r in records if r.get(key)] for key in self.keys]

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        with self.lines() as file:
            numbered = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            while block := list(islice(numbered, BATCH_ROWS // 16)):
                records = {}
                for number, line in block:
                    if (record := _json_object(line)) is None:
                        reject(number, f"{line.strip()[:80]!r} is not a JSON object")
                    else:
                        records[number] = record
                cells = ([r.get(self.keys[at]) for r in records.values()] for at in chosen)
                texts = ([None if cell is None else text_of(cell) for cell in c] for c in cells)
                yield [pa.array(t, pa.string()) for t in texts], np.array(list(records), np.int64)


class Delimited(Text):
    def __init__(self, path: UPath, name: str, encoding: str, layout: Layout) -> None:
        super().__init__(path, name, encoding)
        self.layout, self.header, self.sample = layout, layout.header, layout.sample
        self.decimal_comma = layout.delimiter == ";"
        self.quoted = layout.delimiter not in ("::", WHITESPACE)

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        if self.quoted:
            return self._parsed(self.layout.delimiter, self.layout.width, chosen, reject)
        return (self._split(*batch, chosen, reject) for batch in self._whole_lines(reject))

    def place(self, row: int) -> str:
        """Quoted values may span lines, so a record's number is not always its line's."""
        if not self.quoted or row > BATCH_ROWS * 16:
            return f"{self.name} {'row' if self.quoted else 'line'} {row}"
        with self.lines() as file:
            records = csv.reader(file, delimiter=self.layout.delimiter)
            next(islice(records, row - 1, row - 1), None)
            return super().place(records.line_num + 1)

    def _whole_lines(self, reject: Reject) -> Iterator[tuple[pa.Array, NDArray[np.int64]]]:
        """Arrow's delimiter is one character, so other layouts are read by line and then cut."""
        for (lines,), numbers in self._parsed("\x1f", 1, [0], reject):
            lines = pc.utf8_trim_whitespace(lines)
            filled = pc.binary_length(lines).to_numpy() > 0
            yield lines.filter(filled), numbers[filled]

    def _split(
        self, lines: pa.Array, numbers: NDArray[np.int64], chosen: Sequence[int], reject: Reject
    ) -> Batch:
        if self.layout.delimiter == WHITESPACE:
            cells = pc.utf8_split_whitespace(lines)
        else:
            cells = pc.split_pattern(lines, self.layout.delimiter)
        whole = cells.value_lengths().to_numpy() == self.layout.width
        for at in np.flatnonzero(~whole):
            self._ragged(numbers[at], lines[at].as_py(), len(cells[at]), reject)
        cells = cells.filter(whole)
        return [pc.list_element(cells, at) for at in chosen], numbers[whole]

    def _ragged(self, number: int, text: str, width: int, reject: Reject) -> None:
        if text.replace(self.layout.delimiter, "").strip():
            reject(number, f"{text[:80]!r} has {width} columns, not {self.layout.width}")

    def _parsed(
        self, delimiter: str, width: int, chosen: Sequence[int], reject: Reject
    ) -> Iterator[Batch]:
        ragged: list[Any] = []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        names = [str(at) for at in range(width)]
        options = (
            pa.csv.ReadOptions(
                use_threads=False,  # so that ragged rows are numbered
                block_size=LONGEST_LINE,
                skip_rows_after_names=self.layout.skip,
                column_names=names,
                encoding=self.encoding,
            ),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=self.quoted and '"',
                newlines_in_values=self.quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pa.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=[names[at] for at in chosen],
            ),
        )
        number = self.layout.skip + 1
        with _opened(self.path, self.name, self.encoding) as file:
            for batch in pa.csv.open_csv(file, *options):
                numbers = np.arange(number, number + len(batch) + len(ragged))
                numbers = numbers[~np.isin(numbers, [row.number for row in ragged])][: len(batch)]
                number = int(numbers[-1]) + 1 if len(batch) else number
                passed = [row for row in ragged if row.number < number]
                del ragged[: len(passed)]
                yield from self._mended(passed, chosen, reject)
                yield batch.columns, numbers
        yield from self._mended(ragged, chosen, reject)

    def _mended(self, ragged: list[Any], chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        """The rows whose last column has unquoted delimiters. Other ragged rows are rejected."""
        rows = {}
        for row in ragged:
            cells = row.text.split(self.layout.delimiter, self.layout.width - 1)
            bare = cells[0].strip() and not any(cell.startswith('"') for cell in cells)
            if self.open_ended and self.quoted and bare and row.actual_columns > self.layout.width:
                rows[row.number] = cells
            else:
                self._ragged(row.number, row.text, row.actual_columns, reject)
        if rows:
            yield (
                [pa.array(cells[at] for cells in rows.values()) for at in chosen],
                np.array([*rows]),
            )


class Netflix(Delimited):
    """The Netflix Prize's layout: a line `17:` names the film of the lines below it."""

    def __init__(self, path: UPath, name: str, encoding: str, lines: list[str]) -> None:
        rows = [line for line in lines if line.strip() and not re.match(_NETFLIX_FILM, line)]
        width = min(rows[0].count(",") + 1, 3) if rows else 3
        header = [*_NETFLIX_COLUMNS[width], "movie"]
        super().__init__(path, name, encoding, Layout(",", width, header, 0, [[] for _ in header]))
        self.quoted = False

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        films = pa.array([""])
        for lines, numbers in self._whole_lines(reject):
            heads = pc.ends_with(lines, ":").to_numpy(zero_copy_only=False)
            films = pa.concat_arrays([films[-1:], pc.utf8_rtrim(lines.filter(heads), ":")])
            every = range(self.layout.width)
            columns, kept = self._split(lines.filter(~heads), numbers[~heads], every, reject)
            columns.append(films.take(np.searchsorted(numbers[heads], kept)))
            yield [columns[at] for at in chosen], kept


def open_text(path: UPath, name: str, encoding: str, columns: str | None) -> Source | None:
    """The reader for a file's content, or None if it has no rows."""
    with _opened(path, name, encoding) as file:
        text = _decoded(file, encoding)
        lines = list(islice(iter(lambda: text.readline(LONGEST_LINE), ""), SAMPLE_LINES))
        if "\0" in "".join(lines[:1]):  # latin-1 takes any bytes for text
            raise UnicodeError
    if any(len(line) == LONGEST_LINE for line in lines):
        raise too_long(name)
    first = next((line for line in lines if line.strip()), None)
    if first is None:
        return None
    if first.lstrip().startswith('{"') or _json_object(first) is not None:
        return JsonLines(path, name, encoding, lines)
    if re.match(_NETFLIX_FILM, first):
        return Netflix(path, name, encoding, lines)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    layout = choose_layout(lines, columns)
    return Delimited(path, name, encoding, layout) if layout.skip < len(lines) else None


@contextmanager
def _opened(path: UPath, name: str, encoding: str) -> Iterator[IO[bytes]]:
    with explained(name, encoding), path.fs.open(path.path, "rb", compression="infer") as file:
        yield file


def _decoded(file: IO[bytes], encoding: str) -> IO[str]:
    return io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def _json_object(line: str) -> dict[str, Any] | None:
    """Numbers stay text, so that long ids keep their digits."""
    try:
        record = json.loads(line, parse_int=str, parse_float=str)
    except ValueError:
        return None
    return record if isinstance(record, dict) else None
