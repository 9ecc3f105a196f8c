"""What runs in Ray Train's controller. That is on the head, so this module avoids torch."""

import pickle
import re
from typing import Any

from ray.exceptions import RayError
from ray.train import BackendConfig, UserCallback
from ray.train.backend import Backend
from ray.util.queue import Queue

from distrec import storage

_LOST_PEER = re.compile("gloo|NCCL|CUDA error|[Cc]onnection")


def would_recur(error: BaseException) -> bool:
    """True of a mistake, the user's or ours. False of a lost worker, a lost peer or a bad store."""
    if isinstance(error, RuntimeError) and _LOST_PEER.search(str(error)):
        return False
    lost = type(error).__module__.startswith(("ray.", "torch.distributed"))
    return not (lost or isinstance(error, RayError | EOFError) or storage.is_passing(error))


def last_line(error: BaseException) -> str:
    return (str(error).strip() or repr(error)).splitlines()[-1][:300]


class Triage(UserCallback):
    """Ray restarts the workers after any error of theirs, but never after a callback's."""

    def __init__(self, events: Queue) -> None:
        self.events = events

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        first, *_ = errors = list(worker_exceptions.values())
        if all(map(would_recur, errors)):
            raise first
        note = f"A worker was lost ({last_line(first)}). Going on from the last checkpoint."
        self.events.put((False, pickle.dumps(note)))


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # so that NCCL connects a node's GPUs directly


class NoProcessGroup(BackendConfig):
    """The workers make their own, since that of `TorchConfig` listens on every interface."""

    backend_cls = _SharedGpus
