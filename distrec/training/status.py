"""Where training stands, as events for the caller."""

import time
from collections.abc import Callable
from typing import NamedTuple

from distrec.progress import Progress, duration
from distrec.training.logs import Record

_STATUS_SECONDS = 0.5


class Status(NamedTuple):
    """Where training stands. `record` is there when an epoch has just ended."""

    member: str
    position: float  # in epochs
    epochs: int
    ratings_per_second: float
    seconds_left: float
    validation: str
    record: Record | None = None


Observer = Callable[[Status | str], None]
"""Is told each status, and notes for the user."""


class Meter:
    """Tells an observer where a member's training stands, a few times a second."""

    def __init__(self, member: str, epochs: int, metric: str, observe: Observer) -> None:
        self.member, self.epochs, self.metric, self.observe = member, epochs, metric, observe
        self._validation, self._told = "", time.monotonic()
        self._first: tuple[float, float] | None = None  # after the first step, which is slow

    def stepped(self, position: float, speed: float) -> None:
        self._first = self._first or (time.monotonic(), position)
        if time.monotonic() - self._told > _STATUS_SECONDS and position > self._first[1]:
            self._tell(position, speed)

    def epoch_ended(self, record: Record) -> None:
        if (figure := record.get(f"valid_{self.metric}")) is not None:
            self._validation = f"validation {self.metric.upper()} {figure:.4f}"
        if record.get("put_back"):
            self._validation = "validation put back"
        self._tell(record["epoch"], record["ratings_per_second"], record)

    def _tell(self, position: float, speed: float, record: Record | None = None) -> None:
        self._told = time.monotonic()
        since, start = self._first or (0, position)
        pace = (self._told - since) / (position - start) if position > start else 0
        left = pace * (self.epochs - position)
        self.observe(
            Status(self.member, position, self.epochs, speed, left, self._validation, record)
        )


def show(progress: Progress, event: Status | str) -> None:
    if isinstance(event, str):
        progress.note(event)
        return
    epoch = event.record["epoch"] if event.record else int(event.position) + 1
    parts = [
        f"{event.ratings_per_second:,.0f} ratings/s",
        event.validation,
        f"{duration(event.seconds_left)} left",
    ]
    progress.status(
        f"{event.member} epoch {epoch}/{event.epochs}",
        event.position / event.epochs,
        ", ".join(filter(None, parts)),
        milestone=event.record is not None,
    )
