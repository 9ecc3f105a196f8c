"""Rows on a device."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from distrec.data.rows import Rows
from distrec.kernels.pattern import Pattern
from distrec.layers.noise import Noise
from distrec.parallel.group import ALONE, Group
from distrec.parallel.row_split import RowSplit

CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Batch:
    """ids: int32 [rows]. vals, times: [entries]. Times are int64 milliseconds since 1970."""

    ids: Tensor
    pattern: Pattern
    vals: Tensor
    times: Tensor | None = None  # in sequences and histories, where the data has them
    key: Tensor | int = 0  # of the noise

    @classmethod
    def of(
        cls,
        rows: Rows,
        device: torch.device = CPU,
        group: Group = ALONE,
        precision: torch.dtype = torch.float32,
        key: int = 0,
    ) -> Self:
        """Among the workers of a `group`, the rows must have only this worker's columns."""
        arrays = rows.ids, rows.indptr, rows.cols // group.size, rows.vals
        ids, indptr, cols, vals = (sent(torch.from_numpy(array), device) for array in arrays)
        times = rows.columns.get("times")
        timed = None if times is None else sent(torch.from_numpy(times), device)
        split = RowSplit.even(group, len(rows), precision)
        return cls(ids, Pattern(indptr, cols, split=split), vals, timed, key)

    @cached_property
    def noise(self) -> Noise:
        return Noise(self.key, self.ids, self.pattern.split)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the copy runs while the host goes on to the next batch."""
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
