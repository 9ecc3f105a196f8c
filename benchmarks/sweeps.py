"""The shipped sweeps, a sweep from poor settings, ASHA against a full search, and Tune's overhead.

python -m benchmarks.sweeps [PART...]
"""

import itertools
import os

import pandas as pd

import distrec
from benchmarks import commands

POOR = {"train.lr": 0.0003, "model.dropout": 0.8, "model.layers": [16]}


def prepared(folder, feedback="explicit"):
    """ML-100K, with its titles as text."""
    source, data = commands.public_data() / "ml-100k", folder / f"ml-100k-{feedback}"
    if not data.exists():
        given = {
            "test": source / "test.tsv",
            "items": source / "u.item",
            "items_encoding": "latin-1",
        }
        distrec.prepare(source / "train.tsv", data, feedback=feedback, quiet=True, **given)
    return data


def tune(label, data, job, trials, settings=None):
    out, options = data.parent / label, commands.sets(settings or {})
    took = commands.distrec("tune", data, "--job", job, "--trials", trials, "--out", out, *options)
    board, best = pd.read_csv(out / "leaderboard.csv"), distrec.load(out / "best")
    metric = board.columns[2]
    figures = [board.set_index("trial")[metric][0], board[metric][0]]
    figures += [best.run.manifest.validation[metric], best.evaluate().get(metric, "")]
    training = board["seconds"].sum() / (took.seconds * os.cpu_count())
    commands.row(label, metric, *figures, board["epochs"].sum(), took.seconds, f"{training:.0%}")
    return board


def shipped(folder):
    for name in "deepae", "revae", "cidl":
        data = prepared(folder, "implicit" if name == "cidl" else "explicit")
        tune(name, data, f"sweeps/{name}", 8)


def poor(folder):
    untuned = distrec.train(prepared(folder), folder / "defaults", quiet=True)
    commands.row("defaults", "rmse", "", "", "", untuned.evaluate()["rmse"])
    tune("from poor settings", prepared(folder), "sweeps/deepae", 24, POOR)


def asha(folder):
    """From poor settings, since the defaults would win every search."""
    for seed, on in itertools.product(range(3), (False, True)):
        settings = POOR | {"search.algorithm": "random", "search.seed": seed, "search.asha": on}
        tune(f"seed {seed}, asha={on}", prepared(folder), "sweeps/deepae", 24, settings)


def overhead(folder):
    """Trials of about 30 s on ML-1M, which differ only in their seeds."""
    job, data = folder / "seeds.yaml", folder / "overhead-data"
    job.write_text(
        "train: {epochs: 90, validate_every: 15}\nspace: {train.seed: {integer: [1, 999]}}"
    )
    distrec.prepare(commands.public_data() / "ml-1m/train.dat.gz", data, quiet=True)
    commands.row("a trial's seconds", tune("overhead", data, job, 10)["seconds"].mean())


if __name__ == "__main__":
    print("| sweep | metric | untuned | best | SWEEP/best | test | epochs | seconds | training |")
    commands.run_parts(__doc__, shipped, poor, asha, overhead)
