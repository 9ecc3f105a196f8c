"""All that training hands to inference."""

from dataclasses import dataclass

import torch
from torch import Tensor

from distrec.kernels.pattern import Pattern
from distrec.models.encoder import ACTIVATIONS, Encoder
from distrec.models.solver import InteractionSolver, RatingSolver


@dataclass(frozen=True, eq=False)
class Stack:
    """Several vectors of one row, end to end."""

    parts: list["Embedder"]

    def __call__(self, pattern: Pattern, vals: Tensor) -> Tensor:
        return torch.cat([part(pattern, vals) for part in self.parts], 1)


Embedder = Encoder | InteractionSolver | RatingSolver | Stack


@dataclass(frozen=True, eq=False)
class Scorer:
    """A pair's score is `mean + spread * activation(user vector · item vector)`.

    Biases are columns of the vectors. items: [items, K]. users: [users, K], or None where the
    vector is always made from the history.
    """

    items: Tensor
    users: Tensor | None
    from_history: Embedder
    from_text: Embedder | None = None  # the vector of an item that training never saw
    mean: float = 0.0
    spread: float = 1.0
    activation: str = "linear"
    reads: int = 0  # the last split of a stored history that makes the user's vector

    def output(self, dots: Tensor) -> Tensor:
        return self.mean + self.spread * ACTIVATIONS[self.activation](dots)
