"""How near each CPU kernel comes to this machine's memory bandwidth or arithmetic peak.

    python -m benchmarks.roofline

The batches are synthetic Netflix rows, on a table 512 wide. Bytes count each touched row once for
a read and once for a write, which is the least that a kernel could move.
"""

import time
from collections import Counter

import torch
from upath import UPath

from benchmarks import commands, netflix_shape
from distrec.data.dataset import Dataset
from distrec.data.feed import Feed
from distrec.data.rows import Split
from distrec.kernels import cpu
from distrec.kernels.backend import PendingMomentum, StepCoefficients
from distrec.kernels.dense import linear
from distrec.layers.batch import Batch

WIDTH = 512


def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def peaks():
    """Bytes a second of an in-place pass over 400 MB, and float32 operations of a large product."""
    long, square = torch.ones(10**8), torch.ones(2048, 2048)
    stream = min(seconds(long.mul_, 1.001) for _ in range(10))
    product = min(seconds(linear, square, square) for _ in range(10))
    return 2 * long.nbytes / stream, 2 * 2048**3 / product


def calls(batch, tables):
    """For each kernel: a call, its passes over the touched rows, and its operations."""
    pattern, vals, hidden = batch.pattern, batch.vals, torch.randn(len(batch.ids), WIDTH)
    gradient, products = pattern.transposed_times(vals, hidden), 2 * len(vals) * WIDTH
    cells = len(pattern.cols.unique()) * WIDTH
    plain, adam = (
        StepCoefficients(False, 1e-3, 0.9),
        StepCoefficients(True, 1e-3, 0.9, 0, 1, 0.99, 0.01, 1e-8),
    )
    stamps = torch.zeros(len(tables[0]), dtype=torch.int32)
    pending = PendingMomentum(stamps, torch.eye(2).repeat(2, 1, 1), stamps[:1] + 1)
    return {
        "weighted_sums": ((pattern.times, vals, tables[0]), cells, products),
        "sampled_dots": ((pattern.sample, hidden, tables[1]), cells, products),
        "update, momentum": (
            (cpu.update, *tables[2:5], gradient, torch.tensor(plain)),
            4 * cells,
            products + 6 * cells,
        ),
        "update, Adam": (
            (cpu.update, *tables[5:8], gradient, torch.tensor(adam)),
            6 * cells,
            products + 14 * cells,
        ),
        "catch_up": ((cpu.catch_up, *tables[8:], gradient.rows, pending), 4 * cells, 6 * cells),
    }


def kernels(folder):
    dataset, (bandwidth, arithmetic) = Dataset(UPath(netflix_shape.twentieth(folder))), peaks()
    tables = [torch.rand(dataset.manifest.items, WIDTH) for _ in range(10)]
    took, moved, done = Counter(), Counter(), Counter()
    for steps, rows in enumerate(Feed(dataset).batches("users", Split.TRAIN, 128, [0])):
        for name, (call, numbers, operations) in calls(Batch.of(rows), tables).items():
            if (spent := seconds(*call)) and steps:  # the first call loads the kernel
                took[name] += spent
                moved[name] += 4 * numbers
                done[name] += operations
    print(f"Peaks: {bandwidth / 1e9:.0f} GB/s and {arithmetic / 1e9:.0f} GFLOP/s.")
    print("| kernel | ms | of the bandwidth | of the arithmetic peak |")
    for name, spent in took.items():
        shares = moved[name] / spent / bandwidth, done[name] / spent / arithmetic
        commands.row(name, f"{spent / steps * 1e3:.2f}", *(f"{share:.0%}" for share in shares))


if __name__ == "__main__":
    commands.run_parts(__doc__, kernels)
