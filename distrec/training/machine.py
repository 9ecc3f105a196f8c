"""The device, the memory and the CPUs that this process has."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import CalledProcessError

import psutil
import torch

from distrec.errors import DistrecError

CGROUP = Path("/sys/fs/cgroup")  # a container's limits, in the files of version 2 or of version 1


def memory_of(device: torch.device) -> int:
    """The bytes of a GPU, or else of this machine or its container."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = _limit("memory.max") or _limit("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *limit])


def keep_to_cpu_quota() -> None:
    """Torch starts a thread for each of the host's cores, however few its container may use."""
    quota = _limit("cpu.max") or _limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if quota and (cpus := math.ceil(quota[0] / quota[1])) < torch.get_num_threads():
        torch.set_num_threads(cpus)


def _limit(*files: str) -> list[int]:
    """The numbers in these files, if they set a limit."""
    with suppress(OSError, ValueError):
        numbers = [int(word) for file in files for word in (CGROUP / file).read_text().split()]
        if min(numbers) > 0:
            return numbers
    return []


def local_device(asked: str) -> torch.device:
    if asked == "cpu" or (asked == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    return usable_gpu()


def usable_gpu() -> torch.device:
    """This process's GPU, once it has run a kernel."""
    if torch.version.cuda is None:
        cause = f"torch {torch.__version__} is built without CUDA. Install a CUDA build"
    else:
        try:
            return torch.ones(1, device="cuda").device
        except RuntimeError as error:
            cause = f"{str(error).splitlines()[0]} Install a driver for CUDA {torch.version.cuda}"
    raise DistrecError(
        f"The job needs a GPU, and torch can use none: {cause}, or use --device cpu."
    )


@contextmanager
def gpu_failures_explained() -> Iterator[None]:
    """None of these would go away on a second try."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error)) from error
    except (RuntimeError, AssertionError, CalledProcessError) as error:
        if "C compiler" not in str(error) and "libcuda" not in str(error):
            raise
        raise DistrecError(
            "Triton could not build its launcher, which takes a C compiler, Python.h and the "
            "driver's libcuda. Install gcc and python3-dev, or use --device cpu."
        ) from error
