"""The events that `prepare` makes a dataset of."""

from collections.abc import Iterator
from itertools import chain, tee
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.reading import meaning, values
from distrec.data.reading.columns import IDS, find_roles, require_roles
from distrec.data.reading.finding import describe
from distrec.data.reading.messages import InputError
from distrec.data.reading.ratings import BadRows, RatingsReader, as_events
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.source import Source
from distrec.data.reading.titles import LoggedTitles
from distrec.settings.data import Preparing


class EventReader:
    """Reads the ratings, then any validation and test files. `earlier` is from `--init`'s run."""

    def __init__(self, options: Preparing, bad_rows: BadRows, earlier: Remembered | None) -> None:
        self.options = _going_on(options, earlier) if earlier else options
        self.goes_on = earlier is not None
        self.dropped = bad_rows.left_out  # rows that are not events, by cause
        self._reader, self._titles = RatingsReader(options, earlier, bad_rows), LoggedTitles()
        self._unread = 1 + (options.valid is not None) + (options.test is not None)
        self._remembered: Remembered | None = None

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

    def read(self, given: Any) -> Iterator[pa.Table]:
        """`user`, `item`, `value` (float32) and `time`, in the order of the source."""
        options, sources = self.options, self._reader.sources(given)
        if self._remembered is None:
            sources = self._decide(sources, given)
        rated, timed = self.remembered().rated, options.by_time or options.since or options.until
        needed = ["rating"] * (rated and bool(options.feedback)) + ["time"] * bool(timed)
        wanted = ["rating"] * (rated or not options.feedback) + ["count"] * (not rated) + ["time"]
        rows = 0
        for table in self._reader.read(sources, needed, wanted, self._titles):
            if ("rating" in table.column_names) != rated:
                raise InputError(
                    f"{describe(given)}: some files have a rating column and some have none. "
                    "Give them the same columns, or pass --feedback implicit."
                )
            rows += len(table)
            yield self._within_dates(as_events(table))
        if not rows:
            raise self._reader.nothing_in(given)
        self._unread -= 1
        if not self._unread:
            for_items = options.items is not None and not options.items_encoding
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
