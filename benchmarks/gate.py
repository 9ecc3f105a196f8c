"""The nightly gate, replayed on the last 14 trading days of the Online Retail log.

    python -m benchmarks.gate [replay] [--folder FOLDER]

Each night two runs learn everything before the newest day, and are judged on that day against the
live run. The honest one goes on from the live run, and is promoted if it passes. The other starts
from scratch, on a log whose customers are shuffled among the events. A replay that is stopped goes
on where it was, given the same --folder.
"""

import json
import shutil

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


def shuffled(log, seed):
    """Guests stay guests, and each customer keeps their number of lines."""
    customers = log["CustomerID"].dropna()
    drawn = np.random.default_rng(seed).permutation(customers.to_numpy())
    return log.assign(CustomerID=pd.Series(drawn, customers.index))


def night(folder, before, newest, seed):
    live = folder / "live"
    distrec.train(shuffled(before, seed), folder / "night/shuffled", quiet=True)
    distrec.train(before, folder / "night/honest", init=live, quiet=True)
    runs = open_run(live), open_run(folder / "night/shuffled")
    broken = promote.compare(*runs, newest, Reading(), QUIET)
    try:
        honest = promote.promote(folder / "night/honest", live, newest, Reading(), QUIET, keep=1)
    except Rejected as rejection:
        honest = rejection.comparison
    return honest, broken


def described(comparison):
    (measure,) = comparison["measures"]
    low, high = measure["interval"]
    return f"{measure['new']:.3f} ({low:+.3f} to {high:+.3f})", comparison["verdict"]


def replay(folder):
    log = pd.read_csv(commands.public_data() / "online-retail/invoices.csv.gz", dtype=str)
    days = log["InvoiceDate"].str[:10]
    eve, *nights = sorted(days.unique())[-NIGHTS - 1 :]
    if not (folder / "live").exists():
        distrec.train(log[days < eve], folder / "first", quiet=True)
        promote.promote(folder / "first", folder / "live", None, Reading(), QUIET)
    commands.row("day", "users", "repeats", "live NDCG@10", "honest", "", "shuffled", "")
    for seed, day in enumerate(nights):
        if not (record := folder / f"{day}.json").exists():
            record.write_text(json.dumps(night(folder, log[days < day], log[days == day], seed)))
            shutil.rmtree(folder / "night")
        honest, broken = json.loads(record.read_text())
        (measure,) = honest["measures"]
        about = measure["users"], f"{honest['repeats']:.0%}", f"{measure['old']:.3f}"
        commands.row(day, *about, *described(honest), *described(broken))


if __name__ == "__main__":
    commands.run_parts(__doc__, replay)
