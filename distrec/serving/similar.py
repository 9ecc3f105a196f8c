"""The items most like an item: by the cosine of their vectors, averaged over the rankers."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from distrec.data.rows import Rows
from distrec.errors import DistrecError
from distrec.scoring.top import mask, top_items
from distrec.serving.lists import SCHEMA, Filters, Lister, Lists

if TYPE_CHECKING:
    from distrec.serving.recommender import Recommender


class UnknownItem(DistrecError):
    """An item that nothing was learned about."""


def similar_items(model: "Recommender", names: pa.Array, filters: Filters) -> pa.Table:
    numbers, size = model.item_ids.numbers(names), model.blend.block_rows
    for name, number in zip(names.to_pylist(), numbers.tolist(), strict=True):
        if number < 0 or not model.blend.rankable[number]:
            raise UnknownItem(f'The run knows nothing about item "{name}". Check the id.')
    vectors, lister, tables = model.item_directions, Lister(model, filters), [SCHEMA.empty_table()]
    for start in range(0, len(names), size):
        some = numbers[start : start + size]
        itself = Rows(some, np.arange(len(some) + 1), {"cols": some})
        scores = mask(vectors[some] @ vectors.T, lister.allowed, [itself])
        best = Lists(*top_items(scores, filters.n), popular=np.zeros(len(some), bool))
        tables.append(lister.table(names[start:], best))
    return pa.concat_tables(tables).rename_columns(["item", "similar", "rank", "score"])


def directions(model: "Recommender") -> Tensor:
    """[items, K], whose dot products are those cosines."""
    blend = model.blend
    ranking = [k for k in blend.rankers if k in blend.dot_products] or list(blend.dot_products)
    if not ranking:
        raise no_vectors(model, "similar")
    each_ones = (blend.dot_products[k].items for k in ranking)
    parts = [F.normalize(items - items[blend.rankable].mean(0)) for items in each_ones]
    return torch.cat(parts, 1) / len(parts) ** 0.5


def no_vectors(model: "Recommender", command: str) -> DistrecError:
    members = enumerate(model.run.manifest.members)
    names = ", ".join(name for at, name in members if at not in model.blend.dot_products)
    return DistrecError(f"{command} needs item vectors, and the scorer of {names} has none.")
