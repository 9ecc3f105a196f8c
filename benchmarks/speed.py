"""An epoch through `distrec train`, against the dense twin, on synthetic Netflix-shaped data.

    python -m benchmarks.speed [--share 0.05] [--device cpu|cuda]

Both train the published network at batch 128. The twin's batches are built beforehand, while
distrec's time includes feeding its own.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from upath import UPath

import distrec
from benchmarks import commands, netflix_shape
from distrec.data.dataset import Dataset
from distrec.data.rows import Split
from tests import twin

BATCH, TWIN_STEPS, RATE = 128, 30, 0.001


def twin_step_seconds(dataset, refeed, device):
    width, rng = dataset.manifest.items, np.random.default_rng(0)
    model = twin.DenseDeepAE(width, [512, 512, 1024], dropout=0.8).to(device)
    update = twin.with_optimizer(torch.optim.SGD(model.parameters(), RATE, momentum=0.9))
    users = (rng.choice(dataset.manifest.users, BATCH, replace=False) for _ in range(TWIN_STEPS))
    rows = (dataset.table("users").take(ids).only(Split.TRAIN) for ids in users)
    batches = [[part.to(device) for part in twin.dense(each, width)] for each in rows]
    times = []
    for batch in batches[:5] + batches:
        start = time.perf_counter()
        twin.train_step(model, update, *batch, refeed)
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[5:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=0.05, help="of Netflix's users")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        distrec.prepare(netflix_shape.table(round(netflix_shape.USERS * options.share)), data)
        dataset = Dataset(UPath(data))
        steps = -(-dataset.manifest.users // BATCH)
        print("| re-feeding | precision | dense step | distrec step | ratio | validation RMSE |")
        for refeed, precision in (0, "float32"), (1, "auto"), (1, "float32"):
            run = Path(scratch, f"run-{refeed}-{precision}")
            settings = f"model.refeed={refeed}", f"train.lr={RATE}", f"train.precision={precision}"
            commands.distrec(
                "train", data, "--out", run, "--job", "deepae-netflix", "--epochs", 2,
                "--device", options.device, *(part for s in settings for part in ("--set", s)),
            )  # fmt: skip
            last = commands.epochs(run)[-1]  # the first also loads the kernels
            ours, dense = (
                last["seconds"] / steps,
                twin_step_seconds(dataset, refeed, options.device),
            )
            print(
                f"| {refeed} | {precision} | {dense * 1e3:.1f} ms | {ours * 1e3:.1f} ms "
                f"| {dense / ours:.2f}× | {last['valid_rmse']:.4f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
