"""Where a command may write: never into what it reads, or over what another has stored."""

from typing import Any

from upath import UPath

from distrec import storage
from distrec.errors import DistrecError

_MANIFESTS = ("dataset.json", "member.json", "sweep.json")


def output_path(out: storage.Location, *inputs: Any) -> UPath:
    """Inputs may be locations, globs or lists of them. Anything else is passed over."""
    path = storage.locate(out)
    real = _real(path)
    for given in inputs:
        for each in given if isinstance(given, list | tuple) else [given]:
            if isinstance(each, storage.LOCATION_TYPES):
                source = _real(storage.locate(each))
                same_store = source.protocol == real.protocol
                if same_store and (real.is_relative_to(source) or real.match(source.path)):
                    raise DistrecError(
                        f"{out} is also an input, or a part of one: {each}. Choose another --out."
                    )
    return path


def output_file(out: storage.Location, *inputs: Any) -> UPath:
    path = output_path(out, *inputs)
    near = list(_real(path).parents)[:2] if path.exists() else []
    if path.is_dir() or any((folder / name).exists() for folder in near for name in _MANIFESTS):
        raise DistrecError(
            f"{out} is a folder, or a part of a dataset, run or sweep. Choose another --out."
        )
    return path


def _real(path: UPath) -> UPath:
    return (UPath(path.path) if storage.is_local(path) else path).resolve()
