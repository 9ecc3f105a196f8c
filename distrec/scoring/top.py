"""From a block of scores [users, items] to each user's best items."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distrec.data.rows import Rows


def mask(scores: Tensor, allowed: Tensor, excluded: list[Rows]) -> Tensor:
    """Set to -inf, in place, the items that are not allowed and each row's excluded ones."""
    scores.index_fill_(1, (~allowed).nonzero()[:, 0].to(scores.device), -torch.inf)
    for rows in excluded:
        rows = rows.where(rows.cols < scores.shape[1])
        scores[torch.from_numpy(rows.positions), torch.from_numpy(rows.cols)] = -torch.inf
    return scores


def top_items(scores: Tensor, n: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Each row's best n items and their scores. The item is -1 where a row runs out.

    Of equal scores, the item with the lower number comes first.
    """
    n, width = min(n, scores.shape[1]), scores.shape[1]
    candidates = _candidates(scores, min(n + 1, width))
    best, at = scores.gather(1, candidates).topk(min(n + 1, width))
    items, last = candidates.gather(1, at[:, :n]), best[:, n - 1, None]
    if (tied := ((best[:, n:] == last) & (last > -torch.inf)).any(1)).any():
        above, level = scores[tied] > last[tied], scores[tied] == last[tied]
        room = n - above.sum(1, keepdim=True)
        items[tied] = (above | (level & (level.cumsum(1) <= room))).nonzero()[:, 1].view(-1, n)
    items = items.sort().values
    best, order = scores.gather(1, items).sort(descending=True, stable=True)
    items = items.gather(1, order).masked_fill_(best == -torch.inf, -1)
    return items.cpu().numpy(), best.cpu().numpy()


def _candidates(scores: Tensor, n: int) -> Tensor:
    """A few items that include each row's best n.

    Those lie in the n groups of items with the highest maxima, and a maximum is found many times
    faster than a top n.
    """
    rows, width = scores.shape
    items, size = torch.arange(width, device=scores.device), math.isqrt(width // n)
    groups = width // size
    highest = scores[:, : size * groups].unflatten(1, (size, groups)).amax(1)
    chosen = highest.topk(n, sorted=False).indices[:, :, None] + groups * items[:size]
    return torch.cat([chosen.flatten(1), items[size * groups :].expand(rows, -1)], 1)
