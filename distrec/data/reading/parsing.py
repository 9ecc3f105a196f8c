"""One source's rows, parsed. Each is kept, or counted by kind, or reported with its number."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.reading import values
from distrec.data.reading.clock import Clock
from distrec.data.reading.columns import IDS, Roles
from distrec.data.reading.messages import InputError
from distrec.data.reading.names import role_of
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.source import Source
from distrec.settings.data import Reading

Mask = NDArray[np.bool_]
Raw = dict[str, pa.Array]


class Parser:
    """`dates` is the format that earlier files had."""

    def __init__(
        self, source: Source, roles: Roles, reading: Reading, earlier: Remembered, dates: str | None
    ) -> None:
        self.source, self.roles, self.earlier = source, roles, earlier
        self.clock = Clock(reading.time_format, dates, source.name)
        self.decimal = reading.decimal or earlier.decimal
        self.left_out: Counter[str] = Counter()
        self._rejected: list[tuple[int, str]] = []

    def tables(
        self, needs_time: bool, report: Callable[[Source, int, str], None]
    ) -> Iterator[pa.Table]:
        chosen = list(self.roles.values())
        for columns, rows in self.source.batches(chosen, lambda *bad: self._rejected.append(bad)):
            raw = dict(zip(self.roles, columns, strict=True))
            if "title" in raw:
                raw["title"] = values.text(raw["title"])
            raw, rows = self._flat(raw, rows)
            parsed = {role: self._parse(role, raw[role], rows, needs_time) for role in raw}
            table = pa.table({role: column for role, (column, _) in parsed.items()})
            wrong = {role: mask for role, (_, mask) in parsed.items()}
            out = np.zeros(len(rows), bool)
            for cause, mask in self._no_events(table, wrong):
                self.left_out[cause] += int(np.count_nonzero(mask & ~out))
                out |= mask
            bad = np.any([*wrong.values()], axis=0) & ~out
            problems = (
                (int(rows[at]), problem)
                for at in np.flatnonzero(bad).tolist()
                if (problem := self._problem(at, raw, table, wrong))
            )
            for row, problem in heapq.merge(sorted(self._rejected), problems):
                report(self.source, row, problem)
            self._rejected.clear()
            if "count" in raw and self.earlier.counts in ("once", "yes or no"):
                table = table.drop_columns("count")
            yield table.filter(~out) if (out := out | bad).any() else table
        for row, problem in sorted(self._rejected):
            report(self.source, row, problem)
        self.left_out.update(self.source.left_out)

    def _flat(self, raw: Raw, rows: NDArray[np.int64]) -> tuple[Raw, NDArray[np.int64]]:
        """A row with a list of items becomes a row for each, with the values of any other lists."""
        lists = {
            r: c.value_lengths().to_numpy() for r, c in raw.items() if pa.types.is_list(c.type)
        }
        if not lists:
            return raw, rows
        ids = [role for role in IDS if role in lists]
        lengths = lists[ids[-1]] if ids else np.ones(len(rows), int)
        even = np.all([each == lengths for each in lists.values()], axis=0)
        self._rejected += [(row, "its lists differ in length") for row in rows[~even].tolist()]
        self.left_out["users with no items"] += int((even & (lengths == 0)).sum())
        parents = np.repeat(np.arange(len(rows)), lengths * even)
        flat = {
            r: c.filter(even).flatten() if r in lists else c.take(parents) for r, c in raw.items()
        }
        if any(pa.types.is_list(column.type) for column in flat.values()) or any(
            cell.startswith("{'") for role in ids for cell in self.source.sample[self.roles[role]]
        ):
            raise InputError(
                f"{self.source.name} has lists of objects or lists. Give lists of ids."
            )
        return flat, rows[parents]

    def _parse(
        self, role: str, column: pa.Array, rows: NDArray[np.int64], needs_time: bool
    ) -> tuple[pa.Array | NDArray, Mask]:
        """A column's values, and which of them are wrong."""
        if role == "title":
            return column, np.zeros(len(column), bool)
        if role == "time":
            times = self.clock.times(column)
            wrong = times == values.NO_TIME
            if not needs_time and wrong.any():
                wrong &= _lengths(values.text(column)) > 0
            return times, wrong
        if role in IDS:
            ids = values.ids(column, self.source.sample[self.roles[role]], self.source.name)
            lengths = _lengths(ids)
            wrong = (lengths == 0) | (lengths > values.LONGEST_ID)
            if values.holds(ids, "\n"):
                wrong |= _mask(pc.match_substring(ids, "\n"))
            return ids, wrong
        with np.errstate(over="ignore"):
            numbers = values.numbers(column, self.decimal, self.source.decimal_comma)
            numbers = numbers.astype(np.float32)
        if role == "count":
            self._check_thousands(column, rows)
            if self.earlier.counts in (None, "yes or no") and np.isnan(numbers).any():
                cells, blank_is_no = values.text(column), self.earlier.counts == "yes or no"
                numbers[values.among(cells, values.YES)] = 1
                numbers[values.among(cells, [*values.NO, *values.NOTHING * blank_is_no])] = 0
        return numbers, ~np.isfinite(numbers)

    def _no_events(self, table: pa.Table, wrong: dict[str, Mask]) -> Iterator[tuple[str, Mask]]:
        """The kinds of row that a log may rightly have, although they are not events."""
        if header := self.source.header:
            again = np.ones(len(table), bool)
            for role in IDS:
                if again.any():
                    again &= _mask(pc.equal(table[role], header[self.roles[role]]))
            yield "repeated headers", again & ~wrong["user"]
        if self.earlier.feedback == "implicit" and wrong["user"].any():
            yield "lines of guests, with no user", (_lengths(table["user"]) == 0) & ~wrong["item"]
        if "count" in wrong:
            counts, has_ids = table["count"].to_numpy(), ~(wrong["user"] | wrong["item"])
            if self.earlier.counts == "yes or no":
                yield "rows that say no", (counts <= 0) & has_ids
            yield "returns, with a negative count", (counts < 0) & has_ids & ~wrong["count"]
            yield "counts of 0", (counts == 0) & has_ids

    def _check_thousands(self, column: pa.Array, rows: NDArray[np.int64]) -> None:
        """Among whole numbers, 1.500 may be one and a half or fifteen hundred."""
        if self.decimal or self.source.decimal or not pa.types.is_string(column.type):
            return
        if values.holds(cells := values.text(column), ".,"):
            marked = _mask(pc.match_substring_regex(cells, "[.,]"))
            grouped = _mask(pc.match_substring_regex(cells, r"^-?[1-9]\d?\d?([.,]\d{3})+$"))
            if (marked == grouped).all() and (~marked & (_lengths(cells) > 0)).any():
                at = int(grouped.argmax())
                cell = cells[at].as_py()
                own, other = ("point", "comma") if "." in cell else ("comma", "point")
                raise InputError(
                    f'{self.source.place(int(rows[at]))}: is the count "{cell}" in the thousands? '
                    f"If so, pass --decimal {other}. If it is a fraction, pass --decimal {own}."
                )

    def _problem(self, at: int, raw: Raw, parsed: pa.Table, wrong: dict[str, Mask]) -> str | None:
        """None for a blank line."""
        cells = {role: values.text_of(raw[role][at].as_py()).strip() for role in raw}
        if not any(cells.values()):
            return None
        role = next(role for role in wrong if wrong[role][at])
        cell, row = cells[role], ",".join(cell[:80] for cell in cells.values())
        if not cell or parsed[role][at].as_py() == "":
            return f"the {role} is missing from {row!r}"
        form, header = self.clock.format, self.source.header
        if header and role == "count":  # as the file calls it, which may be a rating
            role = role_of(header[self.roles[role]]) or role
        number = (
            "is not yes or no" if self.earlier.counts == "yes or no" else "is not a finite number"
        )
        reasons = {
            "rating": number,
            "count": number,
            "time": f"does not fit --time-format {form!r}" if form else "is not a time",
        }
        reason = reasons.get(role, f"spans lines, or is over {values.LONGEST_ID} bytes")
        return f'{role} "{" ".join(cell[:80].split())}" {reason}, in {row!r}'


def _lengths(cells: pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
    return pc.binary_length(cells).to_numpy()


def _mask(found: pa.Array | pa.ChunkedArray) -> Mask:
    return found.to_numpy(zero_copy_only=False)
