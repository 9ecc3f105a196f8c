"""`prepare` on a cluster: its pieces are Ray tasks, and a Ray Dataset is a source."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import ray
from ray.exceptions import RayError

from distrec.data.pool import Pool, Stored
from distrec.data.reading.messages import InputError
from distrec.data.reading.source import SAMPLE_LINES, Batch, Reject, Source, runs_of
from distrec.data.reading.tables import UNNAMED, Table
from distrec.distributed.cluster import causes
from distrec.errors import DistrecError

T = TypeVar("T")
R = TypeVar("R")
_POLL_SECONDS = 0.5


@ray.remote(num_cpus=1)
def _apply(call: Callable[[T], R], piece: T) -> R:
    return call(piece)


def _put(value: T) -> Stored[T]:
    return partial(_get, ray.put(value))


def _get(reference: ray.ObjectRef) -> Any:
    return ray.get(reference)


class RayPool(Pool):
    """`width` tasks at once, and Ray's object store, which spills to each node's disk."""

    is_local = False

    def __init__(self, scratch: Path, width: int) -> None:
        super().__init__(scratch, width)
        self.put = _put  # type: ignore[method-assign]

    def __exit__(self, *raised: Any) -> None:
        super().__exit__()
        if isinstance(raised[1], RayError):
            raise DistrecError(
                f"A worker was lost while preparing ({type(raised[1]).__name__}). "
                "Repeat the command."
            ) from raised[1]

    def _placed(self, call: Callable[[T], R]) -> Callable[[T], R]:
        shared = ray.put(call)

        def run(piece: T) -> R:
            task = _apply.remote(shared, piece)
            while not ray.wait([task], timeout=_POLL_SECONDS)[0]:
                if self.closed.is_set():
                    ray.cancel(task)
                    raise CancelledError
            with causes():
                return ray.get(task)

        return run


class Blocks(Source):
    """The blocks of a Ray Dataset, in order. They stay on the nodes that made them."""

    name, decimal = UNNAMED, "point"

    def __init__(self, dataset: "ray.data.Dataset") -> None:
        options = dataset.context.execution_options
        before, options.preserve_order = options.preserve_order, True
        try:
            bundles = list(dataset.iter_internal_ref_bundles())
        finally:
            options.preserve_order = before
        self.blocks, self.first = [], 1
        for bundle in bundles:
            sizes = (metadata.num_rows for metadata in bundle.metadata)
            self.blocks += [b for b in zip(bundle.block_refs, sizes, strict=True) if b[1]]
        _, leading = next(runs_of(self.blocks, SAMPLE_LINES), (1, []))
        tops = ray.get([_top.remote(block) for block, _ in leading])
        self.header, self.whole = [*tops[0]] if tops else None, True
        self.sample = [[c for top in tops for c in top.get(name, [])] for name in self.header or []]

    def parts(self, rows: int) -> Iterator[Source]:
        for first, blocks in runs_of(self.blocks, rows):
            yield self.part(first > 1, blocks=blocks, first=first, whole=False)

    def batches(self, chosen: Sequence[int], reject: Reject) -> Iterator[Batch]:
        """The whole is read only to see what a column means, and only that column is fetched."""
        names, first = [(self.header or [])[at] for at in chosen], self.first
        for block, size in self.blocks:
            held = ray.get(_only.remote(block, names) if self.whole else block)
            table = _table(held, names, first)
            yield from table.batches(range(len(names)), reject)
            first += size


def _names(block: Any) -> list[str]:
    """A block is an Arrow table or a pandas DataFrame."""
    return list(block.column_names if isinstance(block, pa.Table) else block.columns)


def _table(block: Any, names: list[str], first: int = 1) -> Table:
    if missing := [name for name in names if name not in _names(block)]:
        raise InputError(f'{UNNAMED} row {first} has no column "{missing[0]}", as row 1 has.')
    return Table(UNNAMED, names, [block[name] for name in names], first)


@ray.remote(num_cpus=0)
def _top(block: Any) -> dict[str, list[str]]:
    return dict(zip(names := _names(block), _table(block, names).sample, strict=True))


@ray.remote(num_cpus=0)
def _only(block: Any, names: list[str]) -> Any:
    return block.select(names) if isinstance(block, pa.Table) else block[names]
