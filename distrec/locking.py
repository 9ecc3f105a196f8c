"""One command at a time writes to a folder. A command that is killed holds it no longer."""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from upath import UPath

from distrec import storage
from distrec.errors import DistrecError

_RENEWAL_SECONDS = 2.0
_SILENT_RENEWALS = 4  # after which a lease's holder is taken for dead


def locked(folder: UPath) -> AbstractContextManager[None]:
    busy = DistrecError(f"Another command is writing to {folder}. Wait, or choose another --out.")
    return (_locked_on_disk if storage.is_local(folder) else _leased)(folder, busy)


@contextmanager
def in_turn(folder: UPath) -> Iterator[None]:
    """Wait until no other process, on any node, is in such a block for this folder."""
    storage.make_folder(folder)
    with ExitStack() as held:
        if storage.is_local(folder):  # a file, since NFS does not share a folder's lock
            fcntl.flock(held.enter_context((folder / storage.LEASE).open("ab")), fcntl.LOCK_EX)
        while not storage.is_local(folder):
            with suppress(DistrecError):
                held.enter_context(locked(folder))
                break
        yield


@contextmanager
def _locked_on_disk(folder: UPath, busy: DistrecError) -> Iterator[None]:
    """Folders that were made only to be locked are removed again."""
    storage.contents(folder)  # which refuses a file
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    storage.make_folder(folder)
    handle = os.open(folder.path, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(handle)
        raise busy from None
    try:
        yield
    finally:
        with suppress(OSError):
            for each in made:
                os.rmdir(each.path)
        os.close(handle)


@contextmanager
def _leased(folder: UPath, busy: DistrecError) -> Iterator[None]:
    """An object store has no locks, so the holder keeps rewriting an object while it lives."""
    lease, done = folder / storage.LEASE, threading.Event()

    def write(mode: str = "overwrite") -> None:
        lease.fs.pipe_file(lease.path, uuid.uuid4().bytes, mode=mode)

    def renew() -> None:
        while not done.wait(_RENEWAL_SECONDS):
            with suppress(OSError):  # the next renewal will do
                write()

    with suppress(FileNotFoundError):
        first = lease.read_bytes()
        for _ in range(_SILENT_RENEWALS):
            time.sleep(_RENEWAL_SECONDS)
            if lease.read_bytes() != first:
                raise busy
        lease.unlink()
    try:
        write("create")
    except FileExistsError:
        raise busy from None
    (renewer := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        lease.unlink(missing_ok=True)
