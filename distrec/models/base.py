"""What the training loop asks of a model, and what it gives one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from distrec.data.dataset import Dataset, Manifest, TableName
from distrec.data.feed import Feed, View
from distrec.data.rows import Split
from distrec.layers.batch import Batch
from distrec.layers.optimiser import Loss
from distrec.layers.optimiser_state import ParameterOptions
from distrec.models.baseline import Baseline
from distrec.models.scorer import Embedder, Scorer
from distrec.parallel.group import Group
from distrec.settings.job import ModelSettings, Train
from distrec.settings.request import MemberRequest

_ENCODE_ROWS = 2048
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
    """About how many numbers a model holds."""

    stepped: int = 0  # weights that the optimiser steps
    other: int = 0  # the rest of the state dict
    working: int = 0  # what a step or a scorer holds besides
    settings: str = "the model's size"  # those that decide these numbers


@dataclass
class Context:
    """What a model trains on, and where."""

    feed: Feed
    group: Group
    device: torch.device
    baseline: Baseline  # of train alone
    train: Train
    up_to: Split = Split.TRAIN  # the last split that may be learned from now

    @property
    def dataset(self) -> Dataset:
        return self.feed.dataset

    @property
    def precision(self) -> torch.dtype:
        """The dtype of dense products with a wide layer."""
        if self.train.precision != "auto":
            return getattr(torch, self.train.precision)
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native else torch.float32

    def encode_all(self, table: TableName, encoder: Embedder, width: int) -> Tensor:
        """The vector of every row of a table. Each worker encodes its share."""
        vectors = torch.zeros(self.dataset.table(table).rows, width, device=self.device)
        for rows in self.feed.scan(table, self.up_to):
            for chunk in rows.chunks(_ENCODE_ROWS):
                batch = Batch.of(chunk, self.device)
                vectors[batch.ids] = encoder(batch.pattern, batch.vals)
        self.group.sum(vectors)
        return vectors


class Model(nn.Module, ABC):
    """Everything that a model learns is in its state dict, and is the same on every worker."""

    Settings: ClassVar[type[ModelSettings]] = ModelSettings

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings, self.context = settings, context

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

    @staticmethod
    def reads_item_rows(settings: Any) -> bool:
        """Whether a phase's view is `items`, whose rows are then made before training starts."""
        return False

    def parameter_options(self, name: str) -> ParameterOptions | None:
        """None for a parameter that the optimiser leaves alone."""
        return ParameterOptions(decay=0.0 if "bias" in name else 1.0)


def rounded(value: float) -> float:
    """To two digits, so that a chosen setting reads well."""
    return float(f"{value:.2g}")
