"""A container's limits, and what a GPU's machine may lack."""

import subprocess

import pytest
import torch

from distrec import DistrecError
from distrec.training import machine

VERSION_1 = {"memory/memory.limit_in_bytes": "{memory}", "cpu/cpu.cfs_quota_us": "{quota}"}
VERSION_1["cpu/cpu.cfs_period_us"] = "100000"
VERSION_2 = {"memory.max": "{memory}", "cpu.max": "{quota} 100000"}


@pytest.mark.parametrize(("files", "unlimited"), [(VERSION_1, -1), (VERSION_2, "max")])
def test_limits_are_read_from_the_container(files, unlimited, tmp_path, monkeypatch):
    def limits(**values):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(content.format(**values) + "\n")
        machine.keep_to_cpu_quota()
        return machine.memory_of(torch.device("cpu")), threads[-1]

    threads = [64]
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)
    assert limits(memory=unlimited, quota=unlimited) == (machine.psutil.virtual_memory().total, 64)
    assert limits(memory=123_456_789, quota=250_000) == (123_456_789, 3)


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Failed to find C compiler."),
        subprocess.CalledProcessError(1, ["gcc", "main.c", "-l:libcuda.so.1"]),
    ],
)
def test_what_triton_lacks_is_named(error):
    with pytest.raises(DistrecError, match=r"Python\.h"), machine.gpu_failures_explained():
        raise error
