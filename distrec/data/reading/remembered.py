"""What a dataset keeps of how its first file was read, so that later files are read alike."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel


class Remembered(BaseModel, frozen=True):
    feedback: Literal["explicit", "implicit"]
    threshold: float | None = None
    headers: dict[str, str] = {}  # the name of each role's column

    @classmethod
    def in_format_1(cls, manifest: Mapping[str, Any]) -> "Remembered":
        """From a `dataset.json` that has only the columns' descriptions and `prepare`'s options."""
        named = {role: name for role, name in manifest["columns"].items() if name.startswith('"')}
        return cls(
            feedback=manifest["feedback"],
            threshold=manifest["options"]["threshold"],
            headers={role: name[1:-1] for role, name in named.items() if role != "time"},
        )
