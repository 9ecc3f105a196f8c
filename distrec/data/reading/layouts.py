"""Lists and matrices, turned into pairs, and how to tell that a file may be one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrec.data.reading import dialect, values
from distrec.data.reading.lines import Delimited
from distrec.data.reading.messages import InputError
from distrec.data.reading.names import (
    has_digit,
    has_role,
    is_header,
    is_number,
    is_time,
    mostly,
    role_of,
)
from distrec.data.reading.source import (
    BATCH_ROWS,
    SAMPLE_LINES,
    Batch,
    Hints,
    Record,
    Reject,
    Source,
    sample_of,
)

LISTS = "If each line is a user and their items, pass --layout lists."
MATRIX = "If it is a matrix of users and items, pass --layout matrix."
_TOTALS = ("total", "totals", "grand total")
_PACKED = re.compile(r"""[^\s,;|\[\]{}'"]+""")  # an id in a cell such as `[1, 2]` or `1 2`


class _Reshaped(Source):
    """Has a user and an item in each row, then any value. `inner` is the source as stored."""

    header = None

    def __init__(self, inner: Source) -> None:
        self.inner, self.name, self.options = inner, inner.name, inner.options | {"header"}
        self.decimal, self.decimal_comma = inner.decimal, inner.decimal_comma

    def _take_sample(self, width: int) -> None:
        first = next(self.batches(range(width), lambda *_: None), None)
        self.sample = [*map(sample_of, first[0])] if first else [[] for _ in range(width)]


class Lists(_Reshaped):
    """A user and their items in each row, in cells of their own or all in one."""

    layout = "lists"

    def __init__(self, inner: Source, hints: Hints) -> None:
        super().__init__(inner)
        rows = [cells for _, cells in islice(records_of(inner), SAMPLE_LINES)]
        named = not isinstance(inner, Delimited) and inner.header
        top = [] if named or hints.header is False else rows[: dialect.TITLE_LINES]
        at = next((at for at, cells in enumerate(top) if is_header(cells[:2])), None)
        self.titles, self.headed = at or 0, at is not None or bool(top and hints.header)
        users = [cells[0].rstrip(":") for cells in rows]
        if not self.headed and mostly(is_number, users):
            words = [*map(is_number, users)].index(True)
            self.titles = words if all(map(is_number, users[words:])) and top else 0
        below = rows[self.titles + self.headed :]
        self.packed = not any(any(cells[2:]) for cells in below if not dialect.is_comment(cells))
        self._take_sample(2)

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        self.left_out = left_out = Counter({dialect.ABOVE_THE_TABLE: self.titles})
        left_out.update({} if isinstance(self.inner, Delimited) else self.inner.left_out)
        users: list[str] = []
        items: list[str] = []
        numbers: list[int] = []
        records = islice(records_of(self.inner), self.titles + self.headed, None)
        for number, cells in chain(records, [(0, [])]):
            if cells and dialect.is_comment(cells):
                left_out[dialect.ABOVE_THE_TABLE] += 1
            elif cells:
                own = _PACKED.findall(" ".join(cells[1:])) if self.packed else cells[1:]
                own = [item for cell in own if (item := cell.strip("[],"))]
                left_out["users with no items"] += not own
                users += [cells[0].removesuffix(":")] * len(own)
                numbers += [number] * len(own)
                items += own
            if items and (len(items) >= BATCH_ROWS or not cells):
                yield [pa.array((users, items)[at]) for at in chosen], np.array(numbers)
                users, items, numbers = [], [], []

    def place(self, row: int) -> str:
        lines = isinstance(self.inner, Delimited)
        return f"{self.name} line {row}" if lines else self.inner.place(row)


class Matrix(_Reshaped):
    """Users down and items across, unless the corner names items. Missing ids count from 0."""

    layout = "matrix"

    def __init__(self, inner: Source, hints: Hints) -> None:
        super().__init__(inner)
        names, sample = inner.header, inner.sample
        first = [cells[0] for cells in sample if cells]
        may_have_ids = names is None and "header" in inner.options and hints.header is not False
        self.skip = int(may_have_ids and _heads_a_matrix(first, [c[1:] for c in sample[1:]]))
        if self.skip:
            names, sample = first, [cells[1:] for cells in sample]
        corner = role_of(names[0]) if names else None
        self.labelled = bool(names and (corner or not names[0])) or _are_ids(sample[0], sample[1:])
        self.transposed = corner == "item"
        numbers = [str(at) for at in range(len(sample) - self.labelled)]
        self.across = pa.array(names[self.labelled :] if names else numbers, pa.string())
        cells = Counter(cell for column in sample[self.labelled :] for cell in column)
        commonest = max(cells, key=cells.__getitem__, default="")
        gaps = any(map(_is_empty, cells))
        self.filler = commonest if re.fullmatch(r"0([.,]0+)?", commonest) and not gaps else None
        self._take_sample(3)

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        self.left_out = left_out = Counter(self.inner.left_out)
        done = -self.skip
        for columns, rows in self.inner.batches(range(len(self.inner.sample)), reject):
            order = done + np.arange(len(rows))
            done += len(rows)
            down = columns.pop(0) if self.labelled else pa.array(order)
            found, cells = [], []
            for column in columns:
                at = pc.indices_nonzero(column.is_valid()).to_numpy()
                text = values.text(column.take(at))
                kept = ~values.among(text, values.NOTHING) & (order[at] >= 0)
                if self.filler:
                    zeros = kept & (values.numbers(text) == 0)
                    left_out["cells of 0"] += int(zeros.sum())
                    kept &= ~zeros
                found.append(at[kept].astype(np.int64))
                cells.append(text.filter(kept))
            if not sum(map(len, found)):
                continue
            by_row = np.argsort(at := np.concatenate(found), kind="stable")
            across = np.repeat(np.arange(len(found)), [*map(len, found)])
            ids = [down.take(at[by_row]), self.across.take(across[by_row])]
            whole = [*(ids[::-1] if self.transposed else ids), pa.concat_arrays(cells).take(by_row)]
            single = ~np.any([values.among(values.text(each), _TOTALS) for each in ids], axis=0)
            left_out["totals"] += int((~single).sum())
            yield [whole[each].filter(single) for each in chosen], rows[at[by_row]][single]

    def place(self, row: int) -> str:
        return self.inner.place(row)


def in_layout(source: Source, hints: Hints, given: bool) -> Source:
    """The source as pairs. A layout that is only remembered spares what is plainly pairs."""
    valued = any(has_role(source.header, "user", "item", r) for r in ("rating", "count", "time"))
    reshapes = given and hints.layout not in ("pairs", source.layout)
    if reshapes and (valued or source.layout != "pairs"):
        raise InputError(
            f"{source.name} has a user, an item and a value in each row. "
            f"Leave out --layout {hints.layout}."
        )
    if hints.layout in (None, "pairs") or source.layout != "pairs" or not source.sample:
        return source
    if not given and _is_pairs(source, hints):
        return source
    return Lists(source, hints) if hints.layout == "lists" else Matrix(source, hints)


def records_of(source: Source) -> Iterator[Record]:
    """The rows that are not blank, of any length. Those of a text file include its header."""
    if not isinstance(source, Delimited):
        return (record for record in source.records() if any(record[1]))
    delimiter = dialect.list_delimiter(source.head)
    rows = ((at, next(dialect.split([line], delimiter))) for at, line in source.lines())
    return (record for record in rows if any(record[1]))


def looks_like_lists(source: Source) -> bool:
    """Rows have many lengths, or each user comes once with many ids in one cell."""
    if isinstance(source, Delimited) and len(source.header or []) <= 2:
        lines = [line for line in source.head[source.skip :] if line.strip()]
        rows = list(dialect.split(lines, dialect.list_delimiter(lines)))
        width = len(source.header) if source.header else dialect.usual_width(rows)
        odd = sum(len(cells) != width for cells in rows)
        once = len({cells[0] for cells in rows}) == len(rows)
        fits = len(source.sample) > 1 and len(source.sample[0]) >= len(rows)
        if not fits and odd > len(rows) * (0.1 if once else 0.3):
            return True
    if len(source.sample) < 2 or len(set(source.sample[0])) < len(source.sample[0]):
        return False
    items = has_role(source.header[1:2], "item") if source.header else len(source.sample) == 2
    return items and mostly(_is_packed, source.sample[1])


def looks_like_matrix(source: Source) -> bool:
    """Numbers with gaps among them, or a row of ids with an empty or named corner."""
    if len(source.sample) < 3 or has_role(source.header, "user", "item") or not source.sample[0]:
        return False
    first = [cells[0] for cells in source.sample if cells]
    if not source.header and (not first[0] or role_of(first[0])) and _are_ids(first[1:], []):
        return not any(map(is_time, first[2:4])) and "" not in source.sample[0][1:]
    gappy = [any(map(_is_empty, cells)) and mostly(is_number, cells) for cells in source.sample]
    timed = any(mostly(is_time, cells) for cells in source.sample[2:4])
    return not timed and sum(gappy[1:]) >= 2 and (any(gappy[1:3]) or len(gappy) > 6)


def _is_pairs(source: Source, hints: Hints) -> bool:
    if has_role(source.header, "user", "item"):
        return not looks_like_lists(source)
    if hints.layout == "lists":
        return any(mostly(is_time, cells) for cells in source.sample[2:4])
    return len(source.sample) <= 4 and not looks_like_matrix(source)


def _is_packed(cell: str) -> bool:
    ids = _PACKED.findall(cell)
    return len(ids) > 1 and (all(map(has_digit, ids)) or " " not in cell or cell.startswith("["))


def _is_empty(cell: str) -> bool:
    return cell.lower() in values.NOTHING


def _heads_a_matrix(first: list[str], below: list[list[str]]) -> bool:
    ids = first[1 : len(first) - (first[-1:] == [""])]  # lines may end with a delimiter
    return _are_ids(ids, below) or (role_of(first[0]) is not None and "" not in ids)


def _are_ids(edge: list[str], rest: list[list[str]]) -> bool:
    """Whether a matrix's first row or column is unlike its other cells."""
    if not edge or any(map(_is_empty, edge)) or len(set(edge)) < len(edge):
        return False
    numbers = values.numbers(pa.array(edge))
    others = values.numbers(pa.array([cell for cells in rest for cell in cells], pa.string()))
    if np.isnan(numbers).any():
        return True
    counting = (np.diff(numbers) == 1).all()
    return bool(
        (numbers == numbers.round()).all() and (counting or numbers.max() > np.nanmax([0, *others]))
    )
