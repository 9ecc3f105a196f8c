"""Ray Data streams shards to a worker. Its tasks import this module, so it avoids torch."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import pyarrow as pa
import ray
from ray.data import DataContext, Dataset, TaskPoolStrategy

from distrec.data.rows import Rows
from distrec.data.shards import Shards
from distrec.distributed.cluster import causes, on_this_node

_BURST = 12  # shards
_BUFFER_BYTES = 128 << 20  # of finished blocks that wait for their reader


def stream_shards(shards: Shards, which: Sequence[int], timed: bool) -> Iterator[Rows]:
    """Read shards in Ray tasks, a few ahead of the worker that trains on them."""

    def read(batch: dict[str, Any]) -> pa.Table:
        _stay_alive()
        return shards.read(int(batch["item"][0]), timed).to_arrow()

    if len(which) == 1:  # there is nothing to read ahead
        yield shards.read(which[0], timed)
        return
    # Each burst ends before its shards are trained on, because Ray Data's executor is a busy
    # thread that would compete with every step.
    for start in range(0, len(which), _BURST):
        yield from map(Rows.from_arrow, _map_here(read, which[start : start + _BURST]))


def start_services_here() -> None:
    """Ray Data's lasting actors stay where it first runs, and that node never scales down."""
    _map_here(lambda batch: batch, [0])


def _map_here(function: Callable[[dict[str, Any]], Any], numbers: Sequence[int]) -> list[pa.Table]:
    """The tasks reserve no CPU, since the workers that wait for them may hold every one."""
    blocks = in_order(numbers).map_batches(
        function,
        batch_size=None,
        num_cpus=0,
        compute=TaskPoolStrategy(size=2),
        label_selector=on_this_node(),
    )
    with causes():
        return list(blocks.iter_batches(batch_size=None, batch_format="pyarrow"))


@cache
def _stay_alive() -> ray.ObjectRef:
    """Ray ends idle processes unless they own an object, and each burst would start new ones."""
    return ray.put(None)


def in_order(numbers: Sequence[int]) -> Dataset:
    """A block for each number. Blocks are neither split nor reordered after this."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    blocks = ray.data.from_items(list(numbers), override_num_blocks=len(numbers))
    context: DataContext = blocks.context
    context.raise_original_map_exception = True
    context.target_max_block_size = None
    context.execution_options.preserve_order = True
    limits = context.execution_options.resource_limits
    context.execution_options.resource_limits = limits.copy(object_store_memory=_BUFFER_BYTES)
    return blocks
