"""Work one item ahead, on another thread."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def ahead(items: Iterable[T]) -> Iterator[T]:
    """Produce each item on another thread while the caller works on the one before."""
    iterator, end = iter(items), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, iterator, end)
        while not isinstance(item := coming.result(), threading.Event):
            coming = pool.submit(next, iterator, end)
            yield item
