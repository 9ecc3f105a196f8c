"""What SIGTERM does, in place of ending the process with its scratch files left behind."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def leave() -> None:
    raise SystemExit(128 + signal.SIGTERM)


@contextmanager
def on_sigterm(react: Callable[[], None] = leave) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: react())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
