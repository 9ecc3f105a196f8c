"""What several test files need."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from upath import UPath

from distrec.data.dataset import Dataset
from distrec.data.feed import Feed
from distrec.data.rows import Rows, Split
from distrec.layers.optimiser import Optimiser
from distrec.models.base import Context
from distrec.models.baseline import fit_baseline
from distrec.models.registry import find_model
from distrec.parallel.group import Group
from distrec.settings.job import Train

ROOT = Path(__file__).parent.parent
DISTREC = [sys.executable, "-m", "distrec"]


def cli(*arguments, **options):
    return subprocess.run(
        [*DISTREC, *map(str, arguments)], capture_output=True, text=True, **options
    )


def records(run):
    return [json.loads(line) for line in (UPath(run) / "metrics.jsonl").read_text().splitlines()]


def entries(folder):
    """A dataset as a DataFrame with the user's own ids."""
    dataset = Dataset(UPath(folder))
    found = dataset.feedback.by_first_split(Rows.concat(list(dataset.table("users")))).entries()
    users, items = (
        np.array(table["id"].to_pylist(), object) for table in (dataset.users, dataset.items)
    )
    return pd.DataFrame({
        "user": users[found["rows"]],
        "item": items[found["cols"]],
        "rating": found["vals"],
        "split": [Split(each).name.lower() for each in found["splits"]],
        "time": found.get("times"),
    })  # fmt: skip


def pairs_of(frame):
    return set(zip(frame["user"], frame["item"], strict=True))


def rows_of(ratings, rated):
    """Dense arrays as rows."""
    at, cols = np.nonzero(rated)
    found = {
        "rows": at,
        "cols": cols.astype(np.int32),
        "vals": ratings[at, cols].astype(np.float32),
    }
    return Rows.from_entries(found | {"splits": np.zeros(len(at), np.int8)}, 0, len(rated))


def awkward_rows(rng, height, width, density=0.2):
    """Random ratings from 0 to 5, with an empty row, and sometimes a row that has every item."""
    rated = rng.random((height, width)) < density
    rated[rng.integers(height)] = rng.random() < 0.3
    rated[rng.integers(height)] = False
    return rows_of(rng.integers(0, 6, (height, width)), rated)


def build_model(folder, model, train, device="cpu"):
    kind, feed = find_model(model["name"]), Feed(Dataset(UPath(folder)))
    baseline = fit_baseline(feed, Group(), Split.TRAIN)
    torch.manual_seed(0)
    context = Context(feed, Group(), torch.device(device), baseline, Train.parse(train))
    return kind(kind.Settings.parse(model), context).to(device)


def optimiser_of(model):
    return Optimiser(model, model.parameter_options, model.context.train, model.context.group)
