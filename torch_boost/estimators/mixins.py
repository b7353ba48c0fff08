"""What makes an `Estimator` a classifier or a regressor."""

from typing import Any

import torch
from sklearn.base import ClassifierMixin, RegressorMixin

from torch_boost.estimators.base import fitted
from torch_boost.estimators.fitted import numbers_like


class Classifier(ClassifierMixin):
    """For an estimator whose model gives class probabilities."""

    _regression = False

    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities [rows, classes], in the order of `classes_`."""
        return numbers_like(X, fitted(self).scores(X))

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        return numbers_like(X, fitted(self).scores(X, torch.log))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the weighted accuracy."""
        return fitted(self).score(X, y, sample_weight)


class Regressor(RegressorMixin):
    """For an estimator whose model predicts numbers."""

    _regression = True

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return R², the fraction of the weighted variance of `y` that the predictions explain."""
        return fitted(self).score(X, y, sample_weight)
