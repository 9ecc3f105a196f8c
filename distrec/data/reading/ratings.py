"""Checked batches of ratings or pairs from any source."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from distrec.data.reading import layouts
from distrec.data.reading.clock import Clock
from distrec.data.reading.columns import IDS, find_roles, require_roles, tokens_of
from distrec.data.reading.finding import describe, open_sources
from distrec.data.reading.messages import InputError
from distrec.data.reading.parsing import Parser
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.source import Hints, Source
from distrec.data.reading.titles import LoggedTitles
from distrec.data.reading.values import NO_TIME, spreadsheet_safe
from distrec.progress import printable
from distrec.settings.base import spelt
from distrec.settings.data import Reading


@dataclass
class BadRows:
    """Stops at a bad row or, if it has a file to write to, records the row and goes on.

    `left_out` counts, by kind, what is not read although nothing is wrong with it.
    """

    file: Path | None = None
    cure: str = "Fix the line."
    count: int = 0
    left_out: Counter[str] = field(default_factory=Counter)

    def add(self, source: Source, row: int, problem: str) -> None:
        if self.file is None:
            raise InputError(f"{source.place(row)}: {problem}. {self.cure}")
        with self.file.open("a", newline="", encoding="utf-8") as file:
            header = [] if self.count else [("file", "row", "problem")]
            cells = [spreadsheet_safe(printable(str(cell))) for cell in (source.name, row, problem)]
            csv.writer(file).writerows([*header, cells])
        self.count += 1


class RatingsReader:
    """Reads files under some options, and as `earlier` ones were read where those are silent."""

    resumes = False  # whether its source goes on from the last one, with the same form of times

    def __init__(self, reading: Reading, earlier: Remembered | None, bad_rows: BadRows) -> None:
        self.reading, self.earlier, self.bad_rows = reading, earlier, bad_rows
        self.time_format = earlier.time_format if earlier else None
        self.taken: dict[str, str] = {}  # the column that each role was read from
        self.used: set[str] = set()  # the options that bore on what was read
        self.clock = Clock(None, None, "")  # that of the last source

    def sources(self, given: Any) -> Iterator[Source]:
        reading, earlier = self.reading, self.earlier
        names = [token.split("=")[-1] for token in tokens_of(reading.columns)]
        hints = Hints(reading.encoding, reading.header, names, layout=reading.layout)
        if earlier:
            hints = replace(hints, names=[*names, *earlier.headers.values()])
            hints = replace(hints, layout=reading.layout or earlier.layout)
        if hints.layout in ("lists", "matrix") or (earlier and not earlier.headers):
            hints = replace(hints, doubtful_row="data")
        for source in open_sources(given, hints):
            self.used |= {"columns", "layout", *source.options}
            if source.sample:
                yield layouts.in_layout(source, hints, given=bool(reading.layout))

    def read(
        self,
        sources: Iterable[Source],
        needed: Collection[str] = (),
        wanted: Collection[str] = (),
        titles: LoggedTitles | None = None,
    ) -> Iterator[pa.Table]:
        """Tables of `user`, `item`, the `needed` roles and those of `wanted` that exist.

        Ids are text, ratings and counts float32, and times milliseconds.
        """
        assert self.earlier, "the first file's meaning is decided before it is read"
        for source in sources:
            found = find_roles(source, self.reading.columns, self.earlier)
            require_roles(source, found, [*IDS, *needed])
            roles = {role: found[role] for role in (*IDS, *needed, *wanted) if role in found}
            for role, at in roles.items():
                self.taken.setdefault(role, printable(source.column(at)))
            if titles and (title := titles.column(source, found.values())) is not None:
                roles["title"] = title
            parser = Parser(source, roles, self.reading, self.earlier, self.time_format)
            self.clock = parser.clock = copy(self.clock) if self.resumes else parser.clock
            for table in parser.tables("time" in needed, self.bad_rows.add):
                yield titles.take(table) if titles and "title" in roles else table
            self.bad_rows.left_out.update(parser.left_out)
            self.time_format = parser.clock.format or self.time_format
            self.used |= {"time_format"} if parser.clock.format and "time" in roles else set()
            self.used |= {"decimal"} if {"rating", "count"} & set(roles) else set()

    def refuse_unused(self, but: Collection[str] = ()) -> None:
        """Refuse an option that bore on nothing that was read."""
        needs = {"encoding": "text file", "header": "text file or workbook"}
        needs |= {"time_format": "column of dates as text", "decimal": "rating or count"}
        for option, setting in Reading.model_fields.items():
            given = getattr(self.reading, option) != setting.default
            if given and option not in {*self.used, *but}:
                raise InputError(
                    f"{spelt('--', option)} would be unused, as no "
                    f"{needs.get(option, 'file of ratings or pairs')} is read. Leave it out."
                )

    def nothing_in(self, given: Any) -> InputError:
        causes = ", ".join(f"{n:,} {cause}" for cause, n in (+self.bad_rows.left_out).items())
        return InputError(
            f"{describe(given)} has no rows of data." + f" Left out: {causes}." * bool(causes)
        )


def as_events(table: pa.Table, unrated: float = 1) -> pa.Table:
    """`user`, `item`, `value` and `time`. Without a rating or count, the value is `unrated`."""
    has = table.column_names
    value = next((table[role] for role in ("rating", "count") if role in has), None)
    return pa.table({
        "user": table["user"],
        "item": table["item"],
        "value": np.full(len(table), unrated, np.float32) if value is None else value,
        "time": table["time"] if "time" in has else np.full(len(table), NO_TIME),
    })  # fmt: skip


def joined(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Tables put together until they have `size` rows."""
    held, rows = [], 0
    for table in tables:
        held.append(table)
        rows += len(table)
        if rows >= size:
            yield pa.concat_tables(held, promote_options="default")
            held, rows = [], 0
    if rows:
        yield pa.concat_tables(held, promote_options="default")
