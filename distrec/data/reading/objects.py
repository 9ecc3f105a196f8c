"""JSON sources: an object on each line, or one array."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from distrec.data.reading.messages import InputError
from distrec.data.reading.source import BATCH_ROWS, Batch, File, Reject, Source, sample_of
from distrec.data.reading.tables import Table
from distrec.data.reading.values import as_list, text_array

_parse = partial(json.loads, parse_int=str, parse_float=str)  # so that long ids keep their digits


class JsonLines(Source):
    options, decimal = frozenset({"encoding"}), "point"

    def __init__(self, file: File, encoding: str, head: list[str]) -> None:
        self.file, self.name, self.encoding = file, file.name, encoding
        records = [record for line in head if (record := _object(line))]
        if not records:
            raise InputError(f"{file.name} does not have a JSON object on each line.")
        self.header = self.keys = _keys(records)
        self.sample = [sample_of(column) for column in _columns(records, self.keys)]

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        with self.file.decoded(self.encoding) as file:
            numbered = ((number, line) for number, line in enumerate(file, 1) if line.strip())
            while block := list(islice(numbered, BATCH_ROWS // 16)):
                records = {}
                for number, line in block:
                    if (record := _object(line)) is None:
                        reject(number, f"{line.strip()[:80]!r} is not a JSON object")
                    else:
                        records[number] = record
                columns = _columns(list(records.values()), [self.keys[at] for at in chosen])
                yield columns, np.array(list(records), np.int64)

    def place(self, row: int) -> str:
        return f"{self.name} line {row}"


def json_array(file: File, encoding: str) -> Table:
    """An array of objects, of rows, or of ids."""
    with file.decoded(encoding) as text:
        content = _parse(text.read())
    if not isinstance(content, list):
        raise InputError(
            f"{file.name} is one JSON object. Give an array of objects, or an object on each line."
        )
    records = [row if isinstance(row, dict) else dict(enumerate(as_list(row))) for row in content]
    keys = _keys(records)
    if len(set(map(type, keys))) > 1:
        at = next(at for at, row in enumerate(content, 1) if not isinstance(row, dict))
        raise InputError(f"{file.name} row {at} is not a JSON object, as the others are.")
    table = Table(file.name, None if 0 in keys else keys, _columns(records, keys))
    table.options = JsonLines.options
    return table


def _object(line: str) -> dict[str, Any] | None:
    try:
        record = _parse(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _keys(records: list[dict[Any, Any]]) -> list[Any]:
    return list(dict.fromkeys(key for record in records for key in record))


def _columns(records: list[dict[Any, Any]], keys: list[Any]) -> list[pa.Array]:
    return [text_array(record.get(key) for record in records) for key in keys]
