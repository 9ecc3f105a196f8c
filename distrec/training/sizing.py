"""Whether a model will fit in memory, known before it is built."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.models.base import Needs
from distrec.models.catalogue import MODELS
from distrec.settings.job import Member

_RUNTIME_BYTES = 0.8e9  # the libraries, and the rows in flight


def memory_of(device: torch.device) -> int:
    """The bytes of a GPU, or else of this machine or its container."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(limit)


def needs_of(member: Member, dataset: Dataset) -> Needs:
    return MODELS[member.model.name].needs(member.model, dataset.manifest, member.train.batch_size)


def check_fits(member: Member, dataset: Dataset, memory: float) -> None:
    needs, moments = needs_of(member, dataset), 1 if member.train.optimizer == "momentum" else 2
    # The state is held three times: as it is, at its best, and as a scorer.
    numbers = 3 * (needs.stepped + needs.other) + moments * needs.stepped + needs.working
    if (needed := _RUNTIME_BYTES + 4 * numbers) > memory:
        raise DistrecError(
            f"{member.model.name} would need about {needed / 1e9:,.1f} GB, and a worker has "
            f"{memory / 1e9:,.1f} GB. Lower {needs.settings}, or "
            "prepare fewer users and items with --min-user and --min-item."
        )
