"""The device and the memory that this process has."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from distrec.errors import DistrecError


def memory_of(device: torch.device) -> int:
    """The bytes of a GPU, or else of this machine or its container."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(limit)


def local_device(asked: str) -> torch.device:
    if asked == "cuda" and not torch.cuda.is_available():
        raise DistrecError("--device cuda needs a GPU, and torch finds none. Use --device cpu.")
    if asked == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


@contextmanager
def gpu_failures_explained() -> Iterator[None]:
    """Neither would go away on a second try."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(str(error)) from error
    except RuntimeError as error:
        if "C compiler" not in str(error):
            raise
        raise DistrecError(
            "Triton needs a C compiler to launch kernels. Install gcc, or use --device cpu."
        ) from error
