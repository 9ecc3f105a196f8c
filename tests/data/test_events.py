"""A dataset keeps every event, and going on from a run counts each once."""

import numpy as np
import pandas as pd
import pytest
from upath import UPath

import distrec
from distrec import DistrecError
from distrec.data import build
from distrec.data.dataset import Dataset
from distrec.data.rows import Rows
from tests.support import entries

DAY = 86_400


def log(size, seed=0, days=20):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({
        "user": rng.integers(8, size=size).astype(str),
        "item": rng.integers(6, size=size).astype(str),
        "timestamp": 1_600_000_000 + DAY * rng.integers(days, size=size),
    })  # fmt: skip


def sequences(folder):
    data = Dataset(UPath(folder))
    found = data.feedback.sequences(Rows.concat(list(data.table("users")))).entries()
    users, items = (np.array(table["id"].to_pylist()) for table in (data.users, data.items))
    return list(zip(users[found["rows"]], items[found["cols"]], strict=True))


def counts(folder):
    found = entries(folder).set_index(["user", "item"])["rating"]
    return (2**found - 1).round().astype(int).to_dict()


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_events_are_kept_by_time_and_then_in_the_files_order(tmp_path, monkeypatch, seed, timed):
    monkeypatch.setattr(build, "_BYTES_AN_ENTRY", 20_000_000)
    events = log(300, seed) if timed else log(300, seed).drop(columns="timestamp")
    about = distrec.prepare(events, tmp_path, quiet=True)
    ordered = events.sort_values(["user", "timestamp"][: 1 + timed], kind="stable")
    assert sequences(tmp_path) == list(zip(ordered["user"], ordered["item"], strict=True))
    assert (about["events"], about["ratings"]) == (300, events.groupby(["user", "item"]).ngroups)


@pytest.mark.parametrize("timed", [True, False])
def test_a_user_with_too_many_events_has_their_repeats_merged(tmp_path, monkeypatch, timed):
    monkeypatch.setattr(build, "MOST_EVENTS", 100)
    flood = log(5000, days=3000).assign(user="bot", item=lambda frame: frame.index % 2)
    events = pd.concat([log(100), flood]).astype({"item": str}).iloc[:, : 2 + timed]
    about = distrec.prepare([events[:2000], events[2000:]], tmp_path, quiet=True)
    assert counts(tmp_path) == events.groupby(["user", "item"]).size().to_dict()
    assert (about["events"], len(sequences(tmp_path))) == (5100, 102)
    assert about["dropped"]["repeats"] == 5100 - about["ratings"]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Runs on the first 15 days of a log, with its times and without."""
    folder, early = tmp_path_factory.mktemp("first"), before(log(600), 15)
    for name, events in ("timed", early), ("untimed", early[["user", "item"]]):
        distrec.train(events, folder / name, model="ease", quiet=True)
    return folder


def before(events, day):
    return events[events["timestamp"] < 1_600_000_000 + day * DAY]


@pytest.mark.parametrize("from_day", [0, 10, 15])
def test_times_tell_new_events_from_those_that_a_run_has(first, tmp_path, from_day):
    events = log(600)
    newer = events.drop(before(events, from_day).index)
    distrec.train(newer, tmp_path, init=first / "timed", quiet=True)
    assert counts(tmp_path / "data") == events.groupby(["user", "item"]).size().to_dict()
    assert distrec.info(tmp_path)["events"] == 600


def test_without_times_the_user_is_asked_unless_the_log_is_plainly_whole(first, tmp_path):
    events = log(600)
    newer, whole = events.drop(before(events, 15).index)[["user", "item"]], events[["user", "item"]]
    with pytest.raises(DistrecError, match=r"--overlap add.*--overlap same"):
        distrec.train(newer, tmp_path / "asked", init=first / "untimed", quiet=True)
    for at, (given, overlap) in enumerate([(newer, "add"), (whole, "same"), (whole, None)]):
        run = tmp_path / str(at)
        distrec.train(given, run, init=first / "untimed", overlap=overlap, quiet=True)
        assert counts(run / "data") == events.groupby(["user", "item"]).size().to_dict()


def test_a_pairs_later_events_are_learned_when_validation_is_put_back(tmp_path):
    distrec.prepare(events := log(600), tmp_path, test_from="2020-09-30", quiet=True)
    data = Dataset(UPath(tmp_path), hide_test=True)
    learned = data.feedback.ratings(Rows.concat(list(data.table("users"))))
    early = events["timestamp"] < pd.Timestamp("2020-09-30").timestamp()
    assert (2**learned.vals - 1).sum() == pytest.approx(early.sum())
