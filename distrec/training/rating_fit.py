"""The weights of a blend's ratings, fitted on its members' saved validation predictions."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.optimize import nnls

from distrec.data.dataset import Dataset
from distrec.data.rows import Split
from distrec.models.baseline import Baseline
from distrec.scoring import metrics
from distrec.scoring.metrics import Metrics
from distrec.scoring.residuals import temporal_residuals

# Chance explains one rating's variance for each weight, and more since the same ratings chose the
# best epoch. A fit counts only for what it explains beyond that: three standard errors' worth.
_DOUBT = 9


class RatingFit:
    """Validation ratings, and what each member would add to the baseline's prediction of them."""

    def __init__(self, predictions: list[pa.Table], baseline: Baseline, dataset: Dataset) -> None:
        self.baseline, self.dataset = baseline, dataset
        self.bounds = dataset.manifest.lowest, dataset.manifest.highest
        user, item, self.actual = (predictions[0][c].to_numpy() for c in ("user", "item", "rating"))
        biases = baseline.users.values.numpy()[user] + baseline.items.values.numpy()[item]
        self.base = np.clip(baseline.mean + biases, *self.bounds)
        self.offers = np.stack(
            [each["prediction"].to_numpy() - self.base for each in predictions], 1
        )

    def with_residuals(self) -> NDArray:
        """The offers, and after them the temporal residuals."""
        parts, biases = [], self.baseline.users.values.numpy()
        for events in self.dataset.table("users"):
            pairs = self.dataset.feedback.by_first_split(events)
            train, valid = pairs.only(Split.TRAIN), pairs.only(Split.VALID)
            when = valid.positions, valid.columns["times"]
            parts.append(temporal_residuals(train, biases[events.ids], self.baseline, *when))
        return np.hstack([self.offers, np.concatenate(parts)])

    def weights(self, offers: NDArray) -> NDArray:
        """Non-negative least squares, shrunk towards the baseline where the evidence is thin."""
        misses = (self.actual - self.base).astype(np.float64)
        weights, left = nnls(offers.astype(np.float64), misses)
        explained = np.square(misses).sum() - left**2
        chance = (len(weights) + _DOUBT) * left**2 / len(misses)
        return np.asarray(weights * (max(0, 1 - chance / explained) if explained > 0 else 0))

    def metrics(self, offers: NDArray, weights: NDArray) -> Metrics:
        blended = np.clip(self.base + offers @ weights, *self.bounds)
        return metrics.rating_metrics(metrics.error_sums(blended, self.actual))
