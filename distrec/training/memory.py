"""Whether a model will fit in memory, known before it is built."""

from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.models.base import MemoryEstimate
from distrec.training.job import Job, Member

_RUNTIME_BYTES = 0.8e9  # the libraries, and the rows in flight


def needed_bytes(member: Member, dataset: Dataset) -> float:
    estimate, moments = _estimate(member, dataset), 1 if member.train.optimizer == "momentum" else 2
    # The state is held three times: as it is, at its best, and as a scorer.
    state = 3 * (estimate.stepped + estimate.other)
    return _RUNTIME_BYTES + 4 * (state + moments * estimate.stepped + estimate.working)


def check_fits(job: Job, dataset: Dataset, memory: float, workers: int = 1) -> None:
    for name, member in job.members.items():
        if (needed := needed_bytes(member, dataset)) > memory:
            raise DistrecError(
                f"{name} would need about {needed / 1e9:,.1f} GB, and a worker has "
                f"{memory / 1e9:,.1f} GB. Lower {_estimate(member, dataset).settings}, or "
                "prepare fewer users and items with --min-user and --min-item."
            )


def _estimate(member: Member, dataset: Dataset) -> MemoryEstimate:
    return member.kind.memory(member.model, dataset.manifest, member.train.batch_size)
