"""Tables with columns of many categories."""

import numpy as np


def shops(n_rows=600, n_levels=60, seed=0):
    """Return two numeric columns and the categorical columns 2 and 3, and a target that depends on three of them."""
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(n_rows, 2)).round(1)
    levels = rng.integers(0, n_levels, (n_rows, 2))
    effects = np.random.default_rng(0).normal(size=(2, n_levels))
    y = numbers[:, 0] + effects[0, levels[:, 0]] + effects[1, levels[:, 1]] / 2 + rng.normal(0, 0.3, n_rows)
    X = np.c_[numbers, levels]
    X[rng.random(n_rows) < 0.03, 2] = np.nan
    return X, y


OPTIONS = {"categorical_features": [2, 3], "n_estimators": 6, "max_depth": 3, "random_state": 0}
