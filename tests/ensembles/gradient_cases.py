"""Small gradient-boosting models and tables, which the tests of its parts share."""

import numpy as np

import torch_boost as tb
from tests.tables import noisy

UNREGULARISED = {"min_samples_leaf": 1, "min_child_weight": 0, "l2_regularization": 0}
LOSS_SETTINGS = {"quantile": {"quantile": 0.8}, "huber": {"huber_delta": 0.5}, "tweedie": {"tweedie_power": 1.3}}


def make(n_classes, **options):
    """Return a small classifier, or for 0 classes a regressor."""
    kind = tb.GradientBoostingClassifier if n_classes else tb.GradientBoostingRegressor
    defaults = {"n_estimators": 8, "max_depth": 3, "random_state": 0}
    return kind(**(defaults | options))


def regressor(loss, **options):
    """Return a small regressor, with its loss's `LOSS_SETTINGS`."""
    settings = LOSS_SETTINGS.get(loss, {})
    return make(0, loss=loss, **(settings | options))


def table(n_classes, n_rows=300, seed=0):
    """Return features and labels, or for 0 classes a regression target."""
    if n_classes:
        return noisy(n_rows, n_classes=n_classes, seed=seed)
    X, ranks = noisy(n_rows, n_classes=n_rows, seed=seed)
    return X, ranks / n_rows + X[:, 1] / 4


def positive_table(n_rows=300, seed=0):
    """Return features with few enough values for scikit-learn to be exact, positive targets, and weights of mean 1."""
    X, y = table(0, n_rows, seed)
    weights = np.random.default_rng(seed).uniform(0.5, 1.5, n_rows)
    return (X * 16).round() / 16, np.exp(2 * y), weights / weights.mean()


def never_rises(curve):
    """Say whether a loss curve is finite, and never rises by more than rounding error."""
    return np.isfinite(curve).all() and (np.diff(curve) <= 1e-9 * abs(curve[:-1]) + 1e-15).all()
