"""The command line: parse, call, print."""

import atexit
import errno
import gc
import os
import signal
import sys

from distrec.errors import DistrecError, Stopped

_RESUME = "Repeat the command to resume."


def main() -> None:
    """Run a command as a whole process.

    The libraries make many lasting objects. Searching those for garbage as they load, and taking
    them apart at exit, would be half of a short command's time.
    """
    status = 1

    @atexit.register  # before any library does, so that it comes last
    def leave() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)

    gc.set_threshold(200_000)
    sys.exit(status := run())


def run() -> int:
    """Returns the exit status. A user's mistake ends with a message and no traceback."""
    from distrec.cli.commands import app
    from distrec.workflows.stopping import on_sigterm

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with on_sigterm():
            app(prog_name="distrec")
    except SystemExit as ending:
        return int(ending.code or 0)
    except DistrecError as error:
        return _ended(f"Error: {error}")
    except Stopped:
        return _ended(f"Stopped at a checkpoint. {_RESUME}", 128 + signal.SIGTERM)
    except MemoryError:
        return _ended("Error: out of memory. Lower the model's size, or train.batch_size.")
    except OSError as error:
        cure = f" Free some space. {_RESUME}" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        cause = os.strerror(error.errno) if cure and error.errno else error
        return _ended(f"Error: {cause}.{cure}")
    return 0


def _ended(message: str, status: int = 1) -> int:
    from distrec.progress import Progress

    Progress().note(message)
    return status
