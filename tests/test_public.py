"""The accuracy that the docs promise, on the smallest public data set."""

import pytest

import distrec


@pytest.mark.slow
@pytest.mark.parametrize(("model", "most"), [(None, 0.870), ("revae", 0.871)])
def test_ml_100k(public, tmp_path, model, most):
    train, test = (public / "ml-100k" / name for name in ("train.tsv", "test.tsv"))
    result = distrec.train(train, tmp_path, test=test, model=model, quiet=True).evaluate()
    assert result["ratings"] == 10_000
    assert result["rmse"] <= most
    assert result["ndcg@10"] > result["baseline_ndcg@10"]


@pytest.mark.slow
def test_two_ratings_a_user_do_not_lose_to_the_baselines(public, tmp_path):
    ratings = public / "ml-1m/timed-half.dat.gz"
    result = distrec.train(ratings, tmp_path, per_user=2, quiet=True).evaluate()
    assert result["rmse"] <= result["baseline_rmse"]
    assert result["ndcg@10"] >= result["baseline_ndcg@10"]


@pytest.mark.slow
def test_one_film_a_user_is_not_far_behind_popularity(public, tmp_path):
    """Plots say little about taste in films, and with one item a user nothing can show that."""
    films = {"threshold": 5, "min_user": 3, "per_user": 1, "items": public / "ml-1m/plots.csv.gz"}
    model = distrec.train(
        public / "ml-1m/timed-half.dat.gz",
        tmp_path,
        settings={"model.factors": 64},
        quiet=True,
        **films,
    )
    result = model.evaluate()
    assert result["recall@300"] > 0.97 * result["baseline_recall@300"]
