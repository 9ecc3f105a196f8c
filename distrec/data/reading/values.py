"""Raw cells to ids, numbers and moments. A value that cannot be read comes back missing."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.reading.messages import InputError

NO_TIME = np.iinfo(np.int64).min  # other times are milliseconds since 1970, in UTC
LONGEST_ID = 1024  # bytes
NOTHING = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "\\n")  # in lower case
_YES = "true t yes y on x ✓ ✔ like liked up ja j oui si sí sim wahr vrai verdadero да 是"
_NO = "false f no n off ✗ dislike disliked down nein nee non não falsch faux falso нет 否"
YES, NO = _YES.split(), _NO.split()
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_FLOAT_ID = r"^-?(\d+(\.0+|,0)|\d(\.\d+)?[eE]\+\d\d)$"  # as pandas, NumPy and R write 100000


def text_of(cell: Any) -> str:
    """A Python value as a file would hold it."""
    if isinstance(cell, float | np.floating):
        whole = cell.is_integer() and abs(float(cell)) <= 2**53
        return str(int(cell)) if whole else "" if np.isnan(cell) else str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None or cell is pd.NA or cell is pd.NaT else str(cell)


def as_list(cell: Any) -> list[Any]:
    return list(cell) if _is_many(cell) else [cell]


def text_array(cells: Iterable[Any]) -> pa.Array:
    """Python values of any types as strings or, if any is a list, as lists of strings."""
    texts = [
        cell if type(cell) is str else [*map(text_of, cell)] if _is_many(cell) else text_of(cell)
        for cell in cells
    ]
    if list not in set(map(type, texts)):
        return pa.array(texts, pa.string())
    return pa.array([as_list(cell) if cell else [] for cell in texts], pa.list_(pa.string()))


def flat(column: pa.Array) -> pa.Array:
    return column.flatten() if pa.types.is_list(column.type) else column


def text(column: pa.Array, between: str = " ") -> pa.Array:
    """Strings with no space around them, and "" where there is no value."""
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), between)
    cells = column.cast(pa.string())
    cells = cells.fill_null("") if cells.null_count else cells
    if _only(cells, "#", "~"):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    if holds(cells, '"'):  # quotes after a space get past the parser
        cells = pc.replace_substring_regex(cells, r'^"([^"]*)"$', r"\1")
    return cells


def holds(cells: pa.Array, chars: str) -> bool:
    """Whether any of these ASCII characters is in any cell. Far quicker than Arrow's search."""
    return any((_bytes(cells) == ord(char)).any() for char in chars)


def among(cells: pa.Array, words: Sequence[str]) -> NDArray[np.bool_]:
    """Which cells are one of these words, in any case."""
    return pc.is_in(pc.utf8_lower(cells), pa.array(words)).to_numpy(zero_copy_only=False)


def ids(column: pa.Array, sample: Sequence[str], where: str) -> pa.Array:
    """Ids as text, with "" where one is missing. `sample` holds the column's first values."""
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)
        if (np.abs(numbers) > 2 ** (np.finfo(numbers.dtype).nmant + 1)).any():
            raise _digits_lost(where)
        whole = pa.array(np.nan_to_num(numbers).astype(np.int64)).cast(pa.string())
        others = pa.array(numbers, from_pandas=True).cast(pa.string())
        return text(pc.if_else(numbers == np.floor(numbers), whole, others))
    cells = text(column)
    if _only(cells, "0", "9"):
        return cells
    filled = [cell for cell in sample if cell.lower() not in NOTHING]
    if filled and all(re.match(_NUMBER, cell) for cell in filled):  # then NULL is nobody's id
        cells = pc.if_else(among(cells, NOTHING), "", cells)
    return whole_ids(cells, sample, where)


def whole_ids(cells: pa.Array, sample: Sequence[str] = (), where: str | None = None) -> pa.Array:
    """42.0 and 4.2e+01 as 42, unless the `sample` shows that ids have real fractions.

    An id that has lost digits is refused, if `where` is given.
    """
    if not holds(cells, ".,+") or any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", c) for c in sample):
        return cells
    encoded = cells.dictionary_encode()
    floats = pc.match_substring_regex(encoded.dictionary, _FLOAT_ID)
    whole = [_whole(cell, where) for cell in encoded.dictionary.filter(floats).to_pylist()]
    spelt = pc.replace_with_mask(encoded.dictionary, floats, pa.array(whole, pa.string()))
    return spelt.take(encoded.indices)


