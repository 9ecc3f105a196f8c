"""Checked batches of ratings or pairs from any source."""

import csv
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.reading import values
from distrec.data.reading.columns import Roles, find_roles, unexplained_numbers
from distrec.data.reading.finding import describe, open_sources
from distrec.data.reading.source import Source
from distrec.errors import DistrecError
from distrec.settings.data import Reading

ROLES = ("user", "item", "rating", "count", "time")


@dataclass
class BadRows:
    """Stops at a bad row or, if it has a file to write to, records the row and goes on."""

    file: Path | None = None
    cure: str = "Fix the line."
    count: int = 0

    def add(self, source: Source, row: int, problem: str) -> None:
        if self.file is None:
            raise DistrecError(f"{source.place(row)}: {problem}. {self.cure}")
        with self.file.open("a", newline="", encoding="utf-8") as file:
            header = [] if self.count else [("file", "row", "problem")]
            csv.writer(file).writerows([*header, (source.name, row, problem)])
        self.count += 1


@dataclass
class RatingsReader:
    """Gives tables with the `needed` roles as columns, and those of `wanted` that exist.

    Ids are text, ratings and counts float32, and times milliseconds.
    """

    reading: Reading
    needed: Collection[str] = ("user", "item")
    wanted: Collection[str] = ROLES
    bad_rows: BadRows = field(default_factory=BadRows)
    may_hide_a_rating: bool = False  # ask about a numeric column that has no role
    remembered: Mapping[str, str] = field(default_factory=dict)  # header names from training
    taken: dict[str, str] = field(default_factory=dict)  # the column that each role was read from

    def read(self, given: Any, allow_empty: bool = False) -> Iterator[pa.Table]:
        rows = 0
        names = self.reading.columns or ",".join(self.remembered.values())  # that reveal a header
        for source in open_sources(given, self.reading.model_copy(update={"columns": names})):
            for table in self._read_source(source):
                rows += len(table)
                yield table
        if not rows and not allow_empty:
            raise DistrecError(f"{describe(given)} has no rows of data.")

    def _read_source(self, source: Source) -> Iterator[pa.Table]:
        roles = self._roles(source)
        clock = values.Clock(self.reading.time_format, source.name)
        found: list[tuple[int, str]] = []
        for columns, rows in source.batches(list(roles.values()), lambda *bad: found.append(bad)):
            raw = dict(zip(roles, map(values.decoded, columns), strict=True))
            parsed = {
                role: self._parse(source, role, roles[role], raw[role], clock) for role in raw
            }
            bad = np.any([wrong for _, wrong in parsed.values()], axis=0)
            for at in np.flatnonzero(bad).tolist():
                cells = {role: _shown(column[at]) for role, column in raw.items()}
                if any(cells.values()):  # else it is a blank line
                    role = next(role for role, (_, wrong) in parsed.items() if wrong[at])
                    found.append((int(rows[at]), _problem(role, cells, clock)))
                    if self.bad_rows.file is None:
                        break
            self._report(source, found)
            table = pa.table({role: column for role, (column, _) in parsed.items()})
            yield table.filter(~bad) if bad.any() else table
        self._report(source, found)

    def _report(self, source: Source, found: list[tuple[int, str]]) -> None:
        for row, problem in sorted(found):
            self.bad_rows.add(source, row, problem)
        found.clear()

    def _roles(self, source: Source) -> Roles:
        spec, header = self.reading.columns, source.header
        found = find_roles(header, source.sample, spec, self.needed, source.name, self.remembered)
        listed = spec and "=" not in spec  # which gives every role that there is
        doubtful = self.may_hide_a_rating and not (listed or {"rating", "count"} & set(found))
        if doubtful and (numeric := unexplained_numbers(header, source.sample, found)):
            named = ",".join(filter(None, [spec, f"rating={numeric[0]}"]))
            raise DistrecError(
                f'{source.name}: is "{numeric[0]}" the rating? If so, pass '
                f'--columns "{named}". If there is none, pass --feedback implicit.'
            )
        if "rating" in found:
            found.pop("count", None)
        roles = {r: found[r] for r in ROLES if r in found and r in {*self.needed, *self.wanted}}
        for role, at in roles.items():
            self.taken.setdefault(role, f'"{header[at]}"' if header else f"column {at + 1}")
        return roles

    def _parse(
        self, source: Source, role: str, at: int, column: pa.Array, clock: values.Clock
    ) -> tuple[pa.Array | NDArray, NDArray[np.bool_]]:
        """A column's values, and which of them are wrong."""
        if role == "time":
            times = clock.times(column)
            wrong = times == values.NO_TIME
            if role not in self.needed and wrong.any():
                wrong &= pc.binary_length(values.text(column)).to_numpy() > 0
            return times, wrong
        if role in ("user", "item"):
            ids = values.ids(column, values.became_float(source.sample[at]), source.name)
            lengths = pc.binary_length(ids).to_numpy()
            wrong = (lengths == 0) | (lengths > values.LONGEST_ID)
            if ids.buffers()[2] and (np.frombuffer(ids.buffers()[2], np.uint8) == ord("\n")).any():
                wrong |= pc.match_substring(ids, "\n").to_numpy(zero_copy_only=False)
            return ids, wrong
        with np.errstate(over="ignore"):
            numbers = values.numbers(column, source.decimal_comma).astype(np.float32)
        return numbers, ~np.isfinite(numbers) | ((numbers < 0) & (role == "count"))


def joined(tables: Iterable[pa.Table], size: Callable[[], int]) -> Iterator[pa.Table]:
    """Tables put together until they have `size()` rows."""
    held, rows = [], 0
    for table in tables:
        held.append(table)
        rows += len(table)
        if rows >= size():
            yield pa.concat_tables(held, promote_options="default")
            held, rows = [], 0
    if rows:
        yield pa.concat_tables(held, promote_options="default")


def _shown(cell: pa.Scalar) -> str:
    return "" if cell.as_py() is None else str(cell.as_py()).strip()


def _problem(role: str, cells: dict[str, str], clock: values.Clock) -> str:
    cell, row = cells[role], ",".join(cell[:80] for cell in cells.values())
    if not cell:
        return f"the {role} is missing from {row!r}"
    reasons = {
        "rating": "is not a finite number",
        "count": "is not a number of 0 or more",
        "time": f"does not fit --time-format {clock.format!r}" if clock.format else "is not a time",
    }
    reason = reasons.get(role, f"spans lines, or is over {values.LONGEST_ID} bytes")
    return f'{role} "{" ".join(cell[:80].split())}" {reason}, in {row!r}'
