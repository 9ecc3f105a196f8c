"""Dense float32 products on the CPU through oneDNN.

Eager torch sends them to MKL, which runs at under half of this speed on AMD processors. This is the
operator that `torch.compile` would choose, without the time that compiling takes.
"""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_WORTH_IT = 1 << 20  # multiplications
_ROWS = 256  # of the usual batch, which oneDNN chooses its layout for


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for matrices."""
    return _Linear.apply(x, weight, bias) if _suits(x, weight) else F.linear(x, weight, bias)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return linear(a, b.T)


class Frozen:
    """`linear` with weights that no longer change, so that oneDNN lays them out only once."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def __call__(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        if not _suits(x, self.weight):
            return F.linear(x, self.weight, bias)
        return torch.ops.mkldnn._linear_pointwise(x, self._packed, bias, "none", [], "")

    @cached_property
    def _packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.detach().contiguous(), _ROWS)


def _suits(x: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling():
        return False
    large = len(x) * weight.numel() >= _WORTH_IT
    return large and x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if not weight.T.is_contiguous():
            weight = weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            matmul(grad, weight) if wanted[0] else None,
            matmul(grad.T, x) if wanted[1] else None,
            grad.sum(0) if wanted[2] else None,
        )
