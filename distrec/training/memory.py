"""Whether a model will fit in memory, known before it is built."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.models.base import MemoryEstimate
from distrec.training.job import Job, Member

_RUNTIME_BYTES = 0.8e9  # the libraries, and the rows in flight


def memory_of(device: torch.device) -> int:
    """The bytes of a GPU, or else of this machine or its container."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(limit)


def needed_bytes(member: Member, dataset: Dataset) -> float:
    estimate, moments = _estimate(member, dataset), 1 if member.train.optimizer == "momentum" else 2
    # The state is held three times: as it is, at its best, and as a scorer.
    state = 3 * (estimate.stepped + estimate.other)
    return _RUNTIME_BYTES + 4 * (state + moments * estimate.stepped + estimate.working)


def check_fits(job: Job, dataset: Dataset, memory: float) -> None:
    for name, member in job.members.items():
        if (needed := needed_bytes(member, dataset)) > memory:
            raise DistrecError(
                f"{name} would need about {needed / 1e9:,.1f} GB, and a worker has "
                f"{memory / 1e9:,.1f} GB. Lower {_estimate(member, dataset).settings}, or "
                "prepare fewer users and items with --min-user and --min-item."
            )


def _estimate(member: Member, dataset: Dataset) -> MemoryEstimate:
    return member.kind.memory(member.model, dataset.manifest, member.train.batch_size)
