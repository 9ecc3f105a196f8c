"""A group over torch's collectives: NCCL for a GPU's tensors, and gloo for the host's."""

import os
import pickle
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from distrec.parallel.group import Group

T = TypeVar("T")


def spare_gloo_threads() -> None:
    """Call this before a process group starts, so that its threads do not cut in when they wake.

    gloo's reader spins on a lock that its sender holds. If it has pushed the sender off their one
    core, a message waits for the end of a time slice, and a small sum takes 2 ms for 0.25.
    """
    if hasattr(os, "SCHED_BATCH"):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class TorchGroup(Group):
    def __init__(self, device: torch.device, timeout: timedelta | None = None) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        # What hosts tell each other must not wait in a GPU's queue.
        self.hosts = dist.new_group(None, timeout, "gloo") if device.type == "cuda" else None

    def start_sum(self, *tensors: Tensor) -> Callable[[], None]:
        if not tensors or self.size == 1:
            return lambda: None
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        work = dist.all_reduce(flat, group=self._among(flat), async_op=True)

        def finish() -> None:
            work.wait()
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view_as(tensor))

        return finish

    def exchange(self, x: Tensor, sent: Sequence[int], received: Sequence[int]) -> Tensor:
        if self.size == 1:
            return x
        arrived = x.new_empty(sum(received), *x.shape[1:])
        dist.all_to_all_single(arrived, x.contiguous(), list(received), list(sent), self._among(x))
        return arrived

    def deal(self, parts: Sequence[T]) -> list[T]:
        if self.size == 1:
            return list(parts)
        messages = [b"" if to == self.rank else pickle.dumps(x, 5) for to, x in enumerate(parts)]
        sent, ones = list(map(len, messages)), [1] * self.size
        received = self.exchange(torch.tensor(sent), ones, ones).tolist()
        joined = torch.from_numpy(np.frombuffer(bytearray().join(messages), np.uint8))
        arrived = self.exchange(joined, sent, received).split(received)
        return [pickle.loads(x.numpy().data) if len(x) else parts[self.rank] for x in arrived]

    def _among(self, tensor: Tensor) -> dist.ProcessGroup | None:
        return self.hosts if tensor.is_cpu else None
