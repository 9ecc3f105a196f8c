"""A Ray Data job that scores in bulk."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import pyarrow as pa
import ray
import torch
from ray.data import ActorPoolStrategy

from distrec.distributed.data import in_order
from distrec.distributed.placement import Placement

T = TypeVar("T")
R = TypeVar("R")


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
        results = in_order(range(len(stored))).map_batches(
            Worker, batch_size=None, num_cpus=placement.cpus, compute=pool
        )
        for block in results.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield pickle.loads(block["result"][0].as_py())
