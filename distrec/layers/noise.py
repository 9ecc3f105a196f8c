"""Random numbers that follow from a key, a row and a column, whichever worker draws them."""

import math

import torch
from torch import Tensor

from distrec.kernels.pattern import Full, Pattern
from distrec.parallel.group import Group
from distrec.parallel.row_split import RowSplit
from distrec.parallel.shard import Shard

_CHUNK = 1 << 17  # numbers that stay in the cache while they are hashed


def uniform(key: Tensor | int, rows: Tensor, cols: Tensor) -> Tensor:
    """A number strictly between 0 and 1 for each pair of the int32 tensors, as they broadcast.

    It is an xorshift-multiply hash, in arithmetic that wraps around.
    """
    x = (rows * 0x5851F42D + key) + cols * 0x2545F491
    x.bitwise_xor_(x >> 16).mul_(0x21F0AAAD).bitwise_xor_(x >> 15).mul_(0x735A2D97)
    return x.bitwise_right_shift_(9).float().mul_(2**-23).add_(0.5 + 2**-24)


def normal(uniforms: Tensor) -> Tensor:
    return uniforms.mul_(2).sub_(1).erfinv_().mul_(2**0.5)


def numbers(count: int, device: torch.device, group: Group | None = None) -> Tensor:
    """The int32 numbers of a table's first rows, or of the rows of a worker's shard."""
    places = torch.arange(count, dtype=torch.int32, device=device)
    return places * group.size + group.rank if group else places


def random_table(rows: int, width: int, group: Group, std: float | None = None) -> Shard:
    """This worker's shard of uniform weights, by default on Xavier's scale."""
    key = int(torch.randint(1 << 31, ()))
    bound = math.sqrt(6 / (rows + width)) if std is None else math.sqrt(3) * std
    table = torch.empty(len(range(group.rank, rows, group.size)), width)
    own, units = numbers(len(table), table.device, group), numbers(width, table.device)
    size = _CHUNK // width + 1
    for part, ids in zip(table.split(size), own.split(size), strict=True):
        torch.mul(uniform(key, ids[:, None], units).sub_(0.5), 2 * bound, out=part)
    return Shard.of(table, group)


class Noise:
    """A step's uniform numbers, for the rows with these ids. Each call draws new ones."""

    def __init__(self, key: Tensor | int, ids: Tensor, split: RowSplit) -> None:
        self.key, self.ids, self.split, self.draws = key, ids, split, 0

    def for_entries(self, pattern: Pattern | Full, like: Tensor) -> Tensor:
        cols = numbers(like.shape[1], like.device) if isinstance(pattern, Full) else pattern.cols
        group = self.split.group
        return self._draw(pattern.broadcast(self.ids), cols * group.size + group.rank)

    def for_vectors(self, like: Tensor) -> Tensor:
        """For this worker's rows [rows, width]."""
        return self._draw(self.split.mine(self.ids)[:, None], numbers(like.shape[1], like.device))

    def integers(self, below: int, count: int) -> Tensor:
        """The same int32 draws on every worker. One uniform number has too few bits for them."""
        device = self.ids.device
        high, low = self._draw(numbers(2, device)[:, None], numbers(count, device)).double()
        return ((high + (low - 0.5) * 2**-23) * below).int()

    def dropout(self, x: Tensor, share: float) -> Tensor:
        return x * (self.for_vectors(x).ge_(share) / (1 - share)) if share else x

    def _draw(self, rows: Tensor, cols: Tensor) -> Tensor:
        self.draws += 1
        return uniform(self.key ^ (self.draws * 0x3C6EF35F % (1 << 31)), rows, cols)
