"""Prediction intervals, calibrated on the residuals of rows that a model had not seen."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torch_boost.models.checks import require, require_numbers

LEVELS = np.linspace(0, 1, 201)
MAX_KNOTS = 10
ROWS_PER_KNOT = 200  # which give its mean residual to about 6%
MIN_SCALE = 0.05  # of the largest knot's, so that rows that were all predicted exactly still get a width


@dataclass(frozen=True)
class Intervals:
    """Normalised conformal intervals: a residual's size is measured in a scale that depends on the prediction.

    The tensors are float64, on the CPU. They hold means and quantiles, and nothing for each row.
    """

    knots: Tensor  # [knots]: predictions, ascending
    scales: Tensor  # [knots]: the mean absolute residual near each, relative to the largest
    quantiles: Tensor  # [LEVELS]: of the absolute residuals over their scales
    n_rows: int

    @classmethod
    def calibrated(cls, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """Return the intervals for held-out `predictions` [rows] of `y`, under positive `weights`."""
        sizes = np.abs(y - predictions)
        n_knots = np.clip(len(y) // ROWS_PER_KNOT, 1, MAX_KNOTS)
        parts = np.array_split(predictions.argsort(kind="stable"), n_knots)
        knots = np.sort([predictions[rows].mean() for rows in parts])
        scales = np.array([np.average(sizes[rows], weights=weights[rows]) for rows in parts])
        scales = (scales / scales.max()).clip(MIN_SCALE) if scales.any() else np.ones(n_knots)

        scaled_sizes = sizes / np.interp(predictions, knots, scales)
        order = scaled_sizes.argsort()
        fractions_below = weights[order].cumsum() / weights.sum()
        quantiles = np.interp(LEVELS, fractions_below, scaled_sizes[order])
        return cls(torch.from_numpy(knots), torch.from_numpy(scales), torch.from_numpy(quantiles), len(y))

    def around(self, predictions: Tensor, coverage: float) -> Tensor:
        """Return the lower and upper ends [rows, 2] for `predictions` [rows]."""
        level = coverage * (self.n_rows + 1) / self.n_rows  # the new row is one more
        quantile = np.interp(level, LEVELS, self.quantiles.numpy())
        scales = np.interp(predictions.numpy(force=True), self.knots.numpy(), self.scales.numpy())
        half_widths = predictions.new_tensor(quantile * scales)
        return torch.stack([predictions - half_widths, predictions + half_widths], 1)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Check and rebuild the intervals from their fields."""
        knots = require_numbers(state["knots"], "knots", None)
        scales = require_numbers(state["scales"], "scales", len(knots))
        quantiles = require_numbers(state["quantiles"], "quantiles", len(LEVELS))
        n_rows = int(state["n_rows"])
        require(len(knots) and n_rows > 0, "the intervals were calibrated on no rows")
        require((scales > 0).all() and (quantiles >= 0).all(), "an interval's width is negative")
        return cls(knots.cpu(), scales.cpu(), quantiles.cpu(), n_rows)
