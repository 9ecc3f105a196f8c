"""Time and memory at Netflix size, on synthetic ratings. Needs about 12 GB of disk.

    python -m benchmarks.scale [PART...]

Each part uses what the parts before it left in the folder.
"""

import time

import numpy as np
import pandas as pd
import scipy.sparse as sp

import distrec
from benchmarks import commands, netflix_shape
from distrec.data.rows import Rows

# The published network. Re-feeding is left out, since it changes the time of a step and no more.
SETTINGS = {"train.epochs": 1, "model.refeed": 0, "train.lr": 0.001}
EPOCH = "--job", "deepae-netflix", *commands.sets(SETTINGS)


def prepare(folder):
    for name, share in ("tenth", 0.1), ("full", 1):
        if not (file := folder / f"{name}.csv").exists():
            netflix_shape.write_csv(file, round(netflix_shape.USERS * share))
        took = commands.distrec("prepare", file, "--out", folder / name)
        ratings = distrec.info(folder / name)["ratings"]
        commands.row(f"prepare {ratings:,} ratings", took.seconds, took.gigabytes)


def epoch(label, data, run, *options):
    took = commands.distrec("train", data, "--out", run, *options)
    first = commands.epochs(run)[0]
    waiting = first["waiting_seconds"] / first["seconds"]
    commands.row(
        label,
        took.seconds,
        took.gigabytes,
        f"the epoch took {first['seconds']:.0f} s, {waiting:.1%} of it waiting",
    )


def train(folder):
    epoch("train one epoch", folder / "full", folder / "run", *EPOCH)


def workers(folder):
    epoch("the same on two workers", folder / "full", folder / "ray", *EPOCH, "--workers", 2)


def wide(folder):
    """A million items. One is rated by half of the users, and one user rates them all."""
    rng, users, items = np.random.default_rng(0), 50_000, 1_000_000
    user = np.concatenate(
        [rng.integers(users, size=items), np.arange(users // 2), np.zeros(items, int)]
    )
    item = np.concatenate(
        [rng.integers(items, size=items), np.zeros(users // 2, int), np.arange(items)]
    )
    ratings = pd.DataFrame({"user": user, "item": item, "rating": rng.integers(1, 6, len(user))})
    distrec.prepare(ratings, folder / "wide", quiet=True)
    for rows in ("users", "items"):
        options = "--epochs", 1, "--set", f"model.rows={rows}", "--set", "model.layers=[64]"
        epoch(
            f"a million items, rows of {rows}", folder / "wide", folder / f"wide-{rows}", *options
        )


def recommend(folder):
    from implicit.cpu.als import AlternatingLeastSquares

    took = commands.distrec("recommend", folder / "run", "--all", "--out", folder / "all.parquet")
    commands.row("recommend --all", took.seconds, took.gigabytes)
    model, rng = distrec.load(folder / "run"), np.random.default_rng(0)
    times = []
    for user in rng.choice(model.user_ids.names.to_pylist(), 500):
        start = time.perf_counter()
        model.recommend([user])
        times.append(time.perf_counter() - start)
    commands.row("one user's top ten", f"{np.median(times) * 1e3:.1f} ms")
    used = zip(model.blend.scorers, model.blend.weights.ranking, strict=True)
    rival = AlternatingLeastSquares(sum(scorer.items.shape[1] for scorer, weight in used if weight))
    sizes = len(model.user_ids), len(model.item_ids)
    rival.user_factors, rival.item_factors = (
        rng.standard_normal((n, rival.factors), np.float32) for n in sizes
    )
    rows = Rows.concat(list(model.events))
    seen, start = sp.csr_matrix((rows.vals, rows.cols, rows.indptr), sizes), time.perf_counter()
    for first in range(0, len(rows), 4096):
        rival.recommend(rows.ids[first : first + 4096], seen[first : first + 4096])
    commands.row(f"implicit's recommend, {rival.factors} wide", time.perf_counter() - start)


if __name__ == "__main__":
    print("| | seconds | peak GB | |")
    commands.run_parts(__doc__, prepare, train, workers, wide, recommend)
