"""Scoring predictions that have already been made."""

from inspect import signature
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import brier_score_loss, check_scoring, get_scorer_names, log_loss, make_scorer
from torch import Tensor

from torch_boost.models.base import likeliest

LOSSES = {"neg_log_loss": log_loss, "neg_brier_score": brier_score_loss}  # that can be told of an absent class
# These take the label 1 for the positive class.
ONE_SIDED = ("average_precision", "f1", "jaccard", "precision", "recall", "neg_brier_score", "d2_brier_score")


def takes_three_arguments(function: Any) -> bool:
    """Say whether `function` can be called as a scorer or a callback is."""
    try:
        signature(function).bind(None, None, None)
    except TypeError:
        return False
    except ValueError:  # compiled code may not tell
        pass
    return True


def check_scorer(scoring: Any) -> None:
    """Raise unless `scoring` is None, the name of a scikit-learn scorer, or a function that can be one."""
    if not (scoring is None or callable(scoring) or (isinstance(scoring, str) and scoring in get_scorer_names())):
        raise ValueError(
            f"scoring must be None, a scorer, or one of sklearn.metrics.get_scorer_names(), not {scoring!r}."
        )
    if callable(scoring) and not takes_three_arguments(scoring):
        raise ValueError(
            "A function for scoring is called as f(estimator, X, y). Turn a metric, f(y_true, y_pred), into one with "
            "sklearn.metrics.make_scorer."
        )


class Scorer:
    """Higher is better. Accuracy and R², the defaults, are worked out on the device, and scorers on the host."""

    def __init__(self, y: Tensor, masses: Tensor, classes: np.ndarray, scoring: Any) -> None:
        """`y` [rows] holds places among `classes`, or values if there are none. Rows without mass do not count."""
        check_scorer(scoring)
        self.y = y
        self.masses = masses / masses.max()
        self.classes = classes
        self.scoring = scoring
        if scoring is not None:
            self._rows = masses.nonzero()[:, 0]
            truth = y[self._rows].numpy(force=True)
            weights = self.masses[self._rows].numpy(force=True)
            self._absent = np.delete(classes, truth).tolist() if len(classes) else []
            if scoring in ONE_SIDED and len(classes) == 2 and 1 not in classes.tolist():
                classes = np.arange(2)  # the second is the positive one, as in an AUC
            self._labels = classes
            self._truth = classes[truth] if len(classes) else truth
            self._scorer = check_scoring(scoring=scoring)
            if self._absent and isinstance(scoring, str) and scoring in LOSSES:
                told = {"labels": classes, **({"pos_label": classes[-1]} if scoring == "neg_brier_score" else {})}
                self._scorer = make_scorer(
                    LOSSES[scoring], response_method="predict_proba", greater_is_better=False, **told
                )
            self._weights = {} if (weights == 1).all() else {"sample_weight": weights}

    @property
    def metric(self) -> str:
        """The name of the score."""
        if self.scoring is None:
            return "accuracy" if len(self.classes) else "r2"
        return self.scoring if isinstance(self.scoring, str) else "score"

    def __call__(self, outputs: Tensor) -> float:
        """Return the score of probabilities [rows, classes], or of values [rows, 1]."""
        if self.scoring is not None:
            return self._by_scorer(outputs[self._rows].double().numpy(force=True))
        if len(self.classes):
            return float(self.masses @ (likeliest(outputs) == self.y).double() / self.masses.sum())
        mean = (self.masses / self.masses.sum()) @ self.y
        misses = (torch.stack([outputs[:, 0].double(), mean.expand_as(self.y)]) - self.y) * self.masses.sqrt()
        own, trivial = (misses / misses.abs().max()).nan_to_num().square().sum(1).tolist()
        return 1 - own / trivial if trivial else float(own == 0)

    def _by_scorer(self, outputs: np.ndarray) -> float:
        stand_in = _Probabilities(self._labels) if len(self.classes) else _Values()
        try:
            if np.isnan(score := float(self._scorer(stand_in, outputs, self._truth, **self._weights))):
                raise ValueError("The score is NaN.")
        except (AttributeError, ValueError) as error:
            if self._absent:
                cause = f"none of them has the class {self._absent[0]!r}"
            elif isinstance(error, AttributeError) and not len(self.classes):
                cause = "the predictions are values, with no class axis"
            else:
                cause = str(error).rstrip(".")
            raise ValueError(f"scoring={self.scoring!r} fails on the validation rows: {cause}.") from error
        return score


class _Probabilities(ClassifierMixin, BaseEstimator):
    """What a scorer calls. The `X` that it is handed holds the predictions."""

    def __init__(self, classes: np.ndarray) -> None:
        self.classes = self.classes_ = classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[X.argmax(1)]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X / X.sum(1, keepdims=True)  # a float32 network's rounding would draw warnings


class _Values(RegressorMixin, BaseEstimator):
    def predict(self, X: np.ndarray) -> np.ndarray:
        return X[:, 0] if X.shape[1] == 1 else X
