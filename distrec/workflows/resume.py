"""An output folder is used only if it is empty, or holds the same work from before."""

from collections.abc import Mapping
from typing import Any

from upath import UPath

from distrec import storage
from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.settings.trees import dotted

_NAMED = 4  # differences


def check_free(folder: UPath, marker: UPath | None = None) -> None:
    """`marker` is the file that work of this kind writes first."""
    if storage.contents(folder) and not (marker and marker.exists()):
        raise DistrecError(f"{folder} is not empty. Choose another --out, or remove it.")


def fingerprints(dataset: Dataset) -> dict[str, Any]:
    data = dataset.manifest
    sizes = data.model_dump(include={"users", "items", "train", "valid", "test"})
    return {"data": sizes | {"fingerprint": data.fingerprint, "text": data.text_fingerprint}}


def check_same(folder: UPath, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
    then, now = dotted(stored), dotted(asked)
    changed = [key for key in {**then, **now} if then.get(key) != now.get(key)]
    if changed:
        named = "; ".join(
            f"{k} was {then.get(k)} and is now {now.get(k)}" for k in changed[:_NAMED]
        )
        raise DistrecError(
            f"{folder} holds work with other data or settings: {named}. Choose another --out."
        )
