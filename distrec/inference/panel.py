"""What ranking is scored on: which items count, and a fixed sample of validation users."""

import numpy as np
import torch
from torch import Tensor

from distrec.data.dataset import Dataset
from distrec.data.rows import Rows
from distrec.models.baseline import Baseline
from distrec.models.scorer import Scorer

PANEL_USERS = 5000
_PANEL_CELLS = 250_000_000  # fewer users, down to a fifth, when the catalogue is wide


def panel_users(dataset: Dataset) -> np.ndarray:
    """The sorted users whose validation ranking is scored. Each has a history to rank from."""
    train, valid = dataset.users["train"].to_numpy(), dataset.users["valid"].to_numpy()
    able = np.flatnonzero((train > 0) & (valid > 0))
    size = int(np.clip(_PANEL_CELLS // dataset.manifest.items, PANEL_USERS // 5, PANEL_USERS))
    return np.sort(np.random.default_rng(0).permutation(able)[:size])


def relevant_items(rows: Rows, baseline: Baseline) -> Rows:
    """Interactions, or the ratings that are above the mean."""
    return rows.where(rows.vals > baseline.mean)


def rankable_items(dataset: Dataset, baseline: Baseline, scorers: list[Scorer]) -> Tensor:
    """Items that something was learned about. Those known only from test are not among them."""
    allowed = baseline.items.counts > 0
    if any(scorer.from_text for scorer in scorers):
        allowed |= torch.tensor(dataset.items["words"].to_numpy() > 0)
    return allowed
