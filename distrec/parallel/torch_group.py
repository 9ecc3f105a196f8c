"""Sums and gathers among Ray Train's workers, over gloo or NCCL."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from distrec.parallel.group import Group


class TorchGroup(Group):
    """Each call is one message, however many tensors it carries."""

    def __init__(self, device: torch.device) -> None:
        self.rank, self.size, self.device = dist.get_rank(), dist.get_world_size(), device

    def sum(self, *tensors: Tensor) -> None:
        if not tensors or self.size == 1:
            return
        if len(tensors) == 1 and tensors[0].device == self.device:
            self._add_up(tensors[0].view(-1))
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors]).to(self.device)
        self._add_up(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))

    def gather(self, tensors: Sequence[Tensor]) -> list[list[Tensor]]:
        if not tensors or self.size == 1:
            return [list(tensors)] * self.size
        # Layers share their index tensors, which then travel once. Wide elements go first, so
        # that each tensor starts at a multiple of its own element's size.
        distinct = sorted({id(t): t for t in tensors}.values(), key=lambda t: -t.itemsize)
        sizes = self._from_all(
            torch.tensor([t.nbytes for t in distinct], device=self.device)
        ).tolist()
        longest = max(map(sum, sizes))
        mine = torch.empty(longest + -longest % 8, dtype=torch.uint8, device=self.device)
        raw = [t.flatten().view(torch.uint8).to(self.device) for t in distinct if t.numel()]
        if raw:
            torch.cat(raw, out=mine[: sum(sizes[self.rank])])
        gathered = []
        for message, lengths in zip(self._from_all(mine), sizes, strict=True):
            pairs = zip(distinct, message[: sum(lengths)].split(lengths), strict=True)
            parts = {id(like): _shaped(part, like) for like, part in pairs}
            gathered.append([parts[id(tensor)] for tensor in tensors])
        return gathered

    def _add_up(self, flat: Tensor) -> None:
        dist.all_reduce(flat)

    def _from_all(self, mine: Tensor) -> Tensor:
        everyone = mine.new_empty(self.size, len(mine))
        dist.all_gather(list(everyone), mine)
        return everyone


def _shaped(raw: Tensor, like: Tensor) -> Tensor:
    """Bytes as a tensor that differs from `like` only in its length."""
    flat, rest = raw.view(like.dtype), like.shape[1:]
    return flat.view(len(flat) // rest.numel(), *rest).to(like.device)
