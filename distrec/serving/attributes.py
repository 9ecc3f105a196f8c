"""The item file's columns, such as category or stock, and conditions on them."""

import operator
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distrec.data.attributes import ATTRIBUTE, OR, attributes_of
from distrec.data.reading import values
from distrec.errors import DistrecError

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_CONDITION = re.compile(r"([^<>=!]+)(!=|<=|>=|==|=|<|>)(.*)", re.DOTALL)


class Condition(NamedTuple):
    column: str
    sign: str
    values: tuple[str, ...]


def conditions(where: Any) -> tuple[Condition, ...]:
    """From `"stock>0"`, a list of such, or a mapping from columns to the values to allow."""
    if isinstance(where, Mapping):
        return tuple(
            Condition(str(name), "=", tuple(map(values.text_of, values.as_list(allowed))))
            for name, allowed in where.items()
        )
    return () if where is None else tuple(_parsed(str(each)) for each in values.as_list(where))


def _parsed(text: str) -> Condition:
    if not (match := _CONDITION.fullmatch(text)):
        raise DistrecError(
            f'"{text[:80]}" is not a condition. Write it like category=toys|games or stock>0.'
        )
    return Condition(match[1], match[2], tuple(match[3].split(OR)))


class Attributes:
    """The columns of some item files, for the items `ids`. A later file's replace an earlier's."""

    def __init__(self, ids: pa.Array, *files: pa.Table | None) -> None:
        self.size = len(ids)
        self.columns = {
            name.removeprefix(ATTRIBUTE): _Column(ids, file["id"], cells)
            for file in files
            if file is not None
            for name, cells in attributes_of(file).items()
        }

    def passing(self, where: tuple[Condition, ...]) -> NDArray[np.bool_]:
        """Which items meet all conditions. One that the file lacks meets none."""
        passing = np.ones(self.size, bool)
        for condition in where:
            if not (column := self.columns.get(condition.column.strip().casefold())):
                raise DistrecError(
                    f'The items have no column "{condition.column[:80]}". '
                    + (f"They have: {', '.join(self.columns)}. " if self.columns else "")
                    + "Columns come from the --items of training, or from --catalogue."
                )
            passing &= column.passing(condition)
        return passing


class _Column:
    """A condition is tried on each distinct value only once."""

    def __init__(self, items: pa.Array, ids: pa.ChunkedArray, cells: pa.ChunkedArray) -> None:
        self.items, self.ids, self.cells = items, ids, cells

    def passing(self, condition: Condition) -> NDArray[np.bool_]:
        codes, parts, owners, numbers = self._encoded
        wanted = _folded(pa.array(condition.values, pa.string()))
        bounds = values.numbers(wanted)
        if condition.sign not in _ORDERS:
            found = pc.is_in(parts, wanted).to_numpy(zero_copy_only=False)
            found |= np.isin(numbers, bounds)
        elif len(bounds) == 1 and not np.isnan(bounds[0]) and not np.isnan(numbers).all():
            found = _ORDERS[condition.sign](numbers, bounds[0])
        else:
            raise DistrecError(
                f'{condition.sign} compares a column of numbers with one number, not "'
                f'{condition.column}" with "{OR.join(condition.values)[:80]}". Use = for text.'
            )
        met = np.bincount(owners, found) > 0
        return np.append(~met if condition.sign == "!=" else met, False)[codes]

    @cached_property
    def _encoded(self) -> tuple[NDArray, pa.Array, NDArray, NDArray[np.float64]]:
        """Each item's distinct cell or -1; and the cells' values, as text, by cell, as numbers."""
        cells = self.cells.take(pc.index_in(self.items, self.ids.cast(self.items.type)))
        encoded = cells.combine_chunks().dictionary_encode()
        lists = pc.split_pattern(encoded.dictionary, OR)
        parts, owners = _folded(lists.flatten()), pc.list_parent_indices(lists).to_numpy()
        return encoded.indices.fill_null(-1).to_numpy(), parts, owners, values.numbers(parts)


def _folded(cells: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(cells))
