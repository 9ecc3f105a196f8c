"""The bias baseline: mean + user bias + item bias, each shrunk as far as the data advises."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distrec.data.dataset import Side
from distrec.data.feed import Feed
from distrec.data.rows import Rows, Split
from distrec.kernels.pattern import Pattern
from distrec.parallel.group import Group

_PASSES = 12
_SETTLED = 2e-3  # the change in item biases, over the ratings' std, at which to stop
_MOST_SHRINK = 1000.0


@dataclass(frozen=True, eq=False)
class Bias:
    """One side's biases. A bias is the sum of its residuals over (count + shrink)."""

    values: Tensor
    counts: Tensor
    shrink: float


@dataclass(frozen=True, eq=False)
class Baseline:
    mean: float
    std: float  # the ratings' standard deviation
    users: Bias
    items: Bias

    def side(self, side: Side) -> Bias:
        return self.users if side == "users" else self.items

    def user_biases(self, pattern: Pattern, vals: Tensor) -> Tensor:
        """The biases of users whom the fit did not see, from their ratings."""
        residuals = vals - self.mean - pattern.pick(self.items.values)
        counts = pattern.row_sums(torch.ones_like(vals))
        return pattern.row_sums(residuals) / (counts + self.users.shrink)

    @classmethod
    def blank(cls, users: NDArray, items: NDArray) -> "Baseline":
        """No biases, only counts: all that implicit feedback has."""
        sides = (Bias(torch.zeros(len(c)), torch.tensor(c), _MOST_SHRINK) for c in (users, items))
        return cls(0.0, 1.0, *sides)


def fit_baseline(feed: Feed, group: Group, up_to: Split, start: Baseline | None = None) -> Baseline:
    """Alternate between user and item biases, a pass over the ratings each time."""
    user_counts, item_counts = (feed.dataset.counts(side, up_to) for side in ("users", "items"))
    manifest = feed.dataset.manifest
    if manifest.feedback == "implicit":
        return Baseline.blank(user_counts, item_counts)

    def scan() -> Iterable[Rows]:
        return feed.scan("users", up_to)

    mean, std = (start.mean, start.std) if start else _moments(scan, group, manifest.lowest)
    item_bias = start.items.values.double().numpy() if start else np.zeros(len(item_counts))
    user_shrink, item_shrink = (start.users.shrink, start.items.shrink) if start else (10.0, 10.0)
    for _ in range(_PASSES):
        users, items = np.zeros((2, len(user_counts))), np.zeros((2, len(item_counts)))
        for rows in scan():
            at, centred = rows.positions, rows.vals - mean
            sums = _power_sums(at, centred - item_bias[rows.cols], len(rows))
            users[:, rows.ids] = sums
            residuals = centred - (sums[0] / (rows.counts + user_shrink))[at]
            items += _power_sums(rows.cols, residuals, len(item_counts))
        group.sum(torch.from_numpy(users), torch.from_numpy(items))
        user_shrink, item_shrink = _shrink(users, user_counts), _shrink(items, item_counts)
        before, item_bias = item_bias, items[0] / (item_counts + item_shrink)
        if np.average((item_bias - before) ** 2, weights=item_counts) < (_SETTLED * std) ** 2:
            break
    user_bias = users[0] / (user_counts + user_shrink)
    return Baseline(
        mean,
        std,
        Bias(torch.tensor(user_bias).float(), torch.tensor(user_counts), user_shrink),
        Bias(torch.tensor(item_bias).float(), torch.tensor(item_counts), item_shrink),
    )


def _moments(
    scan: Callable[[], Iterable[Rows]], group: Group, origin: float
) -> tuple[float, float]:
    totals = np.zeros(3)
    for rows in scan():
        vals = rows.vals.astype(np.float64) - origin
        totals += len(vals), vals.sum(), np.square(vals).sum()
    group.sum(torch.from_numpy(totals))
    mean, square = totals[1:] / totals[0]
    return float(origin + mean), float(np.sqrt(max(square - mean**2, 0))) or 1.0


def _power_sums(groups: NDArray, residuals: NDArray, length: int) -> NDArray:
    groups = groups.astype(np.intp)
    return np.array([np.bincount(groups, r, length) for r in (residuals, residuals**2)])


def _shrink(power_sums: NDArray, counts: NDArray) -> float:
    """The variance of noise over that of the biases: the best shrinkage for Gaussian ones.

    The biases' variance is estimated by the covariance of two residuals of one user or item.
    """
    sums, squares = power_sums[:, counts > 0]
    counts = counts[counts > 0]
    between = ((sums**2 - squares) / counts).sum() / max((counts - 1).sum(), 1)
    if between <= 0:
        return _MOST_SHRINK
    return float(np.clip(squares.sum() / counts.sum() / between - 1, 0.01, _MOST_SHRINK))
