"""The exchanges of a step, between a batch's rows and the owners of its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from distrec.parallel.group import ALONE, Group


@dataclass(frozen=True)
class RowSplit:
    """Which worker has the vector of each row of a batch: `counts[w]` consecutive rows are w's.

    Vectors travel in `precision`. Gradients flow back through every method.
    """

    group: Group = ALONE
    counts: Sequence[int] = ()
    precision: torch.dtype = torch.float32

    @classmethod
    def even(cls, group: Group, rows: int, precision: torch.dtype = torch.float32) -> Self:
        counts = [len(range(rank, rows, group.size)) for rank in range(group.size)]
        return cls(group, counts, precision)

    @property
    def start(self) -> int:
        return sum(self.counts[: self.group.rank])

    def mine(self, x: Tensor) -> Tensor:
        """This worker's rows of [rows, ...]."""
        return x[self.start :][: self.counts[self.group.rank]] if self.group.size > 1 else x

    def summed(self, partial: Tensor) -> Tensor:
        """Reduce-scatter: this worker's rows of the sum of every worker's [rows, ...]."""
        if self.group.size == 1:
            return partial
        parts = exchanged(partial.to(self.precision), self.group, self.counts, self._each)
        return parts.unflatten(0, (self.group.size, self._each[0])).to(partial.dtype).sum(0)

    def gathered(self, mine: Tensor) -> Tensor:
        """All-gather: [rows, ...] from every worker's rows."""
        if self.group.size == 1:
            return mine
        copies = mine.expand(self.group.size, *mine.shape).to(self.precision).flatten(0, 1)
        return exchanged(copies, self.group, self._each, self.counts).to(mine.dtype)

    @property
    def _each(self) -> list[int]:
        return [self.counts[self.group.rank]] * self.group.size


def stacked(x: Tensor, group: Group) -> Tensor:
    """[workers, ...]: every worker's tensor of one shape."""
    return RowSplit(group, [1] * group.size, x.dtype).gathered(x[None])


def exchanged(x: Tensor, group: Group, sent: Sequence[int], received: Sequence[int]) -> Tensor:
    """`Group.exchange`, with a gradient."""
    return _Exchange.apply(x, group, sent, received)


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, group: Group, sent: Sequence[int], received: Sequence[int]
    ) -> Tensor:
        ctx.held = group, sent, received
        return group.exchange(x, sent, received)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        group, sent, received = ctx.held
        return group.exchange(grad, received, sent), None, None, None
