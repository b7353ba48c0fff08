"""The curves by round and by member count draw the numbers that they claim to."""

import numpy as np
import pytest
from sklearn import metrics

import torch_boost as tb
from tests import zoo
from tests.tables import noisy
from torch_boost import analysis, plot


def test_the_curves_are_the_errors_and_their_bound(boosted):
    model, X, y = boosted
    held_out = noisy(50, seed=1)
    training, validation, bound = plot.error_curves(model, X, y, eval_set=held_out).axes[0].lines
    np.testing.assert_allclose(1 - training.get_ydata(), list(model.staged_score(X, y)))
    np.testing.assert_allclose(1 - validation.get_ydata(), list(model.staged_score(*held_out)))
    np.testing.assert_allclose(bound.get_ydata(), model.loss_curve_)


def test_the_first_curve_of_the_bounds_is_the_vc_bound(boosted):
    line = plot.bounds(*boosted).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), analysis.bounds(*boosted)["vc_bound"])


def test_the_loss_curves_are_those_of_the_fit():
    X, y = noisy(100)
    X_val, y_val = noisy(50, seed=1)
    model = tb.GradientBoostingClassifier(early_stopping_rounds=2, learning_rate=1).fit(X, y, eval_set=(X_val, y_val))
    training_line, validation_line = plot.loss_curves(model).axes[0].lines
    training = training_line.get_ydata()
    validation = validation_line.get_ydata()

    best = model.best_iteration_
    assert len(validation) == best + 2
    assert validation.argmin() == best - 1
    assert training[best - 1] == pytest.approx(metrics.log_loss(y, model.predict_proba(X)))
    assert validation[best - 1] == pytest.approx(metrics.log_loss(y_val, model.predict_proba(X_val)))


def test_the_out_of_bag_curve_is_the_out_of_bag_error():
    X, y = zoo.table()
    model = tb.RandomForestRegressor(3, max_depth=2, random_state=0).fit(X, y)
    line = plot.out_of_bag_curve(model, X, y).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), analysis.out_of_bag_curve(model, X, y)["error"])
