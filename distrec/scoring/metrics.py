"""Accuracy metrics, as sums that can be added over blocks and over workers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from distrec.data.rows import Rows

Metrics = dict[str, float]
RATING_METRICS = ("rmse", "mae")
RANKING_METRICS = (
    *(f"recall@{m}" for m in (10, 20, 50, 100, 150, 200, 250, 300)),
    *(f"ndcg@{m}" for m in (10, 20, 50, 100)),
)
HEADLINES = (
    *RATING_METRICS,
    "recall@10",
    "recall@50",
    "recall@300",
    "ndcg@10",
    "ndcg@100",
    "coverage@10",
)


def default_metric(ranks: bool) -> str:
    return "ndcg@100" if ranks else "rmse"


def loss_sign(metric: str) -> int:
    """The factor that makes lower better."""
    return 1 if metric in RATING_METRICS else -1


def cutoff(metric: str) -> int:
    return int(metric.partition("@")[2])


def error_sums(predicted: NDArray, actual: NDArray) -> NDArray[np.float64]:
    errors = predicted.astype(np.float64) - actual
    return np.array([len(errors), np.square(errors).sum(), np.abs(errors).sum()])


def rating_metrics(sums: NDArray[np.float64]) -> Metrics:
    count, squared, absolute = sums.tolist()
    return {"rmse": (squared / count) ** 0.5, "mae": absolute / count} if count else {}


def hits_of(lists: NDArray[np.integer], relevant: Rows) -> NDArray[np.bool_]:
    """Whether each item of each user's list [users, n] is one of their relevant items."""
    listed = Rows(relevant.ids, np.arange(len(lists) + 1) * lists.shape[1], {"cols": lists.ravel()})
    return listed.also_in(relevant).reshape(lists.shape)


def ranking_values(
    hits: NDArray[np.bool_], relevant: NDArray[np.int64], metrics: Sequence[str]
) -> NDArray[np.float64]:
    """[users, metrics], for users who each have `relevant` > 0 items to find."""
    discounts = 1 / np.log2(np.arange(max(map(cutoff, metrics))) + 2)
    columns = []
    for metric in metrics:
        found = hits[:, : cutoff(metric)]
        if metric.startswith("recall"):
            columns.append(found.sum(1) / relevant)
        else:
            ideal = np.cumsum(discounts)[np.minimum(relevant, cutoff(metric)) - 1]
            columns.append((found * discounts[: found.shape[1]]).sum(1) / ideal)
    return np.stack(columns, 1)
