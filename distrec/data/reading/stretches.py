"""Where a text file can be cut, so that several workers read it."""

import csv
from collections.abc import Iterator

from fsspec.implementations.zip import ZipFileSystem
from fsspec.utils import infer_compression

from distrec.data.reading.messages import InputError
from distrec.data.reading.source import File, explained

_LOOK = 1 << 16  # bytes


class SpansLines(InputError):
    """A stretch has a value of several lines, so it may not end where a row does."""


def stretches(
    file: File, encoding: str, delimiter: str, size: int
) -> Iterator[tuple[int, int | None]]:
    """Ranges of about `size` bytes, in whole lines. The last has no stop."""
    packed = infer_compression(file.path) or isinstance(file.fs, ZipFileSystem)
    start = 0
    if not packed and "\n".encode(encoding) == b"\n":
        with explained(file.name):
            end = file.fs.size(file.path)
            for at in range(size, end, size):
                lines = file.fs.cat_file(file.path, start=at, end=min(at + _LOOK, end)).split(
                    b"\n", 3
                )
                if len(lines) == 4 and at > start and _is_closed(lines[1], encoding, delimiter):
                    yield start, (start := at + len(lines[0]) + len(lines[1]) + 2)
    yield start, None


def _is_closed(line: bytes, encoding: str, delimiter: str) -> bool:
    """Whether a line leaves no quote open, which a parser that stopped there would not notice."""
    try:
        text = line.decode(encoding, "replace")
        next(csv.reader([text], delimiter=delimiter[0], strict=True))
    except csv.Error:
        return False
    return True
