"""Raw columns to ids, numbers and times. A value that cannot be read comes back missing."""

import re
import warnings
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.errors import DistrecError

NO_TIME = np.iinfo(np.int64).min
LONGEST_ID = 1024  # bytes
DAY = 86_400_000  # times are milliseconds since 1970, in UTC
_DAY_OF_1970 = 25_569  # as spreadsheets count days, where 32,874 is 1990 and 54,789 is 2050
# Spreadsheets write these, and pandas does not guess them.
_SHORT_FORMS = [
    day + time
    for day in ("%m/%d/%y", "%d/%m/%y", "%y/%m/%d", "%d.%m.%y", "%d-%b-%y", "%m/%d/%Y", "%d/%m/%Y")
    for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def text_of(cell: Any) -> str:
    if isinstance(cell, list):
        return " ".join(map(str, cell))
    return str(int(cell) if isinstance(cell, float | np.floating) and cell.is_integer() else cell)


def decoded(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def text(column: pa.Array) -> pa.Array:
    """Strings with no space around them, and "" where there is no value."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    cells = pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
    if pc.any(pc.starts_with(cells, '"')).as_py():  # quotes after a space get past the parser
        cells = pc.replace_substring_regex(cells, r'^"([^"]*)"$', r"\1")
    return cells


def became_float(sample: list[str]) -> bool:
    """Whether these ids were written out from a float column: 42.0 for 42."""
    return any(sample) and all(re.fullmatch(r"(-?\d+\.0)?", cell) for cell in sample)


def ids(column: pa.Array, was_float: bool, where: str) -> pa.Array:
    """Ids as text, with "" where one is missing."""
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)
        if (np.abs(numbers) > 2 ** (np.finfo(numbers.dtype).nmant + 1)).any():
            raise DistrecError(
                f"{where} has ids that are too large for a float column, so digits are lost. "
                "Store ids as text or integers."
            )
        whole = pa.array(np.nan_to_num(numbers).astype(np.int64)).cast(pa.string())
        others = pa.array(numbers, from_pandas=True).cast(pa.string())
        column = pc.if_else(numbers == np.floor(numbers), whole, others)
    cells = text(column)
    return pc.replace_substring_regex(cells, r"^(-?\d+)\.0$", r"\1") if was_float else cells


def numbers(column: pa.Array, decimal_comma: bool = False) -> NDArray[np.float64]:
    """NaN where a value is not a number."""
    try:
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # Outside a semicolon file, 1,234 may have a thousands separator, so it is not read.
        fraction = r"\d+" if decimal_comma else r"\d{1,2}|\d{4,}"
        cells = pc.replace_substring_regex(text(column), rf"^([+-]?\d*),({fraction})$", r"\1.\2")
        cells = pc.if_else(pc.match_substring_regex(cells, _NUMBER), cells, None)
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)


class Clock:
    """Reads one source's times. Its first dates fix the format for the rest."""

    def __init__(self, time_format: str | None, where: str) -> None:
        self.format, self.where = time_format, where
        self.counts_days: bool | None = None

    def times(self, column: pa.Array) -> NDArray[np.int64]:
        """NO_TIME where a value is not a time."""
        if pa.types.is_temporal(column.type):
            stamps = column.cast(pa.timestamp("ms", getattr(column.type, "tz", None)), safe=False)
            return stamps.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
        if not self.format:
            head = numbers(column[:1000])
            known = head[np.isfinite(head)]
            if len(known) and ((known > 19000100) & (known < 21001232)).all():
                self.format = "%Y%m%d"
            elif (
                2 * len(known) >= pc.sum(pc.not_equal(text(column[:1000]), ""), min_count=0).as_py()
            ):
                if self.counts_days is None and len(known):
                    self.counts_days = bool(((known > 32_874) & (known < 54_789)).all())
                counts = numbers(column)
                return _from_epoch((counts - _DAY_OF_1970) * 86_400 if self.counts_days else counts)
        distinct = text(column).dictionary_encode()
        self.format = self.format or self._choose_format(distinct.dictionary)
        return _from_dates(distinct.dictionary, self.format)[distinct.indices.to_numpy()]

    def _choose_format(self, dates: pa.Array) -> str:
        from pandas.tseries.api import guess_datetime_format

        examples = [date for date in dates[:20].to_pylist() if date]
        if any(re.match(r"\d{4}[-/.]\d", date) for date in examples):
            return "ISO8601"
        with warnings.catch_warnings(action="ignore"):
            guesses = {
                guess_datetime_format(d, dayfirst=f) for d in examples for f in (False, True)
            }
        forms = sorted(filter(None, guesses)) or [
            form for form in _SHORT_FORMS if (_from_dates(dates[:20], form) != NO_TIME).any()
        ]
        read = {guess: _from_dates(dates, guess) for guess in forms}
        counts = {guess: int((times != NO_TIME).sum()) for guess, times in read.items()}
        best = [guess for guess in counts if counts[guess] == max(counts.values())]
        if not best or any((read[guess] != read[best[0]]).any() for guess in best):
            raise DistrecError(
                f'{self.where}: it is not clear how to read the date "{examples[0]}". '
                f"Give its form, as in --time-format '{best[0] if best else '%d/%m/%y'}'."
            )
        return best[0]


def moment(date: str, option: str, end: bool = False) -> int:
    """A date from an option. With `end`, the last moment of the year, month or day it names."""
    import pandas as pd

    try:
        if re.fullmatch(r"\d{9,}", date):
            return int(_from_epoch(np.array([float(date)]))[0])
        if re.fullmatch(r"\d{4}(-\d\d){0,2}", date):
            period = pd.Period(date)
            return (period.end_time if end else period.start_time).value // 1_000_000
        return pd.to_datetime(date, format="ISO8601", utc=True).value // 1_000_000
    except ValueError:
        raise DistrecError(f'{option} "{date}" is not a date. Write it as 2005-12-31.') from None


def day(time: int) -> str:
    return datetime.fromtimestamp(time / 1000, UTC).date().isoformat()


def _from_epoch(counts: NDArray[np.float64]) -> NDArray[np.int64]:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by their size."""
    size = np.abs(counts)
    scale = np.select([size < 1e11, size < 1e14, size < 1e17], [1e3, 1, 1e-3], 1e-6)
    known = size < 1e20
    return np.where(known, np.where(known, counts * scale, 0).round().astype(np.int64), NO_TIME)


def _from_dates(dates: pa.Array, time_format: str) -> NDArray[np.int64]:
    import pandas as pd

    cells = pc.replace_substring_regex(dates, r" ?UTC$", "Z") if time_format == "ISO8601" else dates
    try:
        parsed = pd.to_datetime(cells.to_pandas(), format=time_format, utc=True, errors="coerce")
    except ValueError as error:
        raise DistrecError(f"--time-format {time_format} cannot be used: {error}.") from None
    return parsed.dt.tz_localize(None).to_numpy("datetime64[ms]").view(np.int64)
