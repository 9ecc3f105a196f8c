"""A file of items: each one's id, title and text."""

from collections import Counter
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.reading import values
from distrec.data.reading.columns import is_code_name, is_numeric, named, plain
from distrec.data.reading.finding import describe, open_sources
from distrec.data.reading.ratings import BadRows
from distrec.data.reading.source import Source
from distrec.errors import DistrecError
from distrec.settings.data import Reading

_TITLES = ("title", "name", "movietitle", "booktitle", "itemname", "productname", "producttitle")


def read_items(given: Any, encoding: str, bad_rows: BadRows) -> pa.Table:
    """Columns `id`, `title` and `text`, sorted by id.

    The text is every column of words, the title among them. Rows with the same id are joined.
    """
    parts = [
        part
        for source in open_sources(given, Reading.parse({"encoding": encoding}, "--"))
        for part in _read_source(source, bad_rows)
    ]
    if not sum(map(len, parts)):
        raise DistrecError(f"{describe(given)} has no items.")
    items = pa.concat_tables(parts).group_by("id", use_threads=False)
    items = items.aggregate([("title", "first"), ("text", "list")]).sort_by("id")
    text = pc.binary_join(items["text_list"], " ")
    return pa.table({"id": items["id"], "title": items["title_first"], "text": text})


def _read_source(source: Source, bad_rows: BadRows) -> list[pa.Table]:
    names = [plain(name) for name in source.header or []]
    titles = [names.index(name) for name in _TITLES if name in names]
    title_at = next(iter(titles or [at for at, n in enumerate(names) if n.endswith("title")]), None)
    id_at = _id_column(source.header or [], source.name)
    worded = [
        at
        for at, sample in enumerate(source.sample)
        if at == title_at or (at != id_at and _is_words(sample))
    ]
    if not names and worded:
        title_at = worded[0]
    if not worded:
        raise DistrecError(f"{source.name} has no column of titles or text beside the item id.")
    last = len(source.sample) - 1
    source.open_ended = worded == [last] and id_at != last  # as in Netflix's file of titles
    chosen, parts = list(dict.fromkeys([id_at, *worded])), []
    for columns, rows in source.batches(chosen, partial(bad_rows.add, source)):
        raw = dict(zip(chosen, map(values.decoded, columns), strict=True))
        ids = values.ids(raw[id_at], values.became_float(source.sample[id_at]), source.name)
        texts = {at: values.text(raw[at]) for at in worded}
        text = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*texts.values(), " "))
        nameless = pc.and_(pc.equal(ids, ""), pc.not_equal(text, ""))
        for at in pc.indices_nonzero(nameless).to_pylist():
            bad_rows.add(source, int(rows[at]), "the item id is missing")
        title = pa.repeat("", len(ids)) if title_at is None else texts[title_at]
        parts.append(
            pa.table({"id": ids, "title": title, "text": text}).filter(pc.field("id") != "")
        )
    return parts


def _id_column(header: list[str], where: str) -> int:
    """A title is the id only where no other column has an id's name."""
    names = [plain(name) for name in header]
    coded = [at for at, name in enumerate(names) if is_code_name(name)]
    at = named(["" if at in coded else name for at, name in enumerate(header)], "item", where)
    if at is not None and names[at] not in _TITLES:
        return at
    return names.index("id") if "id" in names else next(iter(coded), at or 0)


def _is_words(sample: list[str]) -> bool:
    links = Counter(cell.startswith(("http://", "https://")) for cell in sample if cell)
    return not is_numeric(sample) and links[True] <= links[False]
