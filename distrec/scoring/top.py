"""From a block of scores [users, items] to each user's best items.

Among the workers of a group, each has the scores of its own items, and all get the same lists.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from distrec.data.rows import Rows
from distrec.parallel.group import ALONE, Group

Top = tuple[NDArray[np.int64], NDArray[np.float32]]


def mask(scores: Tensor, allowed: Tensor, excluded: list[Rows], group: Group = ALONE) -> Tensor:
    """Set to -inf, in place, the items that are not allowed and each row's excluded ones."""
    scores.index_fill_(1, (~group.own(allowed)).nonzero()[:, 0].to(scores.device), -torch.inf)
    for rows in excluded:
        rows = rows.where((rows.cols < len(allowed)) & group.owns(rows.cols))
        at = torch.from_numpy(rows.positions), torch.from_numpy(rows.cols // group.size)
        scores[at] = -torch.inf
    return scores


def top_items(scores: Tensor, n: int, group: Group = ALONE) -> Top:
    """Each row's best n items and their scores. The item is -1 where a row runs out.

    Of equal scores, the item with the lower number comes first.
    """
    if group.size == 1:
        return _own_top(scores, n)
    items, best = _own_top(scores, n)
    parts = group.gather((np.where(items < 0, -1, items * group.size + group.rank), best))
    items, best = (np.hstack(each) for each in zip(*parts, strict=True))
    order = np.lexsort((items, -best))[:, :n]
    return np.take_along_axis(items, order, 1), np.take_along_axis(best, order, 1)


def _own_top(scores: Tensor, n: int) -> Top:
    if not scores.shape[1]:
        return np.empty(scores.shape, np.int64), np.empty(scores.shape, np.float32)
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
