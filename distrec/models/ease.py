"""EASE: Steck's linear autoencoder with a zero diagonal, 2019, in the eigenvectors of XᵀX.

With XᵀX = Q S Qᵀ and F = S / (S + λ), an item j that the user lacks scores
x Q F Q_jᵀ / (1 - Q_j F Q_jᵀ). Keeping the top eigenvectors bounds the cost for any catalogue.
"""

from collections.abc import Iterator

import torch

from distrec.data.dataset import Manifest
from distrec.kernels.dense import linear
from distrec.kernels.pattern import added
from distrec.models.base import Context, Loss, Model, Needs, Phase, Shape
from distrec.models.batch import Batch
from distrec.models.encoder import Encoder, Presence
from distrec.models.scorer import Scorer
from distrec.settings.models import EASESettings
from distrec.settings.request import Request

_EXACT_ITEMS = 5000


class EASE(Model):
    """Each epoch is a step of subspace iteration: multiply by XᵀX, then orthonormalise."""

    basis: torch.Tensor
    values: torch.Tensor

    def __init__(self, settings: EASESettings, context: Context) -> None:
        super().__init__(settings, context)
        self.settings = settings
        items = context.dataset.manifest.items
        rank = min(settings.rank, items)
        self.register_buffer(
            "basis", torch.eye(items) if rank == items else torch.randn(items, rank)
        )
        self.register_buffer("values", torch.zeros(rank))

    @staticmethod
    def is_exact(shape: Shape) -> bool:
        return shape.items <= _EXACT_ITEMS

    @staticmethod
    def recipe(shape: Shape, asked: Request) -> Request:
        rank = asked["model"].get("rank", 2 * _EXACT_ITEMS if EASE.is_exact(shape) else 256)
        epochs = 2 if rank >= 2 * shape.items else 5
        model = {"rank": rank, "l2": 3.0 * shape.ratings / shape.items}
        train = {
            "epochs": epochs,
            "put_back": 1 / epochs,
            "batch_size": 2048,
            "validate_every": epochs,
        }
        return {"model": model, "train": train}

    @staticmethod
    def needs(settings: EASESettings, data: Manifest, batch_size: int) -> Needs:
        basis = data.items * min(settings.rank, data.items)
        return Needs({"users"}, 0, basis, 4 * basis, "model.rank")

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

    def scorer(self) -> Scorer:
        values = self.values.clamp(min=0)
        filtered = self.basis * (values / (values + self.settings.l2))
        items = filtered / (1 - (filtered * self.basis).sum(1, keepdim=True)).clamp(min=1e-6)
        return Scorer(items, None, Encoder(Presence(), self.basis, None, []))
