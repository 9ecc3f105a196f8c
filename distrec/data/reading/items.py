"""A file of items: each one's id, title and text, and its columns to filter on."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.attributes import ATTRIBUTE, OR, attributes_of, with_attributes
from distrec.data.reading import values
from distrec.data.reading.finding import describe, open_sources
from distrec.data.reading.messages import InputError
from distrec.data.reading.names import (
    ITEM_CODES,
    ITEM_LISTS,
    TITLES,
    has_role,
    is_number,
    is_time,
    mostly,
    named,
    plain,
    role_of,
)
from distrec.data.reading.ratings import BadRows
from distrec.data.reading.source import Hints, Reject, Source
from distrec.data.reading.titles import grouped, is_short, title_column
from distrec.progress import printable
from distrec.settings.data import Reading

_OF_AN_ITEM = re.compile("category|brand|genre|description|author|artist|department|colou?r")


def read_items(given: Any, encoding: str, bad_rows: BadRows) -> pa.Table:
    """Columns `id`, `title` and `text`, and the attributes, sorted by id.

    The text is every column of words, the title among them. An id's different rows are joined.
    """
    parts, attributes = [], []
    for source in _sources(given, encoding):
        parts.append(_read_source(source, bad_rows))
        attributes.append(_attributes(source, lambda *_: None))  # its bad rows are noted by now
    if not sum(map(len, parts)):
        raise InputError(f"{describe(given)} has no items.")
    rows = grouped(pa.concat_tables(parts), ["id", "title", "text"], [])
    items = grouped(rows, ["id"], [("title", "first"), ("text", "list")]).sort_by("id")
    titles, text = items["title_first"].fill_null(""), pc.binary_join(items["text_list"], " ")
    if not items["title_first"].is_valid().to_numpy().any():
        cause = f'titles, as {describe(given)} has none in a column called "title" or "name"'
        bad_rows.left_out[printable(cause)] += len(items)
    items = pa.table({"id": items["id"], "title": titles, "text": text})
    return with_attributes(items, *attributes)


def read_attributes(given: Any, encoding: str = "utf-8") -> pa.Table:
    """`id` and the attributes, from a file that needs no titles or text."""
    parts = [_attributes(source, source.refuse) for source in _sources(given, encoding)]
    if not sum(map(len, parts)):
        raise InputError(f"{describe(given)} has no items.")
    ids = pa.concat_tables([part.select(["id"]) for part in parts])["id"].unique()
    if not attributes_of(items := with_attributes(pa.table({"id": ids}), *parts)):
        raise InputError(f"{describe(given)} has no column to filter on beside the item id.")
    return items


def id_column(header: list[str], where: str) -> int | None:
    """A title is the id only where no other column has an id's name."""
    names = [plain(name) for name in header]
    weak = [at for at, name in enumerate(names) if name in ITEM_CODES or name in ITEM_LISTS]
    at = named(["" if at in weak else name for at, name in enumerate(header)], "item", where)
    if at is not None and names[at] not in TITLES:
        return at
    coded = [at for at in weak if names[at] in ITEM_CODES]
    return names.index("id") if "id" in names else next(iter(coded), at)


def _sources(given: Any, encoding: str) -> Iterator[Source]:
    hints = Hints(Reading.parse({"encoding": encoding}, "--").encoding, doubtful_row="header")
    return (source for source in open_sources(given, hints) if source.sample)


def _attributes(source: Source, reject: Reject) -> pa.Table:
    """A row for each id, with all the values that its rows have. A log keeps none of its users'."""
    id_at = id_column(source.header or [], source.name) or 0
    header = source.header or [""] * len(source.sample)
    names = {
        ATTRIBUTE + (name.strip().casefold() or f"column {at + 1}"): at
        for at, name in enumerate(header)
        if at != id_at
    }
    parts = [pa.schema(dict.fromkeys(["id", *names], pa.string())).empty_table()]
    for (ids, *columns), _ in source.batches([id_at, *names.values()], reject):
        cells = [values.text(column, OR) for column in columns]
        ids = values.ids(ids, source.sample[id_at], source.name)
        parts.append(pa.table([ids, *cells], parts[0].column_names).filter(pc.field("id") != ""))
    rows = pa.concat_tables(parts)
    if len(rows["id"].unique()) == len(rows):
        return rows
    is_log = has_role(source.header, "user")
    kept = [name for name in names if not is_log or _OF_AN_ITEM.search(name)]
    rows = grouped(rows, ["id"], [(name, "distinct") for name in kept])
    joined = {name: pc.binary_join(rows[f"{name}_distinct"], OR) for name in kept}
    return pa.table({"id": rows["id"], **joined})


