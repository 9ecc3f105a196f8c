"""From a sparse row to a vector, by a trained network."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from distrec.kernels.pattern import Pattern
from distrec.layers.dense import Layer


class Inputs(NamedTuple):
    """A row's two inputs at each entry, and the row's bias."""

    vals: Tensor
    marks: Tensor | None = None
    row_bias: Tensor | None = None


In = TypeVar("In", bound=Callable[[Pattern, Tensor], Inputs])


@dataclass(frozen=True, eq=False)
class Encoder(Generic[In]):
    """A trained network, without noise. table, marks: [n, width]."""

    inputs: In
    table: Tensor
    marks: Tensor | None
    layers: list[Layer]
    biased: bool = False  # end each vector with the row's bias and a 1

    def __call__(self, pattern: Pattern, vals: Tensor) -> Tensor:
        inputs = self.inputs(pattern, vals)
        x = pattern.partial_times(inputs.vals, self.table)
        if self.marks is not None and inputs.marks is not None:
            x = x + pattern.partial_times(inputs.marks, self.marks)
        x = pattern.split.summed(x)
        for layer in self.layers:
            x = layer(x)
        if not self.biased:
            return x
        ones = torch.ones_like(x[:, :1])
        bias = 0 * ones if inputs.row_bias is None else pattern.split.mine(inputs.row_bias)[:, None]
        return torch.cat([x, bias, ones], 1)
