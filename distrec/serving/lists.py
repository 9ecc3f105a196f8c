"""Each user's best items, under filters, and the items that are most like an item."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from distrec.data.reading.ids import Ids, distinct
from distrec.data.reading.later import LaterReader
from distrec.data.regroup import sorted_events
from distrec.data.rows import Rows
from distrec.errors import DistrecError
from distrec.layers.batch import Batch
from distrec.scoring.top import mask, top_items
from distrec.serving.audience import Audience

if TYPE_CHECKING:
    from distrec.serving.recommender import Recommender

_COLD = "user(s) have no ratings that the run can use, and get popular items."
SCHEMA = pa.schema(
    {"user": pa.string(), "item": pa.string(), "rank": pa.int32(), "score": pa.float32()}
)


@dataclass(frozen=True)
class Filters:
    """What may be recommended, already read, so that it can travel to other machines."""

    n: int = 10
    keep_seen: bool = False
    only: pa.Array | None = None
    never: pa.Array | None = None
    never_pairs: pa.Table | None = None
    items: pa.Table | None = None  # rank just these, the new ones by their text

    def __post_init__(self) -> None:
        if self.n < 1:
            raise DistrecError(f"A list cannot have {self.n} items. Ask for 1 or more.")

    @classmethod
    def read(
        cls,
        reader: LaterReader,
        n: int,
        keep_seen: bool = False,
        only: Any = None,
        never: Any = None,
        never_pairs: Any = None,
        items: Any = None,
    ) -> "Filters":
        return cls(
            n,
            keep_seen,
            None if only is None else reader.item_ids(only, "--only"),
            None if never is None else reader.item_ids(never, "--never"),
            None if never_pairs is None else reader.banned_pairs(never_pairs),
            None if items is None else reader.catalogue(items),
        )


class Lister:
    def __init__(self, model: "Recommender", filters: Filters) -> None:
        self.filters, self.blend = filters, model.blend
        self.ids, self.allowed = model.item_ids, model.blend.rankable
        if filters.items is not None:
            self._add_items(model, filters.items)
        if filters.only is not None:
            self.allowed = self.allowed & self._among(filters.only)
        if filters.never is not None:
            self.allowed = self.allowed & ~self._among(filters.never)
        if not self.allowed.any():
            raise DistrecError("The filters leave no item that this run can recommend.")
        self.banned = None
        if filters.never_pairs is not None and len(filters.never_pairs):
            who = distinct(filters.never_pairs["user"])
            entries = {
                "rows": who.indices.to_numpy(),
                "cols": self.ids.numbers(filters.never_pairs["item"]),
            }
            known = {name: column[entries["cols"] >= 0] for name, column in entries.items()}
            # The extra row, which is empty, is the one that -1 picks.
            self.banned = (
                Ids(who.dictionary),
                sorted_events(known, 0, len(who.dictionary) + 1),
            )

    def lists(self, audience: Audience, notes: Counter[str]) -> pa.Table:
        """Counts the users who could only be given popular items."""
        notes[_COLD] += int((~self.blend.known(audience.histories)).sum())
        excluded = [] if self.filters.keep_seen else [audience.seen]
        if self.banned:
            who, rows = self.banned
            excluded.append(rows.take(who.numbers(audience.names) % len(rows)))
        items, scores = self.blend.best(audience.histories, self.filters.n, self.allowed, excluded)
        return _table(audience.names, self.ids, items, scores)

    def _among(self, names: pa.Array) -> torch.Tensor:
        numbers = self.ids.numbers(names)
        return torch.zeros(len(self.ids), dtype=torch.bool).index_fill_(
            0, torch.tensor(numbers[numbers >= 0]).long(), True
        )

    def _add_items(self, model: "Recommender", items: pa.Table) -> None:
        from distrec.data.text import count_words

        if not any(scorer.from_text for scorer in self.blend.dot_products.values()):
            raise DistrecError(
                f"{model.run.folder} has no model of item text. "
                "Train on implicit feedback with --items to rank new items."
            )
        new = items.filter(self.ids.numbers(items["id"]) < 0)["id"].combine_chunks()
        self.ids = Ids(pa.concat_arrays([self.ids.names, new.cast(self.ids.names.type)]))
        trained = F.pad(self.allowed, (0, len(new)))
        numbers = self.ids.numbers(items["id"])
        untrained = ~trained.numpy()[numbers]
        bags = count_words(
            items["text"].filter(untrained).to_pylist(), model.blend.dataset.vocabulary
        )
        batch = Batch.of(replace(bags, ids=numbers[untrained]))
        self.blend = self.blend.with_items(batch, len(self.ids))
        self.allowed = self._among(items["id"])


def similar_items(model: "Recommender", names: pa.Array, n: int) -> pa.Table:
    """By the cosine of item vectors, averaged over the members that rank."""
    numbers, n = model.item_ids.numbers(names), Filters(n).n
    for name, number in zip(names.to_pylist(), numbers.tolist(), strict=True):
        if number < 0 or not model.blend.rankable[number]:
            raise DistrecError(f'The run knows nothing about item "{name}". Check the id.')
    blend = model.blend
    ranking = [k for k in blend.rankers if k in blend.dot_products] or list(blend.dot_products)
    if not ranking:
        raise no_vectors(model, "similar")
    each_ones = (blend.dot_products[k].items for k in ranking)
    parts = [F.normalize(items - items[blend.rankable].mean(0)) for items in each_ones]
    vectors, tables = torch.cat(parts, 1) / len(parts) ** 0.5, []
    for start in range(0, len(names), blend.block_rows):
        some = numbers[start : start + blend.block_rows]
        itself = Rows(some, np.arange(len(some) + 1), {"cols": some})
        scores = mask(vectors[some] @ vectors.T, model.blend.rankable, [itself])
        tables.append(_table(names[start:], model.item_ids, *top_items(scores, n)))
    table = pa.concat_tables([SCHEMA.empty_table(), *tables])
    return table.rename_columns(["item", "similar", "rank", "score"])


def no_vectors(model: "Recommender", command: str) -> DistrecError:
    members = enumerate(model.run.manifest.members)
    names = ", ".join(name for at, name in members if at not in model.blend.dot_products)
    return DistrecError(f"{command} needs item vectors, and the scorer of {names} has none.")


def _table(names: pa.Array, ids: Ids, items: NDArray, scores: NDArray) -> pa.Table:
    rows, ranks = np.nonzero(items >= 0)
    columns = names.take(rows), ids.names.take(items[rows, ranks]), ranks + 1, scores[rows, ranks]
    return pa.table(list(columns), schema=SCHEMA)
