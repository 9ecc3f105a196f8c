"""The loss of a softmax over columns that workers share out."""

from typing import Any

import torch
from torch import Tensor

from distrec.kernels.pattern import Pattern
from distrec.parallel.row_split import stacked


def softmax_loss(logits: Tensor, pattern: Pattern, places: Tensor, weights: Tensor) -> Tensor:
    """-Σ weights · log softmax(logits), at each entry's place in its row.

    logits: [rows, this worker's columns], which are overwritten. The result is the part of the
    loss at this worker's entries, and the gradient is that of all workers' parts together.
    """
    return _SoftmaxLoss.apply(logits, pattern, places, weights)


class _SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, pattern: Pattern, places: Tensor, weights: Tensor
    ) -> Tensor:
        flat = pattern.rows.long() * logits.shape[1] + places
        picked = logits.flatten()[flat]
        top = logits.amax(1) if logits.shape[1] else logits.new_full((len(logits),), -torch.inf)
        powers = logits.detach().sub_(top[:, None]).exp_()
        wanted = torch.zeros_like(top).index_add_(0, pattern.rows, weights)
        mine = torch.stack([top + powers.sum(1).log(), wanted])
        logs, wanted = stacked(mine, pattern.split.group).unbind(1)
        normaliser = logs.logsumexp(0)
        ctx.held = powers, wanted.sum(0) * (top - normaliser).exp(), flat, weights
        return (weights * (pattern.broadcast(normaliser) - picked)).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        powers, scale, flat, weights = ctx.held
        powers.mul_(grad * scale[:, None]).view(-1).index_add_(0, flat, -grad * weights)
        return powers, None, None, None
