"""How CIDL gives the vector of a user from their history, and of an item from its words."""

from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

import torch
from torch import Tensor

from distrec.kernels.dense import linear, matmul
from distrec.kernels.pattern import Pattern
from distrec.layers.noise import Noise, normal
from distrec.models.encoder import Encoder, Inputs
from distrec.models.scorer import DotProduct, Embedder
from distrec.models.solver import FOLD_IN_STEPS, conjugate_gradients
from distrec.parallel.shard import group_of

E = TypeVar("E", bound=Embedder)


@dataclass(frozen=True, eq=False)
class WordInputs:
    """Word counts as unit-length tf-idf or, with no `idf`, over the row's largest count."""

    idf: Tensor | None

    def __call__(self, pattern: Pattern, vals: Tensor) -> Inputs:
        if self.idf is None:
            return Inputs(vals / pattern.broadcast(pattern.row_maxima(vals)))
        vals = (1 + vals.log()) * pattern.pick(self.idf)
        return Inputs(vals * pattern.broadcast(pattern.row_sums(vals**2).rsqrt()))


@dataclass(frozen=True, eq=False)
class InteractionSolver:
    """Weighted matrix factorisation's update: x ← (V C Vᵀ + λI)⁻¹ (V C r + λ · prior).

    C is `confidence` times the value at a row's entries, and `background` elsewhere.
    """

    vectors: Tensor
    confidence: float
    background: float
    precision: float
    prior: Encoder[WordInputs] | None = None  # gives the prior mean of a new row

    def __call__(self, pattern: Pattern, vals: Tensor) -> Tensor:
        zeros = pattern.split.mine(vals.new_zeros(len(pattern), self.vectors.shape[1]))
        prior = self.prior(pattern, vals) if self.prior else None
        return self.solve(pattern, vals, prior, zeros, FOLD_IN_STEPS)

    def solve(
        self,
        pattern: Pattern,
        vals: Tensor,
        prior: Tensor | None,
        start: Tensor,
        steps: int,
        temperature: float = 0.0,
        noise: Noise | None = None,
    ) -> Tensor:
        """At a temperature above 0, draw from the Gaussian around the solution."""
        root, basis, whitened = self._basis
        confidence = self.confidence * vals
        weights = (confidence - self.background).clamp(min=0)
        if temperature and noise:
            # Noise with the system's matrix as its covariance gives x that matrix's inverse.
            drawn = normal(noise.for_entries(pattern, vals))
            confidence = confidence + (temperature * weights).sqrt() * drawn
        target = pattern.times(confidence, whitened)
        if temperature and noise:
            target += temperature**0.5 * normal(noise.for_vectors(target))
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
        group_of(self.vectors).sum(gram := matmul(self.vectors.T, self.vectors))
        return gram

    @cached_property
    def _basis(self) -> tuple[Tensor, Tensor, Tensor]:
        """L, L⁻ᵀ and the vectors in that basis, where L Lᵀ = b VᵀV + λI."""
        identity = torch.eye(self.vectors.shape[1], dtype=torch.float64, device=self.vectors.device)
        gram = self._gram.double()
        root, _ = torch.linalg.cholesky_ex(self.background * gram + self.precision * identity)
        basis = torch.linalg.solve_triangular(root, identity, upper=False).T.float()
        return root.float(), basis, matmul(self.vectors, basis)


@dataclass(frozen=True, eq=False)
class Stack(Generic[E]):
    """Several vectors of one row, end to end."""

    parts: list[E]

    def __call__(self, pattern: Pattern, vals: Tensor) -> Tensor:
        return torch.cat([part(pattern, vals) for part in self.parts], 1)


@dataclass(frozen=True, eq=False)
class CIDLScorer(DotProduct):
    from_history: InteractionSolver | Stack[InteractionSolver]
    from_text: Encoder[WordInputs] | Stack[Encoder[WordInputs]] | None = None
