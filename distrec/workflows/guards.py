"""An output folder is used by one command, and only if it is empty or holds the same work."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from upath import UPath

from distrec import storage
from distrec.data.dataset import Dataset
from distrec.errors import DistrecError
from distrec.locking import locked
from distrec.runs.outputs import output_path
from distrec.settings.trees import dotted

_NAMED = 4  # differences


@contextmanager
def claimed(out: storage.Location, inputs: Any, marker: str | None = None) -> Iterator[UPath]:
    """`marker` names the file that work which can be resumed writes first."""
    with locked(folder := output_path(out, *inputs)):
        if (before := storage.contents(folder)) and not (marker and (folder / marker).exists()):
            raise DistrecError(f"{folder} is not empty. Choose another --out, or remove it.")
        try:
            yield folder
        except BaseException:
            for half_done in [] if before or marker else storage.contents(folder):
                storage.remove(half_done)
            raise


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
