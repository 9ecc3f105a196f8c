"""CPU workers on one node, which pass tensors through shared memory."""

import os
import tempfile
from itertools import cycle
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor

from distrec.parallel.torch_group import TorchGroup

_SLOT_BYTES = 1 << 24  # a longer message goes through gloo


def group_of(device: torch.device, node: str) -> TorchGroup:
    """A `NodeGroup` if every worker is a CPU worker on this node, and sees worker 0's files."""
    if device.type != "cpu" or dist.get_world_size() == 1:
        return TorchGroup(device)
    with tempfile.TemporaryDirectory(prefix="distrec-") as folder:
        dist.broadcast_object_list(first := [node, folder])
        dist.all_reduce(apart := torch.tensor([first[0] != node or not Path(first[1]).exists()]))
        return TorchGroup(device) if apart else NodeGroup(Path(first[1]))


class NodeGroup(TorchGroup):
    """Gloo's sockets and threads would cost a step as much as its arithmetic does.

    Each worker has two slots and writes them in turn. When it comes back to one, everybody has
    passed the other's barrier, and so has finished reading the first.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__(torch.device("cpu"))
        file, length = folder / "slots", 2 * self.size * _SLOT_BYTES
        if self.rank == 0:
            file.write_bytes(bytes(length))  # a full disk would otherwise show as a crash
        os.mkfifo(folder / str(self.rank))
        dist.barrier()
        memory = torch.from_file(str(file), shared=True, size=length, dtype=torch.uint8)
        self._turns = cycle(memory.view(2, self.size, -1))
        self._pipes = [(folder / str(rank)).open("r+b", 0) for rank in range(self.size)]
        dist.barrier()  # the folder may go now

    def _add_up(self, flat: Tensor) -> None:
        if flat.nbytes > _SLOT_BYTES:
            super()._add_up(flat)
            return
        everyone = self._posted(flat)
        total, *others = everyone.tensor_split(self.size, 1)[self.rank]
        for other in others:
            total += other
        self._barrier()
        flat.copy_(everyone[0])

    def _from_all(self, mine: Tensor) -> Tensor:
        return super()._from_all(mine) if mine.nbytes > _SLOT_BYTES else self._posted(mine).clone()

    def _posted(self, mine: Tensor) -> Tensor:
        """Every worker's vector [workers, length], until the next call but one."""
        everyone = next(self._turns)[:, : mine.nbytes].view(mine.dtype)
        everyone[self.rank] = mine
        self._barrier()
        return everyone

    def _barrier(self) -> None:
        """If a worker has died, the others wait here until Ray Train ends them."""
        for pipe in self._pipes:
            pipe.write(b".")
        for _ in self._pipes:
            self._pipes[self.rank].read(1)
