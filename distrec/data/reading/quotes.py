"""A stray quote swallows the lines below it. A value that really spans lines must still be read."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from distrec.data.reading.messages import InputError


class LineCounter(io.RawIOBase):
    """Counts lines as a parser reads. A file with as many records needs no look at its quotes."""

    def __init__(self, file: IO[bytes], most: float) -> None:
        self.file, self.left, self.ends, self.last = file, most, 0, b"\n"

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        block = self.file.read(int(min(size, self.left)))
        self.left -= len(block)
        self.ends += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        self.last = block[-1:] or self.last
        return block

    @property
    def lines(self) -> int:
        return self.ends + (self.last != b"\n")


def check_quotes(lines: Iterable[str], delimiter: str, width: int, name: str) -> None:
    """Stop at a record of many lines whose quote does not close properly, or that holds rows."""
    record: list[str] = []

    def remembering() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    reader = csv.reader(remembering(), delimiter=delimiter)
    try:
        for _ in reader:
            if len(record) > 1:
                next(csv.reader(record, delimiter=delimiter, strict=True))
                if _are_rows(record, delimiter, width):
                    raise csv.Error
            record.clear()
    except csv.Error:
        if len(record) > 1:
            raise InputError(
                f"{name} line {reader.line_num - len(record) + 1}: a quote opens in "
                f"{record[0].strip()[:80]!r}, and takes in the lines below. Close it or remove it."
            ) from None


def _are_rows(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether each line has a row's cells, and starts as the first one does."""
    rows = [line.replace('"', "").split(delimiter) for line in lines if line.strip()]
    shapes = {re.sub(r"[^\W\d]+", "a", re.sub(r"\w*\d\w*", "0", cells[0])) for cells in rows}
    return len(rows) > 1 and len(shapes) == 1 and all(len(cells) >= width for cells in rows)
