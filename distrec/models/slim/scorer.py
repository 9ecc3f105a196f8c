"""Scores from a sparse item × item matrix."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from distrec.kernels import ridge
from distrec.models.scorer import Histories, restored
from distrec.parallel.group import Group
from distrec.parallel.shard import group_of


@dataclass(frozen=True, eq=False)
class ItemWeights:
    """An item scores the sum of its weights for those of its neighbours that a user has.

    neighbours, weights: [own items, K].
    """

    neighbours: Tensor
    weights: Tensor
    items: int

    @property
    def group(self) -> Group:
        return group_of(self.weights)

    def __call__(self, histories: Histories) -> Tensor:
        had = histories.feedback.ratings(histories.events)
        scores = torch.zeros(len(had), len(self.weights))
        rows = had.indptr, had.cols, np.ones(len(had.cols), np.float32)
        ridge.add_products(rows, self._by_input, scores.numpy())
        return scores.to(histories.device)

    def for_export(self, items: Tensor) -> Tensor:
        had = torch.zeros(self.items).index_fill(0, items, 1)
        present = had.index_select(0, self.neighbours.flatten()).view_as(self.weights)
        return (present * self.weights).sum(1)[None]

    def cosines(self, items: NDArray) -> Tensor:
        """Between the items' rows of weights."""
        rows, columns = self._directions
        return torch.from_numpy((rows[items] @ columns).toarray())

    def state_dict(self) -> dict[str, Any]:
        return {"neighbours": self.neighbours, "weights": self.weights, "items": self.items}

    @classmethod
    def load(cls, settings: Any, state: Mapping[str, Any]) -> Self:
        return restored(cls, state)

    def _matrix(self) -> csr_array:
        neighbours, weights = self.neighbours.cpu().numpy(), self.weights.cpu().numpy()
        used = weights != 0
        starts = np.append(0, used.sum(1).cumsum())
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)  # or scipy widens both
        return csr_array((weights[used], neighbours[used], starts), (len(weights), self.items))

    @cached_property
    def _by_input(self) -> ridge.Matrix:
        return ridge.matrix(self._matrix().T.tocsr())

    @cached_property
    def _directions(self) -> tuple[csr_array, csr_array]:
        """Unit rows, and their transpose. An item counts in its own row as its best neighbour."""
        rows = self._matrix() + diags_array(self.weights.amax(1).cpu().numpy())
        rows = diags_array(np.maximum(rows.power(2).sum(1), 1e-30) ** -0.5) @ rows
        return rows.tocsr(), rows.T.tocsr()
