"""What the reader asks of any file or table: unparsed columns that know their row numbers."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import IO, Any, Literal, Self, TypeVar

import numpy as np
import pyarrow as pa
from fsspec import AbstractFileSystem
from numpy.typing import NDArray

from distrec.data.reading import values
from distrec.data.reading.messages import InputError
from distrec.errors import DistrecError

T = TypeVar("T")
LONGEST_LINE = 1 << 22  # bytes; also the size of the blocks that Arrow parses
BATCH_ROWS = 1 << 18
SAMPLE_LINES = 200

Batch = tuple[list[pa.Array], NDArray[np.int64]]
"""The chosen columns, and the number of each row."""
Record = tuple[int, list[str]]
"""A row's number and its cells."""
Reject = Callable[[int, str], None]
"""Is told the number of a row that cannot be read, and why."""


@dataclass(frozen=True)
class Hints:
    """What is known of a file before it is opened."""

    encoding: str = "utf-8"
    header: bool | None = None
    names: Sequence[str] = ()  # that reveal a header, beside the usual ones
    doubtful_row: Literal["ask", "header", "data"] = "ask"  # what to make of such a first row
    layout: str | None = None


@dataclass(frozen=True)
class File:
    """A file on a disk, in a store or in a zip, and perhaps compressed."""

    fs: AbstractFileSystem
    path: str
    name: str  # as the user would know it
    keys: Mapping[str, str] = field(default_factory=dict)  # from folders named `key=value`

    @contextmanager
    def opened(self, encoding: str = "utf-8", unpack: bool = True) -> Iterator[IO[bytes]]:
        compression = "infer" if unpack else None
        with (
            explained(self.name, encoding),
            self.fs.open(self.path, compression=compression) as file,
        ):
            yield file

    @contextmanager
    def decoded(self, encoding: str) -> Iterator[IO[str]]:
        with self.opened(encoding) as file:
            yield io.TextIOWrapper(
                file, "utf-8-sig" if encoding == "utf-8" else encoding, newline=""
            )


class Source(ABC):
    """One file or table."""

    name: str
    header: list[str] | None
    sample: list[list[str]]  # the first values of each column, as text
    layout = "pairs"  # as it was stored
    options: frozenset[str] = frozenset()  # which of `encoding` and `header` bear on it
    left_out: Mapping[str, int] = {}  # lines that are not rows, by kind; complete once read
    decimal: str | None = None  # "point" where the format fixes it
    decimal_comma = False  # whether "1,234" is likely a fraction
    open_ended = False  # whether a line's extra delimiters are surely part of its last column
    continues = False  # whether it is one of the later `parts` of a file or table

    @abstractmethod
    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]: ...

    def parts(self, rows: int) -> Iterator["Source"]:
        """Sources of about this many rows, which can be read apart and in any process."""
        yield self

    def part(self, continues: bool, **changes: Any) -> Self:
        part = copy(self)
        vars(part).update(changes, continues=continues, left_out={} if continues else self.left_out)
        return part

    def records(self) -> Iterator[Record]:
        """Row by row, for rows of any length. A list gives a cell for each of its values."""
        for columns, numbers in self.batches(range(len(self.sample)), self.refuse):
            rows = zip(*(column.to_pylist() for column in columns), strict=True)
            for number, row in zip(numbers.tolist(), rows, strict=True):
                cells = (each for cell in row for each in values.as_list(cell))
                yield number, [values.text_of(cell).strip() for cell in cells]

    def place(self, row: int) -> str:
        return f"{self.name} row {row}"

    def refuse(self, row: int, problem: str) -> None:
        raise InputError(f"{self.place(row)}: {problem}. Fix the line.")

    def column(self, at: int) -> str:
        """How a message names a column."""
        return f'"{self.header[at]}"' if self.header else f"column {at + 1}"


def runs_of(
    blocks: Sequence[tuple[T, int]], rows: int
) -> Iterator[tuple[int, list[tuple[T, int]]]]:
    """Blocks with their sizes, in runs of at least this many rows, each with its first row."""
    first, held, run = 1, 0, []
    for at, block in enumerate(blocks, 1):
        run.append(block)
        if (held := held + block[1]) >= rows or at == len(blocks):
            yield first, run
            first, held, run = first + held, 0, []


def sample_of(column: pa.Array) -> list[str]:
    """A list is sampled by its first value."""
    cells = (values.as_list(cell) or [None] for cell in column[:SAMPLE_LINES].to_pylist())
    return [values.text_of(cell[0]).strip() for cell in cells]


@contextmanager
def explained(name: str, encoding: str = "utf-8") -> Iterator[None]:
    try:
        yield
    except (DistrecError, MemoryError):
        raise
    except Exception as error:  # each codec and parser has exceptions of its own
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{name} is not {encoding} text. Name its encoding with --encoding or "
                "--items-encoding: latin-1, say, or utf-16 for a spreadsheet's Unicode text."
            ) from error
        raise InputError(f"{name} cannot be read: {error}") from error
