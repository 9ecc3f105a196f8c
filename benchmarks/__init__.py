"""Benchmarks. Run each as in `python -m benchmarks.speed`, on an idle machine."""
