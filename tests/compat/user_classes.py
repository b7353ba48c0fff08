"""Code that a user might write. Frozen pickles name it by this module's path, so it must not move."""

import numpy as np
import torch
from sklearn.naive_bayes import GaussianNB

import torch_boost as tb


class CodesOnly(GaussianNB):
    """Like XGBoost, it takes no labels but 0, 1, 2 and so on."""

    def fit(self, X, y, sample_weight=None):
        if np.unique(y).tolist() != list(range(len(np.unique(y)))):
            raise ValueError("The labels must be 0, 1, 2 and so on.")
        return super().fit(X, y, sample_weight)


class PlainSubclass(tb.AdaBoostClassifier):
    def n_rounds(self):
        return len(self.estimators_)


class CountingTree(tb.DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight)
        self.n_rows_ = len(X)
        return self


class BoostingSubclass(tb.GradientBoostingRegressor):
    """It has a constructor of its own, which does not pass on the arguments of later releases."""

    def __init__(self, n_estimators=3, unit="kg", warm_start=False, random_state=None):
        super().__init__(
            n_estimators=n_estimators, max_depth=2, min_samples_leaf=5, warm_start=warm_start, random_state=random_state
        )
        self.unit = unit

    def fit(self, X, y):
        super().fit(X, y)
        self.n_rows_ = len(X)
        return self

    def describe(self):
        return f"{len(self.estimators_)} rounds on {self.n_rows_} rows, in {self.unit}"


def asymmetric_loss(raw, y):
    return torch.where(raw < y, 3, 1) * (raw - y) ** 2 / 2


def negative_worst_residual(estimator, X, y):
    return -np.abs(estimator.predict(X) - y).max()
