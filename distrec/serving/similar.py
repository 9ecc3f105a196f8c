"""The items most like an item: by the cosine of their vectors, averaged over the rankers."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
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
    cosines, lister, tables = model.item_cosines, Lister(model, filters), [SCHEMA.empty_table()]
    for start in range(0, len(names), size):
        some = numbers[start : start + size]
        itself = Rows(some, np.arange(len(some) + 1), {"cols": some})
        scores = mask(cosines(some), lister.allowed, [itself])
        best = Lists(*top_items(scores, filters.n), popular=np.zeros(len(some), bool))
        tables.append(lister.table(names[start:], best))
    return pa.concat_tables(tables).rename_columns(["item", "similar", "rank", "score"])


def item_cosines(model: "Recommender") -> Callable[[NDArray], Tensor]:
    """A function from some items to their mean cosines with all items."""
    blend = model.blend
    able = blend.dot_products.keys() | blend.item_to_item.keys()
    if not (members := sorted(able & blend.rankers.keys() or able)):
        raise no_vectors(model, "similar")
    tables = (blend.dot_products[k].items for k in members if k in blend.dot_products)
    directions = [F.normalize(items - items[blend.rankable].mean(0)) for items in tables]

    def cosines(some: NDArray) -> Tensor:
        parts = [vectors[some] @ vectors.T for vectors in directions]
        parts += [each.cosines(some) for k, each in blend.item_to_item.items() if k in members]
        return torch.stack(parts).mean(0)

    return cosines


def no_vectors(model: "Recommender", command: str) -> DistrecError:
    able = model.blend.dot_products.keys() | model.blend.item_to_item.keys()
    names = ", ".join(name for at, name in enumerate(model.run.manifest.members) if at not in able)
    return DistrecError(f"{command} needs item vectors, and the scorer of {names} has none.")
