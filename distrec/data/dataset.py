"""A prepared dataset: a manifest, the id tables, and tables of sparse rows."""

import hashlib
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, model_validator
from upath import UPath

from distrec import storage
from distrec.data import migration
from distrec.data.feedback import Feedback
from distrec.data.reading.remembered import Remembered
from distrec.data.regroup import regroup
from distrec.data.rows import Entries, Rows, Split
from distrec.data.shards import Shards, read_parquet, write_shards
from distrec.errors import DistrecError
from distrec.locking import in_turn

FORMAT = 2
MANIFEST = "dataset.json"
BAD_ROWS = "bad-rows.csv"
Side = Literal["users", "items"]
TableName = Literal[Side, "text"]
_FOLDERS = {"users": "user-rows", "items": "item-events", "text": "text-rows"}
_TRANSPOSE_ENTRIES = 1 << 23


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT
    feedback: Literal["explicit", "implicit"]
    users: int
    items: int
    known_users: int  # those whom a split by time shows before its test period; they come first
    known_items: int
    events: int
    ratings: int  # pairs, once repeats are merged
    train: int
    valid: int
    test: int
    test_from_file: bool
    test_from: int | None = None  # when a split by time starts its test period
    valid_in_test: bool = False  # whether validation comes from that period
    lowest: float  # of the training and validation values
    highest: float
    first_time: int | None  # milliseconds since 1970
    last_time: int | None
    words: int
    columns: dict[str, str]  # the column that each role was read from
    reading: Remembered
    dropped: dict[str, int]  # input rows that are not ratings, by cause
    fingerprint: str  # of the ids, ratings and their splits
    text_fingerprint: str | None
    options: dict[str, Any]  # what `prepare` was told

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return migration.upgraded_manifest(stored) if stored.get("format") == 1 else stored


class Dataset:
    """With `hide_test`, it has no test event, and no user or item of the test period alone."""

    def __init__(self, folder: UPath, hide_test: bool = False) -> None:
        if not self.is_at(folder):
            raise DistrecError(f"{folder} is not a dataset: it has no {MANIFEST}. Run prepare.")
        self.folder, self.hides_test = folder, hide_test
        content = storage.read_manifest(folder / MANIFEST, FORMAT)
        with storage.reading(folder / MANIFEST):
            data = Manifest(**content)
        known = {"users": data.known_users, "items": data.known_items}
        self.manifest = data.model_copy(update=known) if hide_test else data
        self.feedback = Feedback(data.feedback == "implicit", data.reading.threshold)
        self._tables: dict[TableName, Shards] = {}

    def __reduce__(self) -> tuple[type["Dataset"], tuple[UPath, bool]]:
        return Dataset, (self.folder, self.hides_test)

    def without_test(self) -> "Dataset":
        return Dataset(self.folder, hide_test=True)

    @staticmethod
    def is_at(folder: UPath) -> bool:
        return (folder / MANIFEST).exists()

    @cached_property
    def users(self) -> pa.Table:
        """`id`, and the number of ratings in `train`, `valid` and `test`."""
        return read_parquet(self.folder / "users.parquet")[: self.manifest.users]

    @cached_property
    def items(self) -> pa.Table:
        """The same columns as `users`, with `title` and the number of distinct `words`."""
        return read_parquet(self.folder / "items.parquet")[: self.manifest.items]

    @cached_property
    def vocabulary(self) -> pa.Table:
        """`word` and `idf`."""
        return read_parquet(self.folder / "vocabulary.parquet")

    @cached_property
    def validated_period(self) -> int | None:
        """When the test period starts, if validation comes from it and so must not be learned."""
        data = self.manifest
        by_time = data.options["split"] not in (None, "random", "per-user")
        if data.format == 1 and by_time and not data.test_from_file:
            return migration.validated_period(data.options, Dataset(self.folder).table("users"))
        return data.test_from if data.valid_in_test else None

    def counts(self, side: Side, up_to: Split) -> NDArray[np.int64]:
        table = self.users if side == "users" else self.items
        return np.sum([table[s.name.lower()].to_numpy() for s in Split if s <= up_to], axis=0)

    def table(self, name: TableName) -> Shards:
        """Rows of a user's events, an item's events, or an item's word counts."""
        if name not in self._tables:
            folder, data = table_folder(self.folder, name), self.manifest
            if name == "items" and not Shards.exist(folder):
                with in_turn(folder):  # of all the workers that need them, one makes them
                    if not Shards.exist(folder):
                        Dataset(self.folder)._transpose(folder)
            steps = [partial(migration.as_events, self.feedback)] * (
                data.format == 1 and name == "users"
            )
            steps += [partial(Rows.up_to, split=Split.VALID)] * self.hides_test
            rows = data.users if name == "users" else data.items
            self._tables[name] = Shards(folder, rows, steps)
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

        events = self.table("users")
        counts = self.counts("items", Split.TEST) * -(-events.entries // self.manifest.ratings)
        untimed = (events.read(shard, timed=False) for shard in range(len(events)))
        write_shards(folder, regroup(map(flipped, untimed), counts, _TRANSPOSE_ENTRIES))


def table_folder(dataset: UPath, name: TableName) -> UPath:
    return dataset / _FOLDERS[name]


def digest(checksums: object, *names: pa.ChunkedArray) -> str:
    """A fingerprint of some checksums and columns of text."""
    hashed = hashlib.sha256(repr(checksums).encode())
    for column in names:
        for start in range(0, len(column), 1 << 16):
            hashed.update("\n".join([*column[start : start + (1 << 16)].to_pylist(), ""]).encode())
    return hashed.hexdigest()[:16]
