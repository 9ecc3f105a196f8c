"""Items' titles: which column has them, and those that a log carries beside its events."""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.reading.names import DESCRIPTIONS, TITLES, mostly, plain
from distrec.data.reading.source import Source

_LONGEST_TITLE = 120  # characters; a longer description is prose


def title_column(source: Source, taken: Collection[int] = ()) -> int | None:
    """The position of the column with a title's name."""
    names = ["" if at in taken else plain(name) for at, name in enumerate(source.header or [])]
    found = [names.index(name) for name in TITLES if name in names]
    found += [at for at, name in enumerate(names) if name.endswith("title")]
    found += [at for at, n in enumerate(names) if n in DESCRIPTIONS and is_short(source.sample[at])]
    return next(iter(found), None)


def is_short(cells: Sequence[str]) -> bool:
    return not mostly(lambda cell: len(cell) > _LONGEST_TITLE, cells)


def grouped(table: pa.Table, keys: list[str], aggregates: list[tuple[str, str]]) -> pa.Table:
    """Groups in the order of their first rows."""
    numbered = table.append_column("row", [pa.arange(0, len(table))])
    groups = numbered.group_by(keys, use_threads=False).aggregate([*aggregates, ("row", "min")])
    return groups.sort_by("row_min").drop_columns("row_min")


class LoggedTitles:
    """Each item's first title. A column that varies within items, as of reviews, gives none."""

    def __init__(self, of_items: bool | None = None) -> None:
        self.titles: dict[str, str] = {}
        self.of_items = of_items

    def column(self, source: Source, taken: Collection[int]) -> int | None:
        return None if self.of_items is False else title_column(source, taken)

    def take(self, events: pa.Table) -> pa.Table:
        """Note the titles, and return the events without them."""
        titled = events.select(["item", "title"]).filter(pc.field("title") != "")
        if self.of_items is not False and len(titled):
            pairs = grouped(titled, ["item", "title"], [])
            if self.of_items is None:
                items, titles = (len(column.unique()) for column in pairs.columns)
                # Most of an item's later rows repeat its title, and other items have other ones.
                self.of_items = (
                    2 * (len(pairs) - items) <= len(titled) - items and 2 * titles > items
                )
            for item, title in zip(*pairs.to_pydict().values(), strict=True):
                self.titles.setdefault(item, title)
        return events.drop_columns("title")

    def join(self, later: "LoggedTitles") -> None:
        self.of_items = later.of_items if self.of_items is None else self.of_items
        for item, title in later.titles.items() if self.of_items else ():
            self.titles.setdefault(item, title)

    def table(self) -> pa.Table | None:
        if not self.of_items:
            return None
        return pa.table({"id": list(self.titles), "title": list(self.titles.values())})
