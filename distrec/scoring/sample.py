"""What ranking is scored on: which items count, and a fixed sample of validation users."""

import numpy as np
from numpy.typing import NDArray

from distrec.data.dataset import Dataset
from distrec.data.rows import Rows, Split
from distrec.models.baseline import Baseline

_MOST_USERS = 5000
_SCALE_USERS = 200
_MOST_CELLS = 250_000_000  # fewer users, down to a fifth, when the catalogue is wide


def can_validate_ranking(dataset: Dataset) -> NDArray[np.bool_]:
    """For each user, whether they have validation items, and a history to rank from."""
    return (dataset.users["train"].to_numpy() > 0) & (dataset.users["valid"].to_numpy() > 0)


def validation_sample(dataset: Dataset, baseline: Baseline) -> tuple[Rows, Rows]:
    """The training events of a sample of those users, and their relevant validation items."""
    events = dataset.table("users").take(_sampled_users(dataset))
    valid = dataset.feedback.by_first_split(events).only(Split.VALID)
    return events.only(Split.TRAIN), relevant_items(valid, baseline)


def _sampled_users(dataset: Dataset) -> NDArray[np.int64]:
    """Sorted. If there are none, a few others show the scores' scale."""
    if not len(able := np.flatnonzero(can_validate_ranking(dataset))):
        return np.flatnonzero(dataset.users["train"].to_numpy())[:_SCALE_USERS]
    size = int(np.clip(_MOST_CELLS // dataset.manifest.items, _MOST_USERS // 5, _MOST_USERS))
    return np.sort(np.random.default_rng(0).permutation(able)[:size])


def relevant_items(ratings: Rows, baseline: Baseline) -> Rows:
    """Interactions, or the ratings that are above the mean."""
    return ratings.where(ratings.vals > baseline.mean)
