"""Rows on a device."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from distrec.data.rows import Rows
from distrec.kernels.pattern import Pattern

CPU = torch.device("cpu")


class Batch(NamedTuple):
    """ids: int32 [rows]. vals, times: [entries]. Times are int64 milliseconds since 1970."""

    ids: Tensor
    pattern: Pattern
    vals: Tensor
    times: Tensor | None = None  # in sequences and histories, where the data has them

    @classmethod
    def of(cls, rows: Rows, device: torch.device = CPU) -> Self:
        arrays = rows.ids, rows.indptr, rows.cols, rows.vals
        ids, indptr, cols, vals = (sent(torch.from_numpy(array), device) for array in arrays)
        times = rows.columns.get("times")
        timed = None if times is None else sent(torch.from_numpy(times), device)
        return cls(ids, Pattern(indptr, cols), vals, timed)


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, the copy runs while the host goes on to the next batch."""
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)
