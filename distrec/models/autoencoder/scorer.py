"""How an autoencoder reads ratings, and how a trained one gives a user's vector."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from distrec.kernels.pattern import Full, Pattern
from distrec.models.encoder import Encoder, Inputs
from distrec.models.scorer import DotProduct
from distrec.models.solver import FOLD_IN_STEPS, conjugate_gradients


@dataclass(frozen=True, eq=False)
class RatingInputs:
    """Standardise ratings, take off biases, and scale each row by its length."""

    mean: float = 0.0
    std: float = 1.0
    column_bias: Tensor | None = None  # in units of `std`
    row_shrink: float = 0.0
    row_scale: float = 0.0

    def __call__(self, pattern: Pattern, vals: Tensor) -> Inputs:
        return self.visible(pattern, self.standardised(vals), torch.ones_like(vals))

    def standardised(self, vals: Tensor) -> Tensor:
        return (vals - self.mean) / self.std

    def visible(self, pattern: Pattern | Full, vals: Tensor, marks: Tensor) -> Inputs:
        """The inputs that show only the standardised values whose mark is not 0."""
        counts, row_bias = pattern.row_sums(marks), None
        if self.column_bias is not None:
            vals = vals - pattern.pick(self.column_bias)
            row_bias = pattern.row_sums(vals * marks) / (counts + self.row_shrink)
            vals = vals - pattern.broadcast(row_bias)
        if self.row_scale:
            marks = marks * pattern.broadcast(self.row_scale * (counts + 1).rsqrt())
        return Inputs(vals * marks, marks, row_bias)


@dataclass(frozen=True, eq=False)
class RatingSolver:
    """The likeliest vector of a new user, with the trained users' vectors as a Gaussian prior."""

    vectors: Tensor  # of items
    peers: Tensor  # of users
    trained: Tensor  # the users who had ratings
    mean: float
    std: float
    noise: float  # the variance of a standardised rating around its prediction

    def __call__(self, pattern: Pattern, vals: Tensor) -> Tensor:
        centre, basis, whitened = self._basis
        residuals = (vals - self.mean) / self.std - pattern.pick(self.vectors @ centre)
        weights = torch.full_like(vals, 1 / self.noise)
        target = pattern.times(weights * residuals, whitened)
        start = torch.zeros_like(target)
        x = conjugate_gradients(pattern, weights, whitened, target, start, FOLD_IN_STEPS)
        return centre + x @ basis.T

    @cached_property
    def _basis(self) -> tuple[Tensor, Tensor, Tensor]:
        peers = self.peers[self.trained[:: len(self.trained) // 50_000 + 1]].double()
        variances, directions = torch.linalg.eigh(peers.T.cov())
        basis = (directions * variances.clamp(min=0).sqrt()).float()
        return peers.mean(0).float(), basis, self.vectors @ basis


@dataclass(frozen=True, eq=False)
class AutoencoderScorer(DotProduct):
    from_history: Encoder[RatingInputs] | RatingSolver
