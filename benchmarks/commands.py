"""Run distrec's own commands, and measure them from outside."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    output: str
    seconds: float
    gigabytes: float  # the peak resident memory of the command's own process


def distrec(*arguments):
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "distrec", *map(str, arguments)]
        process = subprocess.Popen(command, stdout=out, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        log.seek(0)
        if status:
            sys.exit(log.read())
        return Measured(out.read(), seconds, usage.ru_maxrss * 1024 / 1e9)


@contextmanager
def cluster(nodes=2, **resources):
    """A head and nodes of one CPU, which commands attach to. Yields it and those nodes."""
    from ray.cluster_utils import Cluster

    from distrec.distributed.cluster import private_environment

    with private_environment():
        head = {"num_cpus": 0, "include_dashboard": False}
        started = Cluster(initialize_head=True, head_node_args=head)
        try:
            os.environ["RAY_ADDRESS"] = started.address
            yield started, [started.add_node(**{"num_cpus": 1} | resources) for _ in range(nodes)]
        finally:
            os.environ.pop("RAY_ADDRESS", None)
            started.shutdown()


def give_each_a_core(nodes):
    """Hold each node, and all that it starts, to a core of its own."""
    for core, node in zip(psutil.Process().cpu_affinity(), nodes, strict=False):
        (raylet,) = node.all_processes["raylet"]
        raylet = psutil.Process(raylet.process.pid)
        for each in raylet, *raylet.children(recursive=True):
            for thread in each.threads():
                os.sched_setaffinity(thread.id, {core})


def sets(settings):
    """A mapping of settings as options."""
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def evaluate(run):
    return json.loads(distrec("evaluate", run, "--json").output)


def epochs(run):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def public_data():
    if "DISTREC_DATA" not in os.environ:
        sys.exit("Set DISTREC_DATA to the folder of public data sets. See docs/accuracy.md.")
    return Path(os.environ["DISTREC_DATA"])


def row(*cells):
    """A row of a Markdown table."""
    shown = (f"{c:.{4 if c < 2 else 1}f}" if isinstance(c, float) else c for c in cells)
    print("|", " | ".join(map(str, shown)), "|", flush=True)


def run_parts(description, *parts):
    """Call the parts that the command line names, or all, each with the folder to work in."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(named)}")
    parser.add_argument("--folder", help="keep data and runs here, and reuse those that are there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(options.folder or scratch).absolute()).mkdir(exist_ok=True)
        for name in options.parts or named:
            named[name](folder)
