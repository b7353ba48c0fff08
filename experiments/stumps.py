"""Forwards to `experiments.benchmarks.size`."""

from experiments.benchmarks.size import Size

__all__ = ["Size"]
