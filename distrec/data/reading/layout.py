"""The delimiter and header row of a text file, from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from distrec.data.reading.columns import is_number, is_numeric, known_names

WHITESPACE = " "
_DELIMITERS = ("::", "\t", ";", "|", ",")  # of two that fit equally, the earlier wins
_TITLE_LINES = 20
_DIGIT = re.compile(r"\d")
_CODES = 10  # values with a digit, which show that a column has no others


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int
    header: list[str] | None
    skip: int  # the records before the first row of data
    sample: list[list[str]]  # the first values of each column


def choose_layout(lines: list[str], columns: str | None) -> Layout:
    fits = {delimiter: _fit(lines, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(fits, key=fits.__getitem__)
    if fits[delimiter] < 0.5 and _fit(lines, WHITESPACE) > max(0.5, fits[delimiter]):
        delimiter = WHITESPACE
    records = split(lines, delimiter)
    width = _usual_width(records)
    filled = [at for at, cells in enumerate(records) if any(cells)]
    top = [at for at in filled[:_TITLE_LINES] if len(records[at]) == width]
    start = next((at for at in top if _is_header(records[at], columns)), None)
    if start is None:
        # Without a header, only lines that cannot be damaged data pass for a title.
        start = next((at for at in filled if width == 1 or not _is_title(records[at])), 0)
    below = [cells for cells in records[start + 1 :] if len(cells) == width and any(cells)]
    first = records[start]
    sample = [[cells[at] for cells in below] for at in range(width)]
    if len(first) == width and (_is_header(first, columns) or _stands_out(first, sample)):
        return Layout(delimiter, width, first, start + 1, sample)
    if len(first) == width:
        sample = [[cell, *column] for cell, column in zip(first, sample, strict=True)]
    return Layout(delimiter, width, None, start, sample)


def split(lines: list[str], delimiter: str) -> list[list[str]]:
    if delimiter == WHITESPACE:
        return [[cell.strip('"') for cell in line.split()] for line in lines]
    if len(delimiter) > 1:
        return [[cell.strip() for cell in line.split(delimiter)] for line in lines]
    records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in cells] for cells in records]


def _usual_width(records: list[list[str]]) -> int:
    widths = Counter(len(cells) for cells in records if any(cells))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _fit(lines: list[str], delimiter: str) -> float:
    """The share of lines that this delimiter cuts into the usual number of cells."""
    records = [cells for cells in split(lines, delimiter) if any(cells)]
    width = _usual_width(records)
    return sum(len(cells) == width for cells in records) / len(records) if width > 1 else 0


def _is_header(cells: list[str], columns: str | None) -> bool:
    enough = min(2, len(cells))
    return known_names(cells, columns) >= enough and not any(map(is_number, cells))


def _stands_out(first: list[str], sample: list[list[str]]) -> bool:
    """Whether a row has words above numbers, or no digit above a long column of codes."""
    over_numbers = not any(map(is_number, first)) and any(map(is_numeric, sample))
    coded = (len(column) >= _CODES and all(map(_DIGIT.search, column)) for column in sample)
    return len(first) > 1 and (over_numbers or (not _DIGIT.search("".join(first)) and any(coded)))


def _is_title(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return cells[0].startswith("#") or (len(filled) == 1 and bool(re.search(r"[^\W\d]", filled[0])))
