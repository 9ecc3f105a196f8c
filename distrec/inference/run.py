"""The run folder: what is in it, and how it is read."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow.parquet as pq
from pydantic import BaseModel
from upath import UPath

from distrec import storage
from distrec.data.dataset import Dataset, Manifest
from distrec.errors import DistrecError
from distrec.inference.ensemble import Ensemble, Weights
from distrec.inference.metrics import Figures
from distrec.inference.tensors import load_tree

FORMAT = 1
MANIFEST = "run.json"
INTEREST = "interest"  # the name of the member that only helps to rank


class MemberSummary(BaseModel, frozen=True):
    best_epoch: int
    validation: Figures  # at that epoch
    learned: int  # the last split that the member learned from


class RunManifest(BaseModel, frozen=True):
    """Written last, so a run that has one is whole."""

    format: int = FORMAT
    job: dict[str, Any]
    data: Manifest
    members: dict[str, MemberSummary]
    weights: Weights
    validation: Figures
    baseline: Figures  # the same figures for biases or popularity
    versions: dict[str, str]

    @property
    def learned(self) -> int:
        return max(member.learned for member in self.members.values())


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
    def panel(self) -> UPath:
        """Validation rankings from that same moment, as vectors."""
        return self.folder / "validation.safetensors"

    @property
    def scorer(self) -> UPath:
        return self.folder / "scorer.safetensors"

    @property
    def summary(self) -> UPath:
        """Written last: the member is trained."""
        return self.folder / "member.json"

    def read_summary(self) -> MemberSummary:
        with storage.reading(self.summary):
            return MemberSummary.model_validate_json(self.summary.read_bytes())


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
            return RunManifest(**content)

    @cached_property
    def dataset(self) -> Dataset:
        return Dataset(self.data)

    def __reduce__(self) -> tuple[type["Run"], tuple[UPath]]:
        return Run, (self.folder,)

    def check_files(self) -> None:
        """Say so if a file that predictions need is missing or cut short."""
        for path in [self.baselines, *(self.member(name).scorer for name in self.manifest.members)]:
            load_tree(path)
        ids = (self.data / f"{side}.parquet" for side in ("users", "items"))
        for path in [*ids, *self.dataset.table("users").files()[:-1]]:
            with storage.reading(path), path.open("rb") as file:
                pq.read_metadata(file)

    def ensemble(self) -> Ensemble:
        manifest = self.manifest
        scorers = [load_tree(self.member(name).scorer) for name in manifest.members]
        bounds = manifest.data.lowest, manifest.data.highest
        return Ensemble(scorers, manifest.weights, load_tree(self.baselines)["final"], bounds)


def write_records(path: UPath, records: list[dict[str, Any]]) -> None:
    storage.write_text(path, "".join(json.dumps(record) + "\n" for record in records))


def read_records(path: UPath) -> list[dict[str, Any]]:
    """The lines of a `metrics.jsonl`, if there is one."""
    if not path.exists():
        return []
    with storage.reading(path):
        return [json.loads(line) for line in path.read_bytes().splitlines()]
