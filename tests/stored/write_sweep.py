"""Store a sample sweep whose driver was killed. Run once for each release with a new format.

python -m tests.stored.write_sweep FORMAT

It uses only the command line, so that it runs on that release's code.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

import distrec
from examples.synthetic import catalogue

SWEEP = {
    "model": {"name": "deepae", "layers": [2]},
    "train": {"epochs": 12, "batch_size": 1, "checkpoint_seconds": 0},
    "finish": {"interest": 0},
    "search": {"trials": 3, "concurrency": 1},
    "space": {"train.lr": {"times": [0.25, 4]}, "model.dropout": [0.1, 0.3]},
}

if __name__ == "__main__":
    (folder := Path(__file__).parent / f"sweep-{sys.argv[1]}").mkdir()
    data, job, out = folder / "data", folder / "sweep.yaml", folder / "sweep"
    ratings, _ = catalogue(users=30, items=40)
    distrec.prepare(ratings, data, valid_share=0.2, quiet=True)
    job.write_text(yaml.safe_dump(SWEEP))
    command = [sys.executable, "-m", "distrec", "tune", data, "--job", job, "--out", out]
    with subprocess.Popen(command) as driver:
        while not (out / "trials/0002/metrics.jsonl").exists():
            assert driver.poll() is None, "the sweep ended before its kill"
            time.sleep(0.01)
        for process in [*psutil.Process(driver.pid).children(recursive=True)[::-1], driver]:
            process.kill()
    for logs in out.glob("trials/*/tensorboard"):
        shutil.rmtree(logs)
