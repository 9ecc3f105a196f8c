"""One worker's rows of a table that has a row for each item, user or word."""

import torch
from torch import Tensor, nn

from distrec.parallel.group import ALONE, Group
from distrec.parallel.row_split import RowSplit


class Shard(Tensor):
    """A tensor that is marked as `group.own` of a table. What is computed from it is not.

    The mark is what lets a table be stored in parts, and read by another number of workers.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    group: Group

    @classmethod
    def of(cls, rows: Tensor, group: Group) -> "Shard":
        shard = rows.detach().as_subclass(cls)
        shard.group = group
        return shard


def group_of(table: Tensor) -> Group:
    return table.group if isinstance(table, Shard) else ALONE


def marked_like(rows: Tensor, table: Tensor) -> Tensor:
    """A shard if `table` is one."""
    return Shard.of(rows, table.group) if isinstance(table, Shard) else rows


def own_rows(table: Tensor, group: Group) -> Shard:
    """This worker's shard of a table, which may be that already."""
    whole = group_of(table).size != group.size
    return Shard.of(group.own(table).clone() if whole else table, group)


def looked_up(table: Tensor, ids: Tensor, split: RowSplit) -> Tensor:
    """The rows of a sharded table for this worker's part of `ids`, which all workers give."""
    if split.group.size == 1:
        return table[ids]
    own = split.group.owns(ids).nonzero()[:, 0]
    found = table.new_zeros(len(ids), *table.shape[1:])
    return split.summed(found.index_copy_(0, own, table[ids[own] // split.group.size]))


def store(table: Tensor, ids: Tensor, rows: Tensor, split: RowSplit) -> None:
    """The reverse: set those rows."""
    own = split.group.owns(ids)
    table[ids[own] // split.group.size] = split.gathered(rows)[own]


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """The state dict, with a shard for each name in a module's `sharded_state`."""
    state = module.state_dict()
    for prefix, each in module.named_modules(remove_duplicate=False):
        for name in getattr(each, "sharded_state", ()):
            key = f"{prefix}.{name}".lstrip(".")
            state[key] = Shard.of(state[key], each.group)
    return state
