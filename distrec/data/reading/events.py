"""The events that `prepare` makes a dataset of."""

from collections.abc import Iterator
from copy import copy
from itertools import chain, tee
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.reading import meaning, values
from distrec.data.reading.columns import IDS, find_roles, require_roles
from distrec.data.reading.messages import InputError
from distrec.data.reading.ratings import BadRows, RatingsReader, as_events
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.source import Source
from distrec.data.reading.titles import LoggedTitles
from distrec.settings.data import Preparing


class EventReader:
    """Reads the ratings, then any validation and test files. `earlier` is from `--init`'s run.

    To read several sources at once, `fork` a reader for each, and `join` them in order.
    """

    def __init__(self, options: Preparing, bad_rows: BadRows, earlier: Remembered | None) -> None:
        self.options = _going_on(options, earlier) if earlier else options
        self.goes_on = earlier is not None
        self.dropped = bad_rows.left_out  # rows that are not events, by cause
        self._reader, self._titles = RatingsReader(options, earlier, bad_rows), LoggedTitles()
        self._remembered: Remembered | None = None
        self._rows = 0
        self._assumed: str | None = None  # the form of times that a fork began with

    @property
    def columns(self) -> dict[str, str]:
        """A description of the column that each role was read from."""
        return self._reader.taken

    def remembered(self) -> Remembered:
        assert self._remembered, "nothing has been read"
        decimal = self.options.decimal or self._remembered.decimal
        return self._remembered.model_copy(
            update={"time_format": self._reader.time_format, "decimal": decimal}
        )

    def titles(self) -> pa.Table | None:
        """The `id` and `title` of items, where the ratings themselves have titles."""
        return self._titles.table()

    def sources(self, given: Any) -> Iterator[Source]:
        sources = self._reader.sources(given)
        return sources if self._remembered else self._decide(sources, given)

    def read(self, source: Source) -> Iterator[pa.Table]:
        """`user`, `item`, `value` (float32) and `time`, in the order of the source."""
        options = self.options
        rated, timed = self.remembered().rated, options.by_time or options.since or options.until
        needed = ["rating"] * (rated and bool(options.feedback)) + ["time"] * bool(timed)
        wanted = ["rating"] * (rated or not options.feedback) + ["count"] * (not rated) + ["time"]
        for table in self._reader.read([source], needed, wanted, self._titles):
            if ("rating" in table.column_names) != rated:
                raise InputError(
                    f"{source.name}: some files have a rating column and some have none. "
                    "Give them the same columns, or pass --feedback implicit."
                )
            self._rows += len(table)
            yield self._within_dates(as_events(table))

    def fork(self, bad_rows: BadRows, resumes: bool = False) -> Self:
        """A reader that knows what this one has learned, and has counted nothing."""
        fork, reader = copy(self), RatingsReader(self._reader.reading, self._remembered, bad_rows)
        reader.clock, reader.resumes = self._reader.clock, resumes
        fork._assumed = reader.time_format = self._reader.time_format
        fork._reader, fork._titles = reader, LoggedTitles(self._titles.of_items)
        fork.dropped, fork._rows = bad_rows.left_out, 0
        return fork

    def agrees(self, fork: Self, continues: bool) -> bool:
        """Whether a fork read as it would have, had it known all that this one knows by now."""
        ours, theirs = self._reader.clock, fork._reader.clock
        if self._titles.of_items and fork._titles.of_items is False:
            return False
        if continues:
            return (ours.format, ours.counts_days) == (theirs.format, theirs.counts_days)
        return self._reader.time_format in {fork._assumed, theirs.format or fork._assumed}

    def join(self, fork: Self) -> None:
        ours, theirs = self._reader, fork._reader
        ours.clock, ours.time_format = theirs.clock, theirs.clock.format or ours.time_format
        ours.taken |= {role: name for role, name in theirs.taken.items() if role not in ours.taken}
        ours.used |= theirs.used
        self.dropped.update(fork.dropped)
        self._titles.join(fork._titles)
        self._rows += fork._rows

    def check_read(self, given: Any) -> None:
        """Refuse ratings that were read to their end, and had no rows."""
        if not self._rows:
            raise self._reader.nothing_in(given)
        self._rows = 0

    def refuse_unused(self) -> None:
        for_items = self.options.items is not None and not self.options.items_encoding
        self._reader.refuse_unused(but=["encoding"] * for_items)

    def _decide(self, sources: Iterator[Source], given: Any) -> Iterator[Source]:
        """Settle what the columns mean. Returns the sources, with none used up."""
        first, earlier = next(sources, None), self._reader.earlier
        if first is None:
            raise self._reader.nothing_in(given)
        if earlier is None:
            sources, others = tee(sources)
            earlier = meaning.decide(first, others, self.options)
        elif self.options.columns or self.options.layout:
            roles = find_roles(first, self.options.columns, earlier)
            require_roles(first, roles, IDS)
            earlier = earlier.model_copy(update=meaning.placing(first, roles, self.options))
        self._remembered = self._reader.earlier = earlier
        return chain([first], sources)

    def _within_dates(self, events: pa.Table) -> pa.Table:
        before = len(events)
        if since := self.options.since:
            events = events.filter(pc.field("time") >= values.moment(since, "--since"))
        if until := self.options.until:
            events = events.filter(pc.field("time") <= values.moment(until, "--until", end=True))
        self.dropped["outside the dates"] += before - len(events)
        return events


def _going_on(options: Preparing, earlier: Remembered) -> Preparing:
    """The options, with the earlier run's feedback and threshold."""
    kept = {"threshold": earlier.threshold, "feedback": earlier.feedback}
    for option, before in kept.items():
        if (now := getattr(options, option)) not in (None, before):
            raise InputError(
                f"--{option} {now} contradicts the run that --init goes on from, which has "
                f"{f'no {option}' if before is None else f'--{option} {before}'}. Leave it out."
            )
    return options.model_copy(update=kept)
