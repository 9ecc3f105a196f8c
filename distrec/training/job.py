"""A job: what a request comes to once every setting has a value."""

from dataclasses import dataclass
from typing import Any

from distrec.data.rows import Split
from distrec.models.base import Model
from distrec.settings.job import Finish, ModelSettings, Train


@dataclass(frozen=True)
class Member:
    kind: type[Model]
    model: ModelSettings
    train: Train
    ranks: bool  # or else it predicts ratings

    def tree(self) -> dict[str, Any]:
        return {group: getattr(self, group).model_dump(mode="json") for group in ("model", "train")}


@dataclass(frozen=True)
class Job:
    members: dict[str, Member]
    finish: Finish

    @property
    def main(self) -> dict[str, Member]:
        """The members that do the run's task. In a run on ratings, the others only help to rank."""
        return {n: m for n, m in self.members.items() if not m.ranks} or self.members

    def last_split(self, member: Member) -> Split:
        """The last split that a member learns from in the end."""
        if self.finish.refit:
            return Split.TEST
        return Split.VALID if member.train.put_back else Split.TRAIN

    def tree(self) -> dict[str, Any]:
        """The form that `--job` reads. `finish` gives the members that are not listed."""
        members = [member.tree() for member in self.main.values()]
        listed = members[0] if len(members) == 1 else {"blend": members}
        return listed | {"finish": self.finish.model_dump()}
