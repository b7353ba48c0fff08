"""What a classifier and a regressor each make of their model's scores."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from torch import Tensor

from torch_boost.data.table import Schema
from torch_boost.data.targets import Target, class_codes, make_labels, make_values, row_weights
from torch_boost.estimators.base import Estimator, numbers_like
from torch_boost.models.base import likeliest

Metric = Callable[[Tensor], float]  # of what `_decide` returns


class Classifier(ClassifierMixin, Estimator, stored=False):
    """An estimator whose model gives class probabilities."""

    _regression = False

    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities [rows, classes], in the order of `classes_`."""
        return numbers_like(X, self._predicted(X))

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        return numbers_like(X, self._predicted(X, torch.log))

    def predict(self, X: Any) -> Any:
        """Return each row's most probable class, as it was given in training."""
        return self._like(X, self._predicted(X, self._decide))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted share of rows that are predicted correctly."""
        choices = self._predicted(X, self._decide)
        return self._scorer(self._coded(y, self.classes_, len(choices)), sample_weight)(choices)

    def _target(self, y: Any, n_rows: int, sample_weight: Any) -> Target:
        return make_labels(y, n_rows, sample_weight, self._class_weight())

    def _class_weight(self) -> Any:
        return getattr(self, "class_weight", None)

    def _describe(self, schema: Schema, classes: np.ndarray, target_name: str | None, backend: str) -> None:
        super()._describe(schema, classes, target_name, backend)
        self.classes_, self.n_classes_ = classes, len(classes)

    def _decide(self, scores: Tensor) -> Tensor:
        return likeliest(scores)

    def _coded(self, y: Any, classes: np.ndarray, n_rows: int) -> Tensor:
        return class_codes(y, classes, n_rows)

    def _scorer(self, codes: Tensor, sample_weight: Any) -> Metric:
        weights = row_weights(sample_weight, len(codes))
        return lambda choices: float(np.average((choices.cpu() == codes).numpy(), weights=weights / weights.max()))

    def _like(self, X: Any, choices: Tensor) -> Any:
        if isinstance(X, Tensor) and self.classes_.dtype.kind in "biuf":
            return torch.tensor(self.classes_, device=X.device)[choices.to(X.device)]
        return self.classes_[choices.cpu().numpy()]


class Regressor(RegressorMixin, Estimator, stored=False):
    """An estimator whose model gives one value."""

    _regression = True

    def predict(self, X: Any) -> Any:
        """Return each row's predicted value."""
        return self._like(X, self._predicted(X, self._decide))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², the share of the weighted variance of `y` that the predictions explain."""
        values = self._predicted(X, self._decide)
        return self._scorer(self._coded(y, self._classes, len(values)), sample_weight)(values)

    def _target(self, y: Any, n_rows: int, sample_weight: Any) -> Target:
        return make_values(y, n_rows, sample_weight)

    def _class_weight(self) -> None:
        return None

    def _decide(self, scores: Tensor) -> Tensor:
        return scores[:, 0]

    def _coded(self, y: Any, classes: np.ndarray, n_rows: int) -> Tensor:
        return make_values(y, n_rows).y

    def _scorer(self, y: Tensor, sample_weight: Any) -> Metric:
        weights = row_weights(sample_weight, len(y))
        return lambda values: float(
            r2_score(y.numpy(), values.numpy(force=True), sample_weight=weights / weights.max())
        )

    def _like(self, X: Any, values: Tensor) -> Any:
        return numbers_like(X, values)
