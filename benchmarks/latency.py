"""Seconds for every command, start-up included, and for every Python call, with each model.

    python -m benchmarks.latency [PART...]

Small is ml-latest-small. Large is a synthetic twentieth of Netflix, trained for two epochs.
"""

import os
import tempfile
import timeit
from pathlib import Path
from unittest.mock import patch

import pandas as pd

import distrec
from benchmarks import commands, netflix_shape

MODELS = "deepae", "revae", "cidl", "ease"


def times(model, ratings, options, folder):
    run, pairs = folder / "run", pd.read_csv(ratings, nrows=100_000)
    pairs.to_csv(folder / "pairs.csv", index=False)
    history = pairs[:100].assign(**{pairs.columns[0]: "newcomer"})
    history.to_csv(folder / "history.csv", index=False)
    found = {
        name: commands.distrec(*command).seconds
        for name, command in {
            "train FILE": (
                "train",
                ratings,
                "--model",
                model,
                "--split",
                "random",
                *options,
                "--out",
                run,
            ),
            "evaluate": ("evaluate", run),
            "predict, 100,000 pairs": (
                "predict",
                run,
                folder / "pairs.csv",
                "--out",
                folder / "p.csv",
            ),
            "recommend --user": ("recommend", run, "--user", 1),
            "recommend --history": ("recommend", run, "--history", folder / "history.csv"),
            "recommend --all": ("recommend", run, "--all", "--out", folder / "all.parquet"),
            "export": ("export", run, "--out", folder / "model.onnx"),
            "report": ("report", run, "--out", folder / "report.html"),
            "info": ("info", run),
        }.items()
    }
    loaded = distrec.load(run, quiet=True)
    for name, call in {
        "load()": lambda: distrec.load(run),
        "predict(), 100,000 pairs": lambda: loaded.predict(pairs),
        "recommend(user)": lambda: loaded.recommend(["1"]),
        "recommend(history=)": lambda: loaded.recommend(history=history),
        "similar()": lambda: loaded.similar(["1"]),
    }.items():
        found[name] = min(timeit.repeat(call, number=1, repeat=3))
    return found


def table(ratings, *options):
    columns = {}
    for model in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            columns[model] = times(model, ratings, options, Path(scratch))
    commands.row(ratings.name, *MODELS)
    for name, seconds in pd.DataFrame(columns).iterrows():
        commands.row(name, *(f"{each:.3g}" for each in seconds))


def small(folder):
    data = commands.public_data() / "ml-latest-small"
    table(data / "ratings.csv", "--items", data / "movies.csv")


def large(folder):
    netflix_shape.write_csv(folder / "twentieth.csv", netflix_shape.USERS // 20)
    table(folder / "twentieth.csv", "--epochs", 2)


def start(folder):
    commands.row("--help", min(commands.distrec("--help").seconds for _ in range(5)))
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, NUMBA_CACHE_DIR=scratch):
        for label in "compiling the kernels", "with them cached":
            ratings = commands.public_data() / "ml-100k/u.data"
            took = commands.distrec("train", ratings, "--out", Path(scratch, label))
            commands.row(f"train on ML-100K, {label}", took.seconds)


if __name__ == "__main__":
    commands.run_parts(__doc__, start, small, large)
