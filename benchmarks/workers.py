"""Two Ray workers against one and against stock DDP, and what that suggests for many GPUs.

    python -m benchmarks.workers [PART...]

The published network without re-feeding, on synthetic data. Each worker has one thread and 128
rows a step. Two nodes are two Ray nodes on this machine, which talk over loopback. Bytes are read
off that interface, so nothing else may be using it.
"""

import json
import os
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from unittest.mock import patch

import numpy as np
import psutil
import torch
from ray.train import RunConfig, ScalingConfig, get_context
from ray.train.torch import TorchTrainer, prepare_model
from upath import UPath

from benchmarks import commands, dense, netflix_shape, roofline, speed
from distrec.data.dataset import Dataset
from distrec.data.feed import Feed
from distrec.data.rows import Split
from distrec.distributed.cluster import connected
from distrec.layers.batch import Batch

MIDDLE_BYTES = 4 * 2 * (512 * 512 + 512 * 1024)  # the layers whose gradients are summed
# The estimate's assumptions, which nothing here measures.
GPU_IN_CORES = 25
LINK_BYTES = 12.5e9  # a second


def loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def distrec_step(data, workers=None):
    """The seconds and bytes of a step, in the epochs after the first."""
    samples, done, batch = [], threading.Event(), (workers or 1) * dense.BATCH

    def sample():
        while not done.wait(0.05):
            samples.append((time.time(), loopback_bytes()))

    threading.Thread(target=sample, daemon=True).start()
    settings = {"model.refeed": 0, "train.lr": dense.RATE, "train.batch_size": batch}
    settings |= {"train.epochs": 4, "train.validate_every": 4, "finish.interest": 0}
    where = ["--workers", workers, "--cpus-per-worker", 1] if workers else []
    with tempfile.TemporaryDirectory() as run:
        options = "--job", "deepae-netflix", *where, *commands.sets(settings)
        commands.distrec("train", data, "--out", run, *options)
        first, *later = commands.epochs(run)
    done.set()
    before, after = np.interp([first["time"], later[-1]["time"]], *zip(*samples, strict=True))
    steps = len(later) * speed.steps(data, batch=batch)
    return sum(epoch["seconds"] for epoch in later) / steps, (after - before) / steps


def ddp_step(data, folder):
    def work():
        rank = get_context().get_world_rank()
        batches = dense.batches(data, "users", 25, seed=rank)
        step, before = dense.deepae_step(batches, 0, prepare_model), loopback_bytes()
        seconds = dense.step_seconds(step, batches, 5)
        (folder / f"ddp-{rank}.json").write_text(
            json.dumps([seconds, (loopback_bytes() - before) / 30])
        )

    with connected():
        config = RunConfig(storage_path=str(folder))
        TorchTrainer(work, scaling_config=ScalingConfig(num_workers=2), run_config=config).fit()
    return json.loads((folder / "ddp-0.json").read_text())


def update_seconds(data, workers):
    """What one thread takes to apply that many workers' rows to the two wide layers."""
    dataset = Dataset(UPath(data))
    tables = [torch.rand(dataset.manifest.items, roofline.WIDTH) for _ in range(10)]
    batches, times = Feed(dataset).batches("users", Split.TRAIN, workers * dense.BATCH, [0]), []
    for rows in islice(batches, 5):
        calls = roofline.calls(Batch.of(rows), tables)
        times.append(
            2 * sum(roofline.seconds(*calls[k][0]) for k in ("update, momentum", "catch_up"))
        )
    return np.median(times)


def estimate(data, one, sent):
    """Every worker works on its own rows, receives the others' factors, and applies them all."""
    torch.set_num_threads(1)
    own, factors = one - update_seconds(data, 1), sent / 2 - MIDDLE_BYTES
    print("| GPUs | MB received a step | estimated rows a second | against one |")
    for n in 1, 2, 8, 16, 64:
        received = 2 * (n - 1) / n * MIDDLE_BYTES + (n - 1) * factors
        step = (own + update_seconds(data, n)) / GPU_IN_CORES + received / LINK_BYTES
        gain = n * one / GPU_IN_CORES / step
        commands.row(n, f"{received / 1e6:.0f}", f"{n * dense.BATCH / step:,.0f}", f"{gain:.1f}×")


def one_node(folder):
    """The second row is this machine's limit: two runs that exchange nothing."""
    data = netflix_shape.twentieth(folder)
    (one, _), (two, _) = distrec_step(data, 1), distrec_step(data, 2)
    speed.compare("256 rows on two workers of one node, against one", 2 * one, two)
    with patch.dict(os.environ, OMP_NUM_THREADS="1"), ThreadPoolExecutor() as pool:
        (alone, _), (beside, _) = distrec_step(data), max(pool.map(distrec_step, [data] * 2))
    speed.compare("256 rows in two separate runs at once, against one", 2 * alone, beside)


def two_nodes(folder):
    data = netflix_shape.twentieth(folder)
    with commands.cluster():
        (one, _), (two, sent) = distrec_step(data, 1), distrec_step(data, 2)
        ddp, ddp_sent = ddp_step(data, folder)
    speed.compare("256 rows on two nodes, against one", 2 * one, two)
    speed.compare("two workers, against DDP", ddp, two)
    sizes = (f"{each / 1e6:.1f} MB" for each in (ddp_sent, sent))
    commands.row("bytes a step", *sizes, f"{ddp_sent / sent:.1f}×")
    estimate(data, one, sent)


if __name__ == "__main__":
    print(speed.HEADER)
    commands.run_parts(__doc__, one_node, two_nodes)
