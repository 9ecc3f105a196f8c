"""How many workers a cluster can hold, now or once its autoscaler has added nodes."""

import itertools
import threading
from collections.abc import Callable
from typing import NamedTuple

import ray

from distrec.distributed import autoscaler
from distrec.errors import DistrecError, Stopped
from distrec.settings.compute import Compute

_QUIET_SECONDS = 5
_MOST_CPUS = 8  # that a worker takes unasked
_GROWING_JOBS = 4  # to ask for at once, on a cluster whose largest size is not known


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
        if autoscaler.is_present() and autoscaler.will_add([fewest.resources] * least):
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


def comes_free(job: Placement, stop: threading.Event, note: Callable[[str], None]) -> bool:
    """Wait until the job's resources are free. False if the cluster shrinks in the meantime."""
    request = ray.util.placement_group([job.resources] * job.workers)
    needed = min(job.workers, _fitting(job.cpus, job.gpus))
    try:
        for seconds in itertools.count(1):
            if stop.is_set():
                raise Stopped
            if request.wait(1):
                break
            if _fitting(job.cpus, job.gpus) < needed:
                return False
            if seconds == _QUIET_SECONDS and needed == job.workers:
                note("Waiting for other jobs to free the cluster's resources.")
        return True
    finally:
        ray.util.remove_placement_group(request)


def capacity(job: Placement) -> int:
    """How many such jobs to run at once."""
    least = _GROWING_JOBS if autoscaler.is_present() else 1
    return max(_fitting(job.cpus, job.gpus) // job.workers, least)


def _fitting(cpus: int, gpus: float) -> int:
    wanted = Placement(1, cpus, gpus).resources.items()
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return sum(int(min(node.get(kind, 0) / amount for kind, amount in wanted)) for node in nodes)
