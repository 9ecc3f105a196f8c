"""More workers against one, on synthetic data of Netflix's shape.

    python -m benchmarks.workers [PART...]

A node is a Ray node on this machine, and a worker has one core. They talk over loopback, whose
counter gives the bytes, so nothing else may be using it. The global batch is always 256.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa

import distrec
from benchmarks import commands, netflix_shape, speed

BATCH = 256
# User rows are what the default takes at Netflix size.
DEFAULT = {"model.rows": "users", "train.batch_size": BATCH, "finish.interest": 0}
PUBLISHED = DEFAULT | {"train.lr": 0.001}
WIDE = DEFAULT | {"model.layers": [64]}
# The estimate's assumptions, which nothing here measures.
GPU_IN_CORES = 25
LINK_BYTES = 12.5e9  # a second
LATENCY = 20e-6  # seconds for each exchange
EXCHANGES = 6  # in a step of the default model


def million(folder, users=12_000, items=1_000_000):
    """Netflix's users and films, and a tail of items that each have one rating."""
    if not (data := folder / "million").exists():
        rng, tail = np.random.default_rng(0), np.arange(netflix_shape.ITEMS, items) + 1
        films = pa.concat_tables(netflix_shape.blocks(users)).drop_columns("date")
        raters, stars = (rng.integers(1, most + 1, len(tail)) for most in (users, 5))
        rest = pa.table([raters, tail, stars], schema=films.schema)
        distrec.prepare(pa.concat_tables([films, rest]), data, quiet=True)
    return data


def cases(folder):
    films, job = netflix_shape.twentieth(folder), ["--job", "deepae-netflix"]
    few = netflix_shape.dataset(folder / "fortieth", netflix_shape.USERS // 40)
    return {
        "the default model": (films, [], DEFAULT, 4),
        "the published network with re-feeding": (few, job, PUBLISHED, 2),
        "the published network without": (few, job, PUBLISHED | {"model.refeed": 0}, 4),
        "a million items": (million(folder), [], WIDE, 4),
    }


@contextmanager
def sampling(measure):
    """Calls `measure` four times a second."""
    done = threading.Event()

    def sample():
        while not done.wait(0.25):
            measure()

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def epochs(data, job, settings, count, workers):
    """The records of a run, which is ended as soon as it has them."""
    where = ["--workers", workers, "--cpus-per-worker", 1] if workers else []
    # It is ended in one more epoch, and the finish is not timed.
    settings = settings | {"train.epochs": count + 1, "train.put_back": 0}
    with tempfile.TemporaryDirectory() as run:
        arguments = "-m", "distrec", "train", data, "--out", run, *job, *where
        command = [sys.executable, *map(str, arguments), *commands.sets(settings)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while not Path(run, "metrics.jsonl").exists() or len(commands.epochs(run)) < count:
                assert process.poll() is None
                time.sleep(0.25)
            process.terminate()
        return commands.epochs(run)[:count]


def epoch(*case):
    """The median seconds and bytes of a whole epoch after the first, with its validation."""
    seen = []

    def note():
        seen.append((time.time(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent))

    with sampling(note):
        times = [line["time"] for line in epochs(*case)]
    return np.median(np.diff([times, np.interp(times, *zip(*seen, strict=True))]), 1)


def ratios(folder):
    """Two workers against one, on two nodes and then on one."""
    one, steps = {}, {name: speed.steps(c[0], batch=BATCH) for name, c in cases(folder).items()}
    for nodes in 2, 1:
        with commands.cluster(nodes, num_cpus=2 // nodes) as (_, started):
            if nodes == 2:
                commands.give_each_a_core(started)
            for name, case in cases(folder).items():
                one[name] = one.get(name) or epoch(*case, 1)[0]
                two, sent = epoch(*case, 2)
                note = f"{sent / steps[name] / 1e6:.1f} MB a step"
                speed.compare(f"{name}, {nodes} node(s)", one[name], two, "s", note)
                if (name, nodes) == ("the default model", 2):
                    measured = one[name] / steps[name], sent / steps[name]
    estimate(*measured)


def ceiling(folder):
    """What this machine allows: two one-core runs that exchange nothing, and need no Ray."""
    case = cases(folder)["the default model"]
    with patch.dict(os.environ, OMP_NUM_THREADS="1"), ThreadPoolExecutor() as pool:
        alone = epoch(*case, None)[0]
        beside = max(each[0] for each in pool.map(lambda _: epoch(*case, None), range(2)))
    speed.compare("two separate runs at once, against one after the other", 2 * alone, beside, "s")


def netflix(folder):
    """The steps of an epoch at full size, with the shards streamed by Ray Data."""
    case = netflix_shape.dataset(folder / "full"), [], DEFAULT, 1
    (alone,) = epochs(*case, None)
    with commands.cluster():
        (two,) = epochs(*case, 2)
    speed.compare("two workers against one process", alone["seconds"], two["seconds"], "s")


def peaks(*arguments):
    """The most gigabytes that any worker held during a command, and the command's own."""
    found = [0]

    def note():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError, IndexError):
                if "RayTrainWorker" in " ".join(process.cmdline()):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    found.append(int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9)

    with sampling(note):
        driver = commands.distrec(*arguments).gigabytes
    return max(found), driver


def memory(folder):
    """A million items. What a model of width 1 takes is not counted as the model's."""

    def train(run, width, *where):
        settings = WIDE | {"model.layers": [width], "train.epochs": 1, "train.put_back": 0}
        return peaks("train", million(folder), "--out", run, *where, *commands.sets(settings))

    with tempfile.TemporaryDirectory() as runs:
        alone = train(f"{runs}/a", 64)[1] - train(f"{runs}/b", 1)[1]
        commands.row("the model in one process", alone)
        for nodes, limit in (4, 2e9), (2, 3e9):
            with commands.cluster(nodes, memory=int(limit)):
                where, run = ("--workers", nodes), f"{runs}/{nodes}"
                worker, driver = train(run, 64, *where)
                share = (worker - train(f"{run}-narrow", 1, *where)[0]) / alone
                label = f"{nodes} nodes of {limit / 1e9:g} GB"
                commands.row(f"{label}: a worker, the driver, the share", worker, driver, share)
                if nodes == 4:
                    lists = peaks("recommend", run, "--all", "--out", f"{run}.parquet", *where)
                    commands.row(f"{label}, everyone's lists: a worker, the driver", *lists)
                    try:
                        train(f"{run}-refused", 64, "--workers", 1)
                    except SystemExit as refusal:
                        print(refusal)


def estimate(step, sent):
    """The default model on GPUs that each add 256 rows, from a step's measured time and bytes."""
    print("| GPUs | MB that each sends a step | estimated rows a second | against one |")
    for n in 1, 2, 8, 16, 64:
        each = sent * (n - 1)  # a worker sends (n - 1) / n of each matrix, which has 256 n rows
        seconds = step / GPU_IN_CORES + each / LINK_BYTES + (n > 1) * EXCHANGES * LATENCY
        gain = n * step / GPU_IN_CORES / seconds
        commands.row(n, f"{each / 1e6:.1f}", f"{n * BATCH / seconds:,.0f}", f"{gain:.1f}×")


if __name__ == "__main__":
    print(speed.HEADER)
    commands.run_parts(__doc__, ratios, ceiling, netflix, memory)
