"""One Ray Train worker: its device, its peers, and what it tells Ray and the driver."""

import pickle
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from typing import Any

import ray
import torch
import torch.distributed as dist
from pyarrow.fs import FileSystem, FSSpecHandler, LocalFileSystem, PyFileSystem
from ray.exceptions import RayActorError
from ray.train import Checkpoint, CheckpointUploadMode
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import get_device
from ray.util.queue import Queue
from upath import UPath

from distrec import storage
from distrec.distributed.cluster import check_visible_here
from distrec.distributed.data import stream_shards
from distrec.distributed.placement import Placement, node_memory
from distrec.errors import Stopped
from distrec.parallel.torch_group import TorchGroup, spare_gloo_threads
from distrec.training.logs import Record
from distrec.training.loop import Controls
from distrec.training.machine import memory_of, usable_gpu
from distrec.training.status import Status
from distrec.training.worker import Worker

_REPORT_SECONDS = 2  # between reports, each of which makes Ray rewrite a file
# One worker may spend long alone, writing or validating. A worker that is lost is Ray's to notice.
_PATIENCE = timedelta(hours=6)


def run_worker(
    task: Callable[[Worker], Any], files: list[UPath], each: Placement, events: Queue
) -> Any:
    """The task's result, or `Stopped`: if that were raised, Ray would not wait for the others."""
    context, voice = ray.train.get_context(), _Voice(events)
    kind = "a GPU" if each.gpus else f"{each.cpus} CPU(s)"
    voice.tell(f"Starting {context.get_world_size()} Ray worker(s), each with {kind}.")
    if broadcast_from_rank_zero(voice.controls.stop.is_set()):
        return Stopped()
    check_visible_here(files)
    torch.set_num_threads(each.cpus)
    device = torch.device("cpu")
    memory = min(node_memory(), memory_of(device)) / context.get_local_world_size()
    if each.gpus:
        if torch.cuda.is_available():
            torch.cuda.set_device(get_device())
        memory = min(memory, memory_of(device := usable_gpu()))
    _meet(device)
    try:
        result = task(
            Worker(device, memory, voice.controls, TorchGroup(device, _PATIENCE), stream_shards)
        )
    except Stopped as stopped:
        result = stopped
    voice.close()
    return result


def filesystem_of(path: UPath) -> FileSystem:
    return LocalFileSystem() if storage.is_local(path) else PyFileSystem(FSSpecHandler(path.fs))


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
    spare_gloo_threads()
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)


class _Voice:
    """Speaks on a thread of its own, so that no step waits for Ray."""

    def __init__(self, events: Queue) -> None:
        self.events, self.leads = events, ray.train.get_context().get_world_rank() == 0
        self.thread = ThreadPoolExecutor(1)
        self.controls = Controls(
            observe=partial(self._later, self.tell), report=partial(self._later, self._epoch_ended)
        )
        self.unreported: tuple[Record, UPath | None] | None = None
        self.next_report = 0.0

    def tell(self, event: Status | str) -> None:
        try:
            if self.leads:  # pickled, so that the queue's process need not import torch
                self.events.put((True, pickle.dumps(event)))
        except RayActorError:  # the driver has closed the queue
            self.controls.stop.set()

    def close(self) -> None:
        self.thread.shutdown()
        if self.unreported:
            if (folder := self.unreported[1]) and not storage.is_local(folder):
                time.sleep(max(0, self.next_report - time.monotonic()))
            self._report(*self.unreported)

    def _later(self, call: Callable[..., None], *arguments: Any) -> None:
        self.thread.submit(call, *arguments)

    def _epoch_ended(self, record: Record, checkpoint: UPath | None) -> None:
        """Ray takes one report at each of its polls, so short epochs are passed over."""
        self.unreported = record, checkpoint
        if broadcast_from_rank_zero(time.monotonic() >= self.next_report):
            self._report(record, checkpoint)

    def _report(self, record: Record, folder: UPath | None) -> None:
        checkpoint = folder and Checkpoint(folder.path, filesystem_of(folder))
        ray.train.report(record, checkpoint, checkpoint_upload_mode=CheckpointUploadMode.NO_UPLOAD)
        self.unreported, self.next_report = None, time.monotonic() + _REPORT_SECONDS
