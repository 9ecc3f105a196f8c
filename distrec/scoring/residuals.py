"""Temporal residuals: how a user's other ratings around one time differ from the baseline."""

import numpy as np
from numpy.typing import NDArray

from distrec.data.reading.values import NO_TIME
from distrec.data.rows import Rows
from distrec.models.baseline import Baseline

# A run stores one weight for each of these, so they are part of its format.
WINDOWS = (10, 60, 300, 3600, 86_400, 30 * 86_400)  # seconds on either side
_SHRINK = 5.0


def temporal_residuals(
    history: Rows, user_bias: NDArray, baseline: Baseline, at: NDArray, times: NDArray[np.int64]
) -> NDArray[np.float32]:
    """[pairs, windows]: the shrunk mean residual of user `at[e]` around `times[e]`."""
    found = np.zeros((len(at), len(WINDOWS)), np.float32)
    if "times" not in history.columns:
        return found
    history = history.where(history.columns["times"] != NO_TIME)
    expected = (
        baseline.mean + user_bias[history.positions] + baseline.items.values.numpy()[history.cols]
    )
    keys, timed = _keys(history.positions, history.columns["times"]), times != NO_TIME
    order, wanted = np.argsort(keys), _keys(at[timed], times[timed])
    keys, sums = keys[order], np.cumsum(np.append(0.0, (history.vals - expected)[order]))
    for column, window in enumerate(WINDOWS):
        first, last = (
            np.searchsorted(keys, wanted - window),
            np.searchsorted(keys, wanted + window + 1),
        )
        found[timed, column] = (sums[last] - sums[first]) / (last - first + _SHRINK)
    return found


def _keys(users: NDArray, times: NDArray[np.int64]) -> NDArray[np.int64]:
    """Seconds, with each user's far from any other's."""
    return (users.astype(np.int64) << 40) + times // 1000
