"""Test RMSE on MovieLens through the command line, with myFM in the same run.

python -m benchmarks.accuracy [--seeds 3] [--data ml-100k ml-1m] [--no-rival]
"""

import argparse
import tempfile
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--no-rival", action="store_true")
    options = parser.parse_args()
    print("| data | options | RMSE | MAE | seconds | NDCG@10 | popularity's | baseline RMSE |")
    for name in options.data:
        train, test = (commands.public_data() / name / file for file in DATA[name][:2])
        with tempfile.TemporaryDirectory() as scratch:
            for number, job in enumerate(JOBS):
                results = []
                for seed in range(options.seeds):
                    run = Path(scratch, f"{number}-{seed}")
                    took = commands.distrec(
                        "train", train, "--test", test, "--out", run, "--seed", seed, *job
                    )
                    results.append(commands.evaluate(run) | {"seconds": took.seconds})
                keys = "rmse", "mae", "seconds", "ndcg@10", "baseline_ndcg@10", "baseline_rmse"
                commands.row(
                    name, " ".join(job), *(np.mean([r[key] for r in results]) for key in keys)
                )
            if not options.no_rival:
                commands.row(name, "myFM", *myfm(Dataset(UPath(run / "data")), DATA[name][2]))


if __name__ == "__main__":
    main()
