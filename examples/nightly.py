"""One night of a shop: train up to the newest day, gate on that day, promote, or roll back.

    python examples/nightly.py LOG LIVE [--day 2011-12-09] [--smoke-test COMMAND]

LOG is the whole log so far. The day that is held out tonight is learned tomorrow night, when it is
no longer the newest. The exit status is that of `promote`, or 5 after a rollback.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from distrec import prepare, storage


def distrec(*arguments):
    """Run a command, and end the night if it fails."""
    if status := subprocess.call([sys.executable, "-m", "distrec", *map(str, arguments)]):
        sys.exit(status)


def newest_day(log, scratch):
    if (last := prepare(log, scratch / "data", quiet=True)["last_time"]) is None:
        sys.exit(f"{log} has no times, so it has no newest day to gate on.")
    return datetime.fromtimestamp(last / 1000, UTC).date()


def night(log, live, day, smoke_test, scratch):
    day = day or newest_day(log, scratch)
    init = ["--init", live] if (storage.locate(live) / "live.json").exists() else []
    run = scratch / f"before-{day}"
    distrec("train", log, "--until", day - timedelta(days=1), *init, "--out", run)
    # The gate leaves out what either run has learned, so of the whole log it scores the newest day.
    distrec("promote", run, "--to", live, "--check", log)
    if smoke_test and subprocess.call(shlex.split(smoke_test)):
        distrec("promote", "--undo", "--to", live)
        sys.exit(5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log")
    parser.add_argument("live")
    parser.add_argument("--day", type=date.fromisoformat, help="by default, the log's newest")
    parser.add_argument("--smoke-test", help="a command that must succeed, or the run is undone")
    with tempfile.TemporaryDirectory() as scratch:
        night(**vars(parser.parse_args()), scratch=Path(scratch))
