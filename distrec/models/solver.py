"""From a sparse row to a vector by least squares, given the other side's vectors.

Both solvers change basis so that the part of the system that all rows share is the identity.
What is left costs only a row's own entries, and conjugate gradients finish it in a few steps.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from distrec.kernels.dense import linear, matmul
from distrec.kernels.pattern import Pattern, sampled_dots
from distrec.models.encoder import Encoder

_FOLD_IN_STEPS = 60


def conjugate_gradients(
    pattern: Pattern, weights: Tensor, vectors: Tensor, target: Tensor, x: Tensor, steps: int
) -> Tensor:
    """For each row, improve x towards the solution of (I + Σ weight · v vᵀ) x = target.

    The sum is over the row's entries. weights: [entries]. vectors: [n, K]. target, x: [rows, K].
    """

    def apply(direction: Tensor) -> Tensor:
        return pattern.project(weights, direction, vectors).add_(direction)

    def dots(a: Tensor, b: Tensor) -> Tensor:
        return sampled_dots(each, each, a, b)[:, None]

    each = torch.arange(len(x), dtype=torch.int32, device=x.device)
    tiny = 1e-12 * dots(target, target) + 1e-30  # a row that has converged stands still
    residual = target - apply(x)
    x, direction, size = x.clone(), residual.clone(), dots(residual, residual)
    for _ in range(steps):
        image = apply(direction)
        stride = size / (dots(direction, image) + tiny)
        x.addcmul_(stride, direction)
        residual.addcmul_(stride, image, value=-1)
        before, size = size, dots(residual, residual)
        torch.addcmul(residual, size / (before + tiny), direction, out=direction)
    return x


@dataclass(frozen=True, eq=False)
class InteractionSolver:
    """Weighted matrix factorisation's update: x ← (V C Vᵀ + λI)⁻¹ (V C r + λ · prior).

    C is `confidence` times the value at a row's entries, and `background` elsewhere.
    """

    vectors: Tensor
    confidence: float
    background: float
    precision: float
    prior: Encoder | None = None  # gives the prior mean of a new row

    def __call__(self, pattern: Pattern, vals: Tensor) -> Tensor:
        zeros = vals.new_zeros(len(pattern), self.vectors.shape[1])
        prior = self.prior(pattern, vals) if self.prior else None
        return self.solve(pattern, vals, prior, zeros, _FOLD_IN_STEPS)

    def solve(
        self,
        pattern: Pattern,
        vals: Tensor,
        prior: Tensor | None,
        start: Tensor,
        steps: int,
        temperature: float = 0.0,
    ) -> Tensor:
        """At a temperature above 0, draw from the Gaussian around the solution."""
        root, basis, whitened = self._basis
        confidence = self.confidence * vals
        weights = (confidence - self.background).clamp(min=0)
        if temperature:
            # Noise with the system's matrix as its covariance gives x that matrix's inverse.
            confidence = confidence + (temperature * weights).sqrt() * torch.randn_like(weights)
        target = pattern.times(confidence, whitened)
        if temperature:
            target += temperature**0.5 * torch.randn_like(target)
        if prior is not None:
            target.add_(matmul(prior, basis), alpha=self.precision)
        x = conjugate_gradients(pattern, weights, whitened, target, matmul(start, root), steps)
        return linear(x, basis)

    def objective(
        self, pattern: Pattern, vals: Tensor, prior: Tensor | None, x: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The sum over rows that `solve` minimises, and its gradient."""
        confidence, scores = self.confidence * vals, pattern.sample(x, self.vectors)
        everywhere = self.background * matmul(x, self._gram)
        gap = x if prior is None else x - prior
        at_entries = confidence * (1 - scores) ** 2 - self.background * scores**2
        value = at_entries.sum() + (x * everywhere).sum() + self.precision * gap.square().sum()
        slopes = confidence * (scores - 1) - self.background * scores
        return value / 2, pattern.times(slopes, self.vectors) + everywhere + self.precision * gap

    @cached_property
    def _gram(self) -> Tensor:
        return matmul(self.vectors.T, self.vectors)

    @cached_property
    def _basis(self) -> tuple[Tensor, Tensor, Tensor]:
        """L, L⁻ᵀ and the vectors in that basis, where L Lᵀ = b VᵀV + λI."""
        identity = torch.eye(self.vectors.shape[1], dtype=torch.float64, device=self.vectors.device)
        gram = self._gram.double()
        root, _ = torch.linalg.cholesky_ex(self.background * gram + self.precision * identity)
        basis = torch.linalg.solve_triangular(root, identity, upper=False).T.float()
        return root.float(), basis, matmul(self.vectors, basis)


@dataclass(frozen=True, eq=False)
class RatingSolver:
    """The likeliest vector of a new user, with the trained users' vectors as a Gaussian prior."""

    vectors: Tensor  # of items
    peers: Tensor  # of users
    trained: Tensor  # the users who had ratings
    mean: float
    spread: float
    noise: float  # the variance of a standardised rating around its prediction

    def __call__(self, pattern: Pattern, vals: Tensor) -> Tensor:
        centre, basis, whitened = self._basis
        residuals = (vals - self.mean) / self.spread - pattern.pick(self.vectors @ centre)
        weights = torch.full_like(vals, 1 / self.noise)
        target = pattern.times(weights * residuals, whitened)
        start = torch.zeros_like(target)
        x = conjugate_gradients(pattern, weights, whitened, target, start, _FOLD_IN_STEPS)
        return centre + x @ basis.T

    @cached_property
    def _basis(self) -> tuple[Tensor, Tensor, Tensor]:
        peers = self.peers[self.trained[:: len(self.trained) // 50_000 + 1]].double()
        variances, directions = torch.linalg.eigh(peers.T.cov())
        basis = (directions * variances.clamp(min=0).sqrt()).float()
        return peers.mean(0).float(), basis, self.vectors @ basis
