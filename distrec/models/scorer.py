"""What training hands to serving: a scorer of histories, and its usual form, a dot product."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property
from typing import Any, Protocol, Self, TypeVar, cast

import torch
import torch.nn.functional as F
from pydantic import ConfigDict, TypeAdapter
from torch import Tensor

from distrec.data.feedback import Feedback
from distrec.data.rows import Rows, Split
from distrec.kernels.dense import linear
from distrec.kernels.pattern import Pattern
from distrec.layers.batch import Batch
from distrec.layers.dense import ACTIVATIONS
from distrec.parallel.group import Group
from distrec.parallel.row_split import RowSplit
from distrec.parallel.shard import group_of, looked_up, marked_like, store

T = TypeVar("T")
Embedder = Callable[[Pattern, Tensor], Tensor]
"""Gives the vector of each sparse row."""


@dataclass(frozen=True, eq=False)
class Histories:
    """Some users' events, in the two forms that training's batches have. A row may be empty."""

    events: Rows
    feedback: Feedback
    device: torch.device
    stored: bool  # whether these are the run's own users as it has them, with -1 for a stranger
    whole: bool = True  # or else they have only this worker's items
    _earlier: dict[Split, "Histories"] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.events)

    @cached_property
    def ratings(self) -> Batch:
        """Each item once, with its rating or its confidence."""
        return Batch.of(self.feedback.ratings(self.events), self.device)

    @cached_property
    def sequences(self) -> Batch:
        """Every event, oldest first."""
        return Batch.of(self.feedback.sequences(self.events), self.device)

    def ratings_among(self, group: Group) -> Batch:
        """`ratings`, with only this worker's items."""
        if group.size == 1:
            return self.ratings
        own = self.events.where(group.owns(self.events.cols)) if self.whole else self.events
        return Batch.of(self.feedback.ratings(own), self.device, group)

    def up_to(self, split: Split) -> "Histories":
        if split not in self._earlier:
            self._earlier[split] = replace(self, events=self.events.up_to(split))
        return self._earlier[split]

    def blocks(self, size: int) -> list["Histories"]:
        return [replace(self, events=events) for events in self.events.chunks(size)]


class Scorer(Protocol):
    """Any `nn.Module` whose `forward` takes histories is one.

    One that has a `group` is sharded, and scores only this worker's items.
    """

    def __call__(self, histories: Histories) -> Tensor:
        """[users, items]: predicted ratings, or scores whose order ranks the items."""

    def state_dict(self) -> Mapping[str, Any]:
        """Tensors, numbers and text, which may be nested in lists, mappings and dataclasses."""


@dataclass(frozen=True, eq=False)
class DotProduct:
    """A pair's score is `mean + std * activation(user vector · item vector)`.

    Such scorers are blended in one product, and can be exported. Biases are columns of the
    vectors. items: [items, K]. users: [users, K], or None where a history always gives the vector.
    If `items` is a shard, so are `users` and the embedders' wide tables.
    """

    items: Tensor
    users: Tensor | None
    from_history: Embedder
    from_text: Embedder | None = None  # the vector of an item that training never saw
    mean: float = 0.0
    std: float = 1.0
    activation: str = "linear"

    @property
    def group(self) -> Group:
        return group_of(self.items)

    def __call__(self, histories: Histories) -> Tensor:
        return self.output(linear(self.user_vectors(histories), self.items))

    def user_vectors(self, histories: Histories) -> Tensor:
        split = RowSplit.even(self.group, len(histories))
        if self.users is not None and histories.stored:
            ids = torch.from_numpy(histories.events.ids).clamp(min=0).to(histories.device)
            return split.gathered(looked_up(self.users, ids, split))
        ratings = histories.ratings_among(self.group)
        return split.gathered(self.from_history(ratings.pattern, ratings.vals))

    def with_items(self, text: Rows, total: int) -> Self:
        """With `total` items, of which those of `text` get the vectors of their words, or 0."""
        group = self.group
        words = Batch.of(text.where(group.owns(text.cols)), self.items.device, group)
        extra = len(range(group.rank, total, group.size)) - len(self.items)
        items = F.pad(self.items, (0, 0, 0, extra))
        if self.from_text:
            store(items, words.ids, self.from_text(words.pattern, words.vals), words.pattern.split)
        else:
            items[words.ids[group.owns(words.ids)] // group.size] = 0
        return replace(self, items=marked_like(items, self.items))

    def output(self, dots: Tensor) -> Tensor:
        return self.mean + self.std * ACTIVATIONS[self.activation](dots)

    def state_dict(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def load(cls, settings: Any, state: Mapping[str, Any]) -> Self:
        """A model's `load_scorer`, in a subclass that gives its embedders their own types."""
        return restored(cls, state)


def restored(kind: type[T], state: Mapping[str, Any]) -> T:
    """Nested dataclasses from nested mappings, by their annotations."""
    return _adapter(cast(Any, kind)).validate_python([state])[0]


@cache
def _adapter(kind: Any) -> TypeAdapter:
    """Of a list, because pydantic takes no configuration for a bare dataclass."""
    return TypeAdapter(list[kind], config=ConfigDict(arbitrary_types_allowed=True))
