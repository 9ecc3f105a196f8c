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
    """Run a command. A user's mistake ends with a message and no traceback."""
    # The libraries make many lasting objects. Searching those for garbage, as they load and
    # again at exit, would be nearly half of a short command.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    from distrec.cli.commands import app

    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="distrec")
    except DistrecError as error:
        sys.exit(f"Error: {error}")
    except Stopped:
        print(f"Stopped at a checkpoint. {_RESUME}", file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)
    except MemoryError:
        sys.exit("Error: out of memory. Lower the model's size, or train.batch_size.")
    except OSError as error:
        cure = f" Free some space. {_RESUME}" if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        cause = os.strerror(error.errno) if cure and error.errno else error
        sys.exit(f"Error: {cause}.{cure}")
