"""A table of sparse rows on storage: Parquet shards, each holding a range of the rows."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial, reduce
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from upath import UPath

from distrec import storage
from distrec.data.pool import Put, Stored
from distrec.data.rows import Rows

SHARD_ENTRIES = 1 << 20
_GROUP_ROWS = 256  # small row groups make looking up one user quick
_UNTIMED = ["row", "cols", "vals", "splits"]  # times are half the bytes, and few readers need them
_INTEGERS = [f"{name}.list.element" for name in ("cols", "splits", "times", "order")]
_INDEX = "_shards.json"  # Parquet readers pass over names that start with an underscore


class Shards:
    """Every row from 0 up is in exactly one shard, even if it is empty.

    Only the first `rows` are read, and they go through each of `steps`. Threads and forked
    processes may share a table, since it keeps no file open.
    """

    def __init__(
        self, folder: UPath, rows: int, steps: Sequence[Callable[[Rows], Rows]] = ()
    ) -> None:
        self.folder, self.rows, self.steps = folder, rows, steps
        with storage.reading(folder / _INDEX):
            index = json.loads((folder / _INDEX).read_bytes())
            # Shard i has rows bounds[i] to bounds[i + 1].
            self.bounds: list[int] = [*(b for b in index["bounds"] if b < rows), rows]
            self.entries: int = index["entries"]
            self._versions = storage.versions(folder)
        self._metadata: dict[int, pq.FileMetaData] = {}

    def __reduce__(self) -> tuple[type["Shards"], tuple[Any, ...]]:
        return Shards, (self.folder, self.rows, self.steps)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[Rows]:
        return map(self.read, range(len(self)))

    @staticmethod
    def exist(folder: UPath) -> bool:
        return (folder / _INDEX).exists()

    def files(self) -> list[UPath]:
        """The shards, then the index that marks them complete."""
        return [*(_shard_path(self.folder, i) for i in range(len(self))), self.folder / _INDEX]

    def read(self, shard: int, timed: bool = True) -> Rows:
        with self._opened(shard, whole=True) as file:
            table = file.read(None if timed else _UNTIMED, use_threads=False)
        return self._rows(table[: self.rows - self.bounds[shard]])

    def take(self, ids: NDArray[np.integer], timed: bool = True) -> Rows:
        """The rows with these ids, in this order, and an empty one for -1.

        Only their row groups are read.
        """
        shards = np.searchsorted(self.bounds, ids, side="right") - 1
        parts, columns = [self._nobody], None if timed else _UNTIMED
        for shard in np.unique(shards[ids >= 0]).tolist():
            wanted = np.unique(ids[shards == shard])
            groups = np.unique((wanted - self.bounds[shard]) // _GROUP_ROWS).tolist()
            with self._opened(shard) as file:
                table = file.read_row_groups(groups, columns, use_threads=False)
            parts.append(self._rows(table.take(np.searchsorted(table["row"], wanted))))
        rows = Rows.concat(parts)
        return rows.take(np.searchsorted(rows.ids, ids))

    @cached_property
    def _nobody(self) -> Rows:
        with self._opened(0) as file:
            nothing = Rows.from_arrow(file.schema_arrow.empty_table())
        return Rows(np.array([-1], np.int32), np.zeros(2, np.int64), nothing.columns)

    def _rows(self, table: pa.Table) -> Rows:
        return reduce(lambda rows, step: step(rows), self.steps, Rows.from_arrow(table))

    @contextmanager
    def _opened(self, shard: int, whole: bool = False) -> Iterator[pq.ParquetFile]:
        path = _shard_path(self.folder, shard)
        with storage.reading(path), storage.unchanged(path, self._versions[path.name]) as file:
            parquet = pq.ParquetFile(
                pa.BufferReader(file.read()) if whole else file,
                metadata=self._metadata.get(shard),
                pre_buffer=False,
                page_checksum_verification=True,
            )
            self._metadata[shard] = parquet.metadata
            yield parquet


class Encoded(NamedTuple):
    """A shard that is yet to get its number."""

    rows: int
    entries: int
    content: Stored[pa.Buffer]


def encode(rows: Rows, put: Put = lambda value: lambda: value) -> Iterator[Encoded]:
    """Rows as shards of about equal numbers of entries."""
    pieces = max(1, round((len(rows.cols) + len(rows)) / SHARD_ENTRIES))
    for start, stop in pairwise(cut(rows.counts, pieces)):
        shard, file = rows.slice(start, stop), pa.BufferOutputStream()
        pq.write_table(
            shard.to_arrow(),
            file,
            row_group_size=_GROUP_ROWS,
            compression="none",  # these encodings pack as tightly, in less time
            use_dictionary=["vals.list.element"],
            column_encoding=dict.fromkeys(_INTEGERS, "DELTA_BINARY_PACKED"),
            write_batch_size=1 << 16,
            write_statistics=["row"],
            write_page_checksum=True,
        )
        yield Encoded(len(shard), len(shard.cols), put(file.getvalue()))


def publish(folder: UPath, shards: Iterable[Encoded], each: Callable[..., Iterable] = map) -> None:
    """Write a table of consecutive shards. `each` is a `map`."""
    sizes = list(each(partial(_write_shard, folder), enumerate(shards)))
    bounds = list(accumulate((rows for rows, _ in sizes), initial=0))
    storage.write_json(folder / _INDEX, {"bounds": bounds, "entries": sum(n for _, n in sizes)})


def write_shards(folder: UPath, parts: Iterable[Rows]) -> None:
    """Write a table of consecutive runs of rows."""
    publish(folder, chain.from_iterable(map(encode, parts)))


def _write_shard(folder: UPath, numbered: tuple[int, Encoded]) -> tuple[int, int]:
    number, shard = numbered
    with storage.publishing(_shard_path(folder, number)) as draft:
        draft.write_bytes(shard.content())
    return shard.rows, shard.entries


def cut(counts: NDArray[np.integer], pieces: int) -> list[int]:
    """Bounds that cut rows with these entry counts into at most `pieces` even, non-empty runs."""
    sizes = np.cumsum(counts + 1)
    inner = np.searchsorted(sizes, np.linspace(0, sizes[-1], pieces + 1)[1:-1], side="right")
    return sorted({0, *inner.tolist(), len(counts)})


def read_parquet(path: UPath) -> pa.Table:
    with storage.reading(path):
        content = pa.BufferReader(path.read_bytes())
        return pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)


def write_parquet(path: UPath, table: pa.Table) -> None:
    with storage.publishing(path) as draft:
        pq.write_table(table, draft, write_page_checksum=True)


def _shard_path(folder: UPath, shard: int) -> UPath:
    return folder / f"part-{shard:05}.parquet"
