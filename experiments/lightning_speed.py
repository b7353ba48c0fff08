"""Forwards to `experiments.benchmarks.lightning`."""

from experiments.benchmarks.lightning import overhead

__all__ = ["overhead"]