def numbers(
    column: pa.Array, decimal: str | None = None, decimal_comma: bool = False
) -> NDArray[np.float64]:
    """NaN where a value is not a number. Given the `decimal` mark, the other groups thousands."""
    if decimal and pa.types.is_string(column.type):
        mark = "," if decimal == "point" else "."
        if holds(column := text(column), mark):
            grouped = pc.match_substring_regex(column, rf"^[+-]?[1-9]\d?\d?([{mark}]\d{{3}})+\b")
            column = pc.if_else(grouped, pc.replace_substring(column, mark, ""), column)
    try:
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Where nothing says that commas are decimal, 1,234 may be over a thousand, and is not read.
        fraction = r"\d+" if decimal_comma or decimal == "comma" else r"\d{1,2}|\d{4,}"
        cells = pc.replace_substring_regex(text(column), rf"^([+-]?\d*),({fraction})$", r"\1.\2")
        cells = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None)
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


def from_epoch(counts: NDArray[np.float64]) -> NDArray[np.int64]:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by their size."""
    size = np.abs(counts)
    if (size < 1e11).all():
        return (counts * 1e3).round().astype(np.int64)
    scale = np.select([size < 1e11, size < 1e14, size < 1e17], [1e3, 1, 1e-3], 1e-6)
    known = size < 1e20
    return np.where(known, np.where(known, counts * scale, 0).round().astype(np.int64), NO_TIME)


def moment(date: str, option: str, end: bool = False) -> int:
    """A date from an option. With `end`, the last moment of the year, month or day it names."""
    try:
        if re.fullmatch(r"(19|20)\d{10}(\d\d)?", date):
            date = f"{date[:8]}T{date[8:]}"
        if re.fullmatch(r"\d{9,}", date):
            return int(from_epoch(np.array([float(date)]))[0])
        if re.fullmatch(r"\d{4}(-\d\d){0,2}|\d{8}", date):
            period = pd.Period(date)
            return (period.end_time if end else period.start_time).value // 1_000_000
        return pd.to_datetime(date, format="ISO8601", utc=True).value // 1_000_000
    except ValueError:
        raise InputError(f'{option} "{date}" is not a date. Write it as 2005-12-31.') from None


def day(time: int) -> str:
    return datetime.fromtimestamp(time / 1000, UTC).date().isoformat()


def spreadsheet_safe(text: str) -> str:
    """A cell of a CSV file that a spreadsheet shows as text, and does not run as a formula."""
    runs = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if runs and not re.fullmatch(_NUMBER, text) else text


def _is_many(cell: Any) -> bool:
    return isinstance(cell, list | tuple | set | np.ndarray)


def _bytes(cells: pa.Array) -> NDArray[np.uint8]:
    _, offsets, data = cells.buffers()
    if not len(cells) or not data:
        return np.zeros(0, np.uint8)
    start, stop = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]]
    return np.frombuffer(data, np.uint8)[start:stop]


def _only(cells: pa.Array, first: str, last: str) -> bool:
    found = _bytes(cells)
    return bool(found.min(initial=255) >= ord(first) and found.max(initial=0) <= ord(last))


def _whole(cell: str, where: str | None) -> str:
    if "+" not in cell:
        return re.split("[.,]", cell)[0]
    number = Decimal(cell)
    # A spreadsheet shows a number of 12 digits or more as 1.23457E+11, and saves it so.
    if abs(number) > 2**53 or ("E" in cell and number.adjusted() >= max(11, cell.index("E") - 1)):
        if where:
            raise _digits_lost(where)
        return cell
    return str(int(number)) if number == int(number) else cell


def _digits_lost(where: str) -> InputError:
    return InputError(
        f"{where} has ids that are too large for a float column, so digits are lost. "
        "Store ids as text or integers."
    )
