"""What is to be trained, on what, and where to: all that a worker needs to be told."""

from dataclasses import dataclass

from distrec.data.dataset import Dataset
from distrec.data.rows import Split
from distrec.inference.run import Run
from distrec.settings.job import Member


@dataclass(frozen=True)
class Plan:
    run: Run
    dataset: Dataset
    members: dict[str, Member]
    refit: bool = False
    init: Run | None = None
    trial: bool = False  # stop with a checkpoint once the best epoch is known

    def last_split(self, member: Member) -> Split:
        """The last split that a member learns from in the end."""
        if self.refit:
            return Split.TEST
        return Split.VALID if member.train.put_back else Split.TRAIN
