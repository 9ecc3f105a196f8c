"""The delimiter and header row of a text file or a sheet, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from distrec.data.reading.messages import InputError
from distrec.data.reading.names import has_digit, has_role, is_header, is_number, is_time, mostly
from distrec.data.reading.source import Hints

WHITESPACE = " "
ABOVE_THE_TABLE = "lines of titles or comments"
TITLE_LINES = 20
_DELIMITERS = ("::", "\t", ";", "|", ",")  # of two that fit equally, the earlier wins
_CODES = 10  # values with a digit, which show that a column has no others


@dataclass(frozen=True)
class Top:
    """The top of a table."""

    header: list[str] | None
    skip: int  # the records before the first row of data
    sample: list[list[str]]  # the first values of each column
    left_out: dict[str, int]


def table_delimiter(lines: list[str]) -> str:
    """The delimiter that cuts most lines into the same number of cells."""
    fits = {delimiter: _fit(lines, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(fits, key=fits.__getitem__)
    if fits[delimiter] < 0.5 and _fit(lines, WHITESPACE) > max(0.5, fits[delimiter]):
        return WHITESPACE
    return delimiter


def list_delimiter(lines: list[str]) -> str:
    """The delimiter after the first cell, for lines of any number of cells."""
    pattern = "^\\s*\\d+:? +(?=[\\[\\d])|" + "|".join(map(re.escape, _DELIMITERS))
    found = (re.search(pattern, line) for line in lines if len(re.split(r"\W+", line.strip())) > 1)
    firsts = Counter(each[0] if each and each[0] in _DELIMITERS else WHITESPACE for each in found)
    return max(firsts, key=firsts.__getitem__, default=",")


def split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == WHITESPACE:
        return ([cell.strip('"') for cell in line.split()] for line in lines)
    if len(delimiter) > 1:
        return ([cell.strip() for cell in line.split(delimiter)] for line in lines)
    records = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ([cell.strip() for cell in cells] for cells in records)


def find_top(records: list[list[str]], hints: Hints, where: str) -> Top:
    width = usual_width(records)
    filled = [at for at, cells in enumerate(records) if any(cells)]
    whole = [at for at in filled[:TITLE_LINES] if len(records[at]) == width]
    named = [at for at in whole if is_header(records[at], hints.names)]
    if hints.header is False:
        named = []
    elif hints.layout == "matrix":  # whose items may be called anything
        named = [at for at in named if has_role(records[at], "user", "item")]
    # Without a header, only lines that cannot be damaged data pass for a title.
    untitled = (at for at in filled if width == 1 or not _is_title(records[at], width))
    start = named[0] if named else next(untitled, 0)
    if hints.header is not False and hints.layout in (None, "pairs"):
        start += _numbers_columns(records[start:])
    left_out = {ABOVE_THE_TABLE: sum(at < start for at in filled)}
    first = records[start]
    below = [cells for cells in records[start + 1 :] if len(cells) == width and any(cells)]
    if len(first) != width:
        return Top(None, start, _columns(below, width), left_out)
    header = bool(named) or hints.header
    if header is None and hints.layout != "matrix":
        header = _heads(first, _columns(below, width))
        if header is None and hints.doubtful_row == "ask":
            raise InputError(
                f"{where}: is {','.join(first)[:80]!r} a header? Pass --header yes or --header no."
            )
        if (header is None and hints.doubtful_row == "header") or (header and width == 2):
            header, left_out["first lines that look like a header"] = True, 1
    if header:
        return Top(first, start + 1, _columns(below, width), left_out)
    return Top(None, start, _columns([first, *below], width), left_out)


def usual_width(records: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(cells) for cells in records if any(cells))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def is_comment(cells: Sequence[str]) -> bool:
    """`#1` and `#python` may be ids, but `# note` is not."""
    return bool(re.match(r"(#+|%+)(\s|$)|```", cells[0]))


def _columns(rows: list[list[str]], width: int) -> list[list[str]]:
    return [[cells[at] for cells in rows] for at in range(width)]


def _fit(lines: list[str], delimiter: str) -> float:
    """The share of lines that this delimiter cuts into the usual number of cells."""
    records = [cells for cells in split(lines, delimiter) if any(cells)]
    width = usual_width(records)
    return sum(len(cells) == width for cells in records) / len(records) if width > 1 else 0


def _heads(first: list[str], sample: list[list[str]]) -> bool | None:
    """Whether a row with no usual names is a header. None if it could be either."""
    columns = list(zip(first, sample, strict=True))
    if len(first) == 1 or any(
        is_number(cell) or is_time(cell) or (cell and cell in column) for cell, column in columns
    ):
        return False
    numeric = [at for at, column in enumerate(sample) if mostly(is_number, column)]
    numbered = len({re.sub(r"\d+$", "", cell) for cell in first if cell}) == 1  # V1, V2, V3
    for at in numeric:  # the first two columns may be ids, of which only some are numbers
        if at > 1 or numbered or (not has_digit(first[at]) and all(map(is_number, sample[at]))):
            return True
    coded = any(len(column) >= _CODES and all(map(has_digit, column)) for column in sample)
    return None if numeric or (coded and not has_digit("".join(first))) else False


def _numbers_columns(records: list[list[str]]) -> bool:
    """Whether the first row is the `0,1,2` that pandas writes for columns with no names."""
    cells = [cell for cell in records[0] if cell]
    counting = len(cells) > 2 and cells == [str(at) for at in range(len(cells))]
    users = {row[-len(cells)] for row in records[1:] if counting and len(row) == len(records[0])}
    return len(users) > 1 and "0" not in users


def _is_title(cells: list[str], width: int) -> bool:
    filled = [cell for cell in cells if cell]
    alone = len(filled) == 1 and bool(re.search(r"[^\W\d]", filled[0]))
    return alone or is_comment(cells) or (cells[0].startswith("#") and len(cells) != width)
