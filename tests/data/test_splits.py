"""What goes to train, validation and test, and what is left out."""

import numpy as np
import pandas as pd
import pytest

import distrec
from distrec import DistrecError
from distrec.data import build, shards
from distrec.data.splits import time_cutoff
from tests.support import entries, pairs_of


@pytest.fixture
def split(tmp_path_factory):
    def prepare(source, **options):
        folder = tmp_path_factory.mktemp("data")
        about = distrec.prepare(source, folder, quiet=True, **options)
        found = entries(folder)
        counts = found["split"].value_counts()
        assert [about[name] for name in ("train", "valid", "test")] == [
            counts.get(n, 0) for n in ("train", "valid", "test")
        ]
        return found, about

    return prepare


def log(*rows, value="rating"):
    """Some events, beside two users and items that are always in train."""
    rows = [*rows, ("y", "p", 1, "2000-01-01"), ("z", "q", 1, "2000-01-01")]
    return pd.DataFrame(rows, columns=["user", "item", value, "date"])


def own(found):
    return sorted(
        found[found["user"] < "y"][["user", "item", "rating", "split"]].itertuples(False, None)
    )


NO_VALID = {"valid_share": 1e-9}


def test_there_is_always_validation_and_only_a_test_set_on_request(split, ratings):
    shares = split(ratings)[0]["split"].value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.95, "valid": 0.05}, abs=0.01)
    shares = split(ratings, split="random")[0]["split"].value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.855, "valid": 0.045, "test": 0.1}, abs=0.012)


def test_a_pair_keeps_its_side_when_the_file_grows_or_is_reordered(split, ratings):
    whole, part = (
        split(ratings, split="random")[0],
        split(ratings.sample(2000, random_state=0), split="random")[0],
    )
    both = part.merge(whole, on=["user", "item"])
    assert len(both) == 2000
    assert (both["split_x"] == both["split_y"]).all()
    assert (split(ratings, split="random", split_seed=1)[0]["split"] != whole["split"]).mean() > 0.2


def test_little_memory_gives_the_same_dataset(split, ratings, monkeypatch):
    options = {"split": "per-user", "min_item": 20, "min_user": 8}
    events = pd.concat([ratings, ratings[::7].assign(rating=0)])
    roomy, about = split(events, **options)
    monkeypatch.setattr(build, "_BYTES_AN_ENTRY", 3_000_000)
    monkeypatch.setattr(shards, "SHARD_ENTRIES", 200)
    tight, tight_about = split(events, **options)
    pd.testing.assert_frame_equal(roomy, tight)
    assert about == tight_about


def test_the_users_own_files(split, ratings):
    extra = pd.DataFrame({"user": ["new"], "item": ["1"], "rating": [3.0]})
    found, about = split(
        ratings[200:], valid=ratings[:100], test=pd.concat([ratings[100:205], extra])
    )
    assert pairs_of(found[found["split"] == "valid"]) == pairs_of(ratings[:100])
    assert pairs_of(found[found["split"] == "test"]) == pairs_of(ratings[100:200]) | {("new", "1")}
    assert about["dropped"] == {"held out but already trained on": 5}


def test_the_latest_of_repeated_ratings_wins(split):
    events = log(
        ("a", "p", 5, "2001-03-01"), ("a", "p", 0, "2001-05-01"), ("a", "p", 2, "2001-04-01")
    )
    found, about = split(events, **NO_VALID)
    assert (own(found), about["dropped"]) == ([("a", "p", 0, "train")], {"repeats": 2})
    assert own(split(events.drop(columns="date"), **NO_VALID)[0]) == [("a", "p", 2, "train")]


def test_a_time_split_comes_before_repeats_are_merged(split):
    events = log(("a", "p", 5, "2001-03-01"), ("a", "p", 1, "2001-06-01"))
    assert own(split(events, test_from="2001-06-01")[0]) == [("a", "p", 5, "valid")]


def test_a_time_split_is_train_then_validation_then_test(split, ratings):
    found, _ = split(ratings, split="time", test_share=0.2)
    times = found.groupby("split")["time"]
    assert times.max()["train"] < times.min()["valid"] < times.max()["valid"] < times.min()["test"]
    assert times.size()["test"] == round(0.2 * len(ratings))
    assert times.size()["valid"] == round(0.05 * 0.8 * len(ratings))


def test_validation_is_random_where_all_earlier_events_have_one_time(split, ratings):
    two_days = ratings.assign(timestamp=np.where(ratings.index % 4, "2001-01-01", "2001-01-02"))
    shares = split(two_days, test_from="2001-01-02")[0]["split"].value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({"train": 0.71, "valid": 0.04, "test": 0.25}, abs=0.01)


