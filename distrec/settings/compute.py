"""Where a job runs. None of this is part of the job, so a run may resume somewhere else."""

from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator

from distrec.errors import DistrecError
from distrec.settings.base import Settings, spelt


class Compute(Settings):
    workers: tuple[PositiveInt, PositiveInt] | None = None
    """Run on Ray with this many workers, or a range such as 2:8. Without it, in this process."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Auto takes GPUs where there are enough."""
    cpus_per_worker: PositiveInt | None = None
    """By default the workers share the cluster's CPUs, up to 8 each."""
    restarts: int = Field(10, ge=0)
    """How often to go on from the last checkpoint after losing a worker or a node."""

    def check_workers(self) -> None:
        for name in () if self.workers else self.model_fields_set & {"cpus_per_worker", "restarts"}:
            raise DistrecError(f"{spelt('--', name)} is for Ray's workers. Give --workers too.")

    @field_validator("workers", mode="before")
    @classmethod
    def _as_range(cls, given: Any) -> Any:
        if not isinstance(given, int | str):
            return given
        least, _, most = str(given).partition(":")
        if not (least + most).isdigit() or not 0 < int(least or 0) <= int(most or least):
            raise ValueError("give a number of 1 or more, or a range such as 2:8")
        return int(least), int(most or least)
