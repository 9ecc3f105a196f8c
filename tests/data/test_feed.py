"""Each row is fed once an epoch, in a new order, whatever the number of workers."""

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


@pytest.mark.parametrize("resident", [0, 10**6])
@pytest.mark.parametrize("workers", [1, 2, 3, 17])
@pytest.mark.parametrize("table", ["users", "items"])
def test_every_row_once_an_epoch(dataset, monkeypatch, table, workers, resident):
    monkeypatch.setattr(feed, "RESIDENT_ENTRIES", resident)
    feeds, orders = [Feed(dataset, rank=rank, workers=workers) for rank in range(workers)], []
    everything = Rows.concat(list(dataset.table(table))).only(Split.TRAIN)
    for epoch in (0, 1, 1):
        shares = [list(each.batches(table, Split.TRAIN, 10, [5, epoch])) for each in feeds]
        assert {len(share) for share in shares} == {feeds[0].steps(table, 10)}
        fed = Rows.concat([batch for share in shares for batch in share])
        orders.append(fed.ids.tolist())
        assert sorted(orders[-1]) == list(range(len(everything)))
        assert (dense(fed, 400)[0] == dense(everything.take(fed.ids), 400)[0]).all()
    assert orders[0] != orders[1] == orders[2]
    scanned = Rows.concat([rows for each in feeds for rows in each.scan(table, Split.TRAIN)])
    assert sorted(scanned.ids) == list(range(len(everything)))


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
