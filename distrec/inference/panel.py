"""What ranking is scored on: which items count, and a fixed sample of validation users."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distrec.data.dataset import Dataset
from distrec.data.rows import Rows
from distrec.models.baseline import Baseline
from distrec.models.scorer import Scorer

PANEL_USERS = 5000
_SCALE_USERS = 200
_PANEL_CELLS = 250_000_000  # fewer users, down to a fifth, when the catalogue is wide


def can_validate_ranking(dataset: Dataset) -> NDArray[np.bool_]:
    """For each user, whether they have validation items, and a history to rank from."""
    return (dataset.users["train"].to_numpy() > 0) & (dataset.users["valid"].to_numpy() > 0)


def panel_users(dataset: Dataset) -> NDArray[np.int64]:
    """A sorted sample of those users. If there are none, a few others show the scores' scale."""
    if not len(able := np.flatnonzero(can_validate_ranking(dataset))):
        return np.flatnonzero(dataset.users["train"].to_numpy())[:_SCALE_USERS]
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
