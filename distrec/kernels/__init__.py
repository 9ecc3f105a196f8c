"""The sparse primitives, in a CPU and a CUDA form, and the wide layer that is built on them."""
