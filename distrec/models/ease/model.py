"""EASE in the eigenvectors of XᵀX.

With XᵀX = Q S Qᵀ and F = S / (S + λ), an item j that the user lacks scores
x Q F Q_jᵀ / (1 - Q_j F Q_jᵀ). Keeping the top eigenvectors bounds the cost for any catalogue.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from distrec.data.dataset import Manifest
from distrec.kernels.dense import linear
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
from distrec.settings.job import ModelSettings
from distrec.settings.request import MemberRequest

EXACT_ITEMS = 5000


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
    basis: Tensor
    values: Tensor

    def __init__(self, settings: EASESettings, context: Context) -> None:
        super().__init__(settings, context)
        items = context.dataset.manifest.items
        rank = min(settings.rank, items)
        self.register_buffer(
            "basis", torch.eye(items) if rank == items else torch.randn(items, rank)
        )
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
        return MemoryEstimate(0, basis, 4 * basis, "model.rank")

    def phases(self) -> Iterator[Phase]:
        product = torch.zeros_like(self.basis)

        def multiply(batch: Batch) -> list[Loss]:
            ones = torch.ones_like(batch.vals)
            coordinates = batch.pattern.times(ones, self.basis)
            added(product, batch.pattern.transposed_times(ones, coordinates))
            return []

        yield Phase("users", self.context.train.batch_size, multiply, resumable=False)
        self.context.group.sum(product)
        if product.shape[0] == product.shape[1]:
            self.values, self.basis = torch.linalg.eigh(linear(product, self.basis))
        else:
            self.basis, self.values, _ = torch.linalg.svd(product, full_matrices=False)
        self.basis = self.basis.contiguous()

    def scorer(self) -> EASEScorer:
        values = self.values.clamp(min=0)
        filtered = self.basis * (values / (values + self.settings.l2))
        items = filtered / (1 - (filtered * self.basis).sum(1, keepdim=True)).clamp(min=1e-6)
        return EASEScorer(items, None, Encoder(Presence(), self.basis, None, []))
