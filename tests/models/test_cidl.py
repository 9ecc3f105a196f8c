"""CIDL's solves and sampler against dense linear algebra, and its objective."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import distrec
from distrec.data.rows import Rows, Split
from distrec.layers.batch import Batch
from distrec.models.cidl.scorer import InteractionSolver
from tests.support import build_model, rows_of
from tests.twin import dense

A, B, PRECISION = 1.0, 0.05, 0.7


def posterior(vectors, values, rated, prior):
    """One row's precision matrix and mean, as the paper writes them."""
    confidence = torch.where(rated > 0, A * values, B)
    matrix = vectors.T @ (confidence[:, None] * vectors) + PRECISION * torch.eye(vectors.shape[1])
    return matrix, torch.linalg.solve(matrix, vectors.T @ (confidence * rated) + PRECISION * prior)


def problem(seed, height=5, width=12, factors=4):
    rng = np.random.default_rng(seed)
    rated = rng.random((height, width)) < 0.4
    rated[0], rated[1] = False, True
    torch.manual_seed(seed)
    return (
        rows_of(rng.integers(1, 4, rated.shape), rated),
        torch.randn(width, factors),
        torch.randn(height, factors),
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_solve_matches_a_dense_one(device, seed):
    rows, vectors, priors = problem(seed)
    batch = Batch.of(rows, device)
    pattern, vals = batch.pattern, batch.vals
    solver, on_device = InteractionSolver(vectors.to(device), A, B, PRECISION), priors.to(device)
    solved = solver.solve(pattern, vals, on_device, torch.randn_like(on_device), 8)
    expected = [posterior(vectors, *row)[1] for row in zip(*dense(rows, 12), priors, strict=True)]
    assert_close(solved.cpu(), torch.stack(expected), atol=1e-4, rtol=1e-4)
    assert solver.objective(pattern, vals, on_device, solved)[1].abs().max() < 1e-3


def test_the_sampler_matches_the_exact_posterior():
    rows, vectors, priors = problem(0, factors=3)
    batch = Batch.of(replace(rows.take(np.full(40_000, 2)), ids=np.arange(40_000, dtype=np.int32)))
    prior = priors[2].expand(40_000, 3)
    solver = InteractionSolver(vectors, A, B, PRECISION)
    draws = solver.solve(batch.pattern, batch.vals, prior, prior, 6, 0.5, batch.noise)
    matrix, mean = posterior(vectors, *(part[2] for part in dense(rows, 12)), priors[2])
    covariance = 0.5 * matrix.inverse()
    scale = covariance.diagonal().sqrt()
    assert ((draws.mean(0) - mean) / scale).abs().max() < 0.02
    assert ((draws.T.cov() - covariance) / scale.outer(scale)).abs().max() < 0.03


@pytest.mark.parametrize("steps", [1, 6])
def test_each_solve_lowers_the_objective(clicks, steps):
    settings = {"name": "cidl", "factors": 8, "solver_steps": steps, "lambda_u": 2, "lambda_v": 3}
    model = build_model(clicks, settings, {})
    feed, now = model.context.feed, model.now
    values, rated = dense(Rows.concat(list(feed.scan("users", Split.TRAIN))), len(now.items.weight))

    @torch.no_grad()
    def objective():
        users, items = now.users.weight, now.items.weight
        codes = model.context.encode_all("text", now.text.encoder(), 8)
        misses = torch.where(rated > 0, values, 0.01) * (rated - users @ items.T) ** 2
        return float(misses.sum() + 2 * users.square().sum() + 3 * (items - codes).square().sum())

    history = [objective()]
    for _ in range(3):
        for phase in model.phases():
            if phase.view != "text":
                for rows in feed.batches(phase.view, Split.TRAIN, 50, [0]):
                    phase.step(Batch.of(rows))
                history.append(objective())
    assert len(history) == 7
    assert (np.diff(history) < 0).all()


def test_the_reconstruction_loss_is_the_dense_one(clicks):
    settings = {"text_loss": "reconstruction", "layers": [5], "factors": 3, "corruption": 0}
    model = build_model(clicks, {"name": "cidl", **settings}, {"precision": "float32"})
    network, rows = model.now.text, next(model.context.feed.scan("text", Split.TRAIN))
    counts = dense(rows, len(network.first.weight))[0]
    x = counts / counts.max(1, keepdim=True).values
    code = torch.sigmoid(torch.sigmoid(x @ network.first.weight) @ network.down[0].T)
    rebuilt = torch.sigmoid(torch.sigmoid(code @ network.up[0].T) @ network.last.weight.T)
    assert_close(network(Batch.of(rows)), (code, (rebuilt - x).square().sum() / 2))


@pytest.mark.parametrize("solver", ["map", "bayes"])
def test_new_items_are_ranked_from_their_text(ratings, items, tmp_path, solver):
    settings = {"model.factors": 16, "model.solver": solver}
    model = distrec.train(
        ratings, tmp_path, model="cidl", items=items, settings=settings, epochs=8, quiet=True
    )
    new = pd.DataFrame(
        {"item": ["s", "w"], "text": ["An alien rocket in orbit", "The sheriff's horse"]}
    )
    for genre, wanted in ("Space", "s"), ("Western", "w"):
        liked = items[items["title"].str.contains(genre)][["item"]].assign(user="fan")
        lists = model.recommend(history=liked, items=new)
        assert (len(lists), lists["item"][0]) == (2, wanted)


def test_training_works_when_every_user_has_one_item(ratings, items, tmp_path):
    model = distrec.train(
        ratings, tmp_path, feedback="implicit", per_user=1, items=items, quiet=True
    )
    result, manifest = model.evaluate(), model.run.manifest
    assert manifest.validation == {}
    assert manifest.members["cidl"].best_epoch > 5
    assert result["recall@10"] > result["baseline_recall@10"]


def test_exact_ease_matches_its_closed_form(clicks, tmp_path):
    settings = {"model.l2": 50, "train.put_back": 0, "finish.calibrate": False}
    model = distrec.train(clicks, tmp_path, model="ease", settings=settings, quiet=True)
    rows = Rows.concat(list(model.events)).only(Split.TRAIN)
    x = dense(rows, len(model.item_ids))[1]
    inverse = (x.T @ x + 50 * torch.eye(x.shape[1])).inverse()
    expected = x @ (torch.eye(x.shape[1]) - inverse / inverse.diagonal())
    scores = model.blend.scores(model.blend.histories(rows, stored=False))
    assert_close(scores[x == 0], expected[x == 0], atol=1e-4, rtol=1e-3)
