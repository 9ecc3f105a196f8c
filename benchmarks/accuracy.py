"""Test RMSE on MovieLens through the command line, with myFM in the same run.

python -m benchmarks.accuracy [PART...]
"""

import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from upath import UPath

from benchmarks import commands
from distrec.data.dataset import Dataset
from distrec.data.rows import Rows, Split

# The train and test files, and the rank that does best for myFM.
DATA = {"ml-100k": ("train.tsv", "test.tsv", 10), "ml-1m": ("train.dat.gz", "test.dat.gz", 32)}
JOBS = ([], ["--model", "revae"], ["--job", "best"])
WITHOUT_TIMES = ["--job", "best", "--set", "finish.times=false"]
OTHERS = "ml-latest-small/ratings.csv", "ml-1m/timed-half.dat.gz"
COLUMNS = "rmse", "mae", "seconds", "baseline_rmse", "ndcg@10", "baseline_ndcg@10"


def myfm(dataset, rank):
    """A Bayesian FM with who-rated-what on both sides, and 200 draws. Its RMSE and its seconds."""
    from myfm import MyFMRegressor, RelationBlock

    rows = Rows.concat(list(dataset.table("users")))
    train, test = rows.up_to(Split.VALID).entries(), rows.only(Split.TEST).entries()
    users, items = dataset.manifest.users, dataset.manifest.items
    rated = sp.csr_matrix(
        (np.ones(len(train["rows"])), (train["rows"], train["cols"])), (users, items)
    )

    def features(x):
        return sp.hstack(
            [sp.identity(x.shape[0]), sp.diags(x.getnnz(1).clip(1) ** -0.5) @ x]
        ).tocsr()

    def blocks(pairs):
        return [
            RelationBlock(pairs["rows"], features(rated)),
            RelationBlock(pairs["cols"], features(rated.T)),
        ]

    start = time.perf_counter()
    model = MyFMRegressor(rank).fit(
        None, train["vals"].astype(float), blocks(train), n_iter=200, n_kept_samples=195,
        group_shapes=[users, items, items, users],
    )  # fmt: skip
    seconds = time.perf_counter() - start
    errors = model.predict(None, blocks(test)).clip(1, 5) - test["vals"]
    return np.sqrt(np.mean(errors**2)), np.abs(errors).mean(), seconds


def files(name):
    train, test = (commands.public_data() / name / file for file in DATA[name][:2])
    return train, "--test", test


def measure(folder, label, arguments, seeds=(0,)):
    """The mean over the seeds. Returns the last run."""
    results = []
    for seed in seeds:
        run = folder / f"{label} {seed}"
        took = commands.distrec("train", *arguments, "--seed", seed, "--out", run)
        results.append(commands.evaluate(run) | {"seconds": took.seconds})
    means = (
        np.mean([each[key] for each in results]) if key in results[0] else "" for key in COLUMNS
    )
    commands.row(label, *means)
    return run


def movielens(folder):
    for name, (*_, rank) in DATA.items():
        for job in [*JOBS, WITHOUT_TIMES] if name == "ml-100k" else JOBS:
            run = measure(folder, " ".join([name, *job]), [*files(name), *job], range(3))
        commands.row(f"{name}, myFM", *myfm(Dataset(UPath(run / "data")), rank))


def workers(folder):
    for job in JOBS[:2]:
        for more in [], ["--workers", "2"]:
            measure(folder, " ".join(["ml-1m", *job, *more]), [*files("ml-1m"), *job, *more])


def others(folder):
    """Data that the defaults were not searched on."""
    small, timed = (commands.public_data() / name for name in OTHERS)
    measure(folder, "ml-latest-small", [small, "--split", "random"])
    for count in 2, 3, 15:
        measure(folder, f"half of ML-1M, {count} a user", [timed, "--per-user", count])


def by_time(folder):
    """The later period of each log, of which a run knows nothing."""
    public = commands.public_data()
    for name in "ml-100k/u.data", *OTHERS:
        measure(folder, f"{Path(name).parent} by time", [public / name, "--split", "time"])
    shop = public / "online-retail/invoices.csv.gz"
    measure(folder, "online-retail by time", [shop, "--test-from", "2011-11-01"])


if __name__ == "__main__":
    commands.row("", *COLUMNS)
    commands.run_parts(__doc__, movielens, workers, others, by_time)
