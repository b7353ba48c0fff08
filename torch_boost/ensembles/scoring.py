"""Scoring predictions that have already been made."""

from inspect import signature
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import brier_score_loss, check_scoring, get_scorer, get_scorer_names, log_loss, make_scorer
from torch import Tensor

from torch_boost.models.base import predicted_class
from torch_boost.models.gradient_boosting import predicted_labels

# These take the label 1 for the positive class.
POSITIVE_LABEL_SCORERS = (
    "average_precision",
    "f1",
    "jaccard",
    "precision",
    "recall",
    "neg_brier_score",
    "d2_brier_score",
)


def takes_three_arguments(function: Any) -> bool:
    """Say whether `function` can be called as a scorer or a callback is."""
    try:
        signature(function).bind(None, None, None)
    except TypeError:
        return False
    except ValueError:  # compiled code may not tell
        pass
    return True


def takes_sample_weight(scoring: Any) -> bool:
    """Say whether a scorer can be given weights. One that `make_scorer` made passes them on to its metric."""
    scorer = get_scorer(scoring)
    return "sample_weight" in signature(getattr(scorer, "_score_func", scorer)).parameters


def check_scorer(scoring: Any) -> None:
    """Raise unless `scoring` is None, the name of a scikit-learn scorer, or a function that can be one."""
    if scoring is None or (isinstance(scoring, str) and scoring in get_scorer_names()):
        return
    if not callable(scoring):
        raise ValueError(
            f"scoring must be None, a scorer, or one of sklearn.metrics.get_scorer_names(), not {scoring!r}."
        )
    if not takes_three_arguments(scoring):
        raise ValueError(
            "A function for scoring is called as f(estimator, X, y). Turn a metric, f(y_true, y_pred), into one with "
            "sklearn.metrics.make_scorer."
        )


class Scorer:
    """Higher is better. Accuracy and R², the defaults, are worked out on the device, and scorers on the host."""

    def __init__(self, y: Tensor, weights: Tensor, classes: np.ndarray, scoring: Any) -> None:
        """`y` holds indices into `classes`, or targets if there are none. Rows without weight do not count.

        With classes, a `y` [rows, labels] holds several labels for each row.
        """
        check_scorer(scoring)
        self.y = y
        self.weights = weights / weights.max()
        self.classes = classes
        self.scoring = scoring
        if scoring is not None:
            self._rows = weights.nonzero()[:, 0]
            host_y = y[self._rows].numpy(force=True)
            host_weights = self.weights[self._rows].numpy(force=True)
            self._sklearn_scorer = _SklearnScorer(scoring, host_y, host_weights, classes)

    @property
    def is_regression(self) -> bool:
        return len(self.classes) == 0

    @property
    def metric(self) -> str:
        """The name of the score."""
        if self.scoring is None:
            return "r2" if self.is_regression else "accuracy"
        return self.scoring if isinstance(self.scoring, str) else "score"

    def __call__(self, outputs: Tensor) -> float:
        """Return the score of probabilities [rows, classes], or of a regression's predictions [rows, 1]."""
        if self.scoring is not None:
            return self._sklearn_scorer(outputs[self._rows].double().numpy(force=True))
        if self.is_regression:
            return self._r2(outputs[:, 0].double())
        return self._accuracy(outputs)

    def _accuracy(self, probabilities: Tensor) -> float:
        if self.y.ndim == 2:
            is_correct = (predicted_labels(probabilities) == self.y).all(1)
        else:
            is_correct = predicted_class(probabilities) == self.y
        return float(self.weights @ is_correct.double() / self.weights.sum())

    def _r2(self, predictions: Tensor) -> float:
        mean = (self.weights / self.weights.sum()) @ self.y
        residuals = (torch.stack([predictions, mean.expand_as(self.y)]) - self.y) * self.weights.sqrt()
        residuals = (residuals / residuals.abs().max()).nan_to_num()  # so that their squares cannot overflow
        residual_sum, total_sum = residuals.square().sum(1).tolist()
        if total_sum == 0:
            return 1.0 if residual_sum == 0 else 0.0
        return 1 - residual_sum / total_sum


class _SklearnScorer:
    """A scikit-learn scorer, bound to some rows. It wants an estimator, and gets one that repeats the predictions."""

    def __init__(self, scoring: Any, y: np.ndarray, weights: np.ndarray, classes: np.ndarray) -> None:
        self._scoring = scoring
        self._scorer = check_scoring(scoring=scoring)
        self._weight_argument = {} if (weights == 1).all() else {"sample_weight": weights}
        self._is_regression = len(classes) == 0
        if self._is_regression or y.ndim == 2:
            self._estimator: BaseEstimator = _RegressorStandIn() if self._is_regression else _LabelsStandIn(y.shape[1])
            self._y = y
            self._absent_classes = []
            return

        self._absent_classes = np.delete(classes, y).tolist()
        if scoring in POSITIVE_LABEL_SCORERS and len(classes) == 2 and 1 not in classes.tolist():
            classes = np.arange(2)  # the second is the positive one, as in an AUC
        self._estimator = _ClassifierStandIn(classes)
        self._y = classes[y]

        # These two can be told of a class that no row has.
        if self._absent_classes and scoring == "neg_log_loss":
            self._scorer = _loss_scorer(log_loss, labels=classes)
        elif self._absent_classes and scoring == "neg_brier_score":
            self._scorer = _loss_scorer(brier_score_loss, labels=classes, pos_label=classes[-1])

    def __call__(self, outputs: np.ndarray) -> float:
        try:
            score = float(self._scorer(self._estimator, outputs, self._y, **self._weight_argument))
            if np.isnan(score):
                raise ValueError("The score is NaN.")
        except (AttributeError, ValueError) as error:
            cause = self._likely_cause(error)
            raise ValueError(f"scoring={self._scoring!r} fails on the validation rows: {cause}.") from error
        return score

    def _likely_cause(self, error: Exception) -> str:
        if self._absent_classes:
            return f"none of them has the class {self._absent_classes[0]!r}"
        if isinstance(error, AttributeError) and self._is_regression:
            return "the predictions are a regression's, with no class axis"
        return str(error).rstrip(".")


def _loss_scorer(loss: Any, **arguments: Any) -> Any:
    return make_scorer(loss, response_method="predict_proba", greater_is_better=False, **arguments)


class _ClassifierStandIn(ClassifierMixin, BaseEstimator):
    """The `X` that it is handed holds the probabilities."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = classes
        self.classes_ = classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(1)]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X / X.sum(1, keepdims=True)  # a float32 network's rounding would draw warnings


class _LabelsStandIn(ClassifierMixin, BaseEstimator):
    """The `X` that it is handed holds the probability of each of several labels."""

    def __init__(self, n_labels: int) -> None:
        self.n_labels = n_labels
        self.classes_ = [np.arange(2)] * n_labels

    def predict(self, X: np.ndarray) -> np.ndarray:
        return predicted_labels(torch.from_numpy(X)).numpy()

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X


class _RegressorStandIn(RegressorMixin, BaseEstimator):
    """The `X` that it is handed holds the predictions."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X[:, 0] if X.shape[1] == 1 else X
