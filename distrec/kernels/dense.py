"""Dense float32 products on the CPU through oneDNN.

Eager torch sends them to MKL, which runs at under half of this speed on AMD processors. This is the
operator that `torch.compile` would choose, without the time that compiling takes.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_WORTH_IT = 1 << 20  # multiplications


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`, for matrices."""
    if torch.compiler.is_compiling() or not _suits(x, weight):
        return F.linear(x, weight, bias)
    return _Linear.apply(x, weight, bias)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return linear(a, b.T)


def _suits(x: Tensor, weight: Tensor) -> bool:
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
