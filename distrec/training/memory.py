"""Whether a model will fit in memory, known before it is built."""

import math

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.models.base import MemoryEstimate
from distrec.runs.run import Run
from distrec.training.job import Job, Member

_RUNTIME_BYTES = 0.8e9  # the libraries, and the rows in flight


def needed_bytes(member: Member, dataset: Dataset, workers: int) -> float:
    """On each worker."""
    each, shared = _bytes(member, dataset)
    return each + shared / workers


def opened_bytes(run: Run) -> float:
    """To score with a whole run. Ranking makes two more copies of the item vectors at most."""
    scorers = (run.member(name).scorer for name in run.manifest.members)
    files = (file for each in scorers for file in each.parent.glob(f"{each.stem}*"))
    return _RUNTIME_BYTES + 3 * sum(file.stat().st_size for file in files)


def check_fits(job: Job, dataset: Dataset, memory: float, workers: int = 1) -> None:
    name, member = max(job.members.items(), key=lambda m: needed_bytes(m[1], dataset, workers))
    if (needed := needed_bytes(member, dataset, workers)) <= memory:
        return
    sizes = [_bytes(each, dataset) for each in job.members.values()]
    cure = "Lower"
    if all(each < memory for each, _ in sizes):
        enough = max(math.ceil(shared / (memory - each)) for each, shared in sizes)
        cure = f"It needs {enough} such workers: give --workers {enough}. Or else lower"
    raise DistrecError(
        f"{name} would need about {needed / 1e9:,.1f} GB on each of {workers} worker(s), and a "
        f"worker has {memory / 1e9:,.1f} GB. {cure} {_estimate(member, dataset).settings}, or "
        "prepare fewer users and items with --min-user and --min-item."
    )


def _bytes(member: Member, dataset: Dataset) -> tuple[float, float]:
    """What each worker holds, and what they share out."""
    estimate, moments = _estimate(member, dataset), 1 if member.train.optimizer == "momentum" else 2
    # The state is held three times: as it is, at its best, and as a scorer.
    state = estimate.stepped + estimate.other
    shared = 3 * state + moments * estimate.stepped + estimate.working
    each = (3 + moments) * estimate.copied + (0 if member.kind.sharded else state)
    return _RUNTIME_BYTES + 4 * each, 4 * shared


def _estimate(member: Member, dataset: Dataset) -> MemoryEstimate:
    return member.kind.memory(member.model, dataset.manifest, member.train.batch_size)
