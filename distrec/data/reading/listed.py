"""Lists of items to ban or allow, as people write them. The run's own items show what is meant."""

import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.reading import dialect, values
from distrec.data.reading.ids import Ids, check_zeros, column_of
from distrec.data.reading.items import id_column
from distrec.data.reading.lines import Delimited
from distrec.data.reading.messages import InputError
from distrec.data.reading.names import is_header, role_of
from distrec.data.reading.source import SAMPLE_LINES, Source


class ItemFinder:
    """Finds a run's items by id or by title. `names` are what its item column may be called."""

    def __init__(self, items: Ids, titles: pa.Array | None, names: list[str]) -> None:
        self.items, self.titles, self.names = items, titles, names

    def find(self, listed: pa.Array, where: str) -> tuple[pa.Array, list[str]]:
        """The ids of the listed items, and the entries that match none."""
        listed = listed.unique()
        numbers = self.items.numbers(listed)
        rest = listed.filter(numbers < 0).to_pylist()
        titled = [at for title in rest for at in self._by_title.get(_folded(title), [])]
        found = self.items.names.take(np.append(numbers[numbers >= 0], titled).astype(int))
        unknown = [entry for entry in rest if _folded(entry) not in self._by_title]
        found = found.cast(pa.string())
        check_zeros(
            pa.concat_arrays([found, pa.array(unknown, pa.string())]), self.items.names, where
        )
        return found, unknown

    def entries(self, source: Source) -> pa.Array:
        """A file's ids or titles, without its header, its comments and its other columns."""
        header = None
        if isinstance(source, Delimited):
            header, rows = self._text_rows(source)
        elif (at := self._named(source.header or [], source.name)) is not None:
            return column_of(source, at)
        else:
            rows = [cells for _, cells in source.records()]
        rows = [cells for cells in rows if any(cells) and not self._is_comment(cells)]
        columns = [list(cells) for cells in zip_longest(*rows, fillvalue="")]
        at = self._named(header or [], source.name)
        if at is not None and len(header or []) > 1:
            columns = columns[at : at + 1]
        elif len(rows) > 1 and sum(map(any, columns)) > 1:
            columns = self._item_columns(columns, source.name)
        return _as_ids([cell for cells in columns for cell in cells], source.name)

    def _text_rows(self, source: Delimited) -> tuple[list[str] | None, list[list[str]]]:
        """A line is cut into cells only if it is not an id or a title as it stands."""
        lines = [re.sub(r"^\[(.*,.*)\]$", r"\1", line) for _, line in source.lines()]
        are_ids = self.items.numbers(values.text(values.text_array(lines))) >= 0
        whole = [are_ids[at] or _folded(line) in self._by_title for at, line in enumerate(lines)]
        others = [line for line, known in zip(lines, whole, strict=True) if not known]
        delimiter = dialect.list_delimiter(others[:SAMPLE_LINES])
        rows = [
            [line] if known else next(dialect.split([line], delimiter))
            for line, known in zip(lines, whole, strict=True)
        ]
        if delimiter == dialect.WHITESPACE and not self._share([row[0] for row in rows if row[1:]]):
            rows = [[line] for line in lines]  # titles of many words
        for at, cells in enumerate(rows[: dialect.TITLE_LINES]):
            if self._share(cells):
                break
            if is_header(cells, self.names) or self._named(cells, source.name) is not None:
                return cells, rows[at + 1 :]
        return None, rows

    def _named(self, header: list[str], where: str) -> int | None:
        own = next((header.index(name) for name in self.names if name in header), None)
        listed = next((at for at, name in enumerate(header) if role_of(name) == "item"), None)
        return next((at for at in (own, id_column(header, where), listed) if at is not None), None)

    def _item_columns(self, columns: list[list[str]], where: str) -> list[list[str]]:
        columns = [cells for cells in columns if any(cells)]
        shares = [self._share(cells) for cells in columns]
        if not any(shares):
            titled = [sum(_folded(cell) in self._by_title for cell in cells) for cells in columns]
            return [columns[int(np.argmax(titled))]]
        if min(shares[:2]) < 0.5:
            return [columns[0 if shares[0] >= 0.5 else int(np.argmax(shares))]]
        if len(columns) > 4 or not all(map(all, columns)):
            return columns
        raise InputError(
            f"{where}: columns 1 and 2 could each be the items. "
            'Write "item" above the one that is, or put each id on a line of its own.'
        )

    def _share(self, cells: list[str]) -> float:
        """The share of the filled cells that are ids of items."""
        ids = _as_ids(cells)
        return float((self.items.numbers(ids) >= 0).mean()) if len(ids) else 0

    def _is_comment(self, cells: list[str]) -> bool:
        return dialect.is_comment(cells) and not self._share(cells[:1])

    @cached_property
    def _by_title(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for at, title in enumerate([] if self.titles is None else self.titles.to_pylist()):
            if title:
                found[_folded(title)].append(at)
        return found


def _as_ids(cells: list[str], where: str | None = None) -> pa.Array:
    ids = values.whole_ids(values.text(values.text_array(cells)), cells[:SAMPLE_LINES], where)
    return ids.filter(pc.not_equal(ids, ""))


def _folded(title: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", title).strip('"').casefold().split())
