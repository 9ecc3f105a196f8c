"""What the reader asks of any file or table: unparsed columns that know their row numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from distrec.errors import DistrecError

LONGEST_LINE = 1 << 22  # bytes; also the size of the blocks that Arrow parses
BATCH_ROWS = 1 << 18
SAMPLE_LINES = 200

Batch = tuple[list[pa.Array], NDArray[np.int64]]
"""The chosen columns, and the number of each row."""
Reject = Callable[[int, str], None]
"""Is told the number of a row that cannot be read, and why."""


class Source(ABC):
    """One file or table."""

    name: str
    header: list[str] | None
    sample: list[list[str]]  # the first values of each column, as text
    decimal_comma = False  # whether "1,234" is surely a fraction
    open_ended = False  # whether a line's extra delimiters are surely part of its last column

    @abstractmethod
    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]: ...

    def place(self, row: int) -> str:
        return f"{self.name} row {row}"


@contextmanager
def explained(name: str, encoding: str = "utf-8") -> Iterator[None]:
    try:
        yield
    except (DistrecError, MemoryError):
        raise
    except Exception as error:  # each codec and parser has exceptions of its own
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise DistrecError(
                f"{name} is not {encoding} text. Name its encoding with --encoding or "
                "--items-encoding: latin-1, say, or utf-16 for a spreadsheet's Unicode text."
            ) from error
        if "straddl" in str(error):
            raise too_long(name) from error
        raise DistrecError(f"{name} cannot be read: {error}") from error


def too_long(name: str) -> DistrecError:
    return DistrecError(
        f"{name} has a line of over {LONGEST_LINE >> 20} MB, or a quote that is never closed."
    )
