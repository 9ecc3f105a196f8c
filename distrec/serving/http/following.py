"""Keeping up with a live folder and a file of items, while the run before goes on answering."""

import ctypes
import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numba
import pyarrow as pa
import torch

from distrec import storage
from distrec.data.reading.items import read_attributes
from distrec.kernels import cpu  # noqa: F401  starts numba's threads
from distrec.progress import Progress
from distrec.runs.live import open_run
from distrec.serving.attributes import Attributes
from distrec.serving.http.served import Served

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 10.0  # before loading again what has just failed to load


class Follower:
    """`served` is only ever replaced by a run that has loaded, and has given a list."""

    def __init__(
        self, location: storage.Location, catalogue: storage.Location | None, progress: Progress
    ) -> None:
        if numba.threading_layer() == "workqueue":  # which aborts if two threads use it at once
            torch.set_num_threads(1)
        self.location, self.progress = storage.locate(location), progress
        self.catalogue = None if catalogue is None else storage.locate(catalogue)
        self.served = Served(open_run(self.location))
        self.problems: dict[str, str] = {}  # for the run and for the catalogue
        self._columns: pa.Table | None = None
        self._catalogue_version: object = None
        self._last_seen: object = None
        self._tried: dict[str, tuple[object, float]] = {}  # which version, and when
        self._update_catalogue()

    @contextmanager
    def following(self) -> Iterator[None]:
        done = threading.Event()

        def follow() -> None:
            while not done.wait(_POLL_SECONDS):
                for what, update in (
                    ("run", self._update_run),
                    ("catalogue", self._update_catalogue),
                ):
                    try:
                        if update():
                            _release_memory()
                    except Exception as error:  # whatever it is, what has loaded must go on
                        self._report(what, error)

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def _update_run(self) -> bool:
        name = (run := open_run(self.location)).folder.name
        if changed := name != self.served.name and self._is_due("run", name):
            self.served = self._with_columns(Served(run))
            self.progress.note(f"Now serving {name}.")
        if name == self.served.name:
            self.problems.pop("run", None)
            self._tried.pop("run", None)
        return changed

    def _update_catalogue(self) -> bool:
        if self.catalogue is None:
            return False
        with storage.reading(self.catalogue):
            version = storage.versions(self.catalogue)
        # A file that is still being written would look like a shop with half of its stock.
        settled, self._last_seen = version == self._last_seen or self._columns is None, version
        is_new = settled and version != self._catalogue_version
        if changed := is_new and self._is_due("catalogue", version):
            self._columns, self._catalogue_version = read_attributes(self.catalogue), version
            self._with_columns(self.served)
            self.progress.note(f"Read {len(self._columns):,} items from {self.catalogue}.")
        if version == self._catalogue_version:
            self.problems.pop("catalogue", None)
        return changed

    def _is_due(self, what: str, version: object) -> bool:
        tried, then = self._tried.get(what, (None, 0.0))
        if version == tried and time.monotonic() < then + _RETRY_SECONDS:
            return False
        self._tried[what] = version, time.monotonic()
        return True

    def _with_columns(self, served: Served) -> Served:
        model = served.model
        model.attributes = Attributes(model.item_ids.names, model.items, self._columns)
        return served

    def _report(self, what: str, error: Exception) -> None:
        problem = f"The new {what} cannot be loaded, so the one before is still served. {error}"
        if self.problems.get(what) != problem:
            self.progress.note(problem)
        self.problems[what] = problem


def _release_memory() -> None:
    """Allocators would keep what the old run held."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    with suppress(AttributeError):  # only glibc has this
        ctypes.CDLL(None).malloc_trim(0)
