"""distrec's own commands against dense PyTorch and implicit, in one process each.

    python -m benchmarks.speed [PART...]

The data is synthetic and Netflix-shaped, except for ML-1M. The parts use a GPU if there is one.
distrec's times include feeding its batches.
"""

import math
import tempfile
import time

import numpy as np
import scipy.sparse as sp
import torch
from upath import UPath

import distrec
from benchmarks import commands, dense, netflix_shape
from distrec.data.dataset import Dataset
from distrec.data.rows import Rows, Split

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEADER = "| | baseline | distrec | ratio | |"


def compare(label, theirs, ours, unit="ms", note=""):
    shown = (f"{value * {'ms': 1e3, 's': 1}[unit]:,.1f} {unit}" for value in (theirs, ours))
    commands.row(label, *shown, f"{theirs / ours:.2f}×", note)


def steps(data, side="users", batch=dense.BATCH):
    return math.ceil(distrec.info(data)[side] / batch)


def last_epoch(data, job, settings, epochs=2):
    """The first epoch also loads the kernels."""
    with tempfile.TemporaryDirectory() as run:
        options = commands.sets({"finish.interest": 0, "train.epochs": epochs} | settings)
        commands.distrec("train", data, "--out", run, "--job", job, *options)
        return commands.epochs(run)[-1]


def network(folder):
    """The published network at batch 128."""
    data = netflix_shape.twentieth(folder)
    cases = [(0, {}), (1, {}), (1, {"train.precision": "float32"})]
    if DEVICE == "cuda":
        cases += [(refeed, {"train.graphs": False}) for refeed in (0, 1)]
    ours = {}
    for refeed, more in cases:
        settings = {"model.refeed": refeed, "train.lr": dense.RATE} | more
        last = last_epoch(data, "deepae-netflix", settings, 2 if DEVICE == "cpu" else 10)
        ours.setdefault(refeed, seconds := last["seconds"] / steps(data))
        label, note = f"refeed={refeed} {more or ''}", f"validation RMSE {last['valid_rmse']:.4f}"
        compare(label, dense.deepae_seconds(data, refeed, DEVICE), seconds, note=note)
    for refeed, seconds in ours.items():
        theirs = dense.deepae_seconds(data, refeed, DEVICE, wrap=dense.compiled)
        compare(f"refeed={refeed}, against torch.compile in bfloat16", theirs, seconds)


def fast(folder):
    """The fast job's whole command, against dense steps up to the published recipe's best epoch.

    distrec finds that epoch, since it makes the same updates as the dense trainer.
    """
    if not (films := folder / "ml-1m").exists():
        distrec.prepare(commands.public_data() / "ml-1m/train.dat.gz", films, quiet=True)
    for data in films, netflix_shape.twentieth(folder):
        published = folder / f"{data.name}-published"
        commands.distrec(
            "train",
            data,
            "--out",
            published,
            "--job",
            "deepae-netflix",
            "--set",
            "train.patience=15",
        )
        best = distrec.load(published).run.manifest.members["deepae"]
        theirs = best.best_epoch * steps(data) * dense.deepae_seconds(data, 1, DEVICE)
        with tempfile.TemporaryDirectory() as run:
            took = commands.distrec("train", data, "--out", run, "--job", "deepae-netflix-fast")
            reached = commands.evaluate(run)["rmse"]
        note = f"{best.validation['rmse']:.4f} at epoch {best.best_epoch}, against {reached:.4f}"
        compare(f"fast job, {data.name}", theirs, took.seconds, "s", note)


def wide(folder):
    """The published REVAE, on a tenth of Netflix's item rows at their full width."""
    data = netflix_shape.dataset(folder / "item-rows", items=netflix_shape.ITEMS // 10)
    ours = last_epoch(data, "revae-movielens", {"train.validate_every": 2})["seconds"]
    compare("REVAE, 480,189 wide", dense.revae_seconds(data), ours / steps(data, "items"))


def solves(folder):
    """Weighted matrix factorisation, to the objective that ten rounds of implicit's ALS reach."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    alpha, ridge = 4, 60
    data = netflix_shape.dataset(folder / "clicks", netflix_shape.USERS // 20, feedback="implicit")
    dataset = Dataset(UPath(data))
    rows = Rows.concat(list(dataset.table("users"))).only(Split.TRAIN)
    clicks = sp.csr_matrix((rows.vals, rows.cols, rows.indptr), (len(rows), dataset.manifest.items))

    def objective(u, v):
        parts = zip(
            np.array_split(rows.positions, 100), np.array_split(rows.cols, 100), strict=True
        )
        scores = np.concatenate([np.einsum("ij,ij->i", u[i], v[j]) for i, j in parts])
        u, v, scores = (x.astype(float) for x in (u, v, scores))
        entries = (alpha * (1 - scores) ** 2 - scores**2).sum()
        return entries + ((u.T @ u) * (v.T @ v)).sum() + ridge * ((u**2).sum() + (v**2).sum())

    def fit(factors, rounds):
        settings = {"model.factors": factors, "model.confidence": alpha, "model.background": 1}
        settings |= {"model.lambda_u": ridge, "model.lambda_v": ridge}
        settings |= {"train.epochs": rounds, "train.validate_every": rounds, "train.put_back": 0}
        with tempfile.TemporaryDirectory() as run:
            options = "--model", "cidl", *commands.sets(settings | {"finish.calibrate": False})
            commands.distrec("train", data, "--out", run, *options)
            (scorer,) = distrec.load(run).blend.scorers
            seconds = sum(epoch["seconds"] for epoch in commands.epochs(run))
            return objective(scorer.users.numpy(), scorer.items.numpy()), seconds

    for factors in 64, 256:
        with threadpool_limits(1, "blas"):  # as implicit asks
            als = AlternatingLeastSquares(factors, ridge, alpha, iterations=10, random_state=0)
            start = time.perf_counter()
            als.fit(clicks, show_progress=False)
            theirs = time.perf_counter() - start
        target = objective(als.user_factors, als.item_factors)
        for rounds in 10, 8, 6, 4:
            loss, ours = fit(factors, rounds)
            note = f"{rounds} rounds reach {loss / target:.4f} of its objective"
            compare(f"CIDL's solves, {factors} factors", theirs, ours, "s", note)
            if loss > target:
                break


if __name__ == "__main__":
    print(HEADER)
    commands.run_parts(__doc__, network, fast, wide, solves)
