"""Each row is fed once an epoch, in a new order, whatever the number of workers."""

from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest
from upath import UPath

import distrec
from distrec.data import dataset as datasets
from distrec.data import feed, shards
from distrec.data.dataset import Dataset
from distrec.data.feed import Feed
from distrec.data.rows import Rows, Split
from tests.twin import dense


@pytest.fixture
def dataset(tmp_path, ratings, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ENTRIES", 700)
    monkeypatch.setattr(datasets, "_TRANSPOSE_ENTRIES", 2000)
    distrec.prepare(ratings, tmp_path, split="random", quiet=True)
    return Dataset(UPath(tmp_path))


def on_workers(dataset, workers, call):
    """Each worker's result. They are threads, and deal through queues."""
    queues = [[SimpleQueue() for _ in range(workers)] for _ in range(workers)]

    def work(rank):
        def deal(parts):
            for queue, part in zip(queues[rank], parts, strict=True):
                queue.put(part)
            return [sent[rank].get(timeout=30) for sent in queues]

        return list(call(Feed(dataset, rank=rank, workers=workers, deal=deal)))

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(work, range(workers)))


@pytest.fixture(params=[0, 10**6], ids=["streamed", "resident"])
def _resident(request, monkeypatch):
    monkeypatch.setattr(feed, "RESIDENT_ENTRIES", request.param)


@pytest.mark.usefixtures("_resident")
@pytest.mark.parametrize("table", ["users", "items"])
def test_every_row_once_an_epoch(dataset, table):
    everything, orders = Rows.concat(list(dataset.table(table))).only(Split.TRAIN), []
    for epoch in (0, 1, 1):
        batches = list(Feed(dataset).batches(table, Split.TRAIN, 10, [5, epoch]))
        assert len(batches) == Feed(dataset).steps(table, 10)
        orders.append((fed := Rows.concat(batches)).ids.tolist())
        assert sorted(orders[-1]) == list(range(len(everything)))
        assert (dense(fed, 400)[0] == dense(everything.take(fed.ids), 400)[0]).all()
    assert orders[0] != orders[1] == orders[2]


@pytest.mark.usefixtures("_resident")
@pytest.mark.parametrize("workers", [2, 3, 17])
@pytest.mark.parametrize("share", ["rows", "columns"])
def test_workers_share_out_one_workers_batches(dataset, share, workers):
    def epoch(feed):
        return feed.batches("users", Split.TRAIN, 10, [5], share)

    whole = Rows.concat(batches := list(epoch(Feed(dataset))))
    for rank, own in enumerate(on_workers(dataset, workers, epoch)):
        wanted = whole.where(whole.cols % workers == rank)
        if share == "rows":
            wanted = whole.take(np.flatnonzero(whole.ids % workers == rank))
        assert len(own) == len(batches)
        assert Rows.concat(own).to_arrow() == wanted.to_arrow()
    scans = on_workers(dataset, workers, lambda feed: feed.scan("users", Split.TRAIN))
    scanned = Rows.concat([rows for scan in scans for rows in scan])
    assert (sorted(scanned.ids), len(scanned.cols)) == (sorted(whole.ids), len(whole.cols))


def test_item_rows_are_the_transpose(dataset):
    users, items = (Rows.concat(list(dataset.table(name))) for name in ("users", "items"))
    assert len(dataset.table("items")) > 5
    for split in Split:
        assert (
            dense(items.only(split), len(users))[0] == dense(users.only(split), len(items))[0].T
        ).all()


def test_rows_are_looked_up_in_any_order(dataset):
    ids, users = np.array([399, -1, 0, 7, 399, 120]), Rows.concat(list(dataset.table("users")))
    found, wanted = (
        dense(rows, 120)[0] for rows in (dataset.table("users").take(ids), users.take(ids.clip(0)))
    )
    wanted[1] = 0
    assert (found == wanted).all()
