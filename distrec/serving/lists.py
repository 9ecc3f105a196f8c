"""Each user's best items, under filters."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from distrec.data.reading.ids import Ids, distinct
from distrec.data.reading.later import LaterReader
from distrec.data.regroup import sorted_events
from distrec.errors import DistrecError
from distrec.serving.attributes import Attributes, Condition, conditions
from distrec.serving.audience import Audience
from distrec.serving.reasons import REASONS, reasons

if TYPE_CHECKING:
    from distrec.serving.recommender import Recommender

_COLD = "user(s) have no ratings that the run can use, and get popular items."
SCHEMA = pa.schema(
    {"user": pa.string(), "item": pa.string(), "rank": pa.int32(), "score": pa.float32()}
)
REASON_COLUMNS = [f"reason_{number + 1}" for number in range(REASONS)]


@dataclass(frozen=True)
class Filters:
    """What may be recommended, already read, so that it can travel to other machines."""

    n: int = 10
    keep_seen: bool = False
    only: pa.Array | None = None
    never: pa.Array | None = None
    never_pairs: pa.Table | None = None
    items: pa.Table | None = None  # rank just these, the new ones by their text
    where: tuple[Condition, ...] = ()
    catalogue: pa.Table | None = None  # fresh columns for `where`
    reasons: bool = False

    def __post_init__(self) -> None:
        if self.n < 1:
            raise DistrecError(f"A list cannot have {self.n} items. Ask for 1 or more.")
        if self.catalogue is not None and not self.where:
            raise DistrecError("--catalogue has the columns that --where tests. Give a --where.")

    @property
    def schema(self) -> pa.Schema:
        """That of the lists."""
        return pa.schema(
            [*SCHEMA, *((name, pa.string()) for name in REASON_COLUMNS * self.reasons)]
        )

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
        where: Any = None,
        catalogue: Any = None,
        reasons: bool = False,
    ) -> "Filters":
        return cls(
            n,
            keep_seen,
            None if only is None else reader.item_ids(only, "--only"),
            None if never is None else reader.item_ids(never, "--never"),
            None if never_pairs is None else reader.banned_pairs(never_pairs),
            None if items is None else reader.catalogue(items),
            conditions(where),
            None if catalogue is None else reader.attributes(catalogue),
            reasons,
        )


class Lists(NamedTuple):
    """Items by their numbers, which are -1 where a list or its reasons run out."""

    items: NDArray[np.integer]  # [users, n]
    scores: NDArray[np.float32]
    popular: NDArray[np.bool_]  # [users]: whether nothing else could be offered
    reasons: NDArray[np.int64] | None = None  # [users, n, REASONS]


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
        if filters.where:
            attributes = model.attributes
            if filters.items is not None or filters.catalogue is not None:
                files = model.items, filters.items, filters.catalogue
                attributes = Attributes(self.ids.names, *files)
            self.allowed = self.allowed & torch.from_numpy(attributes.passing(filters.where))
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
        best = self.best(audience)
        notes[_COLD] += int(best.popular.sum())
        return self.table(audience.names, best)

    def best(self, audience: Audience) -> Lists:
        blend, histories = self.blend, audience.histories
        excluded = [] if self.filters.keep_seen else [audience.seen]
        if self.banned:
            who, rows = self.banned
            excluded.append(rows.take(who.numbers(audience.names) % len(rows)))
        items, scores = blend.best(histories, self.filters.n, self.allowed, excluded)
        why = reasons(blend, histories, items) if self.filters.reasons else None
        return Lists(items, scores, ~blend.known(histories).numpy(), why)

    def table(self, names: pa.Array, lists: Lists) -> pa.Table:
        at = rows, ranks = np.nonzero(lists.items >= 0)
        ids = self.ids.names
        columns = [names.take(rows), ids.take(lists.items[at]), ranks + 1, lists.scores[at]]
        if lists.reasons is not None:
            columns += [ids.take(pa.array(each, mask=each < 0)) for each in lists.reasons[at].T]
        return pa.table(columns, schema=self.filters.schema)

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
        self.blend = self.blend.with_items(replace(bags, ids=numbers[untrained]), len(self.ids))
        self.allowed = self._among(items["id"])
