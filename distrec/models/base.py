"""What the training loop asks of a model, and what it gives one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from distrec.data.dataset import Dataset, Manifest, TableName
from distrec.data.feed import Feed
from distrec.data.rows import Split
from distrec.kernels.table import Table
from distrec.models.baseline import Baseline
from distrec.models.batch import Batch
from distrec.models.encoder import Encoder
from distrec.models.group import Group
from distrec.models.scorer import Scorer
from distrec.settings.job import Train
from distrec.settings.request import Request

_ENCODE_ROWS = 2048


class Shape(NamedTuple):
    """All that a recipe may know of the data. It counts what is in train."""

    users: int
    items: int
    ratings: int
    words: int
    implicit: bool
    memory: int  # the bytes that a worker may use

    @classmethod
    def of(cls, dataset: Dataset, memory: int) -> Self:
        users, items = (int((dataset.counts(s, Split.TRAIN) > 0).sum()) for s in ("users", "items"))
        data = dataset.manifest
        return cls(users, items, data.train, data.words, data.feedback == "implicit", memory)


@dataclass(frozen=True)
class Loss:
    """A worker's share of a loss. The step descends the sum of totals over the sum of counts."""

    total: Tensor
    count: Tensor | float


class Phase(NamedTuple):
    """One pass over a table. The loop updates the weights for each loss that `step` yields."""

    table: TableName
    batch_size: int
    step: Callable[[Batch], Iterable[Loss]]
    resumable: bool = True  # whether the state dict holds all that the steps so far have done
    # Whether the step heeds a pattern's padding, and runs the same kernels on the same weights
    # for any batch of one size, in every epoch. A CUDA graph can then stand in for it.
    replayable: bool = False


class Needs(NamedTuple):
    """The tables that a model reads, and about how many numbers it holds."""

    tables: set[TableName]
    stepped: int  # weights that the optimiser steps
    other: int  # the rest of the state
    working: int  # what a step or a scorer holds besides
    settings: str  # those that decide these numbers


class Treatment(NamedTuple):
    """How the optimiser treats a parameter, against the job's rate and weight decay."""

    rate: float = 1.0
    decay: float = 1.0
    l2: float = 0.0  # a penalty of the model's own
    temperature: float = 0.0  # above 0, steps are Langevin steps at this temperature


@dataclass
class Context:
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

    def encode_all(self, table: TableName, encoder: Encoder, width: int) -> Tensor:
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

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.context = context

    @staticmethod
    @abstractmethod
    def recipe(shape: Shape, asked: Request) -> Request:
        """Settings that suit the data, given those that the user asked for."""

    @staticmethod
    def ranks(asked: Request) -> bool | None:
        """Whether these model settings rank, or predict ratings. None if the data decides."""
        return True

    @staticmethod
    @abstractmethod
    def needs(settings: Any, data: Manifest, batch_size: int) -> Needs:
        """What training would take, known before anything is built."""

    @abstractmethod
    def phases(self) -> Iterator[Phase]:
        """An epoch. On resuming, the code before a phase runs again, so it must only read."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """The model as it stands. The scorer may share memory with the weights."""

    def treatment(self, name: str) -> Treatment | None:
        """None for a parameter that the optimiser leaves alone."""
        return Treatment(decay=0.0 if "bias" in name else 1.0)

    def wide_tables(self) -> dict[str, Table]:
        """The tables, by the name of their weights."""
        modules = self.named_modules()
        return {f"{name}.weight": each for name, each in modules if isinstance(each, Table)}


def xavier(rows: int, columns: int) -> Tensor:
    return nn.init.xavier_uniform_(torch.empty(rows, columns))


def rounded(value: float) -> float:
    """To two digits, so that a chosen setting reads well."""
    return float(f"{value:.2g}")
