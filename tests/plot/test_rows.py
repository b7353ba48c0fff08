"""Margins, the hardest rows and residuals draw the numbers that they claim to."""

import numpy as np
import pytest

import torch_boost as tb
from tests.plot.pages import bar_lengths
from tests.tables import noisy
from torch_boost import analysis, plot


def test_the_margin_curve_rises_by_one_row_at_each_margin(boosted):
    margins, fractions = plot.margins(*boosted).axes[0].lines[0].get_data()
    np.testing.assert_array_equal(margins[1:-1], np.sort(analysis.margins(*boosted)))
    np.testing.assert_allclose(fractions[:-1], np.arange(101) / 100)


def test_the_hardest_rows_bars_are_their_weights(boosted):
    weights = analysis.hardest_rows(*boosted, 4)["weight"]
    assert bar_lengths(plot.hardest_rows(*boosted, 4)) == pytest.approx(list(weights))


def test_the_dots_are_the_residuals():
    X, _ = noisy(50)
    y = X[:, 2] + X[:, 1] / 3
    model = tb.DecisionTreeRegressor(max_depth=3).fit(X, y)
    dots = plot.residuals(model, X, y).axes[0].collections[0].get_offsets()
    np.testing.assert_allclose(dots.T, [model.predict(X), y - model.predict(X)])
