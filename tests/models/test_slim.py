"""The sparse solver against dense solves, and the choices that SLIM makes."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array

import distrec
from distrec.models.choosing import climb
from distrec.models.slim.regression import Regressions
from tests.support import entries

RNG = np.random.default_rng(0)
CLOSE = {"atol": 2e-4, "rtol": 1e-3}


def sparse(rows, columns, density):
    values = RNG.uniform(0.5, 2, (rows, columns)) * (RNG.random((rows, columns)) < density)
    return values.astype(np.float32)


def solved(x, y, barred, neighbours, penalties, samples=10**6):
    """As dense weights [penalties, inputs, targets]."""
    targets = np.arange(y.shape[1])
    regressions = Regressions(csr_array(x), csr_array(y), samples)
    near, weights = regressions.solve(targets, barred, neighbours, np.array(penalties))
    dense = np.zeros((len(penalties), x.shape[1], len(targets)))
    np.add.at(dense, (slice(None), near, targets[:, None]), weights)
    return dense


def ease(x, penalty):
    inverse = np.linalg.inv(x.T.astype(float) @ x + np.diag(penalty))
    return np.eye(len(inverse)) - inverse / np.diag(inverse)


def test_with_every_item_a_neighbour_it_is_ease():
    x, penalties = sparse(300, 30, 0.4), [np.full(30, 0.1), RNG.uniform(1, 50, 30)]
    for weights, penalty in zip(solved(x, x, np.arange(30), 30, penalties), penalties, strict=True):
        np.testing.assert_allclose(weights, ease(x, penalty), **CLOSE)


@pytest.mark.parametrize("neighbours", [1, 7, 60])
def test_any_target_is_regressed_on_its_nearest_inputs(neighbours):
    x, y, penalty = sparse(200, 50, 0.05), sparse(200, 11, 0.08), np.full(50, 2.0)
    x[:, 3] = x[5] = y[:, 4] = 0
    (weights,) = solved(x, y, np.full(11, -1), neighbours, [penalty])
    gram, moments, expected = x.T @ x + np.diag(penalty), x.T @ y, np.zeros_like(weights)
    closeness = moments / np.sqrt((x > 0).sum(0).clip(1))[:, None]
    for t in range(11):
        near = np.argsort(-closeness[:, t])[: min(neighbours, np.count_nonzero(moments[:, t]))]
        expected[near, t] = np.linalg.solve(gram[np.ix_(near, near)], moments[near, t])
    np.testing.assert_allclose(weights, expected, **CLOSE)


def test_tied_neighbours_fill_just_the_places_there_are():
    x = np.ones((3, 20), np.float32)
    (weights,) = solved(x, x, np.arange(20), 5, [np.ones(20)])
    assert np.count_nonzero(weights, 0).tolist() == [5] * 20
    assert not weights.diagonal().any()


def test_more_samples_of_popular_items_come_closer_to_the_exact_weights():
    x = sparse(20_000, 12, np.geomspace(0.5, 0.005, 12))
    exact = ease(x, penalty := 5 + (x**2).sum(0))
    found = (solved(x, x, np.arange(12), 12, [penalty], samples) for samples in (30, 300, 3000))
    few, more, most = (np.linalg.norm(each - exact) / np.linalg.norm(exact) for each in found)
    assert 0 < most < more / 2 < few / 4


def test_threads_change_nothing():
    x, before, found = sparse(100, 41, 0.1), torch.get_num_threads(), []
    for threads in 1, 3, before:
        torch.set_num_threads(threads)
        found.append(solved(x, x, np.arange(41), 8, [np.ones(41)], samples=5))
    np.testing.assert_array_equal(found[0], found[1])


def train(data, out, **settings):
    settings = {f"model.{name}": value for name, value in settings.items()}
    settings |= {"finish.calibrate": False}
    return distrec.train(data, out, model="slim", settings=settings, quiet=True)


def test_a_run_scores_by_the_documented_formula(tmp_path):
    clicks = pd.DataFrame(np.argwhere(sparse(200, 15, 0.4)).astype(str), columns=["user", "item"])
    model = train(clicks, tmp_path, ridge=3, popularity=-0.2, dropout=0.25, samples=1000)
    had = pd.crosstab(clicks["user"], clicks["item"]).clip(upper=1)
    x = had.to_numpy() * had.sum(axis=1).to_numpy()[:, None] ** -0.15
    expected = had @ ease(x, 3 + (x**2).sum(0) / 3) * had.sum().to_numpy() ** -0.2
    scores = model.recommend(n=15, keep_seen=True).pivot(
        index="user", columns="item", values="score"
    )
    trained = entries(tmp_path / "data").query("split == 'train'")["user"].unique()
    np.testing.assert_allclose(scores.loc[trained], expected.loc[trained], **CLOSE)


def test_validation_chooses_what_is_left_open(clicks, tmp_path):
    def figure(name, **settings):
        return train(clicks, tmp_path / name, **settings).run.manifest.validation["ndcg@100"]

    best, about = figure("open"), distrec.info(tmp_path / "open")
    assert about["job"]["model"]["ridge"] is None
    chosen = {name: about["members"]["slim"]["model"][name] for name in ("ridge", "popularity")}
    assert figure("same", **chosen) == pytest.approx(best)


def test_a_choice_moves_only_for_a_gain_beyond_its_noise():
    noise = {each: RNG.normal(0, 1, 400) for each in range(5)}
    gains = [0.0, 0.51, 0.5, 1.0, 1.01]
    assert climb(list(range(5)), lambda at: noise[at] - noise[at].mean() + gains[at]) == 3
    assert climb(list(range(5)), lambda at: np.zeros(0)) == 2


def test_a_long_history_is_cut_short(tmp_path):
    everything = pd.DataFrame({"user": ["one"] + ["all"] * 500, "item": [0, *range(500)]})
    model = train(everything, tmp_path, longest=20)
    assert int(model.blend.scorers[0].weights.any(1).sum()) == 20


def test_similar_items_share_their_users(tmp_path):
    user, item = np.divmod(np.arange(200 * 20), 20)
    board = pd.DataFrame({"user": user, "item": item})[
        ((user + item) % 2 == 0) & (RNG.random(4000) < 0.7)
    ]
    similar = train(board, tmp_path).similar(["0", "1"], 10).astype({"item": int, "similar": int})
    alike = (similar["item"] + similar["similar"]) % 2 == 0
    assert alike.tolist() == ([True] * 9 + [False]) * 2
    assert similar["score"][alike].between(0.5, 1).all()
    assert not similar["score"][~alike].any()
