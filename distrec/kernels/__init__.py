"""The sparse primitives, in a CPU and a CUDA form."""
