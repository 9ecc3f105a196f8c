"""What the training loop asks of a model, and what it gives one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from distrec.data.dataset import Dataset, Manifest, TableName
from distrec.data.feed import Feed, View
from distrec.data.rows import Split
from distrec.layers.batch import Batch
from distrec.layers.noise import random_table
from distrec.layers.optimiser import Loss
from distrec.layers.optimiser_state import ParameterOptions
from distrec.models.baseline import Baseline
from distrec.models.scorer import Embedder, Scorer
from distrec.parallel.group import Group
from distrec.parallel.shard import Shard, store
from distrec.settings.job import ModelSettings, Train
from distrec.settings.request import MemberRequest

_ENCODE_ROWS = 2048
_FEW_ITEMS = 5000
Recipe = dict[str, dict[str, Any]]
"""Values for some `model` and `train` settings."""


class DatasetStatistics(NamedTuple):
    """All that a recipe may know of the data. It counts what is in train."""

    users: int
    items: int
    ratings: int
    words: int
    implicit: bool

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        users, items = (int((dataset.counts(s, Split.TRAIN) > 0).sum()) for s in ("users", "items"))
        data = dataset.manifest
        return cls(users, items, data.train, data.words, data.feedback == "implicit")

    @property
    def is_large(self) -> bool:
        """Whether the catalogue has too many items for a dense item × item matrix."""
        return self.items > _FEW_ITEMS


class Phase(NamedTuple):
    """One pass over a view's rows. The weights are updated for each loss that `step` yields."""

    view: View
    batch_size: int
    step: Callable[[Batch], Iterable[Loss]]
    resumable: bool = True  # whether the state dict holds all that the steps so far have done
    # Whether a CUDA graph can stand in for the step. For that it must heed a pattern's padding,
    # and run the same kernels on the same weights for any batch of one size, in every epoch.
    replayable: bool = False


class MemoryEstimate(NamedTuple):
    """About how many numbers a model holds. Workers share out all but the copied ones."""

    stepped: int = 0  # wide weights that the optimiser steps
    other: int = 0  # the rest of the state dict
    working: int = 0  # what a step or a scorer holds besides
    settings: str = "the model's size"  # those that decide these numbers
    copied: int = 0  # the weights between the wide layers


@dataclass
class Context:
    """What a model trains on, and where."""

    feed: Feed
    group: Group
    device: torch.device
    baseline: Baseline  # of train alone
    train: Train
    up_to: Split = Split.TRAIN  # the last split that may be learned from now
    # The ranking metric that a scorer reaches for each validation user. The loop supplies it.
    merits: Callable[[Scorer], NDArray] = field(init=False, repr=False)

    @property
    def dataset(self) -> Dataset:
        return self.feed.dataset

    @property
    def precision(self) -> torch.dtype:
        """The dtype of dense products with a wide layer, and of vectors that a step sends."""
        if self.train.precision != "auto":
            return getattr(torch, self.train.precision)
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native else torch.float32

    def table(self, rows: int, width: int, std: float | None = None) -> Shard:
        """This worker's shard of a wide layer's first weights, by default on Xavier's scale."""
        return random_table(rows, width, self.group, std)

    def own(self, table: Tensor) -> Shard:
        """This worker's shard of a table that is small enough to make whole, on the device."""
        return Shard.of(self.group.own(table).to(self.device).contiguous(), self.group)

    def encode_all(self, table: TableName, encoder: Embedder, width: int) -> Shard:
        """This worker's shard of the vectors of a table's rows."""
        own = range(self.group.rank, self.dataset.table(table).rows, self.group.size)
        vectors = torch.zeros(len(own), width, device=self.device)
        for rows in self.feed.columns(table, self.up_to):
            for chunk in rows.chunks(_ENCODE_ROWS):
                batch = Batch.of(chunk, self.device, self.group)
                store(vectors, batch.ids, encoder(batch.pattern, batch.vals), batch.pattern.split)
        return Shard.of(vectors, self.group)


class Model(nn.Module, ABC):
    """Everything that a model learns is in its state dict.

    Among workers, each has its own rows of every `SparseLinear` and a copy of the rest.
    """

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    # Whether steps take this worker's columns of every row, and the scorer is made of shards.
    # Otherwise they take some whole rows, whose entries the wide layers send to their owners.
    sharded: ClassVar[bool] = False

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings, self.context, self.group = settings, context, context.group

    @abstractmethod
    def phases(self) -> Iterator[Phase]:
        """An epoch. On resuming, the code before a phase runs again, so it must only read."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """The model as it stands. The scorer may share memory with the weights."""

    @staticmethod
    @abstractmethod
    def load_scorer(settings: Any, state: Mapping[str, Any]) -> Scorer:
        """The scorer that gave this state dict."""

    @staticmethod
    def recipes(data: DatasetStatistics, asked: MemberRequest) -> Iterator[Recipe]:
        """Settings that suit the data, the best first. The first that fits in memory is taken."""
        yield {}

    @staticmethod
    def ranks(asked: Mapping[str, Any]) -> bool | None:
        """Whether these model settings rank, or predict ratings. None if the data decides."""
        return True

    @staticmethod
    def memory(settings: Any, data: Manifest, batch_size: int) -> MemoryEstimate:
        """What training would take, known before anything is built."""
        return MemoryEstimate()

    def chosen_settings(self) -> ModelSettings:
        """The settings, with the values of any that the model chose on validation."""
        return self.settings

    def parameter_options(self, name: str) -> ParameterOptions | None:
        """None for a parameter that the optimiser leaves alone."""
        return ParameterOptions(decay=0.0 if "bias" in name else 1.0)


def rounded(value: float) -> float:
    """To two digits, so that a chosen setting reads well."""
    return float(f"{value:.2g}")
