"""From a sparse row to a vector by least squares, given the other side's vectors.

Callers change basis so that the part of the system that all rows share is the identity.
What is left costs only a row's own entries, and conjugate gradients finish it in a few steps.
"""

import torch
from torch import Tensor

from distrec.kernels.pattern import Pattern, sampled_dots

FOLD_IN_STEPS = 60


def conjugate_gradients(
    pattern: Pattern, weights: Tensor, vectors: Tensor, target: Tensor, x: Tensor, steps: int
) -> Tensor:
    """For each row, improve x towards the solution of (I + Σ weight · v vᵀ) x = target.

    The sum is over the row's entries. weights: [entries]. vectors: [n, K]. target, x: [rows, K].
    """

    def apply(direction: Tensor) -> Tensor:
        return pattern.project(weights, direction, vectors).add_(direction)

    def dots(a: Tensor, b: Tensor) -> Tensor:
        return sampled_dots(each, each, a, b)[:, None]

    each = torch.arange(len(x), dtype=torch.int32, device=x.device)
    tiny = 1e-12 * dots(target, target) + 1e-30  # a row that has converged stands still
    residual = target - apply(x)
    x, direction, size = x.clone(), residual.clone(), dots(residual, residual)
    for _ in range(steps):
        image = apply(direction)
        stride = size / (dots(direction, image) + tiny)
        x.addcmul_(stride, direction)
        residual.addcmul_(stride, image, value=-1)
        before, size = size, dots(residual, residual)
        torch.addcmul(residual, size / (before + tiny), direction, out=direction)
    return x
