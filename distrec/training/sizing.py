"""What a model will need, found by building it without memory."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from distrec.data.dataset import Dataset
from distrec.data.feed import Feed
from distrec.data.rows import Split
from distrec.errors import DistrecError
from distrec.models.base import Context, Model
from distrec.models.baseline import Baseline
from distrec.models.catalogue import MODELS
from distrec.models.group import Group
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


def outline(member: Member, dataset: Dataset) -> Model:
    """The model with shapes but no values."""
    counts = (dataset.counts(side, Split.TRAIN) for side in ("users", "items"))
    meta = torch.device("meta")
    context = Context(Feed(dataset), Group(), meta, Baseline.blank(*counts), member.train)
    with meta:
        return MODELS[member.model.name](member.model, context)


def bytes_needed(member: Member, dataset: Dataset) -> float:
    model, moments = outline(member, dataset), 1 if member.train.optimizer == "momentum" else 2
    state = sum(tensor.numel() for tensor in model.state_dict().values())
    stepped = sum(p.numel() for name, p in model.named_parameters() if model.treatment(name))
    # The state is held three times: as it is, at its best, and as a scorer.
    return _RUNTIME_BYTES + 4 * (3 * state + moments * stepped + model.working_values())


def check_fits(member: Member, dataset: Dataset, memory: float) -> None:
    if (needed := bytes_needed(member, dataset)) > memory:
        raise DistrecError(
            f"{member.model.name} would need about {needed / 1e9:,.1f} GB, and a worker has "
            f"{memory / 1e9:,.1f} GB. Lower {MODELS[member.model.name].size_settings}, or "
            "prepare fewer users and items with --min-user and --min-item."
        )
