"""Ids are text, and match by one rule wherever they come from."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Number
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.reading import values
from distrec.data.reading.finding import is_table, open_sources
from distrec.data.reading.messages import InputError
from distrec.data.reading.names import named
from distrec.data.reading.source import SAMPLE_LINES, Hints, Source
from distrec.data.reading.tables import in_one_piece, simple


class Ids:
    """An id table, for looking up in both directions. Threads may share one."""

    def __init__(self, names: pa.ChunkedArray | pa.Array) -> None:
        self.names = in_one_piece(names)

    def __len__(self) -> int:
        return len(self.names)

    def numbers(self, names: pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
        """-1 for an id that is not in the table."""
        encoded, index = distinct(names), self._index
        found = [index.get(name, -1) for name in encoded.dictionary.to_pylist()]
        return np.array(found, np.int32)[encoded.indices.to_numpy()]

    @cached_property
    def _index(self) -> dict[str, int]:
        """An id that was stored as 1.0, as beside 1.5, is also found as 1."""
        names = self.names.cast(pa.string())
        whole = values.whole_ids(names)
        spellings = [names] if whole is names else [whole, names]
        return {name: at for each in spellings for at, name in enumerate(each.to_pylist())}


def id_list(ids: Any, role: str) -> pa.Array:
    """User or item ids from Python, as text: one, a collection, or a table's column of them."""
    if is_table(ids):
        source = next(open_sources(ids, Hints()))
        at = named(source.header or [], role, source.name)
        if at is None and len(source.sample) != 1:
            raise InputError(f"It is not clear which column has the {role}s. Give just that one.")
        return column_of(source, at or 0)
    cells = _cells(ids)
    for cell in cells:
        if not is_id(cell) or not values.text_of(cell).strip():
            raise InputError(
                f"{repr(cell)[:80]} is not the id of a{'n' * (role == 'item')} {role}. "
                "Give text or numbers: one, or a list, Series or column of them."
            )
    texts = values.text(values.text_array(cells))
    return values.whole_ids(texts, texts[:SAMPLE_LINES].to_pylist(), f"The list of {role}s")


def column_of(source: Source, at: int) -> pa.Array:
    """The ids in one column, less its empty cells."""
    columns = (values.flat(column) for (column,), _ in source.batches([at], source.refuse))
    parts = [values.ids(column, source.sample[at], source.name) for column in columns]
    ids = pa.chunked_array(parts, pa.string()).combine_chunks()
    return ids.filter(pc.not_equal(ids, ""))


def is_id(cell: Any) -> bool:
    return isinstance(cell, str | bytes | Number | UUID) and not isinstance(cell, bool)


def distinct(names: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    return in_one_piece(names).dictionary_encode()


def check_zeros(listed: pa.Array, known: pa.Array, where: str) -> None:
    """Ask about a listed id that matches no known item, but would if it were formatted alike."""
    listed, known = listed.cast(pa.string()), known.cast(pa.string())
    strays = listed.filter(pc.invert(pc.is_in(listed, known)))
    if not len(strays):
        return
    unlisted = known.filter(pc.invert(pc.is_in(known, listed)))
    twins = pc.index_in(_bare(strays), _bare(unlisted))
    if (at := pc.index(twins.is_valid(), True).as_py()) >= 0:
        raise InputError(
            f'{where} has the id "{strays[at]}", and the ratings "{unlisted[twins[at].as_py()]}". '
            "Are they one item? Then write them alike, with any leading zeros. If not, list both."
        )


def _bare(ids: pa.Array) -> pa.Array:
    """Without the leading zeros that a spreadsheet drops, or the thousands marks that it adds."""
    ids = pc.utf8_normalize(ids, "NFKC")
    grouped = pc.match_substring_regex(ids, r"^\d{1,3}([., ]\d{3})+$")
    ids = pc.if_else(grouped, pc.replace_substring_regex(ids, r"\D", ""), ids)
    return pc.replace_substring_regex(ids, "^0+(.)", r"\1")


def _cells(ids: Any) -> list[Any]:
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        return simple(ids).to_pylist()
    if getattr(ids, "shape", ())[1:] == (1,):
        ids = ids[:, 0]
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    many = isinstance(ids, Iterable) and not isinstance(ids, str | bytes | Mapping)
    cells = ids if many else [ids]
    return [cell.as_py() if isinstance(cell, pa.Scalar) else cell for cell in cells]
