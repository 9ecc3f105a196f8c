"""How many workers a cluster can hold, now or once it has grown, and the memory of each."""

import math
from collections.abc import Callable
from typing import NamedTuple

import ray

from distrec.distributed.cluster import on_a_node
from distrec.distributed.private import autoscaler_will_add, has_autoscaler
from distrec.errors import DistrecError
from distrec.settings.compute import Compute

_MOST_CPUS = 8  # that a worker takes unasked


class Placement(NamedTuple):
    workers: int
    cpus: int  # of each
    gpus: float

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


def place(compute: Compute, gpu_share: float, note: Callable[[str], None]) -> Placement:
    """As many workers as fit now. If too few do, the fewest allowed, once the cluster has grown."""
    least, most = compute.workers or (1, 1)
    for gpus in {"cpu": [0.0], "cuda": [gpu_share], "auto": [gpu_share, 0.0]}[compute.device]:
        fewest = Placement(least, compute.cpus_per_worker or 1, gpus)
        each = " and ".join(f"{amount:g} {kind}" for kind, amount in fewest.resources.items())
        if (workers := min(most, _fitting(fewest.cpus, gpus))) >= least:
            roomy = (n for n in range(_MOST_CPUS, 0, -1) if _fitting(n, gpus) >= workers)
            return Placement(workers, compute.cpus_per_worker or next(roomy), gpus)
        if has_autoscaler() and autoscaler_will_add([fewest.resources] * least):
            note(f"Waiting for the autoscaler to add nodes for {least} worker(s) of {each} each.")
            return fewest
    total = ray.cluster_resources()
    has = " and ".join(f"{total.get(kind, 0):g} {kind}s" for kind in ("CPU", "GPU"))
    lacks_gpus = fewest.gpus and "GPU" not in total
    raise DistrecError(
        f"{least} worker(s) need {each} each. The cluster has {has}, and will not grow to fit. "
        + (
            "Add GPU nodes, or use --device cpu."
            if lacks_gpus
            else "Lower --workers, or add nodes."
        )
    )


def await_nodes(job: Placement) -> None:
    """Return once the cluster has the job's nodes, though other jobs may be using them."""
    if not capacity(job):
        demand = ray.util.placement_group([job.resources] * job.workers)
        try:
            while not (demand.wait(1) or capacity(job)):
                pass
        finally:
            ray.util.remove_placement_group(demand)


def worker_memory(job: Placement) -> float:
    """The bytes that each of the job's workers has at least. Refuses a GPU that is of no use."""
    await_nodes(job)
    nodes = [(node, min(job.workers, _holds(node, job))) for node in _nodes().values()]
    shares = [node.get("memory", math.inf) / workers for node, workers in nodes if workers]
    if job.gpus:
        shares.append(job.gpus * on_a_node(_gpu_memory, job.cpus, job.gpus))
    return min(shares)


def node_memory() -> float:
    """The bytes that Ray lets this node's processes have."""
    return _nodes()[ray.get_runtime_context().get_node_id()].get("memory", math.inf)


def capacity(job: Placement) -> int:
    """How many such jobs the cluster holds now."""
    return _fitting(job.cpus, job.gpus) // job.workers


def is_free(job: Placement) -> bool:
    free = ray.available_resources()
    return all(free.get(kind, 0) >= job.workers * each for kind, each in job.resources.items())


def _gpu_memory() -> int:
    from distrec.training.machine import memory_of, usable_gpu

    return memory_of(usable_gpu())


def _fitting(cpus: int, gpus: float) -> int:
    return sum(_holds(node, Placement(1, cpus, gpus)) for node in _nodes().values())


def _holds(node: dict[str, float], job: Placement) -> int:
    return int(min(node.get(kind, 0) / amount for kind, amount in job.resources.items()))


def _nodes() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
