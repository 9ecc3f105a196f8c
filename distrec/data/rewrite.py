"""A dataset made from others, under a new numbering."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from upath import UPath

from distrec import storage
from distrec.data import splits
from distrec.data.attributes import with_attributes
from distrec.data.dataset import FORMAT, MANIFEST, Dataset, Side, digest, table_folder
from distrec.data.regroup import sorted_events
from distrec.data.rows import Rows, Split
from distrec.data.shards import SHARD_ENTRIES, cut, write_parquet, write_shards

SIDES: tuple[Side, Side] = ("users", "items")


def recut(data: Dataset, folder: UPath) -> Dataset:
    """A split by time that validated on its test period, as `--split time` cuts it."""
    events, start = data.table("users"), data.validated_period
    share = data.manifest.options["valid_share"]
    periods = splits.Periods.before(
        lambda call: (call(r.columns["times"]) for r in events), start, share
    )
    known = {"users": np.zeros(len(data.users), bool), "items": data.items["words"].to_numpy() > 0}
    for rows in events:
        early = rows.where(rows.columns["times"] < start)
        known["users"][early.ids[early.counts > 0]] = known["items"][early.cols] = True

    def cut_anew(rows: Rows) -> Rows:
        rows.splits[rows.splits < Split.PASSED] = Split.TRAIN
        periods.apply(rows.columns)
        return rows

    early_ids = {side: getattr(data, side)["id"].filter(known[side]) for side in SIDES}
    changes = {"test_from": start, "fingerprint": digest(f"{data.manifest.fingerprint} recut")}
    return rewrite([data], early_ids, cut_anew, folder, changes)


def rewrite(
    sources: Sequence[Dataset],
    known: dict[Side, pa.ChunkedArray],
    combine: Callable[..., Rows],
    folder: UPath,
    changes: dict[str, Any],
) -> Dataset:
    """`combine` takes some users' events from each source. The first source's manifest is kept."""
    ids = []
    for side in SIDES:
        everyone = union(*(getattr(data, side)["id"] for data in sources))
        is_known = pc.is_in(everyone, known[side]).to_numpy(zero_copy_only=False)
        ids.append(everyone.take(np.argsort(~is_known, kind="stable")))
    (users, items), data, feedback = ids, sources[0].manifest, sources[0].feedback
    counts, events, bounds = splits.no_counts(len(users), len(items)), 0, []

    def counted() -> Iterator[Rows]:
        nonlocal events
        for parts in _aligned(sources, users, items):
            rows = combine(*parts)
            splits.add_counts(pairs := feedback.by_first_split(rows), counts)
            vals, liked = pairs.up_to(Split.VALID).vals, feedback.liked(rows).up_to(Split.TEST)
            bounds.extend([vals.min(), vals.max()] if len(vals) else [])
            # An event of a log without counts may stand for several, as in format 1.
            weighed = feedback.adds_up and "count" not in data.columns
            events += round(liked.vals.sum(dtype=float)) if weighed else len(liked.cols)
            yield rows

    write_shards(table_folder(folder, "users"), counted())
    write_parquet(folder / "users.parquet", splits.id_table(users, counts["rows"]))
    worded = _write_items(sources, splits.id_table(items, counts["cols"]), folder).manifest
    train, valid, test, _ = counts["rows"].sum(0).tolist()
    times = [t for each in sources for t in (each.manifest.first_time, each.manifest.last_time)]
    manifest = data.model_dump() | {
        "format": FORMAT,
        "users": len(users),
        "items": len(items),
        "known_users": len(known["users"]),
        "known_items": len(known["items"]),
        "events": events,
        "ratings": train + valid + test,
        "train": train,
        "valid": valid,
        "test": test,
        "lowest": float(str(min(bounds))),
        "highest": float(str(max(bounds))),
        "first_time": min((t for t in times if t is not None), default=None),
        "last_time": max((t for t in times if t is not None), default=None),
        "words": worded.words,
        "text_fingerprint": worded.text_fingerprint,
    }
    storage.write_json(folder / MANIFEST, manifest | changes)
    return Dataset(folder)


def _aligned(sources: Sequence[Dataset], users: pa.Array, items: pa.Array) -> Iterator[list[Rows]]:
    """Each source's events for one range of the users after another, in the new numbering."""
    rows_in = [_numbers(users, data.users["id"]) for data in sources]
    cols_of = [_numbers(data.items["id"], items) for data in sources]
    sizes = np.zeros(len(users), int)
    for data, at in zip(sources, rows_in, strict=True):
        sizes += np.append(data.counts("users", Split.TEST), 0)[at]
    total = sum(data.table("users").entries for data in sources)
    for start, stop in pairwise(cut(sizes, total // (2 * SHARD_ENTRIES) + 1)):
        parts = []
        for data, at, cols in zip(sources, rows_in, cols_of, strict=True):
            rows = data.table("users").take(at[start:stop])
            entries = rows.columns | {"rows": start + rows.positions, "cols": cols[rows.cols]}
            parts.append(sorted_events(entries, start, stop))
        yield parts


def _write_items(sources: Sequence[Dataset], table: pa.Table, folder: UPath) -> Dataset:
    """With each one's first title, and the words of the first source that has any. Returns that."""
    items = table["id"]
    titles = (data.items["title"].take(pc.index_in(items, data.items["id"])) for data in sources)
    title = pc.coalesce(*(pc.if_else(pc.equal(each, ""), None, each) for each in titles), "")
    worded = next((data for data in sources if data.manifest.words), sources[0])
    words = np.zeros(len(items), int)
    if worded.manifest.words:
        bags = worded.table("text").take(_numbers(items, worded.items["id"]))
        bags, words = replace(bags, ids=np.arange(len(items), dtype=np.int32)), bags.counts
        write_shards(table_folder(folder, "text"), [bags])
        write_parquet(folder / "vocabulary.parquet", worded.vocabulary)
    table = with_attributes(table, *(data.items for data in sources))
    table = table.append_column("title", title).append_column("words", [words])
    write_parquet(folder / "items.parquet", table)
    return worded


def union(*columns: pa.ChunkedArray) -> pa.Array:
    return pa.concat_arrays([column.combine_chunks() for column in columns]).unique().sort()


def _numbers(ids: pa.Array | pa.ChunkedArray, among: pa.Array) -> NDArray[np.int32]:
    return pc.index_in(ids, among).fill_null(-1).to_numpy()
