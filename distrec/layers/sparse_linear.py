"""The wide layer: a weight matrix with a row for each item, user or word."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distrec.kernels import backend
from distrec.kernels.backend import Gradient
from distrec.kernels.dense import linear, matmul
from distrec.kernels.pattern import Full, Pattern, sampled_dots
from distrec.layers.noise import numbers
from distrec.layers.routing import Route, routed
from distrec.parallel.group import Group
from distrec.parallel.row_split import RowSplit, exchanged
from distrec.parallel.shard import Shard, group_of, own_rows


class SparseLinear(nn.Module):
    """Weights [n, width], read in ways whose cost follows the batch and not n.

    Among workers, each holds its own rows of the weights. `embed`, `score`, `score_all`, `take`
    and `whole` give what they would give to one process, as long as every worker makes the same
    calls. The methods named `own` exchange nothing: they number rows as the shard does, and their
    vectors are those of every worker's rows.

    Backward never fills `weight.grad`. It records small factors in `sparse` and `dense`, which
    the optimiser sums and applies in one pass.
    """

    sharded_state = ("weight",)

    def __init__(self, weight: Tensor, axis: str, precision: torch.dtype = torch.float32) -> None:
        """`weight` is whole, or already this worker's shard."""
        super().__init__()
        self.weight, self.group = nn.Parameter(weight.detach()), group_of(weight)
        self.rows = sum(self.group.gather(len(weight)))
        self.axis = axis  # what a row stands for: users, items or words
        self.precision = precision  # of the products that involve every row
        self.sparse: list[Gradient] = []
        self.dense: list[tuple[Tensor, Tensor]] = []  # the gradient is Σ left.T @ right
        # An optimiser that defers work on idle rows is told here which rows are about to be
        # read: these sorted ones, or with None all of them.
        self.before_read: Callable[[Tensor | None], None] = lambda rows: None

    def distribute(self, group: Group) -> None:
        """Keep only this worker's rows."""
        self.weight.data, self.group = own_rows(self.shard(), group).detach(), group

    def embed(self, pattern: Pattern, vals: Tensor) -> Tensor:
        """The sparse input layer: values at a pattern [rows, n] to [rows, width]."""
        if pattern.split.group.size != self.group.size:
            pattern, route = routed(pattern, self.group)
            vals = route.out(vals)
        return pattern.split.summed(self.own_embed(pattern, vals))

    def score(self, pattern: Pattern, hidden: Tensor) -> Tensor:
        """The sampled output layer: hidden [rows, width] to a value for each entry."""
        if pattern.split.group.size != self.group.size:
            pattern, route = routed(pattern, self.group)
            return route.back(self.score(pattern, hidden))
        return self.own_score(pattern, pattern.split.gathered(hidden))

    def score_all(self, hidden: Tensor) -> Tensor:
        """The dense output layer: hidden [rows, width] to [rows, n]."""
        if (size := self.group.size) == 1:
            return self.own_score(Full(), hidden)
        split, most = RowSplit(self.group, self.group.gather(len(hidden))), -(-self.rows // size)
        own = F.pad(self.own_score(Full(), split.gathered(hidden)), (0, most - len(self.weight)))
        parts = exchanged(own, self.group, split.counts, [len(hidden)] * size)
        return parts.view(size, len(hidden), most).permute(1, 2, 0).flatten(1)[:, : self.rows]

    def take(self, rows: Tensor) -> Tensor:
        """The weights of the int32 `rows`."""
        if self.group.size == 1:
            return self.own_take(rows)
        route = Route(rows, self.group)
        return route.back(self.own_take(route.cols))

    def whole(self) -> Tensor:
        """All the weights. Among workers that is a copy on each."""
        alone = self.group.size == 1
        return self.own() if alone else self.take(numbers(self.rows, self.weight.device))

    def shard(self) -> Shard:
        return Shard.of(self.own(), self.group)

    def own(self) -> Tensor:
        """This worker's weights, with every row up to date."""
        self.before_read(None)
        return self.weight

    def own_embed(self, pattern: Pattern | Full, vals: Tensor) -> Tensor:
        if isinstance(pattern, Full):
            return _Dense.apply(self.own(), self, vals, False)
        self.before_read(pattern.by_column.cols)
        return _Embed.apply(self.weight, self, pattern, vals)

    def own_score(self, pattern: Pattern | Full, hidden: Tensor) -> Tensor:
        if isinstance(pattern, Full):
            return _Dense.apply(self.own(), self, hidden, True)
        self.before_read(pattern.by_column.cols)
        return _Score.apply(self.weight, self, pattern, hidden)

    def own_take(self, rows: Tensor) -> Tensor:
        order = backend.backend_for(rows).sort_order(rows)
        self.before_read(rows[order])
        return _Take.apply(self.weight, self, rows, order)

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
        return pattern.partial_times(vals, weight)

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
        return sampled_dots(pattern.rows, pattern.cols, hidden, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layer, pattern, hidden = ctx.held
        layer.sparse.append(pattern.transposed_times(grad, hidden))
        wanted = ctx.needs_input_grad[3]
        return None, None, None, pattern.partial_times(grad, layer.weight) if wanted else None


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, layer: SparseLinear, rows: Tensor, order: Tensor
    ) -> Tensor:
        ctx.held = layer, rows, order
        return weight.index_select(0, rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        layer, rows, order = ctx.held
        ones = grad.new_ones(len(rows))
        layer.sparse.append(Gradient(rows[order], order.int(), ones, grad.contiguous()))
        return None, None, None, None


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
