"""What every registered model must do."""

import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import distrec
from distrec.models.registry import all_models
from examples import own_model  # noqa: F401  which registers a model
from tests.support import entries, pairs_of, records

SMALL_CIDL = {"model.factors": 16, "train.epochs": 8}
# For each case: the feedback, then the arguments of `train`.
CASES = {
    "deepae, item rows": ("explicit", "deepae", {"model.rows": "items", "model.layers": [48]}),
    "deepae, user rows": ("explicit", "deepae", {"model.rows": "users", "model.layers": [48]}),
    "deepae, deep": ("explicit", "deepae", {"model.layers": [48, 48, 64]}),
    "revae, item rows": (
        "explicit",
        "revae",
        {"model.rows": "items", "model.hidden": 48, "model.latent": 48},
    ),
    "revae, user rows": (
        "explicit",
        "revae",
        {"model.rows": "users", "model.hidden": 48, "model.latent": 48},
    ),
    "deepae, ranking": ("implicit", "deepae", {"model.layers": [32], "train.epochs": 20}),
    "deepae, sampled softmax": (
        "implicit",
        "deepae",
        {"model.layers": [32], "model.samples": 8, "train.epochs": 20},
    ),
    "deepae, cosines": ("implicit", "deepae", {"model.temperature": 0.2, "model.layers": [32]}),
    "revae, ranking": ("implicit", "revae", {"model.hidden": 32, "model.latent": 32}),
    "ease": ("implicit", "ease", {}),
    "ease, low rank": ("implicit", "ease", {"model.rank": 6}),
    "cidl": ("implicit", "cidl", SMALL_CIDL),
    "cidl, no text": ("implicit", "cidl", SMALL_CIDL | {"model.text": False, "model.factors": 6}),
    "cidl, sgd": (
        "implicit",
        "cidl",
        {"model.factors": 16, "model.solver": "sgd", "train.epochs": 30},
    ),
    "cidl, bayes": ("implicit", "cidl", SMALL_CIDL | {"model.solver": "bayes", "model.draws": 3}),
    "cidl, whole": (
        "implicit",
        "cidl",
        SMALL_CIDL
        | {
            "model.text_loss": "reconstruction",
            "model.layers": [20],
            "model.dropout": 0.1,
            "model.lambda_s": 1e4,
            "model.lambda_w": 1e-4,
            "model.user_autoencoder": True,
        },
    ),
}
CASES |= {
    name: ("implicit", name, {})
    for name in all_models().keys() - {model for _, model, _ in CASES.values()}
}


def train(case, data, out, **options):
    _, model, settings = CASES[case]
    settings = settings | {"finish.calibrate": False}
    return distrec.train(data, out, model=model, settings=settings, quiet=True, **options)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return request.param


@pytest.fixture(scope="module")
def data(case, stars, clicks):
    return stars if CASES[case][0] == "explicit" else clicks


@pytest.fixture(scope="module")
def model(case, data, tmp_path_factory):
    return train(case, data, tmp_path_factory.mktemp("run"))


def test_it_beats_its_baseline(model):
    result = model.evaluate()
    if "rmse" in result:
        assert result["rmse"] < 0.95 * result["baseline_rmse"]
    assert result["ndcg@10"] > 1.2 * result["baseline_ndcg@10"]


def test_it_logs_each_epoch(model):
    lines = records(model.run.folder)
    assert [line["epoch"] for line in lines] == list(
        range(1, model.run.manifest.job["train"]["epochs"] + 1)
    )
    assert all(line["seconds"] > 0 for line in lines)


def test_a_moved_run_gives_the_same_answers(model, ratings, tmp_path):
    shutil.copytree(model.run.folder.path, tmp_path / "moved")
    moved = distrec.load(tmp_path / "moved")
    pd.testing.assert_frame_equal(moved.predict(ratings), model.predict(ratings))
    pd.testing.assert_frame_equal(moved.recommend(), model.recommend())


def test_predictions_come_in_order(model, ratings):
    pairs = ratings.sample(500, replace=True, random_state=0)[["user", "item"]]
    predicted = model.predict(pairs)
    assert predicted[["user", "item"]].to_numpy().tolist() == pairs.to_numpy().tolist()
    one_by_one = [model.predict(pairs[at : at + 1])["prediction"].item() for at in range(5)]
    assert one_by_one == pytest.approx(predicted["prediction"][:5].tolist(), abs=1e-4)


def test_lists_are_ranked_and_hold_nothing_that_the_user_has(model, ratings):
    lists = model.recommend(n=5)
    assert list(lists) == ["user", "item", "rank", "score"]
    assert lists["rank"].tolist() == [1, 2, 3, 4, 5] * ratings["user"].nunique()
    assert (np.diff(lists["score"].to_numpy().reshape(-1, 5)) <= 0).all()
    assert not pairs_of(lists) & pairs_of(ratings)


def test_a_newcomer_is_served_like_a_user_with_the_same_history(model, data):
    found = entries(data)
    history = found[found["split"] != "test"].drop(columns="split")
    theirs = model.recommend(history=history.assign(user="new " + history["user"]), keep_seen=True)
    shared = pairs_of(theirs.assign(user=theirs["user"].str[4:])) & pairs_of(
        model.recommend(keep_seen=True)
    )
    assert len(shared) > 0.7 * len(theirs)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_result(case, data, ratings, tmp_path):
    first, again, other = (
        train(case, data, tmp_path / name, seed=seed, epochs=4).predict(ratings)["prediction"]
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )
    # A GPU's sums come in no fixed order.
    same = partial(np.allclose, first, rtol=0, atol=1e-3 * torch.cuda.is_available())
    assert same(again)
    assert case == "ease" or not same(other)  # exact EASE draws nothing


@pytest.mark.slow
def test_a_checkerboard_has_one_right_answer(case, tmp_path):
    """Users like the items of their own parity. Each lacks one of those, and one of the others."""
    user, item = np.divmod(np.arange(400 * 20), 20)
    board = pd.DataFrame({"user": user, "item": item, "rating": np.where((user + item) % 2, 1, 5)})
    board = board[item // 2 != user // 2 % 10]
    if CASES[case][0] == "implicit":
        board = board[board["rating"] == 5].drop(columns="rating")
    words = pd.DataFrame({"item": range(20), "text": ["even level", "odd strange"] * 10})
    model = train(case, board, tmp_path, items=words)
    best = model.recommend(n=1).astype({"user": int, "item": int})
    assert (best["item"] == best["user"] % 20).all()
