"""Nothing about the test set reaches a model, and `evaluate` ranks as `recommend` does."""

import numpy as np
import pandas as pd
import pytest

import distrec
from distrec import DistrecError
from distrec.models.registry import all_models
from examples import own_model  # noqa: F401  which registers a model
from examples.synthetic import catalogue
from tests.support import entries, pairs_of

RATINGS, ITEMS = catalogue(users=120, items=60)
CUT = 1_680_000_000
JOBS = {name: {"model": name, "feedback": "implicit", "epochs": 4} for name in all_models()}
JOBS |= {
    "stars": {"settings": {"finish.times": True, "model.rows": "items"}, "epochs": 4},
    "stars on user rows": {"model": "revae", "settings": {"model.rows": "users"}, "epochs": 4},
    "text": {"model": "cidl", "items": ITEMS[:50], "settings": {"model.factors": 8}, "epochs": 4},
    "a threshold and filters": {"threshold": 3, "min_user": 4, "min_item": 2, "model": "ease"},
    "the default blend": {"feedback": "implicit"},
}


def another_future(seed):
    """The same past. Later events are changed, removed and added, with new users and items."""
    rng, late = np.random.default_rng(seed), RATINGS["timestamp"] >= CUT
    added = pd.DataFrame({
        "user": rng.integers(0, 150, 400).astype(str),
        "item": rng.integers(0, 75, 400).astype(str),
        "timestamp": CUT + rng.integers(0, 10**8, 400),
    })  # fmt: skip
    future = pd.concat([RATINGS[late].sample(frac=0.6, random_state=seed), added])
    future["rating"] = rng.integers(-3, 12, len(future))
    return pd.concat([future, RATINGS[~late]])


def assert_same_scores(one, two, users):
    pairs = pd.MultiIndex.from_product([users, map(str, range(75))], names=["user", "item"])
    pairs = pairs.to_frame(index=False)
    pd.testing.assert_frame_equal(one.predict(pairs), two.predict(pairs), check_exact=True)
    lists = (model.recommend(users, 100, keep_seen=True) for model in (one, two))
    pd.testing.assert_frame_equal(*lists, check_exact=True)


@pytest.mark.parametrize("job", JOBS)
def test_the_test_period_changes_no_score(tmp_path, job):
    logs = [another_future(seed) for seed in (1, 2)]
    one, two = (
        distrec.train(log, tmp_path / str(at), test_from=str(CUT), quiet=True, **JOBS[job])
        for at, log in enumerate(logs)
    )
    assert_same_scores(one, two, list(map(str, range(150))))
    assert one.run.manifest.validation == two.run.manifest.validation != {}
    if "min_user" not in JOBS[job]:
        assert not pairs_of(one.recommend(n=100)) & pairs_of(logs[0])


@pytest.mark.parametrize("split", [{"split": "random"}, {"per_user": 4}])
@pytest.mark.parametrize("job", ["stars", "stars on user rows", "the default blend"])
def test_the_test_ratings_change_no_score(tmp_path, job, split):
    log = RATINGS.rename(columns={"rating": "plays"}) if "blend" in job else RATINGS
    one = distrec.train(log, tmp_path / "one", quiet=True, **JOBS[job], **split)
    test = pairs_of(entries(one.run.data).query("split == 'test'"))
    log = log.copy()
    log.iloc[[pair in test for pair in zip(log["user"], log["item"], strict=True)], 2] = 9
    two = distrec.train(log, tmp_path / "two", quiet=True, **JOBS[job], **split)
    assert_same_scores(one, two, RATINGS["user"].unique())


def recall(lists, wanted):
    found = wanted.merge(lists, "left", on=["user", "item"])["rank"].notna()
    return found.groupby(wanted["user"].to_numpy()).mean().mean()


@pytest.mark.parametrize("threshold", [None, 4, 5])
@pytest.mark.parametrize("by", ["time", "file"])
def test_evaluate_hides_the_past_and_no_test_item(tmp_path, by, threshold):
    late = RATINGS["timestamp"] >= CUT
    past, future = RATINGS[~late], RATINGS[late]
    data, test = (RATINGS, {"test_from": str(CUT)}) if by == "time" else (past, {"test": future})
    model = distrec.train(data, tmp_path, model="ease", threshold=threshold, quiet=True, **test)
    lists = model.recommend(future["user"], 20, keep_seen=True, never_pairs=past)
    wanted = future[future["rating"] >= (threshold or 0)]
    for result in model.evaluate(), model.evaluate(RATINGS):
        for n in 10, 20:
            found = recall(lists[lists["rank"] <= n], wanted)
            assert result[f"recall@{n}"] == pytest.approx(found)


def test_the_papers_validation_is_never_learned_from_or_read(tmp_path):
    options = {"split": "netflix-full", "test_from": str(CUT), "until": "2030", "model": "ease"}
    one, two = (
        distrec.train(
            log, tmp_path / str(at), settings={"finish.calibrate": False}, quiet=True, **options
        )
        for at, log in enumerate(map(another_future, (1, 2)))
    )
    assert entries(one.run.data).query("split == 'valid'")["time"].min() >= CUT * 1000
    assert_same_scores(one, two, RATINGS["user"].unique())


def test_going_on_from_a_run_that_knows_the_test_period_is_refused(tmp_path):
    distrec.train(RATINGS, tmp_path / "all", model="ease", quiet=True)
    with pytest.raises(DistrecError, match="later --test-from"):
        distrec.train(RATINGS, tmp_path / "on", init=tmp_path / "all", split="time", quiet=True)


def test_going_on_learns_nothing_from_a_later_test_period(tmp_path):
    distrec.train(RATINGS.query(f"timestamp < {CUT - 10**7}"), tmp_path / "first", quiet=True)
    options = {"init": tmp_path / "first", "test_from": str(CUT), "quiet": True}
    one, two = (distrec.train(another_future(n), tmp_path / str(n), **options) for n in (1, 2))
    assert_same_scores(one, two, RATINGS["user"].unique())
