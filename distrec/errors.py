"""Errors that are the user's to fix. The command line prints them without a traceback."""

import importlib
from types import ModuleType


class DistrecError(Exception):
    """Says what was found, where, and what to do about it."""


class DivergedError(DistrecError):
    """Training met a loss or a weight that is not finite."""


class Stopped(Exception):
    """Training was asked to stop, and has left a checkpoint."""


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise DistrecError(
            f'This needs {error.name}. In the distrec checkout, run: pip install ".[{extra}]"'
        ) from error
