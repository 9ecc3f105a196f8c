"""Files that a trained run is given: histories, ratings to score, pairs and lists of items."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from distrec import storage
from distrec.data.reading.finding import describe, is_table, open_sources
from distrec.data.reading.ids import Ids, check_zeros, id_list, is_id
from distrec.data.reading.items import read_attributes, read_items
from distrec.data.reading.listed import ItemFinder
from distrec.data.reading.messages import InputError, printable
from distrec.data.reading.ratings import BadRows, RatingsReader, as_events
from distrec.data.reading.remembered import Remembered
from distrec.data.reading.source import Hints
from distrec.settings.data import Reading

VISITOR = "visitor"
_NO_PAIRS = pa.schema({"user": pa.string(), "item": pa.string()}).empty_table()


class LaterReader:
    """Reads as the run's first file was read. `items`, their `titles` and `highest` are the run's.

    `notes` counts what was left out, under words that complete a sentence after the count.
    """

    def __init__(
        self,
        reading: Reading,
        remembered: Remembered,
        items: Ids,
        titles: pa.Array | pa.ChunkedArray | None = None,
        highest: float | None = None,
    ) -> None:
        self.reading, self.remembered, self.items = reading, remembered, items
        self.notes: Counter[str] = Counter()
        own = remembered.headers.get("item")
        self._finder = ItemFinder(items, titles, [own] if own else [])
        self._bad_rows = BadRows()
        self._reader = RatingsReader(reading, remembered, self._bad_rows)
        # The value of a row that has none: it is an interaction, or an item that was liked.
        liked = highest if remembered.feedback == "explicit" else remembered.threshold
        self._liked = liked if remembered.rated else 1

    def events(self, given: Any) -> pa.Table:
        """`user`, `item`, `value` (float32) and `time`, in the order of the source or basket."""
        if self.is_basket(given) and len(given):
            return self.basket(given)
        needed = ["rating"] * (self.remembered.feedback == "explicit")
        wanted = ["rating" if self.remembered.rated else "count", "time"]
        tables = self._read(self._reader, given, needed, wanted)
        return pa.concat_tables([as_events(table, self._liked or 0) for table in tables])

    def basket(self, items: Any) -> pa.Table:
        """One visitor's items, oldest first, as events. No id is ever taken for a path."""
        if self._liked is None:
            raise InputError("This run needs ratings. Give a table with user, item and rating.")
        ids = id_list(items, "item")
        return as_events(pa.table({"user": pa.repeat(VISITOR, len(ids)), "item": ids}), self._liked)

    def pairs(self, given: Any, timed: bool) -> Iterator[pa.Table]:
        """`user` and `item`, a row for each of the source's. With `timed`, any `time` too."""
        return self._read(self._reader, given, [], ["time"] * timed, may_be_empty=True)

    def banned_pairs(self, given: Any) -> pa.Table:
        """`user` and `item`. The options that describe the history's columns do not apply."""
        reader = RatingsReader(
            Reading(encoding=self.reading.encoding), self.remembered, self._bad_rows
        )
        pairs = pa.concat_tables([_NO_PAIRS, *self._read(reader, given, [], [], may_be_empty=True)])
        self._reader.used |= reader.used & {"encoding"}
        self._found(
            pairs["item"].combine_chunks(), "--never-pairs", ItemFinder(self.items, None, [])
        )
        return pairs

    def item_ids(self, given: Any, option: str) -> pa.Array:
        """A collection of ids or titles, or a file or table of them, that was given as `option`."""
        if not is_table(given) and not isinstance(given, storage.LOCATION_TYPES):
            return self._found(id_list(given, "item"), option, self._finder)
        entries = [pa.array([], pa.string())]
        for source in open_sources(given, Hints(self.reading.encoding, doubtful_row="data")):
            self._reader.used |= source.options & {"encoding"}
            entries.append(self._finder.entries(source))
        return self._found(pa.concat_arrays(entries), option, self._finder)

    def catalogue(self, given: Any) -> pa.Table:
        """`id`, `title`, `text` and the attributes."""
        items = read_items(given, self.reading.encoding, self._bad_rows)
        self._reader.used.add("encoding")
        self._note_left_out()
        check_zeros(items["id"].combine_chunks(), self.items.names, f"--items {describe(given)}")
        return items

    def attributes(self, given: Any) -> pa.Table:
        """`id`, and the columns to filter on."""
        items = read_attributes(given, self.reading.encoding)
        self._reader.used.add("encoding")
        check_zeros(
            items["id"].combine_chunks(), self.items.names, f"--catalogue {describe(given)}"
        )
        return items

    def refuse_unused(self) -> None:
        """Once all is read, refuse any reading option that bore on none of it."""
        self._reader.refuse_unused()

    def _read(
        self,
        reader: RatingsReader,
        given: Any,
        needed: Collection[str],
        wanted: Collection[str],
        may_be_empty: bool = False,
    ) -> Iterator[pa.Table]:
        rows = 0
        for table in reader.read(reader.sources(given), needed, wanted):
            rows += len(table)
            yield table
        if not rows and not may_be_empty:
            raise reader.nothing_in(given)
        self._note_left_out()

    def _note_left_out(self) -> None:
        for cause, count in (+self._bad_rows.left_out).items():
            self.notes[f"{cause}{',' * (',' in cause)} were left out."] += count
        self._bad_rows.left_out.clear()

    def _found(self, listed: pa.Array, option: str, finder: ItemFinder) -> pa.Array:
        found, unknown = finder.find(listed, option)
        if unknown:
            example = printable(unknown[0][:80])
            self.notes[f'id(s) in {option}, such as "{example}", match no item.'] += len(unknown)
        return found

    def is_basket(self, given: Any) -> bool:
        """A list of text is a list of files only if it has no item, and has a file or the like."""
        if isinstance(given, list | tuple):
            if not all(map(is_id, given)):
                return False
            known = (self.items.numbers(id_list(given, "item")) >= 0).any()
            return bool(known) or not any(
                isinstance(each, str) and _is_path(each) for each in given
            )
        if isinstance(given, pd.Series) and given.index.nlevels > 1:
            return False
        one_column = len(getattr(given, "shape", ())) == 1
        return one_column or isinstance(given, set | pa.Array | pa.ChunkedArray)


def _is_path(text: str) -> bool:
    return bool(re.search(r"[/\\*]|\.[a-zA-Z]\w*$", text)) or os.path.exists(text)
