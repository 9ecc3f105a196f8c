"""Sources that are delimited lines of text, and the Netflix Prize's layout."""

import csv
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from distrec.data.reading import dialect
from distrec.data.reading.dialect import WHITESPACE, Top
from distrec.data.reading.messages import InputError
from distrec.data.reading.quotes import LineCounter, check_quotes
from distrec.data.reading.source import BATCH_ROWS, LONGEST_LINE, Batch, File, Hints, Reject, Source
from distrec.data.reading.stretches import SpansLines, stretches

NETFLIX_FILM = re.compile(r"^\s*(\d+):\s*$")
_NETFLIX_COLUMNS = {1: ["user"], 2: ["user", "date"], 3: ["user", "rating", "date"]}
csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


class Delimited(Source):
    """A text file. `head` holds its first lines.

    A part of one runs from byte `start` to `stop`, and numbers its rows from 1. Only whoever has
    read the parts above can say how many rows are `before` it.
    """

    options = frozenset({"encoding", "header"})
    start, before, rows_read = 0, 0, 0
    stop: int | None = None

    def __init__(self, file: File, hints: Hints, head: list[str]) -> None:
        self.file, self.name, self.encoding, self.head = file, file.name, hints.encoding, head
        self.delimiter, top = self._dialect(hints)
        self.header, self.skip, self.sample = top.header, top.skip, top.sample
        self.width, self.left_out = len(top.sample), top.left_out
        self.decimal_comma = self.delimiter == ";"
        self.quoted = self.delimiter not in ("::", WHITESPACE)
        self._quotes_checked = False

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        if self.skip >= len(self.head):
            return iter([])
        if self.quoted:
            return self._parsed(self.delimiter, self.width, chosen, reject)
        return (self._split(*batch, chosen, reject) for batch in self._whole_lines(reject))

    def parts(self, rows: int) -> Iterator[Source]:
        above = 4 * sum(map(len, self.head[: self.skip + 1]))  # bytes, in any encoding
        size = max(above, rows * sum(map(len, self.head)) // len(self.head))
        for start, stop in stretches(self.file, self.encoding, self.delimiter, size):
            skip = 0 if start else self.skip
            yield self.part(start > 0, start=start, stop=stop, skip=skip)

    def lines(self) -> Iterator[tuple[int, str]]:
        """Every line that is not blank, with its number."""
        with self.file.decoded(self.encoding) as file:
            yield from ((at, line.strip()) for at, line in enumerate(file, 1) if line.strip())

    def place(self, row: int) -> str:
        """Quoted values may span lines, so a record's number is not always its line's."""
        row += self.before
        if not self.quoted or row > BATCH_ROWS * 16:
            return f"{self.name} {'row' if self.quoted else 'line'} {row}"
        with self.file.decoded(self.encoding) as file:
            records = csv.reader(file, delimiter=self.delimiter)
            next(islice(records, row - 1, row - 1), None)
            return f"{self.name} line {records.line_num + 1}"

    def _dialect(self, hints: Hints) -> tuple[str, Top]:
        delimiter = dialect.table_delimiter(self.head)
        records = list(dialect.split(self.head, delimiter))
        return delimiter, dialect.find_top(records, hints, self.name)

    def _whole_lines(self, reject: Reject) -> Iterator[tuple[pa.Array, NDArray[np.int64]]]:
        """Arrow's delimiter is one character, so other dialects are read by line and then cut."""
        for (lines,), numbers in self._parsed("\x1f", 1, [0], reject):
            lines = pc.utf8_trim_whitespace(lines)
            filled = pc.binary_length(lines).to_numpy() > 0
            yield lines.filter(filled), numbers[filled]

    def _split(
        self, lines: pa.Array, numbers: NDArray[np.int64], chosen: Sequence[int], reject: Reject
    ) -> Batch:
        if self.delimiter == WHITESPACE:
            cells = pc.utf8_split_whitespace(lines)
        else:
            cells = pc.split_pattern(lines, self.delimiter)
        whole = cells.value_lengths().to_numpy() == self.width
        for at in np.flatnonzero(~whole):
            self._ragged(numbers[at], lines[at].as_py(), len(cells[at]), reject)
        cells = cells.filter(whole)
        return [pc.list_element(cells, at) for at in chosen], numbers[whole]

    def _ragged(self, number: int, text: str, width: int, reject: Reject) -> None:
        if "\n" in text:
            self._check_quotes()
        if text.replace(self.delimiter, "").strip():
            reject(number, f"{text[:80]!r} has {width} columns, not {self.width}")

    def _check_quotes(self) -> None:
        if self.quoted and self.stop:
            raise SpansLines(self.name)
        if self.quoted and not self._quotes_checked:
            with self.file.decoded(self.encoding) as file:
                check_quotes(file, self.delimiter, self.width, self.name)
            self._quotes_checked = True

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
                skip_rows_after_names=self.skip,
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
        number = self.skip + 1
        with self.file.opened(self.encoding) as file:
            if self.start:
                file.seek(self.start)
            counted = LineCounter(file, self.stop - self.start if self.stop else math.inf)
            try:
                for batch in pa.csv.open_csv(counted, *options):
                    numbers = np.arange(number, number + len(batch) + len(ragged))
                    if ragged:
                        numbers = numbers[~np.isin(numbers, [r.number for r in ragged])]
                    numbers = numbers[: len(batch)]
                    number = int(numbers[-1]) + 1 if len(batch) else number
                    passed = [row for row in ragged if row.number < number]
                    del ragged[: len(passed)]
                    yield from self._mended(passed, chosen, reject)
                    yield batch.columns, numbers
            except pa.ArrowInvalid as error:
                if "straddl" not in str(error):
                    raise
                self._check_quotes()
                raise too_long(self.name) from error
        self.rows_read = number - 1 + len(ragged)
        if counted.lines != self.rows_read:
            self._check_quotes()
        yield from self._mended(ragged, chosen, reject)

    def _mended(self, ragged: list[Any], chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        """The rows whose last column has unquoted delimiters. Other ragged rows are rejected."""
        rows = {}
        for row in ragged:
            cells = row.text.split(self.delimiter, self.width - 1)
            bare = cells[0].strip() and not any(cell.startswith('"') for cell in cells)
            if self.open_ended and self.quoted and bare and row.actual_columns > self.width:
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

    options = frozenset({"encoding"})

    def __init__(self, file: File, hints: Hints, head: list[str]) -> None:
        super().__init__(file, hints, head)
        self.quoted, self.width = False, self.width - 1

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        films = pa.array([""])
        for lines, numbers in self._whole_lines(reject):
            heads = pc.ends_with(lines, ":").to_numpy(zero_copy_only=False)
            films = pa.concat_arrays([films[-1:], pc.utf8_rtrim(lines.filter(heads), ":")])
            every = range(self.width)
            columns, kept = self._split(lines.filter(~heads), numbers[~heads], every, reject)
            columns.append(films.take(np.searchsorted(numbers[heads], kept)))
            yield [columns[at] for at in chosen], kept

    def parts(self, rows: int) -> Iterator[Source]:
        yield self

    def _dialect(self, hints: Hints) -> tuple[str, Top]:
        row = next((line for line in self.head if line.strip() and ":" not in line), ",,")
        header = [*_NETFLIX_COLUMNS[min(row.count(",") + 1, 3)], "movie"]
        return ",", Top(header, 0, [[] for _ in header], {})


def too_long(name: str) -> InputError:
    return InputError(f"{name} has a line of over {LONGEST_LINE >> 20} MB. Break it into lines.")
