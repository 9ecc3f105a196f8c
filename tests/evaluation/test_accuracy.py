import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score, recall_score

import distrec
from distrec import DistrecError
from distrec.scoring import metrics
from tests.support import entries, pairs_of, records, rows_of

STRANGERS = pd.DataFrame(
    {"user": ["new", "1", "new"], "item": ["1", "novel", "novel"], "rating": [5.0, 9.0, 1.0]}
)


def rmse(predicted, ratings):
    return float(
        np.sqrt(np.mean((predicted["prediction"].to_numpy() - ratings["rating"].to_numpy()) ** 2))
    )


@pytest.fixture(scope="module")
def test(ratings):
    return pd.concat([ratings[::10].drop(columns="timestamp"), STRANGERS])


@pytest.fixture(scope="module")
def model(ratings, test, tmp_path_factory):
    train = ratings.drop(ratings.index[::10])
    return distrec.train(train, tmp_path_factory.mktemp("run"), test=test, epochs=20, quiet=True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("m", [1, 10, 60])
def test_ranking_metrics_match_scikit_learns(seed, m):
    rng = np.random.default_rng(seed)
    scores, relevant = rng.random((30, 50)), rng.random((30, 50)) < rng.random((30, 1)) ** 2
    relevant[:, 0] = True
    rows, lists = rows_of(scores, relevant), np.argsort(-scores)[:, :m]
    ours = metrics.ranking_values(
        metrics.hits_of(lists, rows), rows.counts, [f"ndcg@{m}", f"recall@{m}"]
    )
    listed = (-scores).argsort().argsort() < m
    theirs = ndcg_score(relevant, scores, k=m), recall_score(relevant, listed, average="samples")
    assert ours.mean(0) == pytest.approx(theirs)


def test_evaluate_agrees_with_predict_and_scores_every_rating_once(model, test):
    result, predicted = model.evaluate(), model.predict(test)
    assert (
        result["ratings"]
        == len(test)
        == sum(band["ratings"] for band in result["by_user_activity"])
    )
    assert result["rmse"] == pytest.approx(rmse(predicted, test), abs=1e-6)
    assert (result["unseen"], result["unseen_users"], result["unseen_items"]) == (3, 2, 2)
    assert predicted["prediction"].between(1, 5).all()


def test_strangers_get_the_bias_estimate(model):
    baseline = model.blend.baseline
    expected = baseline.mean + np.array([baseline.items.values[0], baseline.users.values[0], 0])
    assert model.predict(STRANGERS)["prediction"].tolist() == pytest.approx(expected)
    others = STRANGERS.replace({"new": "never", "novel": "nowhere"})
    assert model.predict(others)["prediction"].tolist() == pytest.approx(expected)


def test_a_file_is_scored_without_the_pairs_that_were_trained_on(model, ratings, test):
    result = model.evaluate(pd.concat([test, ratings[1:8]]))
    assert (result["trained_on"], result["rmse"]) == (7, pytest.approx(model.evaluate()["rmse"]))
    with pytest.raises(DistrecError, match="trained on all 7"):
        model.evaluate(ratings[1:8])


def test_items_of_a_test_file_may_be_recommended_but_not_those_known_only_from_it(model, test):
    lists = model.recommend(n=200)
    assert pairs_of(test[:-3]) <= pairs_of(lists)
    assert "novel" not in set(lists["item"])
    assert "new" not in set(lists["user"])


@pytest.mark.parametrize("options", [{}, {"model": "revae"}, {"feedback": "implicit"}])
def test_nothing_is_learned_from_test(ratings, tmp_path, options):
    """Test holds the same users and items in both runs, with other pairs and other ratings."""
    train, first = ratings.drop(ratings.index[::5]), ratings[::10]
    one, two = (
        distrec.train(train, tmp_path / name, test=held, epochs=7, quiet=True, **options)
        for name, held in (("one", first), ("two", ratings[5::10].assign(rating=0)))
    )
    pd.testing.assert_frame_equal(one.predict(ratings), two.predict(ratings), check_exact=True)
    pd.testing.assert_frame_equal(one.recommend(), two.recommend(), check_exact=True)


def test_validation_ratings_that_were_not_put_back_are_scored_from_a_file(ratings, tmp_path):
    valid, settings = ratings[::10], {"train.put_back": 0, "train.epochs": 2}
    model = distrec.train(ratings.drop(valid.index), tmp_path, valid=valid, settings=settings)
    result = model.evaluate(valid)
    assert (result["ratings"], result["trained_on"], result["ranked_users"]) == (len(valid), 0, 0)


def test_validation_that_ranking_reads_is_not_scored_from_a_file(ratings, test, tmp_path):
    valid, train = ratings[1::10], ratings[ratings.index % 10 > 1]
    options = {"valid": valid, "model": "ease", "settings": {"train.put_back": 0}}
    model = distrec.train(train, tmp_path, quiet=True, **options)
    both = model.evaluate(pd.concat([valid, test]))
    assert both == model.evaluate(test) | {"trained_on": len(valid)}


@pytest.mark.parametrize("refit", [False, True])
def test_ranking_figures_are_those_of_the_lists(ratings, tmp_path, refit):
    test, options = ratings[::5], {"model": "ease", "refit": refit, "quiet": True}
    options |= {"split": "random"} if refit else {"test": test}
    model = distrec.train(ratings.drop(test.index), tmp_path, **options)
    lists, result = model.recommend(test["user"], n=10), model.evaluate(test if refit else None)
    found = test.merge(lists, "left", on=["user", "item"])["rank"].notna()
    assert result["recall@10"] == pytest.approx(
        found.groupby(test["user"].to_numpy()).mean().mean()
    )
    assert result["coverage@10"] == pytest.approx(
        lists["item"].nunique() / ratings["item"].nunique()
    )


def test_without_test_the_figures_are_called_validation(stars, tmp_path):
    model = distrec.train(stars, tmp_path / "run", epochs=10, refit=True, quiet=True)
    assert model.evaluate()["split"] == "validation"
    test = entries(stars).query("split == 'test'")[["user", "item", "rating"]]
    held_out = distrec.train(stars, tmp_path / "plain", epochs=10, quiet=True)
    assert model.evaluate()["rmse"] == held_out.run.manifest.validation["rmse"]
    assert rmse(model.predict(test), test) < held_out.evaluate()["rmse"]


def test_times_help_where_users_have_shifts(ratings, tmp_path):
    rng = np.random.default_rng(0)
    evening = rng.integers(3, size=len(ratings))
    shift = rng.normal(size=(401, 3))[ratings["user"].astype(int), evening]
    shifty = ratings.assign(
        rating=ratings["rating"] + shift, timestamp=1_600_000_000 + evening * 10**7
    )
    model = distrec.train(
        shifty, tmp_path, split="random", settings={"finish.times": True}, epochs=10, quiet=True
    )
    test = entries(tmp_path / "data").query("split == 'test'").drop(columns="split")
    assert model.evaluate()["rmse"] == pytest.approx(rmse(model.predict(test), test), abs=1e-6)
    assert model.evaluate()["rmse"] < 0.92 * rmse(model.predict(test.drop(columns="time")), test)


@pytest.mark.parametrize(
    "settings", [{"train.epochs": 1}, {"train.epochs": 5, "train.put_back": 0}]
)
def test_refitting_learns_even_where_the_job_puts_nothing_back(stars, tmp_path, settings):
    for name, refit in ("plain", False), ("refit", True):
        distrec.train(stars, tmp_path / name, settings=settings, refit=refit, quiet=True)
    plain, refit = (records(tmp_path / name) for name in ("plain", "refit"))
    assert [line["loss"] for line in refit[:-1]] == [line["loss"] for line in plain]
    assert refit[-1]["put_back"]