def test_a_validation_files_events_of_the_test_period_are_test(split):
    valid = log(("a", "p", 2, "2001-01-01"), ("a", "q", 3, "2002-01-01"))[:2]
    found, _ = split(log(), valid=valid, test_from="2001-06-01", feedback="explicit")
    assert own(found) == [("a", "p", 2, "valid"), ("a", "q", 3, "test")]


@pytest.mark.parametrize("seed", range(5))
def test_the_cutoff_is_the_exact_quantile(seed):
    times = np.random.default_rng(seed).integers(-(10 ** (3 * seed)), 10 ** (3 * seed + 1), 1000)
    assert time_cutoff(lambda call: map(call, np.split(times, 4)), 0.1) == np.sort(times)[900]


@pytest.mark.parametrize(
    ("name", "first", "last", "tested"),
    [
        ("netflix-full", "1999-12", "2005-11", "2005-12"),
        ("netflix-1y", "2004-06", "2005-05", "2005-06"),
        ("netflix-6m", "2005-06", "2005-11", "2005-12"),
        ("netflix-3m", "2005-09", "2005-11", "2005-12"),
    ],
)
def test_the_published_netflix_splits(split, name, first, last, tested):
    days = pd.date_range("1999-11-01 23:59", "2006-01-31 23:59")
    at = np.arange(len(days))
    events = pd.DataFrame({"user": at % 47, "item": at % 53, "rating": 3, "date": days})
    stranger = pd.DataFrame(
        {"user": [99, 1], "item": [1, 99], "rating": 3, "date": pd.Timestamp(tested)}
    )
    found, about = split(pd.concat([events, stranger]), split=name)
    dates = pd.to_datetime(found["time"], unit="ms")
    for held, (start, end) in {False: (first, last), True: (tested, tested)}.items():
        wanted = days[(days >= pd.Period(start).start_time) & (days <= pd.Period(end).end_time)]
        assert sorted(dates[(found["split"] != "train") == held]) == list(wanted)
    assert (about["users"], about["items"], about["dropped"]["absent from train"]) == (47, 53, 2)


def test_a_window_includes_both_its_days(split):
    events = log(
        *[
            ("a", item, 3, f"1999-12-{day} 18:00")
            for item, day in zip("bcd", (29, 30, 31), strict=True)
        ]
    )
    found, about = split(
        events.assign(date=events["date"].replace("2000-01-01", "1999-12-30")),
        since="1999-12-30",
        until="1999-12-30",
        **NO_VALID,
    )
    assert (own(found), about["dropped"]) == ([("a", "c", 3, "train")], {"outside the dates": 2})


def test_a_per_user_split_keeps_that_many_out_of_test(split, ratings):
    found, _ = split(ratings, split="per-user", per_user=7)
    kept = found[found["split"] != "test"].groupby("user").size()
    assert kept.equals(ratings.groupby("user").size().clip(upper=7).rename(None))
    assert (found["split"] == "valid").sum() == pytest.approx(0.05 * kept.sum(), rel=0.25)


def test_the_least_counts_hold_for_users_and_items_at_once(split, ratings):
    found, about = split(ratings, min_user=10, min_item=20)
    left = ratings
    for _ in range(20):
        left = left[
            (left.groupby("user")["item"].transform("size") >= 10)
            & (left.groupby("item")["user"].transform("size") >= 20)
        ]
    assert pairs_of(found) == pairs_of(left)
    assert about["dropped"] == {"of users or items with too few": len(ratings) - len(left)}


def test_events_and_counts_add_up_to_a_damped_confidence(split):
    rows = [("a", "p", 2, "2001-01-01")] * 3 + [
        ("a", "p", 1, "2001-01-01"),
        ("a", "q", 0, "2001-01-01"),
    ]
    found, about = split(log(*rows, value="plays"), **NO_VALID)
    assert (own(found), about["feedback"]) == ([("a", "p", 3, "train")], "implicit")
    found, about = split(log(*rows[1:])[["user", "item"]], **NO_VALID)
    assert (own(found), about["feedback"]) == (
        [("a", "p", 2, "train"), ("a", "q", 1, "train")],
        "implicit",
    )


def test_a_threshold_applies_to_the_latest_rating(split):
    events = log(
        ("a", "p", 5, "2001-01-01"), ("a", "p", 0, "2001-02-01"), ("a", "q", 1, "2001-01-01")
    )
    found, about = split(events, threshold=1, **NO_VALID)
    assert own(found) == [("a", "p", 1, "passed"), ("a", "q", 1, "train")]
    assert about["ratings"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "time"}, "which is the time"),
        ({"split": "radnom"}, "split cannot be 'radnom'"),
        ({"min_users": 2}, "Did you mean min_user"),
        ({"threshold": 9}, "no user to train on.*below the threshold"),
        ({"split": "random", "test": "x.csv"}, "Choose one"),
    ],
)
def test_impossible_options(split, ratings, options, message):
    with pytest.raises(DistrecError, match=message):
        split(ratings.drop(columns="timestamp"), **options)
