"""All that a stopped run needs to go on, as one tree that is replaced whole."""

import time
from dataclasses import asdict, dataclass, field

from torch import Tensor, nn
from upath import UPath

from distrec.parallel.group import Group
from distrec.parallel.shard import Shard, own_rows, state_of
from distrec.runs.migration import upgraded_position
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

    def record(self) -> Record:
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
    put_back_from: int | None = None  # the epoch at which validation was put back
    best_epoch: int = 0
    best: Metrics = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)
    records: list[Record] = field(default_factory=list)


class Checkpoints:
    def __init__(self, path: UPath, longest_gap: float, group: Group) -> None:
        self.path, self.longest_gap, self.group = path, longest_gap, group
        self._saved_at, self._took = time.monotonic(), 0.0

    def is_due(self, epoch_ended: bool) -> bool:
        gap = time.monotonic() - self._saved_at
        return gap >= self.longest_gap or (epoch_ended and gap * _COST >= self._took)

    def save(
        self, position: Position, model: nn.Module, optimiser: nn.Module, best: dict[str, Tensor]
    ) -> None:
        start = time.monotonic()
        state = {"model": state_of(model), "optimiser": state_of(optimiser), "best": best}
        save_tree(self.path, {"position": asdict(position), **state}, self.group)
        self._saved_at = time.monotonic()
        self._took = self._saved_at - start

    def restore(self, model: nn.Module, optimiser: nn.Module) -> tuple[Position, dict[str, Tensor]]:
        """The position and the best weights so far."""
        stored = load_tree(self.path, self.group)
        model.load_state_dict(self._for(model, stored.pop("model")))
        optimiser.load_state_dict(self._for(optimiser, stored.pop("optimiser")))
        position = upgraded_position(stored["position"])
        position["totals"] = Totals(**position["totals"])
        return Position(**position), self._for(model, stored["best"])

    def _for(self, module: nn.Module, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """A stored state, as shards wherever the module has them."""
        state = state_of(module)
        return {
            name: own_rows(x, self.group) if isinstance(state.get(name), Shard) else x
            for name, x in stored.items()
        }
