"""Ranking on Gowalla, citeulike-t and ML-1M through the command line, beside some peers.

    python -m benchmarks.ranking [PART...]

SANSA needs SuiteSparse. If it is installed for another Python, name that in SANSA_PYTHON.
"""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

import distrec
from benchmarks import commands, peers
from benchmarks.peers import matrix

METRICS = "recall@20", "ndcg@20", "recall@50", "recall@300", "ndcg@10"
CANDIDATES = {
    "als": [
        {"factors": 256, "regularization": l2, "alpha": alpha, "iterations": 10}
        for l2, alpha in [(10, 10), (60, 30), (200, 100)]
    ],
    "sansa": [
        {"l2": l2, "density": density, "scans": 1, "steps": 5}
        for l2, density in [(1, 5e-4), (5, 5e-4), (20, 5e-4)]
    ],
}


def measure(label, *arguments, then=lambda run: None):
    with tempfile.TemporaryDirectory() as run:
        took = commands.distrec("train", *arguments, "--out", run)
        result = commands.evaluate(run)
        commands.row(label, *(result[m] for m in METRICS), took.seconds)
        then(run)
    return result


def popularity(label, result):
    commands.row(f"{label}, popularity", *(result[f"baseline_{m}"] for m in METRICS))


def citeulike(p):
    folder = commands.public_data() / "citeulike-t"
    return [folder / f"{name}.csv.gz" for name in (f"train-p{p}", f"test-p{p}", "items")]


def cidl_on(p):
    train, test, items = citeulike(p)
    return train, "--test", test, "--items", items, "--model", "cidl"


def recall(lists, test, m):
    found = test.merge(lists[lists["rank"] <= m], "left", on=["user", "item"])["rank"].notna()
    return found.groupby(test["user"].to_numpy()).mean().mean()


def as_lists(users, items):
    ranks = np.tile(np.arange(items.shape[1]) + 1, len(users))
    return pd.DataFrame(
        {"user": np.repeat(users, items.shape[1]), "item": items.ravel(), "rank": ranks}
    )


def gowalla_files():
    return [commands.public_data() / f"gowalla/{name}.csv.gz" for name in ("train", "test")]


def top_ten(run):
    model, users = distrec.load(run, quiet=True), cycle(map(str, range(0, 29_000, 97)))
    seconds = timeit.repeat(lambda: model.recommend([next(users)]), number=1, repeat=300)
    commands.row(
        "one user's top ten, median and 99th percentile in ms",
        *np.percentile(seconds, [50, 99]) * 1000,
    )


def gowalla(folder):
    train, test = gowalla_files()
    popularity("Gowalla", measure("Gowalla", train, "--test", test, then=top_ten))
    measure("Gowalla, slim", train, "--test", test, "--model", "slim")


def run_peer(name, settings, *files):
    """Recall@20, NDCG@20, and the seconds for reading and fitting."""
    python = os.environ.get(f"{name.upper()}_PYTHON", sys.executable)
    command = [python, peers.__file__, name, json.dumps(settings), *files]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def tuned(name, folder):
    """The candidate with the best validation recall. Each one's figures are kept in the folder."""

    def validated(settings):
        file = Path(folder, "-".join([name, *map(str, settings.values())]) + ".json")
        if not file.exists():
            file.write_text(json.dumps(run_peer(name, settings, gowalla_files()[0])))
        return json.loads(file.read_text())[0]

    return max(CANDIDATES[name], key=validated)


def gowalla_peers(folder):
    for name in CANDIDATES:
        *figures, seconds = run_peer(name, settings := tuned(name, folder), *gowalla_files())
        commands.row(f"Gowalla, {name} with {settings}", *figures, "", "", "", seconds)


def defaults(folder):
    for p in (10, 1):
        train, test, items = citeulike(p)
        popularity(f"P = {p}", measure(f"P = {p}", train, "--test", test, "--items", items))


def solvers(folder):
    from implicit.als import AlternatingLeastSquares

    for solver in ("sgd", "bayes"):
        measure(f"P = 10, cidl by {solver}", *cidl_on(10), "--set", f"model.solver={solver}")
    train, test, items = map(pd.read_csv, citeulike(10))
    rated = matrix(train, (train["user"].max() + 1, len(items)))
    als = AlternatingLeastSquares(256, 300, 100, random_state=0)
    als.fit(rated, show_progress=False)
    users = test["user"].unique()
    lists = as_lists(users, als.recommend(users, rated[users], 300)[0])
    commands.row(
        "P = 10, implicit's ALS", "", "", recall(lists, test, 50), recall(lists, test, 300)
    )


def published(folder):
    measure("P = 10, cidl-published", *cidl_on(10), "--job", "cidl-published")


def workers(folder):
    measure("P = 10, cidl on two workers", *cidl_on(10), "--workers", 2)


def new_items(folder):
    """A fifth of the items, with their text and all their feedback, are hidden from training."""
    train, test, items = map(pd.read_csv, citeulike(10))
    items = items.fillna("").sort_values("item")
    hidden = items.sample(frac=0.2, random_state=0)
    wanted = pd.concat([train, test]).merge(hidden[["item"]])
    train = train[~train["item"].isin(hidden["item"])]
    wanted = wanted[wanted["user"].isin(train["user"])]
    users = wanted["user"].unique()
    model = distrec.train(train, folder / "new", items=items.drop(hidden.index), quiet=True)
    ours = model.recommend(users, 300, items=hidden).astype({"user": int, "item": int})
    words = TfidfVectorizer(sublinear_tf=True).fit_transform(items["text"])
    profiles = matrix(train, (train["user"].max() + 1, len(items)))[users] @ words
    cosines = (profiles @ words[hidden["item"]].T).toarray()
    theirs = as_lists(users, hidden["item"].to_numpy()[np.argsort(-cosines)[:, :300]])
    for name, lists in ("cidl", ours), ("tf-idf cosine", theirs):
        commands.row(
            f"new items, {name}", "", "", recall(lists, wanted, 50), recall(lists, wanted, 300)
        )


def movielens(folder):
    train, test = (commands.public_data() / f"ml-1m/{name}.dat.gz" for name in ("train", "test"))
    popularity("ML-1M", measure("ML-1M, implicit", train, "--test", test, "--feedback", "implicit"))


if __name__ == "__main__":
    commands.row("", *METRICS, "seconds")
    commands.run_parts(
        __doc__, gowalla, gowalla_peers, defaults, solvers, published, workers, new_items, movielens
    )
