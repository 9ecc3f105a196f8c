"""EASE in the eigenvectors of XᵀX.

With XᵀX = Q S Qᵀ and F = S / (S + λ), an item j that the user lacks scores
x Q F Q_jᵀ / (1 - Q_j F Q_jᵀ). Keeping the top eigenvectors bounds the cost for any catalogue.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from distrec.data.dataset import Manifest
from distrec.kernels.dense import matmul
from distrec.kernels.pattern import Pattern, added
from distrec.layers.batch import Batch
from distrec.layers.optimiser import Loss
from distrec.models.base import (
    Context,
    DatasetStatistics,
    MemoryEstimate,
    Model,
    Phase,
    Recipe,
)
from distrec.models.encoder import Encoder, Inputs
from distrec.models.registry import register
from distrec.models.scorer import DotProduct
from distrec.parallel.shard import Shard
from distrec.settings.job import ModelSettings
from distrec.settings.request import MemberRequest

EXACT_ITEMS = 5000
_GRAM_ROWS = 1 << 14  # that are in double precision at a time


class EASESettings(ModelSettings):
    rank: PositiveInt = 256
    """The eigenvectors of the item Gram matrix to keep. With all of them the model is exact."""
    l2: float = Field(500.0, gt=0)
    """The ridge penalty λ."""


@dataclass(frozen=True, eq=False)
class Presence:
    """1 for every entry, whatever its value."""

    def __call__(self, pattern: Pattern, vals: Tensor) -> Inputs:
        return Inputs(torch.ones_like(vals))


@dataclass(frozen=True, eq=False)
class EASEScorer(DotProduct):
    from_history: Encoder[Presence]


@register("ease")
class EASE(Model):
    """Each epoch is a step of subspace iteration: multiply by XᵀX, then orthonormalise."""

    Settings = EASESettings
    load_scorer = staticmethod(EASEScorer.load)
    sharded, sharded_state = True, ("basis",)
    basis: Tensor
    values: Tensor

    def __init__(self, settings: EASESettings, context: Context) -> None:
        super().__init__(settings, context)
        items = context.dataset.manifest.items
        rank = min(settings.rank, items)
        self.exact = rank == items
        start = context.own(torch.eye(items)) if self.exact else context.table(items, rank, 1.0)
        self.register_buffer("basis", start.detach())
        self.register_buffer("values", torch.zeros(rank))

    @staticmethod
    def recipes(data: DatasetStatistics, asked: MemberRequest) -> Iterator[Recipe]:
        rank = asked.model.get("rank", 2 * EXACT_ITEMS if data.items <= EXACT_ITEMS else 256)
        epochs = 2 if rank >= 2 * data.items else 5
        model = {"rank": rank, "l2": 3.0 * data.ratings / data.items}
        train = {
            "epochs": epochs,
            "put_back": 1 / epochs,
            "batch_size": 2048,
            "validate_every": epochs,
        }
        yield {"model": model, "train": train}

    @staticmethod
    def memory(settings: EASESettings, data: Manifest, batch_size: int) -> MemoryEstimate:
        basis = data.items * min(settings.rank, data.items)
        solve = min(settings.rank, data.items) ** 2  # on one worker, for the eigenvectors
        return MemoryEstimate(0, basis, 3 * basis, "model.rank", solve)

    def phases(self) -> Iterator[Phase]:
        product = torch.zeros_like(self.basis)

        def multiply(batch: Batch) -> list[Loss]:
            ones = torch.ones_like(batch.vals)
            self.group.sum(coordinates := batch.pattern.partial_times(ones, self.basis))
            added(product, batch.pattern.transposed_times(ones, coordinates))
            return []

        yield Phase("users", self.context.train.batch_size, multiply, resumable=False)
        if self.exact:  # the basis is square, so this is XᵀX in it
            values, rotation = self._eigenpairs(matmul(self.basis.T, product))
            self.basis, self.values = matmul(self.basis, rotation), values
            return
        # The product's singular vectors, from a Gram matrix that workers can sum.
        chunks = (chunk.double() for chunk in product.split(_GRAM_ROWS))
        squares, rotation = self._eigenpairs(cast(Tensor, sum(each.T @ each for each in chunks)))
        values = squares.clamp(min=0).sqrt()
        inverses = torch.where(values > 1e-6 * values.max(), 1 / values, 0)
        self.basis, self.values = matmul(product, (rotation * inverses).float()), values.float()

    def _eigenpairs(self, part: Tensor) -> list[Tensor]:
        """Of the sum of the workers' parts. One worker finds them, so that their signs agree."""
        self.group.sum(part)
        found = self.group.once(lambda: [each.cpu() for each in torch.linalg.eigh(part)])
        return [each.to(part.device) for each in found]

    def scorer(self) -> EASEScorer:
        values = self.values.clamp(min=0)
        filtered = self.basis * (values / (values + self.settings.l2))
        items = filtered / (1 - (filtered * self.basis).sum(1, keepdim=True)).clamp(min=1e-6)
        encoder = Encoder(Presence(), Shard.of(self.basis, self.group), None, [])
        return EASEScorer(Shard.of(items, self.group), None, encoder)
