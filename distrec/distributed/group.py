"""Sums and gathers among Ray Train's workers, over gloo or NCCL."""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from distrec.models.group import Group


class TorchGroup(Group):
    """Each call is one message, however many tensors it carries."""

    def __init__(self, device: torch.device) -> None:
        self.rank, self.size, self.device = dist.get_rank(), dist.get_world_size(), device

    def sum(self, *tensors: Tensor) -> None:
        if not tensors or self.size == 1:
            return
        if len(tensors) == 1 and tensors[0].device == self.device:
            dist.all_reduce(tensors[0])
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors]).to(self.device)
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))

    def gather(self, tensors: Sequence[Tensor]) -> list[list[Tensor]]:
        """The tensors have four-byte elements."""
        if not tensors or self.size == 1:
            return [list(tensors)] * self.size
        # Layers share their index tensors, which then travel once.
        distinct = list({id(tensor): tensor for tensor in tensors}.values())
        sizes = self._from_all(
            torch.tensor([t.numel() for t in distinct], device=self.device)
        ).tolist()
        mine = torch.empty(max(map(sum, sizes)), dtype=torch.int32, device=self.device)
        words = [tensor.flatten().view(torch.int32).to(self.device) for tensor in distinct]
        torch.cat(words, out=mine[: sum(sizes[self.rank])])
        gathered = []
        for message, lengths in zip(self._from_all(mine), sizes, strict=True):
            parts = {
                id(like): part.view(like.dtype)
                .view(len(part) // like.shape[1:].numel(), *like.shape[1:])
                .to(like.device)
                for like, part in zip(distinct, message[: sum(lengths)].split(lengths), strict=True)
            }
            gathered.append([parts[id(tensor)] for tensor in tensors])
        return gathered

    def _from_all(self, mine: Tensor) -> Tensor:
        everyone = mine.new_empty(self.size, len(mine))
        dist.all_gather(list(everyone), mine)
        return everyone
