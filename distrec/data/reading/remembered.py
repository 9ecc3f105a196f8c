"""What a dataset keeps of how its first file was read, so that later files are read alike."""

from typing import Literal

from pydantic import BaseModel


class Remembered(BaseModel, frozen=True):
    feedback: Literal["explicit", "implicit"]
    threshold: float | None = None
    layout: str = "pairs"
    headers: dict[str, str] = {}  # the name of each role's column
    ignored: list[str] = []  # the names of the columns that had no role
    order: list[str] = []  # each column's role or "-", if a header or --columns gave them
    # What the count column says: how many events a row is, or only whether it is one.
    counts: Literal["how many", "once", "yes or no"] | None = None
    time_format: str | None = None
    decimal: str | None = None

    @property
    def rated(self) -> bool:
        """Whether the values of ratings matter."""
        return self.feedback == "explicit" or self.threshold is not None
