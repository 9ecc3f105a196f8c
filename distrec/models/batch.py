"""Rows on a device."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from distrec.data.rows import Rows
from distrec.kernels.pattern import Pattern

CPU = torch.device("cpu")


class Batch(NamedTuple):
    """ids: int32 [rows]. vals: [entries]."""

    ids: Tensor
    pattern: Pattern
    vals: Tensor

    @classmethod
    def of(cls, rows: Rows, device: torch.device = CPU) -> Self:
        ids, indptr, cols, vals = (
            torch.from_numpy(array).to(device, non_blocking=True)
            for array in (rows.ids, rows.indptr, rows.cols, rows.vals)
        )
        return cls(ids, Pattern(indptr, cols), vals)
