"""The figures of SHAP values draw the numbers that they claim to."""

import numpy as np
import pytest

import torch_boost as tb
from tests.plot.pages import bar_lengths
from tests.tables import noisy
from torch_boost import analysis, plot


@pytest.fixture(scope="module")
def tree():
    """A regression tree whose main feature is number 2, with its `X`."""
    X, _ = noisy(50)
    return tb.DecisionTreeRegressor(max_depth=3).fit(X, X[:, 2] + X[:, 1] / 3), X


def test_the_dots_are_shap_values_coloured_by_the_features_rank(tree):
    model, X = tree
    dots = plot.shap_values(model, X, 1).axes[0].collections[0]
    np.testing.assert_allclose(dots.get_offsets()[:, 0], analysis.shap_values(model, X)[:, 2])
    np.testing.assert_array_equal(dots.get_array().argsort(), X[:, 2].argsort())


def test_one_rows_bars_add_up_to_its_score(tree):
    model, X = tree
    lengths = bar_lengths(plot.shap_row(model, X, 7, n=1))
    assert sum(lengths) == pytest.approx(analysis.shap_values(model, X)[7].sum())
