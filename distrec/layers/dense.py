"""The small dense layers between the wide ones."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from distrec.kernels.dense import linear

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


def xavier(rows: int, columns: int) -> Tensor:
    return nn.init.xavier_uniform_(torch.empty(rows, columns))
