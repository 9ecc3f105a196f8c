"""A job on Ray Train workers, started again from its checkpoint when one of them is lost."""

import logging
import pickle
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import ray
import torch
import torch.distributed as dist
from ray.train import RunConfig, ScalingConfig, TrainingFailedError
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from upath import UPath

from distrec.distributed.cluster import check_visible, on_this_node, with_plugins
from distrec.distributed.data import stream_shards
from distrec.distributed.mailbox import Mailbox
from distrec.distributed.placement import Placement, comes_free, place
from distrec.errors import DistrecError, Stopped
from distrec.parallel.torch_group import TorchGroup
from distrec.settings.compute import Compute
from distrec.training.loop import Controls
from distrec.training.machine import memory_of
from distrec.training.status import Status
from distrec.training.worker import Worker

Task = Callable[[Worker], None]
_POLL_SECONDS = 0.25
_REPLACEMENT_SECONDS = 300  # the wait for a lost node to be replaced, when too few are left


class _MeetLater(TorchConfig):
    """Ray's own meeting point for the workers listens on every interface. See `_meet`."""

    @property
    def backend_cls(self) -> type:
        return type("Backend", (super().backend_cls,), {"on_start": lambda *_: None})


def train_on_ray(task: Task, files: list[UPath], compute: Compute, controls: Controls) -> None:
    """Call `task` on every worker. Their nodes must see the `files`."""
    placement = _find_room(compute, controls, 0)
    check_visible(*files)
    for restarts_left in range(compute.restarts, -1, -1):
        kind = "a GPU" if placement.gpus else f"{placement.cpus} CPU(s)"
        controls.observe(f"Starting {placement.workers} Ray worker(s), each with {kind}.")
        try:
            _attempt(with_plugins(task), placement, controls)
            return
        except TrainingFailedError as error:
            cause = str(error).strip().splitlines()[-1][:300]
            if not restarts_left:
                raise DistrecError(
                    f"The workers failed {compute.restarts + 1} time(s), the last with: {cause} "
                    "Repeat the command to resume from the last checkpoint."
                ) from error
            controls.observe(f"A worker was lost ({cause}). Going on from the last checkpoint.")
            placement = _find_room(compute, controls, _REPLACEMENT_SECONDS)


def _find_room(compute: Compute, controls: Controls, patience: int) -> Placement:
    """Wait here until the workers can start, since Ray Train's own wait cannot be interrupted."""
    deadline, told = time.monotonic() + patience, False
    while True:
        try:
            placement = place(compute, 1, controls.observe)
            if comes_free(placement, controls.stop, controls.observe):
                return placement
        except DistrecError as error:
            if time.monotonic() > deadline or controls.stop.is_set():
                raise
            if not told:
                controls.observe(f"{error} Waiting up to {patience} s for a node.")
            told = True
            time.sleep(1)


def _attempt(task: Task, placement: Placement, controls: Controls) -> None:
    """Raises what a worker raised if it would happen again, and else TrainingFailedError."""
    logging.getLogger("ray.train").setLevel(logging.ERROR)
    mailbox = ray.remote(num_cpus=0, label_selector=on_this_node())(Mailbox).remote()
    scaling = ScalingConfig(
        num_workers=placement.workers,
        use_gpu=bool(placement.gpus),
        resources_per_worker=placement.resources,
    )
    errors: list[Exception] = []
    # Checkpoints go to the run's folder, so what Ray keeps is not needed afterwards.
    with tempfile.TemporaryDirectory(prefix="distrec-") as scratch, ThreadPoolExecutor(1) as pool:
        trainer = TorchTrainer(
            _work,
            train_loop_config={"task": task, "mailbox": mailbox, "cpus": placement.cpus},
            torch_config=_MeetLater(),
            scaling_config=scaling,
            run_config=RunConfig(storage_path=scratch),
        )
        fitting, done = pool.submit(trainer.fit), False
        try:
            while not done:
                done = bool(wait([fitting], _POLL_SECONDS).done)
                for event in map(
                    pickle.loads, ray.get(mailbox.collect.remote(controls.stop.is_set()))
                ):
                    if isinstance(event, Exception):
                        errors.append(event)
                    else:
                        controls.observe(event)
        finally:
            # Without their mailbox the workers fail, which frees their resources.
            ray.kill(mailbox)
    if errors:
        raise errors[0]
    fitting.result()


def _meet(device: torch.device) -> None:
    """Start torch's process group, listening only on the address that Ray uses for the node."""
    context, host = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size, port, listening = context.get_world_rank(), context.get_world_size(), 0, None
    if rank == 0:
        server = socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0])
        port, listening = server.getsockname()[1], server.detach()
    host, port = broadcast_from_rank_zero((host, port))
    store = dist.TCPStore(host, port, size, rank == 0, master_listen_fd=listening)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size)


def _work(config: dict[str, Any]) -> None:
    task, mailbox, device = config["task"], config["mailbox"], get_device()
    torch.set_num_threads(config["cpus"])
    _meet(device)
    context, controls = ray.train.get_context(), Controls()
    sharing = 1 if device.type == "cuda" else context.get_local_world_size()  # of one memory

    def observe(event: Status | str | Exception) -> None:
        if ray.get(mailbox.post.remote(pickle.dumps(event))):
            controls.stop.set()

    if context.get_world_rank() == 0:
        controls.observe = observe
    try:
        group = TorchGroup(device)
        task(Worker(device, memory_of(device) / sharing, controls, group, stream_shards))
    except (DistrecError, Stopped, OSError, MemoryError) as error:
        if not isinstance(error, ConnectionError):
            observe(error)
        raise
