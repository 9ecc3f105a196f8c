"""Each primitive of each back end, against dense products."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from distrec.kernels import backend
from distrec.kernels.dense import Frozen, linear
from distrec.kernels.pattern import added, merged
from distrec.layers.batch import Batch
from tests.support import awkward_rows, rows_of
from tests.twin import dense

SHAPES = [(1, 1, 1), (5, 70, 3), (9, 40, 130)]  # rows, columns and the table's width


def case(seed, height, columns, device):
    rows = awkward_rows(np.random.default_rng(seed), height, columns, 0.5)
    torch.manual_seed(seed)
    return Batch.of(rows, device), *(part.to(device) for part in dense(rows, columns))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("height", "columns", "width"), SHAPES)
def test_products_match_dense_ones(device, seed, height, columns, width):
    batch, ratings, rated = case(seed, height, columns, device)
    pattern, vals = batch.pattern, batch.vals
    table, hidden = (torch.randn(n, width, device=device) for n in (columns, height))
    close = {"atol": 1e-4, "rtol": 1e-4}
    assert_close(pattern.times(vals, table), ratings @ table, **close)
    assert_close(pattern.sample(hidden, table), (hidden @ table.T)[rated > 0], **close)
    projected = ratings * (hidden @ table.T) @ table
    assert_close(pattern.project(vals, hidden, table), projected, atol=1e-3, rtol=1e-4)
    gradient = pattern.transposed_times(vals, hidden)
    assert_close(added(table.clone(), gradient), table + ratings.T @ hidden, **close)
    assert_close(added(0 * table, merged([gradient, gradient])), 2 * ratings.T @ hidden, **close)


def test_rows_of_very_different_lengths(device):
    """Some start and end where the CUDA kernel cuts its pieces, and some lie across the cuts."""
    rated = np.arange(1100) < np.array([0, 256, 0, 0, 1, 1100, 1, 178, 512, 0, 3, 0])[:, None]
    rows = rows_of(np.random.default_rng(0).normal(size=rated.shape), rated)
    batch, table = Batch.of(rows, device), torch.randn(1100, 5, device=device)
    pattern, vals = batch.pattern, batch.vals
    assert_close(
        pattern.times(vals, table), dense(rows, 1100)[0].to(device) @ table, atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize("largest", [1, 2047, 2048, 5_000_000, 2**31 - 1])
def test_sorting_is_stable(device, largest):
    keys = torch.randint(largest, (300,), dtype=torch.int32, device=device).repeat(2)
    assert_close(backend.backend_for(keys).sort_order(keys), keys.argsort(stable=True))


def test_the_thread_count_changes_no_result():
    rng = np.random.default_rng(0)
    rated = rng.random((64, 3000)) < rng.random((64, 1)) ** 4
    batch = Batch.of(rows_of(rng.normal(size=rated.shape), rated))
    pattern, vals = batch.pattern, batch.vals
    table, hidden, before = torch.randn(3000, 64), torch.randn(64, 64), torch.get_num_threads()
    results = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        weight, first, second = table.clone(), torch.zeros(3000, 64), torch.zeros(3000, 64)
        rule = torch.tensor(
            backend.StepCoefficients(True, 0.1, 0.9, keep=0.9, gain=0.1, epsilon=1e-8)
        )
        backend.backend_for(table).update(
            weight, first, second, pattern.transposed_times(vals, hidden), rule
        )
        products = pattern.times(vals, table), pattern.project(vals, hidden, table)
        results.append([*products, pattern.sample(hidden, table), weight])
    torch.set_num_threads(before)
    assert_close(*results, atol=0, rtol=0)


@pytest.mark.slow
def test_loading_the_kernels_keeps_the_thread_count():
    program = "import torch, distrec.kernels.cpu; print(torch.get_num_threads())"
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment).strip() == b"1"


@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_dense_layer_matches_torchs(transposed):
    x, bias = torch.randn(70, 130, requires_grad=True), torch.randn(300, requires_grad=True)
    weight = (
        torch.randn(130, 300).T if transposed else torch.randn(300, 260)[:, ::2]
    ).requires_grad_()
    results = []
    for layer in (linear, torch.nn.functional.linear):
        y = layer(x, weight, bias)
        results.append([y, *torch.autograd.grad(y.sin().sum(), (x, weight, bias))])
    assert_close(*results, atol=2e-3, rtol=1e-3)
    with torch.no_grad():
        assert_close(Frozen(weight)(x, bias), y, atol=2e-3, rtol=1e-3)
