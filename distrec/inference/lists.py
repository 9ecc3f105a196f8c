"""Each user's best items, under filters, and the items that are most like an item."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from distrec.data.reading.ids import Ids, distinct
from distrec.data.reading.later import LaterReader
from distrec.data.regroup import by_pair
from distrec.data.rows import Rows
from distrec.errors import DistrecError
from distrec.inference.served import Audience, Served
from distrec.inference.top import mask, top_items
from distrec.models.batch import Batch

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
    def __init__(self, served: Served, filters: Filters) -> None:
        self.filters, self.ensemble = filters, served.ensemble
        self.ids, self.allowed = served.item_ids, served.rankable
        if filters.items is not None:
            self._add_items(served, filters.items)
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
                Rows.from_entries(by_pair(known), 0, len(who.dictionary) + 1),
            )

    def lists(self, audience: Audience, counts: Counter[str]) -> pa.Table:
        """Counts the users who could only be given popular items."""
        counts["cold users"] += int((~audience.users.known).sum())
        excluded = [] if self.filters.keep_seen else [audience.seen]
        if self.banned:
            who, rows = self.banned
            excluded.append(rows.take(who.numbers(audience.names) % len(rows)))
        items, scores = self.ensemble.best(audience.users, self.filters.n, self.allowed, excluded)
        return _table(audience.names, self.ids, items, scores)

    def _among(self, names: pa.Array) -> torch.Tensor:
        numbers = self.ids.numbers(names)
        return torch.zeros(len(self.ids), dtype=torch.bool).index_fill_(
            0, torch.tensor(numbers[numbers >= 0]).long(), True
        )

    def _add_items(self, served: Served, items: pa.Table) -> None:
        from distrec.data.text import count_words

        if not any(scorer.from_text for scorer in self.ensemble.scorers):
            raise DistrecError(
                f"{served.run.folder} has no model of item text. "
                "Train on implicit feedback with --items to rank new items."
            )
        new = items.filter(self.ids.numbers(items["id"]) < 0)["id"].combine_chunks()
        self.ids = Ids(pa.concat_arrays([self.ids.names, new.cast(self.ids.names.type)]))
        trained = F.pad(self.allowed, (0, len(new)))
        numbers = self.ids.numbers(items["id"])
        untrained = ~trained.numpy()[numbers]
        bags = count_words(items["text"].filter(untrained).to_pylist(), served.dataset.vocabulary)
        batch = Batch.of(replace(bags, ids=numbers[untrained]))
        self.ensemble = self.ensemble.with_items(batch, len(self.ids))
        self.allowed = self._among(items["id"])


def similar_items(served: Served, names: pa.Array, n: int) -> pa.Table:
    """By the cosine of item vectors, averaged over the members that rank."""
    numbers, n = served.item_ids.numbers(names), Filters(n).n
    for name, number in zip(names.to_pylist(), numbers.tolist(), strict=True):
        if number < 0 or not served.rankable[number]:
            raise DistrecError(f'The run knows nothing about item "{name}". Check the id.')
    ensemble, parts = served.ensemble, []
    for scorer, weight in zip(ensemble.scorers, ensemble.weights.ranking, strict=True):
        if weight or not any(ensemble.weights.ranking):
            parts.append(F.normalize(scorer.items - scorer.items[served.rankable].mean(0)))
    vectors, tables = torch.cat(parts, 1) / len(parts) ** 0.5, []
    for start in range(0, len(names), ensemble.block_rows):
        some = numbers[start : start + ensemble.block_rows]
        itself = Rows(some, np.arange(len(some) + 1), {"cols": some})
        scores = mask(vectors[some] @ vectors.T, served.rankable, [itself])
        tables.append(_table(names[start:], served.item_ids, *top_items(scores, n)))
    table = pa.concat_tables([SCHEMA.empty_table(), *tables])
    return table.rename_columns(["item", "similar", "rank", "score"])


def _table(names: pa.Array, ids: Ids, items: NDArray, scores: NDArray) -> pa.Table:
    rows, ranks = np.nonzero(items >= 0)
    columns = names.take(rows), ids.names.take(items[rows, ranks]), ranks + 1, scores[rows, ranks]
    return pa.table(list(columns), schema=SCHEMA)