def _read_source(source: Source, bad_rows: BadRows) -> pa.Table:
    """`id`, `title` (null where there is none) and `text`."""
    id_at = id_column(source.header or [], source.name) or 0
    title_at = title_column(source)
    worded = [
        at
        for at, sample in enumerate(source.sample)
        if at == title_at or (at != id_at and _is_words(sample))
    ]
    if not worded:
        raise InputError(f"{source.name} has no column of titles or text beside the item id.")
    if title_at is None:
        likely = (at for at in worded if not source.header or _are_titles(source, at))
        title_at = next(likely, None)
    last = len(source.sample) - 1
    source.open_ended = worded == [last] and id_at != last  # as in Netflix's file of titles
    rows = _rows(source, id_at, worded, bad_rows)
    is_log = has_role(source.header, "user") or has_role(source.header, "count", "time")
    if is_log and len(rows["id"].unique()) < len(rows):
        worded = [at for at in worded if at == title_at or _tells_of_items(source, at, title_at)]
        if title_at is not None:  # later rows would say how well the item went on to sell
            rows = grouped(rows, ["id"], [(str(at), "first") for at in worded])
            rows = rows.rename_columns([name.removesuffix("_first") for name in rows.column_names])
    cells = [rows[str(at)].fill_null("") for at in worded] or [pa.repeat("", len(rows))]
    text = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*cells, " "))
    title = pa.nulls(len(rows), pa.string()) if title_at is None else rows[str(title_at)]
    return pa.table({"id": rows["id"], "title": title, "text": text})


def _rows(source: Source, id_at: int, worded: list[int], bad_rows: BadRows) -> pa.Table:
    """`id`, and each column of words under its position, with nulls for empty cells."""
    chosen = list(dict.fromkeys([id_at, *worded]))
    parts = [pa.schema(dict.fromkeys(["id", *map(str, worded)], pa.string())).empty_table()]
    for columns, rows in source.batches(chosen, partial(bad_rows.add, source)):
        raw = dict(zip(chosen, columns, strict=True))
        ids = values.ids(raw[id_at], source.sample[id_at], source.name)
        texts = {str(at): values.text(raw[at]) for at in worded}
        filled = pc.not_equal(pc.binary_join_element_wise(*texts.values(), ""), "")
        for at in pc.indices_nonzero(pc.and_(pc.equal(ids, ""), filled)).to_pylist():
            bad_rows.add(source, int(rows[at]), "the item id is missing")
        texts = {at: pc.if_else(pc.equal(cells, ""), None, cells) for at, cells in texts.items()}
        parts.append(pa.table({"id": ids, **texts}).filter(pc.field("id") != ""))
    bad_rows.left_out.update(source.left_out)
    return pa.concat_tables(parts)


def _is_words(sample: list[str]) -> bool:
    links = Counter(cell.startswith(("http://", "https://")) for cell in sample if cell)
    return not mostly(is_number, sample) and links[True] <= links[False]


def _are_titles(source: Source, at: int) -> bool:
    """Whether a column with no usual name is short, and differs from item to item."""
    cells = source.sample[at]
    varied = len(set(cells) - {""}) > 0.8 * len(cells)
    prose = source.header and re.search("text|plot|tag|genre|categor", plain(source.header[at]))
    return varied and not prose and is_short(cells) and _tells_of_items(source, at, None)


def _tells_of_items(source: Source, at: int, title_at: int | None) -> bool:
    """Whether a log's column is about the item, and not about the event or its user."""
    name = source.header[at] if source.header else ""
    if title_at is not None:
        return bool(_OF_AN_ITEM.search(plain(name)))
    return role_of(name) not in ("user", "time") and not mostly(is_time, source.sample[at])
