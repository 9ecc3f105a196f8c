"""A prepared dataset: a manifest, the id tables, and tables of sparse rows."""

import hashlib
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, model_validator
from upath import UPath

from distrec import storage
from distrec.data.reading.remembered import Remembered
from distrec.data.regroup import regroup
from distrec.data.rows import Entries, Rows, Split
from distrec.data.shards import Shards, read_parquet, write_shards
from distrec.errors import DistrecError

FORMAT = 1
MANIFEST = "dataset.json"
BAD_ROWS = "bad-rows.csv"
TableName = Literal["users", "items", "text"]
Side = Literal["users", "items"]
_TRANSPOSE_ENTRIES = 1 << 23


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT
    feedback: Literal["explicit", "implicit"]
    users: int
    items: int
    ratings: int
    train: int
    valid: int
    test: int
    test_from_file: bool
    lowest: float  # of the training and validation values
    highest: float
    first_time: int | None  # milliseconds since 1970
    last_time: int | None
    words: int
    columns: dict[str, str]  # the column that each role was read from
    reading: Remembered
    dropped: dict[str, int]  # input rows that are not entries, by cause
    fingerprint: str  # of the ids, entries and their splits
    text_fingerprint: str | None
    options: dict[str, Any]  # what `prepare` was told

    @property
    def threshold(self) -> float | None:
        return self.options["threshold"]

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return (
            stored if "reading" in stored else stored | {"reading": Remembered.in_format_1(stored)}
        )


class Dataset:
    def __init__(self, folder: UPath) -> None:
        if not self.is_at(folder):
            raise DistrecError(f"{folder} is not a dataset: it has no {MANIFEST}. Run prepare.")
        self.folder = folder
        content = storage.read_manifest(folder / MANIFEST, FORMAT)
        with storage.reading(folder / MANIFEST):
            self.manifest = Manifest(**content)
        self._tables: dict[TableName, Shards] = {}

    def __reduce__(self) -> tuple[type["Dataset"], tuple[UPath]]:
        return Dataset, (self.folder,)

    @staticmethod
    def is_at(folder: UPath) -> bool:
        return (folder / MANIFEST).exists()

    @cached_property
    def users(self) -> pa.Table:
        """`id` in sorted order, and the number of entries in `train`, `valid` and `test`."""
        return read_parquet(self.folder / "users.parquet")

    @cached_property
    def items(self) -> pa.Table:
        """The same columns as `users`, with `title` and the number of distinct `words`."""
        return read_parquet(self.folder / "items.parquet")

    @cached_property
    def vocabulary(self) -> pa.Table:
        """`word` and `idf`."""
        return read_parquet(self.folder / "vocabulary.parquet")

    def counts(self, side: Side, up_to: Split) -> NDArray[np.int64]:
        table = self.users if side == "users" else self.items
        return np.sum([table[s.name.lower()].to_numpy() for s in Split if s <= up_to], axis=0)

    def table(self, name: TableName) -> Shards:
        """Rows of a user's items, an item's users, or an item's word counts."""
        if name not in self._tables:
            folder = table_folder(self.folder, name)
            if name == "items" and not Shards.exist(folder):
                self._transpose(folder)
            self._tables[name] = Shards(folder)
        return self._tables[name]

    def copy_to(self, folder: UPath) -> "Dataset":
        """Copy all that cannot be derived. The manifest goes last, to mark the copy whole."""
        files = [self.folder / "users.parquet", self.folder / "items.parquet"]
        files += [*self.table("users").files(), *self.folder.glob(BAD_ROWS)]
        if self.manifest.words:
            files += [self.folder / "vocabulary.parquet", *self.table("text").files()]
        for file in [*files, self.folder / MANIFEST]:
            storage.copy(file, folder / file.path.removeprefix(self.folder.path).lstrip("/"))
        return Dataset(folder)

    def _transpose(self, folder: UPath) -> None:
        def flipped(rows: Rows) -> Entries:
            kept = rows.up_to(Split.TEST)
            users = kept.ids[kept.positions]
            return {"rows": kept.cols, "cols": users, "vals": kept.vals, "splits": kept.splits}

        counts = self.counts("items", Split.TEST)
        ranges = regroup(map(flipped, self.table("users")), counts, _TRANSPOSE_ENTRIES, None)
        write_shards(folder, (Rows.from_entries(*each) for each in ranges))


def table_folder(dataset: UPath, name: TableName) -> UPath:
    return dataset / f"{name.removesuffix('s')}-rows"


def digest(checksums: object, *names: pa.ChunkedArray) -> str:
    """A fingerprint of some checksums and columns of text."""
    hashed = hashlib.sha256(repr(checksums).encode())
    for column in names:
        for start in range(0, len(column), 1 << 16):
            hashed.update("\n".join([*column[start : start + (1 << 16)].to_pylist(), ""]).encode())
    return hashed.hexdigest()[:16]
