"""All that a stopped run needs to go on, in one file that is replaced whole."""

import time
from dataclasses import asdict, dataclass, field

from torch import Tensor, nn
from upath import UPath

from distrec.runs.tensors import load_tree, save_tree
from distrec.scoring.metrics import Metrics
from distrec.training.logs import Record

_COST = 0.05  # the share of the time that checkpoints after epochs may take


@dataclass
class Totals:
    """Of the epoch so far. The time is that of training alone."""

    seconds: float = 0.0
    waiting: float = 0.0  # the part of that spent waiting for a batch
    entries: int = 0
    loss: float = 0.0
    updates: int = 0

    def figures(self) -> Record:
        return {
            "seconds": self.seconds,
            "waiting_seconds": self.waiting,
            "ratings_per_second": self.entries / self.seconds,
            "time": time.time(),
        } | ({"loss": self.loss / self.updates} if self.updates else {})


@dataclass
class Position:
    """The next step to take. Each step's random state follows from this and the seed."""

    epoch: int = 0  # epochs finished
    phase: int = 0
    step: int = 0
    workers: int = 1  # the deal of rows that `step` counts in
    put_back_from: int | None = None  # the epoch at which validation was put back
    best_epoch: int = 0
    best: Metrics = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)
    records: list[Record] = field(default_factory=list)


class Checkpoints:
    def __init__(self, path: UPath, longest_gap: float) -> None:
        self.path, self.longest_gap = path, longest_gap
        self._saved_at, self._took = time.monotonic(), 0.0

    def is_due(self, epoch_ended: bool) -> bool:
        gap = time.monotonic() - self._saved_at
        return gap >= self.longest_gap or (epoch_ended and gap * _COST >= self._took)

    def save(
        self, position: Position, model: nn.Module, optimiser: nn.Module, best: dict[str, Tensor]
    ) -> None:
        start = time.monotonic()
        state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "best": best}
        save_tree(self.path, {"position": asdict(position), **state})
        self._saved_at = time.monotonic()
        self._took = self._saved_at - start

    def restore(self, model: nn.Module, optimiser: nn.Module) -> tuple[Position, dict[str, Tensor]]:
        """The position and the best weights so far."""
        state = load_tree(self.path)
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        position = state["position"] | {"totals": Totals(**state["position"]["totals"])}
        return Position(**position), {k: v.clone() for k, v in state["best"].items()}
