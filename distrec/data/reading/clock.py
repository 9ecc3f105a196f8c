"""A column of times, however they are written, as milliseconds since 1970."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from distrec.data.reading import values
from distrec.data.reading.messages import InputError
from distrec.data.reading.values import NO_TIME

_DAY_OF_1970 = 25_569  # as spreadsheets count days, where 32,874 is 1990 and 54,789 is 2050
_COMPACT_FORMS = {
    6: "%Y%m",
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
    17: "%Y%m%d%H%M%S%f",
}
_UNCLEAR_FORMS = ("%y%m%d", "%d%m%y", "%d%m%Y", "%m%d%Y")
# Spreadsheets write these, and pandas does not guess them.
_SHORT_FORMS = [
    day + time
    for day in ("%m/%d/%y", "%d/%m/%y", "%y/%m/%d", "%d.%m.%y", "%d-%b-%y", "%m/%d/%Y", "%d/%m/%Y")
    for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]


class Clock:
    """Reads one source's times. Its first dates fix the format for the rest.

    `usual` is the format of earlier files, which settles dates that could be read in two ways.
    """

    def __init__(self, time_format: str | None, usual: str | None, where: str) -> None:
        self.format, self.usual, self.where = time_format, usual, where
        self.counts_days: bool | None = None  # known once the times are known to be numbers

    def times(self, column: pa.Array) -> NDArray[np.int64]:
        """NO_TIME where a value is not a time."""
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            self.format = None
            stamps = column.cast(pa.timestamp("ms", getattr(column.type, "tz", None)), safe=False)
            return stamps.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
        if not self.format and self.counts_days is None:
            self._choose(column)
        if not self.format:
            counts = values.numbers(column)
            return values.from_epoch(
                (counts - _DAY_OF_1970) * 86_400 if self.counts_days else counts
            )
        distinct = column.dictionary_encode(null_encoding="encode")
        return _from_dates(_written(distinct.dictionary), self.format)[distinct.indices.to_numpy()]

    def _choose(self, column: pa.Array) -> None:
        dates = _written(column.unique())
        dates = dates.filter(pc.not_equal(dates, ""))
        head = dates[:1000]
        if not len(head):
            return
        counts = values.numbers(head)
        counts = counts[np.isfinite(counts)]
        if 2 * len(counts) < len(head):
            self.format = self._date_format(dates)
            return
        compact = _COMPACT_FORMS.get(len(str(int(np.median(counts)))))
        recent = head.filter(pc.match_substring_regex(head, "^(19|20)"))
        for form in filter(None, [self.usual, compact]):
            if _fitting(recent if form == compact else head, form) > len(counts) * 0.9:
                self.format = form
                return
        for form in _UNCLEAR_FORMS if 10**5 <= counts.max() < 10**8 else ():
            digits = pc.utf8_lpad(head, 8 if "Y" in form else 6, "0")
            if len(head) >= 5 and _fitting(digits, form) == len(head):
                raise self._unclear(head[0].as_py(), form)
        self.counts_days = bool(((counts > 32_874) & (counts < 54_789)).all())

    def _date_format(self, dates: pa.Array) -> str:
        examples = dates[:20].to_pylist()
        if self.usual and _fitting(dates, self.usual) == len(dates):
            return self.usual
        if any(re.match(r"\d{4}[-/.]\d", date) for date in examples):
            return "ISO8601"
        with warnings.catch_warnings(action="ignore"):
            guesses = {
                guess_datetime_format(d, dayfirst=f) for d in examples for f in (False, True)
            }
        forms = sorted(filter(None, guesses)) or [
            form for form in _SHORT_FORMS if _fitting(dates[:20], form)
        ]
        read = {guess: _from_dates(dates, guess) for guess in forms}
        counts = {guess: int((times != NO_TIME).sum()) for guess, times in read.items()}
        best = [guess for guess in counts if counts[guess] == max(counts.values())]
        if self.usual and self.usual in best:
            return self.usual
        if not best or any((read[guess] != read[best[0]]).any() for guess in best):
            raise self._unclear(examples[0], best[0] if best else "%d/%m/%y")
        return best[0]

    def _unclear(self, date: str, form: str) -> InputError:
        return InputError(
            f'{self.where}: it is not clear how to read the date "{date}". '
            f"Give its form, as in --time-format '{form}'."
        )


def _written(column: pa.Array) -> pa.Array:
    """As text, with 19980422.0 as 19980422."""
    if pa.types.is_floating(column.type):
        return values.text_array(column.to_pylist())
    cells = values.text(column)
    if values.holds(cells, "."):
        return pc.replace_substring_regex(cells, r"^(\d+)\.0+$", r"\1")
    return cells


def _fitting(dates: pa.Array, time_format: str) -> int:
    return int((_from_dates(dates, time_format) != NO_TIME).sum())


def _from_dates(dates: pa.Array, time_format: str) -> NDArray[np.int64]:
    if time_format == "ISO8601" and values.holds(dates, "U"):
        dates = pc.replace_substring_regex(dates, r" ?UTC$", "Z")
    try:
        parsed = pd.to_datetime(dates.to_pandas(), format=time_format, utc=True, errors="coerce")
    except ValueError as error:
        raise InputError(f"--time-format {time_format} cannot be used: {error}.") from None
    return parsed.dt.tz_localize(None).to_numpy("datetime64[ms]").view(np.int64)
