"""Each item as a ridge regression on its nearest items, with settings chosen on validation.

The Gram matrix is G = Xᵀ D⁻ᵃ X, for the users' counts D. Its diagonal gets a ridge, and the
term by which Steck (2020) stands in for dropout: G_ii · p / (1 - p).
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from scipy.sparse import csr_array, vstack
from torch import Tensor

from distrec.data.dataset import Manifest
from distrec.data.rows import Rows
from distrec.layers.batch import Batch
from distrec.layers.optimiser import Loss
from distrec.models.base import (
    Context,
    DatasetStatistics,
    MemoryEstimate,
    Model,
    Phase,
    Recipe,
    rounded,
)
from distrec.models.choosing import climb
from distrec.models.registry import register
from distrec.models.slim.regression import Regressions
from distrec.models.slim.scorer import ItemWeights
from distrec.parallel.shard import Shard
from distrec.settings.job import ModelSettings
from distrec.settings.request import MemberRequest

# The candidates, each list with its likeliest in the middle.
_RIDGES = (0.5, 1.5, 4.0, 11.0, 30.0)  # times the mean of G's diagonal
_POPULARITIES = (-0.4, -0.3, -0.2, -0.1, 0.0, 0.1, 0.2, 0.3, 0.4)
_MOST_WEIGHTS = 1 << 25  # in a default model


class SLIMSettings(ModelSettings):
    neighbours: PositiveInt = 128
    """The items that each item is predicted from."""
    ridge: float | None = Field(None, gt=0)
    """The ridge penalty λ. With none, validation chooses it."""
    popularity: float | None = Field(None, ge=-2, le=2)
    """Multiply an item's scores by its count to this power. With none, validation chooses it."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Penalise the weights as dropping this share of the inputs would."""
    user_weight: float = Field(0.3, ge=0, le=2)
    """A user counts as their number of items to minus this power."""
    samples: PositiveInt = 128
    """The users of an item from whom its overlap with other neighbours is estimated."""
    longest: PositiveInt = 2048
    """Of a longer history, this many random items are learned from."""


@register("slim")
class SLIM(Model):
    """An epoch solves every item afresh. The first does so for several ridges, and keeps one."""

    Settings = SLIMSettings
    settings: SLIMSettings
    load_scorer = staticmethod(ItemWeights.load)
    sharded, sharded_state = True, ("neighbours", "weights")
    neighbours: Tensor
    weights: Tensor
    chosen: Tensor  # the ridge, which is 0 until then, and the power of popularity

    def __init__(self, settings: SLIMSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.items = context.dataset.manifest.items
        shape = len(self.group.own(np.arange(self.items))), min(settings.neighbours, self.items)
        self.register_buffer("neighbours", torch.zeros(shape, dtype=torch.int32))
        self.register_buffer("weights", torch.zeros(shape))
        self.register_buffer("chosen", torch.zeros(2, dtype=torch.float64))

    @staticmethod
    def recipes(data: DatasetStatistics, asked: MemberRequest) -> Iterator[Recipe]:
        epochs = asked.train.get("epochs", 1 if asked.train.get("put_back") == 0 else 2)
        train = {"epochs": epochs, "put_back": 1 / max(epochs, 2), "batch_size": 8192}
        samples = 128 if data.ratings < 50 * data.items else 512
        for neighbours in (128, 64, 32, 16):
            if neighbours * data.items <= _MOST_WEIGHTS or neighbours <= 32:
                yield {"model": {"neighbours": neighbours, "samples": samples}, "train": train}

    @staticmethod
    def memory(settings: SLIMSettings, data: Manifest, batch_size: int) -> MemoryEstimate:
        weights = data.items * min(settings.neighbours, data.items)
        candidates = weights * (1 if settings.ridge else len(_RIDGES))
        interactions = 3 * data.train // 2  # by user and by item, in units of a stepped weight
        return MemoryEstimate(0, 2 * weights, candidates, "model.neighbours", interactions)

    def chosen_settings(self) -> SLIMSettings:
        ridge, popularity = self.chosen.tolist()
        return self.settings.model_copy(update={"ridge": ridge, "popularity": popularity})

    def phases(self) -> Iterator[Phase]:
        settings = self.chosen_settings() if self.chosen[0] else self.settings
        had = self._interactions()
        regressions = Regressions(had, had, settings.samples)
        squares = regressions.squares
        typical = squares[squares > 0].mean()
        ridges = [settings.ridge] if settings.ridge else [rounded(r * typical) for r in _RIDGES]
        penalties = np.add.outer(ridges, squares * settings.dropout / (1 - settings.dropout))
        neighbours = np.zeros(self.neighbours.shape, np.int32)
        weights = np.zeros((len(ridges), *neighbours.shape), np.float32)

        def solve(batch: Batch) -> list[Loss]:
            own = np.sort(batch.ids[self.group.owns(batch.ids)].cpu().numpy())
            at, width = own // self.group.size, neighbours.shape[1]
            neighbours[at], weights[:, at] = regressions.solve(own, own, width, penalties)
            return []

        yield Phase("items", self.context.train.batch_size, solve, resumable=False)
        self.neighbours.copy_(torch.from_numpy(neighbours))
        counts = self.group.own(np.maximum(regressions.counts, 1))
        self._keep_best(dict(zip(ridges, weights, strict=True)), counts, settings.popularity)

    def scorer(self) -> ItemWeights:
        own = Shard.of(self.neighbours, self.group), Shard.of(self.weights, self.group)
        return ItemWeights(*own, self.items)

    def _interactions(self) -> csr_array:
        """D^(-a/2) X, with its rows in a random order. Every worker has the whole of it."""
        context, settings = self.context, self.settings
        mine = [(r.ids, _pattern(r, self.items)) for r in context.feed.scan("users", context.up_to)]
        ids, parts = zip(*(part for each in self.group.gather(mine) for part in each), strict=True)
        rng = np.random.default_rng(context.train.seed)
        had = vstack(parts, "csr")[rng.permutation(np.argsort(np.concatenate(ids)))]
        counts = np.diff(had.indptr)
        scales = np.maximum(counts, 1).astype(np.float32) ** (-settings.user_weight / 2)
        had.data = np.repeat(scales, counts)
        for user in np.flatnonzero(counts > settings.longest):
            row = had.data[had.indptr[user] : had.indptr[user + 1]]
            row[rng.permutation(len(row))[settings.longest :]] = 0
        had.eliminate_zeros()
        return had

    def _keep_best(
        self, solved: dict[float, NDArray], counts: NDArray, popularity: float | None
    ) -> None:
        def adopt(ridge: float, power: float) -> None:
            emphasis = counts[:, None].astype(np.float32) ** power
            self.weights.copy_(torch.from_numpy(solved[ridge] * emphasis))
            self.chosen.copy_(torch.tensor([ridge, power], dtype=torch.float64))

        @cache
        def merits(ridge: float, power: float) -> NDArray:
            adopt(ridge, power)
            return self.context.merits(self.scorer())

        powers = list(_POPULARITIES) if popularity is None else [popularity]
        ridge = climb(list(solved), lambda each: merits(each, powers[len(powers) // 2]))
        adopt(ridge, climb(powers, lambda each: merits(ridge, each)))


def _pattern(rows: Rows, items: int) -> csr_array:
    marks = np.ones(len(rows.cols), bool)
    return csr_array((marks, rows.cols, rows.indptr.astype(np.int32)), (len(rows), items))
