"""What a dataset keeps of how its first file was read, so that later files are read alike."""

from collections.abc import Mapping
from typing import Any, Literal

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

    @classmethod
    def in_format_1(cls, manifest: Mapping[str, Any]) -> "Remembered":
        """From a `dataset.json` that has only the columns' descriptions and `prepare`'s options."""
        columns, options = manifest["columns"], manifest["options"]
        headers = {role: name[1:-1] for role, name in columns.items() if name.startswith('"')}
        places = {name: role for role, name in columns.items()}
        spec = "" if headers or "=" in (options.get("columns") or "") else options.get("columns")
        order = [places.get(f"column {at + 1}", "-") for at in range(len((spec or "").split(",")))]
        return cls(
            feedback=manifest["feedback"],
            threshold=options["threshold"],
            headers=headers,
            order=order if spec else [],
            counts="how many" if "count" in columns else None,
            time_format=options.get("time_format"),
        )
