"""Where the pieces of a long job run, and where they keep what they make."""

import pickle
import threading
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")
Stored = Callable[[], T]
"""Gives a value back, perhaps read-only, to any piece. The value goes when its last handle does."""
Put = Callable[[T], Stored[T]]


class Pool:
    """Two threads of this process, and files in a scratch folder."""

    is_local = True

    def __init__(self, scratch: Path, width: int = 2) -> None:
        self.scratch, self.width = scratch, width
        self.closed, self._threads = threading.Event(), ThreadPoolExecutor(width)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.closed.set()
        self._threads.shutdown(cancel_futures=True)

    def put(self, value: T) -> Stored[T]:
        if self.closed.is_set():
            raise CancelledError  # so that a long piece ends soon after its job has
        return _File(self.scratch / uuid.uuid4().hex, value)

    def map(self, call: Callable[[T], R], pieces: Iterable[T]) -> Iterator[R]:
        """The results in order. Only a few pieces are taken ahead of them."""
        call, begun = self._placed(call), deque[Future[R]]()
        for piece in pieces:
            begun.append(self._threads.submit(call, piece))
            if len(begun) > 2 * self.width:
                yield begun.popleft().result()
        while begun:
            yield begun.popleft().result()

    def _placed(self, call: Callable[[T], R]) -> Callable[[T], R]:
        return call


class _File:
    def __init__(self, path: Path, value: Any) -> None:
        self.path = path
        weakref.finalize(self, path.unlink, missing_ok=True)
        with path.open("wb") as file:
            pickle.dump(value, file, protocol=5)

    def __call__(self) -> Any:
        with self.path.open("rb") as file:
            return pickle.load(file)


def drained(pieces: list[T]) -> Iterator[T]:
    """Empty a list from the front, so that what its pieces have stored can go."""
    while pieces:
        yield pieces.pop(0)
