"""Whole rows meet a sharded layer: each entry travels to its column's owner, and back."""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from distrec.kernels.pattern import Pattern
from distrec.parallel.group import Group
from distrec.parallel.row_split import RowSplit, exchanged


class Route:
    """The way to their owners of values that each belong to one of `cols`."""

    def __init__(self, cols: Tensor, group: Group) -> None:
        owners = cols % group.size
        self.group, self.order = group, owners.argsort(stable=True)
        self.sent: list[int] = owners.bincount(minlength=group.size).tolist()
        self.received = group.deal(self.sent)
        self.cols = self.out(cols) // group.size  # of the values that arrive here

    def out(self, vals: Tensor) -> Tensor:
        return exchanged(vals[self.order], self.group, self.sent, self.received)

    def back(self, vals: Tensor) -> Tensor:
        return exchanged(vals, self.group, self.received, self.sent)[self.order.argsort()]


_known: WeakKeyDictionary[Pattern, tuple[Pattern, Route]] = WeakKeyDictionary()


def routed(pattern: Pattern, group: Group) -> tuple[Pattern, Route]:
    """Every worker's rows with only this worker's columns, and the route of their entries."""
    if pattern not in _known:
        route, split = Route(pattern.cols, group), RowSplit(group, group.gather(len(pattern)))
        rows = route.out(pattern.rows + split.start)
        indptr = torch.searchsorted(rows, torch.arange(sum(split.counts) + 1).to(rows))
        _known[pattern] = Pattern(indptr, route.cols, split=split), route
    return _known[pattern]
