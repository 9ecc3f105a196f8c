"""Kill a worker, a node or the driver at random moments, and compare with an undisturbed run.

    python -m benchmarks.faults [KILLS=20]

Trains on ML-100K with two workers, on a local cluster that this starts.
"""

import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

import distrec
from benchmarks import commands

KINDS = ("worker", "driver", "node")
KILLS_A_RUN = 10
DRAFTS = "members/**/.*.partial"  # files that are being written


def lines(run):
    return len(commands.epochs(run)) if (run / "metrics.jsonl").exists() else 0


def workers():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(process.cmdline()).startswith("ray::RayTrainWorker"):
                found.append(process)
    return found


def wait_for_the_moment(run, driver, mid_write):
    """Until training has moved on, and then for a random time or the next checkpoint's write."""
    since, drafts = time.time(), set(run.glob(DRAFTS))
    while not (lines(run) and commands.epochs(run)[-1]["time"] > since + 0.5 and workers()):
        assert driver.poll() is None, "the run ended before its kills"
        time.sleep(0.1)
    if not mid_write:
        time.sleep(random.uniform(0, 0.5))
    while mid_write and not set(run.glob(DRAFTS)) - drafts:
        assert driver.poll() is None, "the run ended before its kills"
        time.sleep(0.001)


def disturbed(job, run, kills, cluster, nodes):
    """Run a job to its end through these numbered kills."""
    command = [sys.executable, "-m", "distrec", *job, "--out", run]
    start = partial(subprocess.Popen, command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    driver, done = start(), []
    for number in kills:
        kind, mid_write = KINDS[number % 3], number % 2
        wait_for_the_moment(run, driver, mid_write)
        if kind == "worker":
            random.choice(workers()).kill()
        elif kind == "driver":
            driver.kill()
            driver.wait()
            driver = start()
        else:
            cluster.remove_node(nodes.pop(0), allow_graceful=False)
            nodes.append(cluster.add_node(num_cpus=1))
        done.append(kind + " (mid-write)" * mid_write)
        time.sleep(2)
    assert driver.wait() == 0
    commands.row(", ".join(done), distrec.load(run).evaluate()["rmse"])


def main(kills):
    random.seed(0)
    folder = commands.public_data() / "ml-100k"
    with tempfile.TemporaryDirectory() as scratch, commands.cluster() as (cluster, nodes):
        data, calm = Path(scratch, "data"), Path(scratch, "calm")
        distrec.prepare(folder / "train.tsv", data, test=folder / "test.tsv", quiet=True)
        settings = commands.sets({"train.epochs": 80, "train.checkpoint_seconds": 0.3})
        job = ["train", data, "--workers", "1:2", *settings]
        commands.distrec(*job, "--out", calm)
        commands.row("undisturbed", distrec.load(calm).evaluate()["rmse"])
        for first in range(0, kills, KILLS_A_RUN):
            some = range(kills)[first : first + KILLS_A_RUN]
            disturbed(job, Path(scratch, str(first)), some, cluster, nodes)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
