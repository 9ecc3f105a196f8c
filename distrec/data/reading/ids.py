"""Ids are text, and match by one rule wherever they come from."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from distrec.data.reading import values


class Ids:
    """An id table, for looking up in both directions."""

    def __init__(self, names: pa.ChunkedArray | pa.Array) -> None:
        self.names = names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names

    def __len__(self) -> int:
        return len(self.names)

    def numbers(self, names: pa.Array | pa.ChunkedArray) -> NDArray[np.int32]:
        """-1 for an id that is not in the table."""
        encoded = distinct(names)
        found = self._index.get_indexer(pd.Index(encoded.dictionary.to_pylist(), object))
        return found.astype(np.int32)[encoded.indices.to_numpy()]

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.names.to_pylist(), object)


def id_list(ids: Any, role: str) -> pa.Array:
    """User or item ids from Python, one or many and of any type, as text."""
    many = list(ids) if pd.api.types.is_list_like(ids) else [ids]
    return values.text(pa.array([values.text_of(each) for each in many], pa.string()))


def distinct(names: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    return (
        names.combine_chunks() if isinstance(names, pa.ChunkedArray) else names
    ).dictionary_encode()
