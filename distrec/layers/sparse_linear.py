"""The wide layer: a weight matrix with a row for each item, user or word."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from distrec.kernels.backend import Gradient
from distrec.kernels.dense import linear, matmul
from distrec.kernels.pattern import Full, Pattern, row_by_row


class SparseLinear(nn.Module):
    """Weights [n, width], read in ways whose cost follows the batch and not n.

    Backward never fills `weight.grad`. It records small factors in `sparse` and `dense`, which
    the optimiser sums and applies in one pass.
    """

    def __init__(self, weight: Tensor, axis: str, precision: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.axis = axis  # what a row stands for: users, items or words
        self.precision = precision  # of the products that involve every row
        self.sparse: list[Gradient] = []
        self.dense: list[tuple[Tensor, Tensor]] = []  # the gradient is Σ left.T @ right
        # An optimiser that defers work on idle rows is told here which rows are about to be
        # read: these sorted ones, or with None all of them.
        self.before_read: Callable[[Tensor | None], None] = lambda rows: None

    def embed(self, pattern: Pattern | Full, vals: Tensor) -> Tensor:
        """The sparse input layer: values at a pattern [rows, n] to [rows, width]."""
        if isinstance(pattern, Full):
            return _Dense.apply(self.whole(), self, vals, False)
        self.before_read(pattern.by_column.cols)
        return _Embed.apply(self.weight, self, pattern, vals)

    def score(self, pattern: Pattern | Full, hidden: Tensor) -> Tensor:
        """The sampled output layer: hidden [rows, width] to a value for each entry."""
        if isinstance(pattern, Full):
            return _Dense.apply(self.whole(), self, hidden, True)
        self.before_read(pattern.by_column.cols)
        return _Score.apply(self.weight, self, pattern, hidden)

    def score_all(self, hidden: Tensor) -> Tensor:
        """The dense output layer: hidden [rows, width] to [rows, n]."""
        return self.score(Full(), hidden)

    def take(self, rows: Tensor) -> Tensor:
        """The weights of the sorted int32 `rows`."""
        self.before_read(rows)
        return _Take.apply(self.weight, self, rows)

    def whole(self) -> Tensor:
        """The weights, with every row up to date."""
        self.before_read(None)
        return self.weight

    def rounded(self) -> Tensor:
        """The weights in `precision`, until they next change."""
        weight = self.weight.detach()
        return weight if self.precision == weight.dtype else self._rounded.copy_(weight)

    def dense_gradient(self, left: Tensor, right: Tensor) -> Tensor:
        """`left.T @ right` in float32, until the next call."""
        if self.precision == self.weight.dtype:
            return matmul(left.T, right)
        return self._product.copy_(torch.mm(left.T, right, out=self._rounded))

    # These are kept, because fresh memory of their size costs more than filling it.
    @cached_property
    def _rounded(self) -> Tensor:
        return torch.empty_like(self.weight, dtype=self.precision)

    @cached_property
    def _product(self) -> Tensor:
        return torch.empty_like(self.weight)


def wide_layers(model: nn.Module) -> dict[str, SparseLinear]:
    """A model's wide layers, by the name of their weights."""
    modules = model.named_modules()
    return {f"{name}.weight": each for name, each in modules if isinstance(each, SparseLinear)}


class _Embed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, layer: SparseLinear, pattern: Pattern, vals: Tensor
    ) -> Tensor:
        ctx.held = layer, pattern, vals
        return pattern.times(vals, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        layer, pattern, vals = ctx.held
        layer.sparse.append(pattern.transposed_times(vals, grad))
        return None, None, None, None


class _Score(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, layer: SparseLinear, pattern: Pattern, hidden: Tensor
    ) -> Tensor:
        ctx.held = layer, pattern, hidden.detach()
        return pattern.sample(hidden, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layer, pattern, hidden = ctx.held
        layer.sparse.append(pattern.transposed_times(grad, hidden))
        hidden_grad = pattern.times(grad, layer.weight) if ctx.needs_input_grad[3] else None
        return None, None, None, hidden_grad


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, layer: SparseLinear, rows: Tensor) -> Tensor:
        ctx.held = layer, rows
        return weight.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        layer, rows = ctx.held
        layer.sparse.append(row_by_row(grad, rows))
        return None, None, None


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, layer: SparseLinear, x: Tensor, outward: bool) -> Tensor:
        x, weight = x.detach().to(layer.precision), layer.rounded()
        matrix = weight.T if outward else weight
        ctx.held = layer, x, matrix, outward
        return matmul(x, matrix).float()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layer, x, matrix, outward = ctx.held
        grad = grad.to(layer.precision)
        layer.dense.append((grad, x) if outward else (x, grad))
        return None, None, linear(grad, matrix).float() if ctx.needs_input_grad[2] else None, None
