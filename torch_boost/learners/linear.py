"""Logistic or ridge regression, kept as a torch layer."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sparse import Matrix, repeat_row
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.inputs import fit_inputs
from torch_boost.learners.interface import Learner
from torch_boost.models.ensemble import ModelList
from torch_boost.models.inputs import FiniteInputs
from torch_boost.models.linear import Linear, linear_layer

WEIGHT_RANGE = (1e-3, 1e6)  # for the largest weight. The penalty is absolute, so any beyond would drown it or the data

# Beside larger values than these, such as dates, the solvers lose the other columns.
LOGISTIC_MAX_VALUE = 100.0
RIDGE_MAX_VALUE = 1e7


class LinearLearner(Learner):
    """The penalties are scikit-learn's defaults, so that stacking agrees with its own."""

    def fit(self, data: Data, batch: Batch) -> ModelList:
        return ModelList.of([self._fit_one(data, member) for member in batch.singles()])

    def _fit_one(self, data: Data, member: Batch) -> Linear:
        row_weights = member.counted_weights()[0]
        present = member.counts[0] > 0
        features = fit_inputs(data, member.features[0], row_weights)

        X = _solver_table(features, data.rows.values[present], for_ridge=not member.n_classes)
        y = member.y[0][present].numpy(force=True)
        largest_weight = 1.0 if member.weights is None else float(member.weights[0][present].max())
        weights = row_weights[present].numpy(force=True) * np.clip(largest_weight, *WEIGHT_RANGE)

        if member.n_classes:
            coefficients, intercepts = _logistic(X, y, weights, member.n_classes)
            live = member.live_classes()[0]
        else:
            coefficients, intercepts = _ridge(X, y, weights)
            live = present.new_empty(0)
        layer = linear_layer(torch.from_numpy(coefficients), torch.from_numpy(intercepts))
        return Linear(features, layer, live).to(data.device)


def _solver_table(features: FiniteInputs, X: Matrix, for_ridge: bool) -> Any:
    """Return the inputs as an array, or as SciPy's sparse rows."""
    if isinstance(X, Tensor):
        check_memory("The final learner's inputs", 40 * len(X) * len(features), X.device)
        return features(X).numpy(force=True)
    if for_ridge:
        way_out = "Pass a final_estimator such as sklearn.linear_model.Ridge(), or leave out passthrough."
        check_memory("Choosing the final learner's penalty", 40 * min(len(X), len(features)) ** 2, way_out=way_out)
    return features.kept_sparse(X).csr


def _logistic(X: Any, y: np.ndarray, weights: np.ndarray, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients [classes, inputs] and the intercepts [classes]; zeros for a class that `y` lacks."""
    coefficients = np.zeros((n_classes, X.shape[1]))
    intercepts = np.zeros(n_classes)
    classes = np.unique(y)
    if len(classes) < 2:
        return coefficients, intercepts

    if len(classes) == 2:
        classes = classes[1:]  # the first has the logit zero
    solver = LogisticRegression(max_iter=1000)
    coefficients[classes], intercepts[classes] = _solve(solver, X, y, weights, LOGISTIC_MAX_VALUE)
    return coefficients, intercepts


def _ridge(X: Any, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients [1, inputs] and the intercept [1]."""
    if len(y) == 1:  # no row is left to choose the penalty by
        return np.zeros((1, X.shape[1])), np.array(y, np.float64)

    # As with weights: in units so small or large, the absolute penalty would flatten the model, or squares overflow.
    spread = np.abs(y - y[0]).max()
    unit = 1.0 if spread == 0 else spread / np.clip(spread, 1.0, 1e6)
    coefficients, intercept = _solve(RidgeCV(), X / unit, y / unit, weights, RIDGE_MAX_VALUE)
    return np.array([coefficients], np.float64), np.array([intercept * unit], np.float64)


def _solve(solver: Any, X: Any, y: np.ndarray, weights: np.ndarray, max_value: float) -> tuple[np.ndarray, Any]:
    """Return the coefficients and intercepts for `X`. Columns that exceed `max_value` are solved standardised."""
    shift, spread = _standardisation(X, weights, max_value)
    shifts = repeat_row(shift, len(y)) if sparse.issparse(X) else shift
    solver.fit((X - shifts) / spread, y, weights)

    coefficients = solver.coef_ / spread
    return coefficients, solver.intercept_ - coefficients @ shift


def _standardisation(X: Any, weights: np.ndarray, max_value: float) -> tuple[np.ndarray, np.ndarray]:
    """Return what to subtract from each column and to divide it by: 0 and 1, unless it exceeds `max_value`."""
    largest = abs(X).max(0).toarray().ravel() if sparse.issparse(X) else np.abs(X).max(0)
    scaler = StandardScaler(with_mean=False).fit(X / np.maximum(largest, 1.0), sample_weight=weights)

    is_large = largest > max_value
    shift = np.where(is_large, scaler.mean_ * largest, 0.0)
    spread = np.where(is_large, scaler.scale_ * largest, 1.0)
    if sparse.issparse(X):
        shift[np.abs(shift) <= spread] = 0.0  # which leaves a column of mostly zeros as sparse as it is
    return shift, spread
