"""The curves of probabilities, against plain counts of rows."""

import numpy as np
import pytest

import torch_boost as tb
from tests.tables import noisy
from torch_boost import analysis, plot


def test_the_area_under_the_roc_curve_is_the_fraction_of_pairs_in_order(boosted):
    model, X, y = boosted
    probabilities = model.predict_proba(X)[:, 1]
    in_order = (np.sign(probabilities[y == 1, None] - probabilities[y == 0]) + 1) / 2
    false_rate, true_rate = plot.roc_curve(model, X, y).axes[0].lines[0].get_data()
    assert np.trapezoid(true_rate, false_rate) == pytest.approx(in_order.mean())


def test_precision_and_recall_are_counted_at_each_threshold(boosted):
    model, X, y = boosted
    probabilities = model.predict_proba(X)[:, 1]
    is_picked = probabilities >= np.unique(probabilities)[:, None]  # [thresholds, rows]
    true_positives = is_picked @ y
    recall, precision = plot.precision_recall_curve(model, X, y).axes[0].lines[0].get_data()
    np.testing.assert_allclose(recall[:-1], true_positives / y.sum())
    np.testing.assert_allclose(precision[:-1], true_positives / is_picked.sum(1))


def test_two_calibration_bins_are_the_halves_of_the_rows(boosted):
    model, X, y = boosted
    probabilities = model.predict_proba(X)[:, 1]
    is_low = probabilities <= np.median(probabilities)
    expected = [[probabilities[half].mean(), y[half].mean()] for half in (is_low, ~is_low)]
    line = plot.calibration_curve(model, X, y, n_bins=2).axes[0].lines[0]
    np.testing.assert_allclose(line.get_xydata(), expected)


def test_rows_of_one_class_are_refused(boosted):
    model, X, y = boosted
    with pytest.raises(analysis.NotApplicableError, match="two classes"):
        plot.roc_curve(model, X[y == 1], y[y == 1])


def test_the_legend_of_several_classes_covers_no_curve():
    X, y = noisy(60, n_classes=6)
    figure = plot.calibration_curve(tb.DecisionTreeClassifier(max_depth=3).fit(X, y), X, y)
    figure.draw_without_rendering()
    box = figure.axes[0].get_legend().get_window_extent()
    assert figure.axes[0].bbox.y1 - 0.5 <= box.y0 < box.y1 <= figure.bbox.y1
