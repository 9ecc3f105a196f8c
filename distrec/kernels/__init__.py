"""The sparse primitives, in a CPU and a CUDA form."""

import os

import torch

# OpenMP's threads do not survive a fork, and a child that waited for them would hang.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
