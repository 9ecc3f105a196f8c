"""Ray Data jobs: streaming shards to a worker, and scoring in bulk."""

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import ray
import torch
from ray.data import ActorPoolStrategy, DataContext, Dataset, TaskPoolStrategy

from distrec.data.shards import Shards
from distrec.distributed.placement import Placement

T = TypeVar("T")
R = TypeVar("R")
_BURST = 12  # shards
_BUFFER_BYTES = 128 << 20  # of finished blocks that wait for their reader


def stream_shards(shards: Shards, which: Sequence[int]) -> Iterator[pa.Table]:
    """Read shards in Ray tasks, a few ahead of the worker that trains on them."""

    def read(batch: dict[str, Any]) -> pa.Table:
        return shards.read(int(batch["item"][0]), timed=False)

    # Each burst ends before its shards are trained on, because Ray Data's executor is a busy
    # thread that would compete with every step. The tasks reserve no CPU, since the workers that
    # wait for them may hold every one.
    for start in range(0, len(which), _BURST):
        blocks = _in_order(which[start : start + _BURST]).map_batches(
            read, batch_size=None, num_cpus=0, compute=TaskPoolStrategy(size=2)
        )
        yield from list(blocks.iter_batches(batch_size=None, batch_format="pyarrow"))


def map_on_workers(
    start: Callable[[], Callable[[T], R]], tasks: Iterable[T], placement: Placement
) -> Iterator[R]:
    """Each task's result, once and in order. A worker calls `start` to get its function.

    Ray replaces a worker that dies, and gives its task to another.
    """
    stored = [ray.put(task) for task in tasks]

    class Worker:
        def __init__(self) -> None:
            torch.set_num_threads(placement.cpus)
            self.do = start()

        def __call__(self, batch: dict[str, Any]) -> pa.Table:
            result = self.do(ray.get(stored[batch["item"][0]]))
            return pa.table({"result": pa.array([pickle.dumps(result)], pa.large_binary())})

    if stored:
        pool = ActorPoolStrategy(size=min(placement.workers, len(stored)))
        results = _in_order(range(len(stored))).map_batches(
            Worker, batch_size=None, num_cpus=placement.cpus, compute=pool
        )
        for block in results.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield pickle.loads(block["result"][0].as_py())


def _in_order(numbers: Sequence[int]) -> Dataset:
    """A block for each number. Blocks are neither split nor reordered after this."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    blocks = ray.data.from_items(list(numbers), override_num_blocks=len(numbers))
    context: DataContext = blocks.context
    context.target_max_block_size = None
    context.execution_options.preserve_order = True
    limits = context.execution_options.resource_limits
    context.execution_options.resource_limits = limits.copy(object_store_memory=_BUFFER_BYTES)
    return blocks
