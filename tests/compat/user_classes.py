"""Classes that a user might write. Release 1's pickles name them by this module's path, so it must not move."""

import numpy as np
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
