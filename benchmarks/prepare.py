"""`prepare` at Netflix size, on synthetic ratings: in one process, and on one node and on two.

    python -m benchmarks.prepare [PART...]

Each node is held to a core of its own. Needs about 8 GB of disk.
"""

import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import distrec
from benchmarks import commands, netflix_shape

# What `ray start` gives a node of 13 GB. With a test cluster's 150 MB, everything would spill.
STORE_BYTES = 4 * 10**9


def prepare(label, file, *options):
    took = commands.distrec("prepare", file, "--out", out := file.parent / "prepared", *options)
    commands.row(label, took.seconds, took.gigabytes, distrec.info(out)["fingerprint"])
    shutil.rmtree(out)


def ratings(folder):
    if not (file := folder / "full.csv").exists():
        netflix_shape.write_csv(file)
    return file


def process(folder):
    prepare("one process", ratings(folder))


def on_nodes(count, folder):
    file = ratings(folder)
    with commands.cluster(count, object_store_memory=STORE_BYTES) as (_, nodes):
        commands.give_each_a_core(nodes)
        prepare(f"--workers {count}", file, "--workers", count)


def one(folder):
    on_nodes(1, folder)


def two(folder):
    on_nodes(2, folder)


def repeats(folder):
    """One pair 40 million times, beside a few others."""
    few = pa.table({"user": np.arange(100) % 10, "item": np.arange(100) % 7})
    with pq.ParquetWriter(file := folder / "repeats.parquet", few.schema) as writer:
        for table in few, *[pa.table(dict.fromkeys(few.column_names, np.ones(10**6, int)))] * 40:
            writer.write_table(table)
    for memory in 2, 0.75:
        prepare(f"40 million repeats, --memory {memory}", file, "--memory", memory)


if __name__ == "__main__":
    print("| | seconds | the driver's peak GB | fingerprint |")
    commands.run_parts(__doc__, process, one, two, repeats)
