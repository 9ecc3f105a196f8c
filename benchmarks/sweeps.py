"""The shipped sweeps with 8 trials, a sweep from poor settings, and ASHA against a full search.

python -m benchmarks.sweeps [PART...]
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

import distrec
from benchmarks import commands


def tune(label, data, out, job, *settings, trials=8):
    sets = (part for setting in settings for part in ("--set", setting))
    took = commands.distrec("tune", data, "--job", job, "--trials", trials, "--out", out, *sets)
    board, best = pd.read_csv(out / "leaderboard.csv"), distrec.load(out / "best")
    metric = board.columns[2]
    untuned = board.set_index("trial")[metric][0]
    figures = (
        untuned,
        board[metric][0],
        best.run.manifest.validation[metric],
        best.evaluate()[metric],
    )
    commands.row(label, metric, *map(float, figures), board["epochs"].sum(), took.seconds)


def shipped(stars, clicks, folder):
    for name, data in ("deepae", stars), ("revae", stars), ("cidl", clicks):
        tune(name, data, folder / name, f"sweeps/{name}")


def poor(stars, clicks, folder):
    commands.row(
        "defaults",
        "rmse",
        "",
        "",
        "",
        distrec.train(stars, folder / "d", quiet=True).evaluate()["rmse"],
    )
    start = "train.lr=0.0003", "model.dropout=0.8", "model.layers=[16]"
    tune("from poor settings", stars, folder / "poor", "sweeps/deepae", *start, trials=24)


def asha(stars, clicks, folder):
    for on in ("false", "true"):
        settings = "search.algorithm=random", f"search.asha={on}"
        tune(f"random search, asha={on}", stars, folder / on, "sweeps/deepae", *settings, trials=24)


if __name__ == "__main__":
    parts, data = {f.__name__: f for f in (shipped, poor, asha)}, commands.public_data() / "ml-100k"
    print(
        "| sweep | metric | untuned | leaderboard's best | SWEEP/best | test | epochs | seconds |"
    )
    with tempfile.TemporaryDirectory() as scratch:
        stars, clicks = Path(scratch, "stars"), Path(scratch, "clicks")
        shared = {"test": data / "test.tsv", "quiet": True}
        distrec.prepare(data / "train.tsv", stars, **shared)
        text = {"items": data / "u.item", "items_encoding": "latin-1"}
        distrec.prepare(data / "train.tsv", clicks, feedback="implicit", **text, **shared)
        for name in sys.argv[1:] or parts:
            parts[name](stars, clicks, Path(scratch))
