"""A small estimator of every kind whose module is made of tensors, and tables to fit them on."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.base import clone, is_regressor

import torch_boost as tb
from tests.tables import noisy

SHALLOW = tb.DecisionTreeClassifier(max_depth=2)
SMALL = tb.DecisionTreeRegressor(max_depth=2)
PAIR = [("stump", tb.DecisionStumpClassifier()), ("boosted", tb.AdaBoostClassifier(n_estimators=3))]
STORABLE = {
    "stump": tb.DecisionStumpClassifier(),
    "tree": tb.DecisionTreeClassifier(max_depth=4),
    "regression tree": tb.DecisionTreeRegressor(max_depth=3),
    "boosted stumps": tb.AdaBoostClassifier(n_estimators=6),
    "real stumps": tb.AdaBoostClassifier(n_estimators=4, algorithm="real"),
    "gentle trees": tb.AdaBoostClassifier(SHALLOW, n_estimators=3, algorithm="gentle"),
    "boosted values": tb.AdaBoostRegressor(SMALL, n_estimators=4),
    "gradient boosting": tb.GradientBoostingClassifier(n_estimators=3, max_depth=2),
    "gradient values": tb.GradientBoostingRegressor(n_estimators=3, max_depth=3, subsample=0.8, min_samples_category=5),
    "bagged stumps": tb.BaggingClassifier(tb.DecisionStumpClassifier(), 4, voting="hard", max_features=2),
    "forest": tb.RandomForestClassifier(3, max_depth=3, voting="hard", oob_score=True, max_samples=0.1),
    "regression forest": tb.RandomForestRegressor(3, max_depth=2),
    "bagged boosting": tb.BaggingClassifier(tb.AdaBoostClassifier(n_estimators=3, algorithm="real"), 2),
    "boosted forests": tb.AdaBoostClassifier(tb.RandomForestClassifier(2, max_depth=1), n_estimators=2),
    "voting": tb.VotingClassifier(PAIR, weights=[2, 1]),
    "linear blend": tb.BlendingRegressor([("a", SMALL), ("b", tb.DecisionTreeRegressor(max_depth=1))], cv=2),
    "gated blend": tb.BlendingClassifier(PAIR, method="conditional", cv=2),
    "kept folds": tb.BlendingClassifier(PAIR, cv=2, refit=False, blend_on="logits"),
    "stacking": tb.StackingClassifier(PAIR, cv=2, passthrough=True),
    "stacked tree": tb.StackingRegressor([("a", SMALL)], SMALL, cv=2, passthrough=True),
    "net": tb.NetClassifier(epochs=2),
}
NETS = {
    "bagged nets": tb.BaggingRegressor(tb.NetRegressor(epochs=2), 2),
}
NATIVE = STORABLE | NETS


def table(n_classes=3, seed=0, n_rows=150):
    """Return numbers, text, numeric categories and missing cells, all of which tell something about the labels."""
    values, y = noisy(n_rows, n_classes=n_classes, seed=seed)
    X = pd.DataFrame({"size": values[:, 0], "kind": np.array(["a", "é", "tensor"])[y % 3 * (values[:, 1] > 0)]})
    X["code"] = pd.Categorical(np.round(values[:, 3]).clip(-2, 2))
    X.loc[::7, ["size", "kind"]] = None
    return X, y


def fit(estimator, X, y):
    """Return a seeded copy, fitted on labels that are text, or on values."""
    y = y + np.sin(np.arange(len(y))) if is_regressor(estimator) else np.array(["x", "y", "z", "zz"])[y]
    return clone(estimator).set_params(random_state=0).fit(X, pd.Series(y, name="label"))


@cache
def fitted(name, n_classes=3):
    """Return the estimator of this name, fitted on `table`. It is shared, so copy it before changing it."""
    return fit(NATIVE[name], *table(n_classes))


def outputs(estimator, X):
    """Return what the estimator's module is documented to give."""
    if isinstance(estimator, tb.AdaBoostClassifier | tb.GradientBoostingClassifier):
        return estimator.decision_function(X)
    return estimator.predict(X) if is_regressor(estimator) else estimator.predict_proba(X)
