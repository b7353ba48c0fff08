"""Held-out loss and time of our defaults, beside those of CatBoost, LightGBM and XGBoost, on real tables."""

from experiments.benchmarks.accuracy.part import against_defaults
from experiments.benchmarks.accuracy.selection import add_arguments, read_selection

__all__ = ["add_arguments", "against_defaults", "read_selection"]
