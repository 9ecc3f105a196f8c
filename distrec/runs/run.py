"""The run folder: what is in it, and how it is read."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow.parquet as pq
from pydantic import BaseModel
from safetensors import safe_open
from upath import UPath

from distrec import storage
from distrec.data.dataset import Dataset, Manifest
from distrec.data.rows import Split
from distrec.errors import DistrecError
from distrec.runs import migration
from distrec.scoring.metrics import Metrics
from distrec.scoring.weights import Weights

FORMAT = 2
MANIFEST = "run.json"


class MemberSummary(BaseModel, frozen=True):
    model: dict[str, Any]  # its name and settings
    ranks: bool  # or else it predicts ratings
    best_epoch: int
    validation: Metrics  # at that epoch
    learned: Split  # the last split that the member learned from
    reads: Split  # the last split of a stored history that its scorer is shown


class RunManifest(BaseModel, frozen=True):
    """Written last, so a run that has one is whole."""

    format: int = FORMAT
    job: dict[str, Any]
    data: Manifest
    members: dict[str, MemberSummary]
    weights: Weights
    validation: Metrics
    baseline: Metrics  # the same metrics for biases or popularity
    versions: dict[str, str]

    @property
    def learned(self) -> Split:
        return max(member.learned for member in self.members.values())

    @property
    def main(self) -> dict[str, MemberSummary]:
        """The members that do the run's task. In a run on ratings, the others only help to rank."""
        return {n: m for n, m in self.members.items() if not m.ranks} or self.members


@dataclass(frozen=True)
class MemberFolder:
    folder: UPath

    @property
    def checkpoint(self) -> UPath:
        return self.folder / "checkpoint.safetensors"

    @property
    def weights(self) -> UPath:
        """The model's own parameters, which `--init` starts from."""
        return self.folder / "weights.safetensors"

    @property
    def predictions(self) -> UPath:
        """Validation ratings and their predictions, from before validation was put back."""
        return self.folder / "validation.parquet"

    @property
    def validated_scorer(self) -> UPath:
        """The scorer of that same moment."""
        return self.folder / "validation.safetensors"

    @property
    def scorer(self) -> UPath:
        return self.folder / "scorer.safetensors"

    @property
    def summary(self) -> UPath:
        """Written last: the member is trained."""
        return self.folder / "member.json"


class Run:
    """A run folder, finished or not."""

    def __init__(self, folder: UPath) -> None:
        self.folder = folder
        self.plan = folder / "plan.json"  # written first: what is being trained, and on what
        self.job = folder / "job.yaml"
        self.data = folder / "data"
        self.metrics = folder / "metrics.jsonl"
        self.tensorboard = folder / "tensorboard"
        self.baselines = folder / "baseline.safetensors"

    def member(self, name: str) -> MemberFolder:
        return MemberFolder(self.folder / "members" / name)

    @property
    def is_finished(self) -> bool:
        return (self.folder / MANIFEST).exists()

    @cached_property
    def manifest(self) -> RunManifest:
        if not self.is_finished:
            if self.plan.exists():
                raise DistrecError(f"{self.folder} is unfinished. Repeat its command to resume it.")
            winner = self.folder / "best"
            cure = f"Use {winner}." if Run(winner).is_finished else "Give the --out of a train."
            raise DistrecError(f"{self.folder} is not a run: it has no {MANIFEST}. {cure}")
        content = storage.read_manifest(self.folder / MANIFEST, FORMAT)
        with storage.reading(self.folder / MANIFEST):
            members = {n: self._summary(n, each) for n, each in content["members"].items()}
            return RunManifest(**content | {"members": members})

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(self.data)

    @cached_property
    def known_data(self) -> Dataset:
        """The dataset, less a test period that the run has not learned from."""
        return Dataset(self.data, hide_test=self.manifest.learned < Split.TEST)

    @property
    def past(self) -> Split:
        """The last split that ranking reads and leaves out of lists that are scored."""
        validated_on_test = self.dataset.validated_period is not None
        return max(self.manifest.learned, Split.TRAIN if validated_on_test else Split.VALID)

    def read_summary(self, member: str) -> MemberSummary:
        with storage.reading(file := self.member(member).summary):
            return self._summary(member, json.loads(file.read_bytes()))

    def __reduce__(self) -> tuple[type["Run"], tuple[UPath]]:
        return Run, (self.folder,)

    def check_files(self) -> None:
        """Say so if a file that predictions need is missing or cut short."""
        files = [self.baselines, *(self.member(name).scorer for name in self.manifest.members)]
        for path in files:
            with storage.reading(path), storage.fetched(path) as local:
                parts = safe_open(local, "np").metadata().get("parts", "[]")
            files += map(path.with_name, json.loads(parts))
        ids = (self.data / f"{side}.parquet" for side in ("users", "items"))
        for path in [*ids, *self.dataset.table("users").files()[:-1]]:
            with storage.reading(path), path.open("rb") as file:
                pq.read_metadata(file)

    def _summary(self, member: str, stored: dict[str, Any]) -> MemberSummary:
        implicit = self.dataset.feedback.implicit
        return MemberSummary(**migration.upgraded_summary(member, stored, implicit))


def write_records(path: UPath, records: list[dict[str, Any]]) -> None:
    storage.write_text(path, "".join(json.dumps(record) + "\n" for record in records))


def read_records(path: UPath) -> list[dict[str, Any]]:
    """The lines of a `metrics.jsonl`, if there is one."""
    if not path.exists():
        return []
    with storage.reading(path):
        return [json.loads(line) for line in path.read_bytes().splitlines()]
