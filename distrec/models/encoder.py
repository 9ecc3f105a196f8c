"""From a sparse row to a vector: how values become inputs, and a trained network on them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from distrec.kernels.dense import linear
from distrec.kernels.pattern import Full, Pattern

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "selu": F.selu,
    "elu": F.elu,
    "lrelu": F.leaky_relu,
    "relu": F.relu,
    "relu6": F.relu6,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "swish": F.silu,
    "linear": lambda x: x,
    "unit": partial(F.normalize, dim=1),
}


def dropout(x: Tensor, share: float) -> Tensor:
    """As torch's, which on a CPU takes three times as long to draw its mask."""
    return x * (torch.rand_like(x).ge_(share) / (1 - share)) if share else x


class Inputs(NamedTuple):
    """A row's two inputs at each entry, and the row's bias."""

    vals: Tensor
    marks: Tensor | None = None
    row_bias: Tensor | None = None


@dataclass(frozen=True, eq=False)
class RatingInputs:
    """Standardise ratings, take off biases, and scale each row by its length."""

    mean: float = 0.0
    spread: float = 1.0
    column_bias: Tensor | None = None  # in units of `spread`
    row_shrink: float = 0.0
    row_scale: float = 0.0

    def __call__(self, pattern: Pattern, vals: Tensor) -> Inputs:
        return self.visible(pattern, self.standardised(vals), torch.ones_like(vals))

    def standardised(self, vals: Tensor) -> Tensor:
        return (vals - self.mean) / self.spread

    def visible(self, pattern: Pattern | Full, vals: Tensor, marks: Tensor) -> Inputs:
        """The inputs that show only the standardised values whose mark is not 0."""
        counts, row_bias = pattern.row_sums(marks), None
        if self.column_bias is not None:
            vals = vals - pattern.pick(self.column_bias)
            row_bias = pattern.row_sums(vals * marks) / (counts + self.row_shrink)
            vals = vals - pattern.spread(row_bias)
        if self.row_scale:
            marks = marks * pattern.spread(self.row_scale * (counts + 1).rsqrt())
        return Inputs(vals * marks, marks, row_bias)


@dataclass(frozen=True, eq=False)
class Presence:
    """1 for every entry, whatever its value."""

    def __call__(self, pattern: Pattern, vals: Tensor) -> Inputs:
        return Inputs(torch.ones_like(vals))


@dataclass(frozen=True, eq=False)
class WordInputs:
    """Word counts as unit-length tf-idf or, with no `idf`, over the row's largest count."""

    idf: Tensor | None

    def __call__(self, pattern: Pattern, vals: Tensor) -> Inputs:
        if self.idf is None:
            rows = pattern.rows.long()
            largest = vals.new_zeros(len(pattern)).scatter_reduce_(0, rows, vals, "amax")
            return Inputs(vals / pattern.spread(largest))
        vals = (1 + vals.log()) * pattern.pick(self.idf)
        return Inputs(vals * pattern.spread(pattern.row_sums(vals**2).rsqrt()))


@dataclass(frozen=True, eq=False)
class Layer:
    """`activation(x @ weight.T + bias)`. Either tensor may be absent."""

    weight: Tensor | None
    bias: Tensor | None
    activation: str

    def __call__(self, x: Tensor) -> Tensor:
        if self.weight is not None:
            x = linear(x, self.weight, self.bias)
        elif self.bias is not None:
            x = x + self.bias
        return ACTIVATIONS[self.activation](x)


@dataclass(frozen=True, eq=False)
class Encoder:
    """A trained network, without noise. table, marks: [n, width]."""

    inputs: RatingInputs | Presence | WordInputs
    table: Tensor
    marks: Tensor | None
    layers: list[Layer]
    biased: bool = False  # end each vector with the row's bias and a 1

    def __call__(self, pattern: Pattern, vals: Tensor) -> Tensor:
        inputs = self.inputs(pattern, vals)
        x = pattern.times(inputs.vals, self.table)
        if self.marks is not None and inputs.marks is not None:
            x = x + pattern.times(inputs.marks, self.marks)
        for layer in self.layers:
            x = layer(x)
        if not self.biased:
            return x
        ones = torch.ones_like(x[:, :1])
        bias = 0 * ones if inputs.row_bias is None else inputs.row_bias[:, None]
        return torch.cat([x, bias, ones], 1)
