"""Choosing between options by each validation user's figure, without following the noise."""

from collections.abc import Callable

from numpy.typing import NDArray


def is_better(new: NDArray, old: NDArray) -> bool:
    """Whether the users' mean gain is larger than its standard error."""
    gains = new - old
    return len(gains) > 0 and gains.mean() > gains.std() / len(gains) ** 0.5


def climb(options: list[float], merits: Callable[[float], NDArray]) -> float:
    """From the middle option, move along the list for as long as that is better."""
    at = len(options) // 2
    for step in 1, -1:
        while 0 <= at + step < len(options):
            if not is_better(merits(options[at + step]), merits(options[at])):
                break
            at += step
    return options[at]
