"""How an autoencoder reads ratings, and how a trained one gives a user's vector."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from distrec.kernels.pattern import Full, Pattern
from distrec.models.encoder import Encoder, Inputs
from distrec.models.scorer import DotProduct
from distrec.models.solver import FOLD_IN_STEPS, conjugate_gradients
from distrec.parallel.shard import group_of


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
        row_bias = None
        if self.column_bias is not None:
            vals = vals - pattern.pick(self.column_bias)
            counts, sums = pattern.row_sums(torch.stack([marks, vals * marks]))
            row_bias = sums / (counts + self.row_shrink)
            vals = vals - pattern.broadcast(row_bias)
        elif self.row_scale:
            counts = pattern.row_sums(marks)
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
        group, sample = group_of(self.peers), self.trained[:: len(self.trained) // 50_000 + 1]
        peers = self.peers[sample[group.owns(sample)] // group.size].double().cpu()
        group.sum(centre := peers.sum(0) / len(sample))
        group.sum(scatter := (peers - centre).T @ (peers - centre) / max(len(sample) - 1, 1))
        variances, directions = group.once(lambda: tuple(torch.linalg.eigh(scatter)))
        basis = (directions * variances.clamp(min=0).sqrt()).to(self.vectors)
        return centre.to(basis), basis, self.vectors @ basis


@dataclass(frozen=True, eq=False)
class AutoencoderScorer(DotProduct):
    from_history: Encoder[RatingInputs] | RatingSolver
