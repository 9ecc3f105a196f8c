"""The nightly gate, replayed on the last 14 trading days of the Online Retail log.

    python -m benchmarks.gate [honest] [shuffled] [verdicts] [--folder FOLDER]

Each night two runs learn everything before the newest day, and are judged on that day against the
live run. The honest one goes on from the live run, and is promoted if it passes. The other starts
from scratch, on a log whose customers are shuffled among the events. Given one --folder, the first
two parts may run side by side, and go on where they were stopped. The variable MODEL names a
model to train in place of the default.
"""

import json
import os
import shutil
from functools import cache, partial

import numpy as np
import pandas as pd

import distrec
from benchmarks import commands
from distrec.evaluation.verdicts import Rejected
from distrec.progress import Progress
from distrec.runs.live import open_run
from distrec.settings.data import Reading
from distrec.workflows import promote

NIGHTS = 14
QUIET = Progress(quiet=True)
train = partial(distrec.train, model=os.environ.get("MODEL"), quiet=True)


@cache
def shop():
    """The log, each line's day, the day before the first night, and the nights."""
    log = pd.read_csv(commands.public_data() / "online-retail/invoices.csv.gz", dtype=str)
    days = log["InvoiceDate"].str[:10]
    eve, *nights = sorted(days.unique())[-NIGHTS - 1 :]
    return log, days, eve, nights


def honest(folder):
    (log, days, eve, nights), live = shop(), folder / "live"
    if not (live / "live.json").exists():
        train(log[days < eve], folder / "first")
        promote.promote(folder / "first", live, None, Reading(), QUIET)
    for day in nights:
        if (record := folder / f"{day}.json").exists():
            continue
        train(log[days < day], run := folder / f"honest-{day}", init=live)
        try:
            comparison = promote.promote(run, live, log[days == day], Reading(), QUIET, NIGHTS)
        except Rejected as rejection:
            comparison = rejection.comparison
        record.write_text(json.dumps(comparison))
        shutil.rmtree(run)


def train_shuffled(folder, day):
    """Guests stay guests, and each customer keeps their number of lines."""
    log, days, _, nights = shop()
    if not (run := folder / f"shuffled-{day}").joinpath("run.json").exists():
        before = log[days < day]
        customers = before["CustomerID"].dropna()
        drawn = np.random.default_rng(nights.index(day)).permutation(customers.to_numpy())
        train(before.assign(CustomerID=pd.Series(drawn, customers.index)), run)


def shuffled(folder):
    for day in shop()[-1]:
        train_shuffled(folder, day)


def described(comparison):
    (measure,) = comparison["measures"]
    low, high = measure["interval"]
    return f"{measure['new']:.3f} ({low:+.3f} to {high:+.3f})", comparison["verdict"]


def verdicts(folder):
    log, days, _, nights = shop()
    commands.row("day", "users", "repeats", "live NDCG@10", "honest", "", "shuffled", "")
    for day in nights:
        good = json.loads((folder / f"{day}.json").read_text())
        runs = open_run(good["old"]), open_run(folder / f"shuffled-{day}")
        broken = promote.compare(*runs, log[days == day], Reading(), QUIET)
        (measure,) = good["measures"]
        about = measure["users"], f"{good['repeats']:.0%}", f"{measure['old']:.3f}"
        commands.row(day, *about, *described(good), *described(broken))


if __name__ == "__main__":
    commands.run_parts(__doc__, honest, shuffled, verdicts)
