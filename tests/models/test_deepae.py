"""DeepAE on the sparse kernels, held to its dense twin."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import distrec
from distrec.kernels.pattern import Full, added
from distrec.layers import optimiser_state
from distrec.layers.batch import CPU, Batch
from distrec.layers.sparse_linear import wide_layers
from tests import twin
from tests.support import awkward_rows, build_model, optimiser_of, rows_of

WIDTH, LAYERS = 11, [5, 3]
PLAIN = {
    "name": "deepae",
    "centre": "none",
    "marker": False,
    "row_scale": 0,
    "hide": 0,
    "dropout": 0,
}

TORCH = {
    "momentum": lambda groups: torch.optim.SGD(groups, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
    "rmsprop": torch.optim.RMSprop,
}
CLOSE = {"atol": 2e-4, "rtol": 2e-4}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, at = tmp_path_factory.mktemp("data"), np.arange(8 * WIDTH)
    distrec.prepare(
        pd.DataFrame({"user": at // WIDTH, "item": at % WIDTH, "rating": at % 5}),
        folder,
        quiet=True,
    )
    return folder


def matched(model, dense):
    """Each of our parameters, the twin's, and whether one is the other's transpose."""
    encoder, decoder = dense.encoder, dense.decoder
    found = [
        (model.first.weight, encoder[0].weight, True),
        (model.first_bias, encoder[0].bias, False),
    ]
    ours = [*model.down, *model.biases, *model.up, model.last_bias.weight]
    theirs = [layer.weight for layer in encoder[1:]]
    theirs += [layer.bias for layer in [*encoder[1:], *decoder[:-1]]]
    theirs += [layer.weight for layer in decoder[:-1] if layer.weight is not None]
    found += [(a, b, False) for a, b in zip(ours, [*theirs, decoder[-1].bias], strict=True)]
    if model.last is not model.first:
        found.append((model.last.weight, decoder[-1].weight, False))
    return found


def as_theirs(tensor, theirs, transposed):
    return (tensor.T if transposed else tensor).reshape(theirs.shape)


def both(data, device, train=None, activation="selu", **settings):
    last_active = activation not in ("sigmoid", "tanh")
    settings = (
        PLAIN
        | {"layers": LAYERS, "activation": activation, "output_activation": last_active}
        | settings
    )
    model = build_model(data, settings, {"precision": "float32"} | (train or {}), device)
    dense = twin.DenseDeepAE(
        WIDTH, settings["layers"], activation, model.settings.tied, 0, last_active
    ).to(device)
    with torch.no_grad():
        for ours, theirs, transposed in matched(model, dense):
            theirs.copy_(as_theirs(ours.add_(0.1 * torch.randn_like(ours)), theirs, transposed))
    return model, dense


def batches(steps):
    """The first has an empty row, a row with every item, and ratings of 0."""
    rng = np.random.default_rng(1)
    yield rows_of(
        np.arange(3 * WIDTH).reshape(3, WIDTH) % 4, np.array([[0], [1], [0]]).repeat(WIDTH, 1)
    )
    for _ in range(steps - 1):
        yield awkward_rows(rng, 3, WIDTH)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("activation", twin.ACTIVATIONS)
def test_values_and_gradients(data, device, activation, tied):
    model, dense = both(data, device, activation=activation, tied=tied)
    rows = next(batches(1))
    batch, (ratings, rated) = (
        Batch.of(rows, device),
        (x.to(device) for x in twin.dense(rows, WIDTH)),
    )
    loss, state = model.loss(batch)
    outputs = dense(ratings)
    assert_close(model.outputs(Full(), state), outputs, **CLOSE)
    with torch.no_grad():
        scorer = model.scorer()
        assert_close(
            scorer.output(scorer.from_history(batch.pattern, batch.vals) @ scorer.items.T),
            outputs,
            **CLOSE,
        )
    expected = twin.masked_loss(outputs, ratings, rated)
    assert_close(loss.total / loss.count, expected, **CLOSE)
    (loss.total / loss.count).backward()
    expected.backward()
    tables = {table.weight: table for table in wide_layers(model).values()}
    for ours, theirs, transposed in matched(model, dense):
        gradient = ours.grad
        if ours in tables:
            gradient = reduce(added, tables[ours].sparse, torch.zeros_like(ours))
        assert_close(as_theirs(gradient, theirs, transposed), theirs.grad, **CLOSE)


def lazily(optimizer, model, dense):
    """An update that leaves alone the wide rows, and their moments, that a batch does not touch."""
    wide = {table.weight for table in wide_layers(model).values()}

    def update(loss, rated):
        idle, kept = (
            torch.zeros(WIDTH, dtype=torch.bool) if rated is None else rated.sum(0) == 0,
            [],
        )
        for ours, theirs, transposed in matched(model, dense):
            if ours in wide:
                moments = [m for m in optimizer.state[theirs].values() if m.dim()]
                kept += [(t.T if transposed else t) for t in [theirs.data, *moments]]
        before = [tensor[idle] for tensor in kept]
        twin.with_optimizer(optimizer)(loss, rated)
        for tensor, values in zip(kept, before, strict=True):
            tensor[idle] = values

    return update


def check_steps(data, device, name, steps=20, **settings):
    decay = 0.05
    model, dense = both(data, device, {"optimizer": name, "weight_decay": decay}, **settings)
    optimiser = optimiser_of(model)
    groups = [
        {"params": [p], "weight_decay": decay * ("weight" in key)}
        for key, p in dense.named_parameters()
    ]
    optimizer = TORCH[name](groups)
    update = (
        twin.with_optimizer(optimizer) if name == "momentum" else lazily(optimizer, model, dense)
    )
    start = model.first.weight.detach().clone()
    for step, rows in enumerate(batches(steps)):
        rate = 0.004 * (1 + step % 3)
        for group in optimizer.param_groups:
            group["lr"] = rate
        for loss in model.step(Batch.of(rows, device)):
            optimiser.step(loss, rate)
        twin.train_step(
            dense, update, *(x.to(device) for x in twin.dense(rows, WIDTH)), model.settings.refeed
        )
    for table in wide_layers(model).values():
        table.whole()
    assert (model.first.weight - start).abs().max() > 0.01
    for ours, theirs, transposed in matched(model, dense):
        assert_close(as_theirs(ours, theirs, transposed), theirs, **CLOSE)


@pytest.mark.parametrize("refeed", [0, 1])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("name", ["momentum", "adamw"])
def test_weights_after_twenty_steps(data, device, name, tied, refeed):
    check_steps(data, device, name, tied=tied, refeed=refeed)


@pytest.mark.parametrize("name", ["adam", "adagrad", "rmsprop"])
def test_the_other_optimisers(data, device, name):
    check_steps(data, device, name, layers=[4])


def test_repeated_refeeding_in_a_deep_network(data):
    check_steps(data, CPU, "momentum", layers=[6, 5, 4, 3], refeed=2)


def test_momentum_stays_exact_when_idle_rows_are_settled(data, monkeypatch):
    monkeypatch.setattr(optimiser_state, "_STAMPS", 4)
    check_steps(data, CPU, "momentum")


def test_refeeding_noise_drops_inputs_and_keeps_targets(data):
    losses = {}
    for noise in (0, 0.5):
        model, _ = both(data, "cpu", refeed=1, refeed_noise=noise)
        losses[noise] = list(model.step(Batch.of(next(batches(1)))))
    assert_close(losses[0][0].total, losses[0.5][0].total)
    assert losses[0][1].count == losses[0.5][1].count == 3 * WIDTH
    assert not torch.isclose(losses[0][1].total, losses[0.5][1].total)


def test_the_default_inputs_are_the_same_dense_or_sparse(data):
    """Centring, the marker and row scaling, written out."""
    model = build_model(
        data, {"name": "deepae", "layers": [4], "hide": 0, "dropout": 0}, {"precision": "float32"}
    )
    rows, inputs = awkward_rows(np.random.default_rng(0), 6, WIDTH, 0.5), model.inputs
    ratings, rated = twin.dense(rows, WIDTH)
    standard = (ratings - inputs.mean) / inputs.std
    residuals, counts = (standard - inputs.column_bias) * rated, rated.sum(1, keepdim=True)
    row_bias = residuals.sum(1, keepdim=True) / (counts + inputs.row_shrink)
    scale = inputs.row_scale / (counts + 1).sqrt() * rated
    hidden = torch.sigmoid(
        (scale * (residuals - row_bias)) @ model.first.weight + scale @ model.marks.weight
    )
    outputs = hidden @ model.last.weight.T + inputs.column_bias + row_bias
    loss, state = model.loss(Batch.of(rows))
    assert_close(loss.total / loss.count, twin.masked_loss(outputs, standard, rated))
    assert_close(model.outputs(Full(), state), outputs)


def test_the_published_parameter_counts(tmp_path):
    at = np.arange(2 * 17_768)
    distrec.prepare(
        pd.DataFrame({"user": at % 2, "item": at // 2, "rating": 1}), tmp_path, quiet=True
    )
    models = (build_model(tmp_path, PLAIN | {"layers": [128] * depth}, {}) for depth in (1, 2))
    assert [sum(p.numel() for p in m.parameters()) for m in models] == [
        4_566_504,
        4_566_504 + 33_024,
    ]
