"""A synthetic catalogue of a million items and 20 million clicks, trained with no options.

    python -m benchmarks.catalogue [PART...]

Items lie on a ring. A user clicks near two places on it, and on some items that are popular.
"""

import numpy as np
import pandas as pd

import distrec
from benchmarks import commands

ITEMS, CLICKS_AN_ITEM, CLICKS_A_USER = 1_000_000, 20, 25
LONGEST_HISTORY = 100_000


def clicks(items, skewed):
    """With `skewed`, half of the users have one item, and one user has 100,000."""
    rng, count = np.random.default_rng(0), items * CLICKS_AN_ITEM
    users = count // CLICKS_A_USER
    activity = rng.lognormal(0, 1, users)
    user = np.repeat(np.arange(users), rng.multinomial(count, activity / activity.sum()))
    places = rng.integers(items, size=(users, 2))[user, rng.integers(2, size=count)]
    item = (places + rng.laplace(0, 150, count).astype(int)) % items
    popular = rng.random(count) < 0.2
    item[popular] = rng.permutation(items)[(items ** rng.random(popular.sum())).astype(int) - 1]
    if skewed:
        user = np.concatenate([user, np.arange(0, users, 2), np.full(LONGEST_HISTORY, users)])
        item = np.concatenate(
            [item, np.zeros(users // 2, int), rng.permutation(items)[:LONGEST_HISTORY]]
        )
    return pd.DataFrame({"user": user, "item": item})


def measure(folder, name, items, skewed=False):
    """A run that was stopped goes on, and then its time is only that of the last part."""
    file, run = folder / f"{name}.parquet", folder / name
    if not file.exists():
        clicks(items, skewed).to_parquet(file)
    took = commands.distrec("train", file, "--out", run)
    manifest = distrec.load(run).run.manifest
    figures = manifest.validation["ndcg@100"], manifest.baseline["ndcg@100"]
    sizes = (f"{size:,}" for size in (manifest.data.items, manifest.data.events))
    commands.row(name, *sizes, took.seconds, f"{took.gigabytes:.1f}", *figures)


def tenth(folder):
    measure(folder, "tenth", ITEMS // 10)


def skewed(folder):
    measure(folder, "skewed", ITEMS // 10, skewed=True)


def whole(folder):
    measure(folder, "whole", ITEMS)


if __name__ == "__main__":
    commands.row("", "items", "events", "seconds", "GB", "validation NDCG@100", "popularity's")
    commands.run_parts(__doc__, tenth, skewed, whole)
