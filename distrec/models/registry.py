"""Every model by name: the folders of this package, and plugins.

A name is only ever looked up here, so nothing that a run's folder says can cause an import.
"""

import importlib
import importlib.util
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from distrec import models
from distrec.errors import DistrecError
from distrec.models.base import Model
from distrec.settings.base import unknown

M = TypeVar("M", bound=type[Model])
_OWN: dict[str, type[Model]] = {}
PLUGINS: dict[str, type[Model]] = {}


def register(name: str) -> Callable[[M], M]:
    """Make a model known to every command. The name becomes that of a folder in its runs."""

    def add(model: M) -> M:
        own = model.__module__.startswith(f"{models.__name__}.")
        if not re.fullmatch(r"[a-z]\w*", name, re.ASCII) or (not own and name in _own_models()):
            raise DistrecError(f"A model needs a new name of letters and digits, not {name!r}.")
        (_OWN if own else PLUGINS)[name] = model
        return model

    return add


def all_models() -> dict[str, type[Model]]:
    _load_plugins(os.environ.get("DISTREC_PLUGINS", ""))
    return dict(sorted((_own_models() | PLUGINS).items()))


def find_model(name: str) -> type[Model]:
    if model := _own_models().get(name) or PLUGINS.get(name) or all_models().get(name):
        return model
    hint = "If it is a plugin's, install that, or list its module or file in DISTREC_PLUGINS."
    raise DistrecError(f"{unknown('model', name, list(all_models()))} {hint}")


@cache
def _own_models() -> dict[str, type[Model]]:
    for module in pkgutil.iter_modules(models.__path__):
        if module.ispkg:
            importlib.import_module(f"{models.__name__}.{module.name}")
    return _OWN


@cache
def _load_plugins(listed: str) -> None:
    installed = [entry.module for entry in metadata.entry_points(group="distrec.models")]
    for plugin in filter(None, map(str.strip, [*installed, *re.split(f"[,{os.pathsep}]", listed)])):
        try:
            _import_file(plugin) if plugin.endswith(".py") else importlib.import_module(plugin)
        except (ImportError, OSError) as error:
            raise DistrecError(f"The plugin {plugin} cannot be loaded: {error}.") from error


def _import_file(file: str) -> None:
    path = Path(file).expanduser().absolute()
    spec = importlib.util.spec_from_file_location(f"distrec_plugin_{path.stem}", path)
    assert spec and spec.loader  # noqa: PT018
    spec.loader.exec_module(
        sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    )
