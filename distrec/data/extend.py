"""A newer dataset joined with what an earlier run learned from, for going on from that run."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from upath import UPath

from distrec import storage
from distrec.data.dataset import MANIFEST, Dataset, digest, table_folder
from distrec.data.reading.values import NO_TIME
from distrec.data.rows import Rows, Split
from distrec.data.shards import SHARD_ENTRIES, cut, write_parquet, write_shards
from distrec.data.splits import count_entries, id_table
from distrec.errors import DistrecError


def extend(new: Dataset, old: Dataset, learned: Split, folder: UPath) -> Dataset:
    """Every pair of `old` up to `learned` is in train, with its newer rating if it has one."""
    if new.manifest.feedback != old.manifest.feedback:
        raise DistrecError(
            f"The earlier run has {old.manifest.feedback} feedback and the new ratings "
            f"{new.manifest.feedback}. Prepare them in the same way."
        )
    users, items = _union(new.users, old.users), _union(new.items, old.items)
    counts = {
        side: np.zeros((len(ids), len(Split)), int)
        for side, ids in (("rows", users), ("cols", items))
    }
    write_shards(table_folder(folder, "users"), _rows(new, old, learned, users, items, counts))
    write_parquet(folder / "users.parquet", id_table(users, counts["rows"]))
    titles = (d.items["title"].take(pc.index_in(items, d.items["id"])) for d in (new, old))
    title = pc.coalesce(*(pc.if_else(pc.equal(t, ""), None, t) for t in titles), "")
    worded, words = new if new.manifest.words else old, np.zeros(len(items), int)
    if worded.manifest.words:
        bags = worded.table("text").take(_numbers(items, worded.items["id"]))
        write_shards(
            table_folder(folder, "text"), [replace(bags, ids=np.arange(len(items), dtype=np.int32))]
        )
        write_parquet(folder / "vocabulary.parquet", worded.vocabulary)
        words = bags.counts
    table = id_table(items, counts["cols"]).append_column("title", title)
    write_parquet(folder / "items.parquet", table.append_column("words", [words]))
    train, valid, test, _ = counts["rows"].sum(0).tolist()
    both = f"{new.manifest.fingerprint} {old.manifest.fingerprint} {int(learned)}"
    changes = {
        "users": len(users),
        "items": len(items),
        "ratings": train + valid + test,
        "train": train,
        "valid": valid,
        "test": test,
        "lowest": min(new.manifest.lowest, old.manifest.lowest),
        "highest": max(new.manifest.highest, old.manifest.highest),
        "words": worded.manifest.words,
        "fingerprint": digest(both),
        "text_fingerprint": worded.manifest.text_fingerprint,
    }
    storage.write_json(folder / MANIFEST, new.manifest.model_dump() | changes)
    return Dataset(folder)


def _rows(
    new: Dataset, old: Dataset, learned: Split, users: pa.Array, items: pa.Array, counts: dict
) -> Iterator[Rows]:
    rows_in = [_numbers(users, data.users["id"]) for data in (new, old)]
    cols_of = [_numbers(data.items["id"], items) for data in (new, old)]
    sizes = np.zeros(len(users), int)
    for data, at in zip((new, old), rows_in, strict=True):
        sizes += np.append(data.counts("users", Split.TEST), 0)[at]
    for start, stop in pairwise(cut(sizes, int(sizes.sum()) // (2 * SHARD_ENTRIES) + 1)):
        parts = []
        for data, at, cols in zip((new, old), rows_in, cols_of, strict=True):
            rows = data.table("users").take(at[start:stop])
            ids = np.arange(start, stop, dtype=np.int32)
            parts.append(Rows(ids, rows.indptr, rows.columns | {"cols": cols[rows.cols]}))
        newer, older = parts
        older.columns.setdefault("times", np.full(len(older.cols), NO_TIME))
        if old.manifest.test_from_file and learned < Split.TEST:
            older = older.where(older.splits != Split.TEST)
        # What was held out before is not scored again, but the user still has the item.
        older.splits[:] = np.where(
            older.splits <= max(learned, Split.VALID), Split.TRAIN, Split.PASSED
        )
        newer.splits[newer.also_in(older.only(Split.TRAIN)) & (newer.splits <= Split.TEST)] = (
            Split.TRAIN
        )
        joined = newer.overlaid_on(older)
        count_entries(joined.entries(), counts)
        yield joined


def _union(*tables: pa.Table) -> pa.Array:
    return pa.concat_arrays([table["id"].combine_chunks() for table in tables]).unique().sort()


def _numbers(
    ids: pa.Array | pa.ChunkedArray, among: pa.Array | pa.ChunkedArray
) -> NDArray[np.int32]:
    return pc.index_in(ids, among).fill_null(-1).to_numpy()
