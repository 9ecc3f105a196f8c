"""The workers that hold one model together."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from numpy.typing import NDArray
from torch import Tensor

T = TypeVar("T")
Array = TypeVar("Array", Tensor, NDArray)


class Group:
    """One worker alone. Among several, each must make the same calls in the same order.

    Row c of a wide table belongs to worker `c % size`, where it is row `c // size`.
    """

    rank = 0
    size = 1

    def own(self, whole: Array) -> Array:
        return whole[self.rank :: self.size]

    def owns(self, rows: Array) -> Array:
        return rows % self.size == self.rank

    def start_sum(self, *tensors: Tensor) -> Callable[[], None]:
        """`sum`, which is complete once the function that this gives has been called."""
        return lambda: None

    def exchange(self, x: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        """Send each worker its number of consecutive rows, and give those that arrive, by rank."""
        return x

    def deal(self, parts: Sequence[T]) -> list[T]:
        """Send each worker its part, which is any object, and give those that arrive, by rank."""
        return list(parts)

    def sum(self, *tensors: Tensor) -> None:
        """Replace each tensor by its sum over the workers. They share one dtype and device."""
        self.start_sum(*tensors)()

    def gather(self, part: T) -> list[T]:
        """Each worker's object."""
        return self.deal([part] * self.size)

    def once(self, call: Callable[[], T]) -> T:
        """Worker 0 makes the call, and all wait for its result."""
        return self.gather(call() if self.rank == 0 else None)[0]  # type: ignore[return-value]


ALONE = Group()
