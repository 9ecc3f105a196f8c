"""CPU workers on one node, which pass large tensors through shared memory."""

import tempfile
from itertools import cycle
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from distrec.distributed.group import TorchGroup

_SHARED_BYTES = range(1 << 14, 1 << 24)  # gloo is as quick below this, and needs no slot above it


def group_of(device: torch.device, node: str) -> TorchGroup:
    """A `NodeGroup` if every worker is a CPU worker on this node and sees worker 0's files."""
    if device.type != "cpu" or (size := dist.get_world_size()) == 1:
        return TorchGroup(device)
    with tempfile.NamedTemporaryFile(prefix="distrec-") as file:
        dist.broadcast_object_list(first := [node, file.name])
        dist.all_reduce(apart := torch.tensor([first[0] != node or not Path(first[1]).exists()]))
        if apart:
            return TorchGroup(device)
        length = 2 * size * _SHARED_BYTES.stop
        if dist.get_rank() == 0:
            Path(file.name).write_bytes(bytes(length))  # a full disk would else show as a crash
        dist.barrier()
        memory = torch.from_file(first[1], shared=True, size=length, dtype=torch.uint8)
        dist.barrier()
    return NodeGroup(memory.view(2, size, -1))


class NodeGroup(TorchGroup):
    """Gloo has only sockets, which cost a CPU step more than its wide layers do.

    Each worker has two slots and writes them in turn. When it comes back to one, everybody has
    passed the other's barrier, and so has finished reading the first.
    """

    def __init__(self, slots: Tensor) -> None:
        """slots: shared bytes [2, workers, any]."""
        super().__init__(slots.device)
        self._turns = cycle(slots)

    def _add_up(self, flat: Tensor) -> None:
        if flat.nbytes not in _SHARED_BYTES:
            super()._add_up(flat)
            return
        everyone = self._posted(flat)
        total, *others = everyone.tensor_split(self.size, 1)[self.rank]
        for other in others:
            total += other
        dist.barrier()
        flat.copy_(everyone[0])

    def _from_all(self, mine: Tensor) -> Tensor:
        shared = mine.nbytes in _SHARED_BYTES
        return self._posted(mine).clone() if shared else super()._from_all(mine)

    def _posted(self, mine: Tensor) -> Tensor:
        """Every worker's vector [workers, length], until the next call but one."""
        everyone = next(self._turns)[:, : mine.nbytes].view(mine.dtype)
        everyone[self.rank] = mine
        dist.barrier()
        return everyone
