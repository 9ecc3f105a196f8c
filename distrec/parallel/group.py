"""The workers that train one model together."""

from collections.abc import Sequence

from torch import Tensor


class Group:
    """One worker alone. Every worker must make the same calls in the same order."""

    rank = 0
    size = 1

    def sum(self, *tensors: Tensor) -> None:
        """Replace each tensor by its sum over the workers. They share one dtype."""

    def gather(self, tensors: Sequence[Tensor]) -> list[list[Tensor]]:
        """Each worker's tensors, by rank. Their lengths may differ between workers."""
        return [list(tensors)]


ALONE = Group()
