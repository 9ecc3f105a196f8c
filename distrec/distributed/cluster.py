"""The Ray cluster: finding or starting one, and running things on its nodes."""

import logging
import os
import re
import socket
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

import ray
from ray.exceptions import RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from upath import UPath

from distrec.distributed.private import loopback_only, read_ray_address
from distrec.errors import DistrecError

P = ParamSpec("P")
T = TypeVar("T")
_HOST_AND_PORT = re.compile(r"\[?([^/\]]+)]?:(\d+)")
_QUIET = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connected() -> Iterator[None]:
    """Use the cluster that is running, or else start one here and end it afterwards."""
    if ray.is_initialized():
        yield
        return
    # `ray start` leaves its address behind, even when that cluster has ended since.
    address = os.environ.get("RAY_ADDRESS") or next(filter(_answers, [read_ray_address()]), None)
    silent = DistrecError(f"No Ray cluster answers at {address}. Check RAY_ADDRESS.")
    if address and _HOST_AND_PORT.fullmatch(address) and not _answers(address):
        raise silent  # Ray would go on trying for minutes
    home = str(Path.home())
    with nullcontext() if address else private_environment():
        try:
            if address:
                ray.init(address, **_QUIET)
            else:
                ray.init("local", include_dashboard=False, **_QUIET)
                os.environ["HOME"] = home  # the mirror is for Ray's processes, not for `~` here
        except ConnectionError as error:
            raise silent from error
        try:
            yield
        finally:
            ray.shutdown()


def on_a_node(call: Callable[[], T], cpus: int, gpus: float = 0) -> T:
    """Make a call where it has these resources."""
    with causes():
        return ray.get(ray.remote(num_cpus=cpus, num_gpus=gpus)(lambda: call()).remote())


@contextmanager
def causes() -> Iterator[None]:
    """Raise what a task raised, without Ray's wrapping."""
    try:
        yield
    except RayTaskError as error:
        raise error.cause from error


def with_plugins(call: Callable[P, T]) -> Callable[P, T]:
    """The same call, taking along the code of outside models, which other nodes may not have."""
    from distrec.models import registry

    plugins = dict(registry.PLUGINS)
    for module in {model.__module__ for model in plugins.values()} & sys.modules.keys():
        ray.cloudpickle.register_pickle_by_value(sys.modules[module])

    def carrying(*arguments: P.args, **keywords: P.kwargs) -> T:
        registry.PLUGINS.update(plugins)
        return call(*arguments, **keywords)

    return carrying


def on_this_node() -> dict[str, str]:
    """The label selector of the node that this process is on."""
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def check_visible(*files: UPath) -> None:
    """Refuse files that some node which could hold a worker cannot see."""
    check, asked = ray.remote(num_cpus=0)(check_visible_here), []
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            asked.append(check.options(scheduling_strategy=there).remote(files))
    with causes():
        ray.get(asked)


def in_object_store(value: T) -> Callable[[], T]:
    """A function that any node can call to get the value. Ray spills it to disk if need be."""
    stored = ray.put(value)
    return lambda: ray.get(stored)


def check_visible_here(files: Iterable[UPath]) -> None:
    for file in files:
        if not file.exists():
            raise DistrecError(
                f"The node at {ray.util.get_node_ip_address()} cannot see {file.parent}. "
                "Use a URL such as s3://bucket/name, or a path that every node mounts."
            )


def _answers(address: str | None) -> bool:
    if match := _HOST_AND_PORT.fullmatch(address or ""):
        with suppress(OSError), socket.create_connection((match[1], int(match[2])), 5):
            return True
    return False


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
        loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        variables = {
            "HOME": home,
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_worker_niceness": "0",  # at Ray's 15, any other program would starve training
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        with environment(variables), loopback_only():
            yield


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
