"""The Ray cluster: finding or starting one, and what it can give."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.state import state
from ray._private.utils import read_ray_address
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from upath import UPath

from distrec.errors import DistrecError
from distrec.settings.compute import Compute

_MOST_CPUS = 8  # that a worker takes unasked
_UNLIMITED = 10**6
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}
Resources = dict[str, float]


class Placement(NamedTuple):
    workers: int
    cpus: int  # of each
    gpus: float


@contextmanager
def connected() -> Iterator[None]:
    """Use the cluster that is running, or else start one here and end it afterwards."""
    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS") or _started_here()
    with nullcontext() if address else private_environment():
        try:
            if address:
                ray.init(address, **_QUIET)
            else:
                ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **_QUIET)
        except ConnectionError as error:
            raise DistrecError(
                f"No Ray cluster answers at {address}. Check RAY_ADDRESS."
            ) from error
        try:
            yield
        finally:
            ray.shutdown()


def place(compute: Compute, gpu_share: float, note: Callable[[str], None]) -> Placement:
    """As many workers as fit now. If too few do, the fewest allowed, once the cluster can grow."""
    least, most = compute.workers or (1, 1)
    here = _present()
    possible = _growth() or here
    cpus = compute.cpus_per_worker or 1
    enough_gpus = _fitting(possible, cpus, gpu_share) >= least
    gpus = (
        gpu_share if compute.device == "cuda" or (compute.device == "auto" and enough_gpus) else 0
    )
    if (workers := min(most, _fitting(here, cpus, gpus))) < least:
        each = f"{cpus} CPU" + f" and {gpus:g} GPU" * bool(gpus)
        has = " and ".join(
            f"{sum(node.get(kind, 0) * count for node, count in possible):g} {kind}s"
            for kind in ("CPU", "GPU")
        )
        if _fitting(possible, cpus, gpus) < least:
            no_gpu = gpus and not _fitting(possible, 1, gpus)
            raise DistrecError(
                f"{least} worker(s) need {each} each, and the cluster has at most {has}. "
                + (
                    "Add GPU nodes, or use --device cpu."
                    if no_gpu
                    else "Lower --workers, or add nodes."
                )
            )
        note(f"Waiting for the autoscaler to add nodes for {least} worker(s) of {each} each.")
        workers, here = least, possible
    if not compute.cpus_per_worker:
        cpus = max(n for n in range(1, _MOST_CPUS + 1) if _fitting(here, n, gpus) >= workers)
    return Placement(workers, cpus, gpus)


def capacity(each: Placement) -> int:
    """How many such workers the cluster can hold at its largest."""
    return _fitting(_growth() or _present(), each.cpus, each.gpus)


def on_a_node(call: Callable[[], None], each: Placement) -> None:
    """Make a call with one worker's resources."""
    try:
        ray.get(ray.remote(num_cpus=each.cpus, num_gpus=each.gpus)(call).remote())
    except RayTaskError as error:
        raise error.cause from None


def on_this_node() -> dict[str, str]:
    """The label selector of the node that this process is on."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def check_visible(*files: UPath) -> None:
    """Refuse files that some node which could hold a worker cannot see."""

    @ray.remote(num_cpus=0)
    def unseen() -> list[str]:
        return [str(file.parent) for file in files if not file.exists()]

    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    mine = ray.get_runtime_context().get_node_id()
    for node, answer in [
        (
            node,
            unseen.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], True)
            ).remote(),
        )
        for node in nodes
        if node["NodeID"] != mine
    ]:
        if missing := ray.get(answer):
            raise DistrecError(
                f"The node at {node['NodeManagerAddress']} cannot see {missing[0]}. "
                "Use a URL such as s3://bucket/name, or a path that every node mounts."
            )


def _fitting(nodes: list[tuple[Resources, int]], cpus: int, gpus: float) -> int:
    def on(node: Resources) -> float:
        return min(
            node.get("CPU", 0) // cpus, node.get("GPU", 0) / gpus // 1 if gpus else _UNLIMITED
        )

    return int(sum(count * on(node) for node, count in nodes))


def _present() -> list[tuple[Resources, int]]:
    return [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]


def _growth() -> list[tuple[Resources, int]]:
    """Each kind of node that an autoscaler may run, and how many. Empty without an autoscaler."""
    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    return [(dict(g.resources), _UNLIMITED if g.max_count < 0 else g.max_count) for g in groups]


def _started_here() -> str | None:
    """The address that `ray start` left, unless that cluster has ended since."""
    if address := read_ray_address():
        host, _, port = address.rpartition(":")
        with suppress(OSError), socket.create_connection((host.strip("[]"), int(port)), 2):
            return str(address)
    return None


@contextmanager
def private_environment() -> Iterator[None]:
    """Keep a cluster of our own on loopback, and silent.

    Even with usage statistics off, Ray asks cloud metadata addresses where it is, unless the home
    folder has a cluster file. So it gets a mirror of the home folder that has one.
    """
    with tempfile.TemporaryDirectory(prefix="distrec-home-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for entry in Path.home().glob(".*"):
            Path(home, entry.name).symlink_to(entry)
        variables = {
            "HOME": home,
            "GLOO_SOCKET_IFNAME": next(
                name for _, name in socket.if_nameindex() if name.startswith("lo")
            ),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        with (
            patch.dict(os.environ, variables),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        ):
            yield
