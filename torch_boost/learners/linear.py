"""How a gate or a linear layer reads a table, and logistic or ridge regression on that, kept as a torch layer."""

from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sparse import dense
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.ensemble import ModelList
from torch_boost.models.linear import Features, Linear, linear_layer

MOST_CATEGORIES = 64  # of one column that get an input each; rarer ones share the input of all zeros


def fit_features(data: Data, features: Tensor, masses: Tensor) -> Features:
    """Return the inputs for these `features`, from the rows that have weight in `masses` [rows].

    A missing value stands as its column's mean, and an infinity as the column's furthest finite value.
    """
    known, parts = data.schema.category_values(), []
    for feature in features.tolist():
        column, categories = (
            dense(data.rows.values, columns=features.new_tensor([feature]))[:, 0].double(),
            known[feature].to(data.device),
        )
        if len(categories):
            seen, counts = column[(masses > 0) & torch.isin(column, categories)].unique(return_counts=True)
            categories = seen[counts.argsort(descending=True, stable=True)[:MOST_CATEGORIES]].sort().values
        fillers = column.new_zeros(3)
        if not len(categories):
            categories, finite = column.new_full((1,), torch.nan), column.isfinite() & (masses > 0)
            if finite.any():
                values, weights = column[finite], masses[finite]
                fillers = torch.stack([(weights / weights.sum()) @ values, *values.aminmax()])
        parts.append((features.new_full((len(categories),), feature), categories, fillers.expand(len(categories), 3)))
    columns, category, fillers = (torch.cat(part) for part in zip(*parts, strict=True))
    return Features(columns, category, fillers.T.contiguous())


WEIGHT_RANGE = (1e-3, 1e6)  # for the largest weight. The penalty is absolute, so any beyond would drown it or the data
LOGISTIC_REACH, RIDGE_REACH = 100.0, 1e7  # beside larger values, such as dates, the solvers lose the other columns


class LinearLearner(Learner):
    """The penalties are scikit-learn's defaults, so that stacking agrees with its own."""

    def fit(self, data: Data, batch: Batch) -> ModelList:
        return ModelList.of([self._fit_one(data, member) for member in batch.singles()])

    def _fit_one(self, data: Data, member: Batch) -> Linear:
        masses, kept = member.masses()[0], member.counts[0] > 0
        features = fit_features(data, member.features[0], masses)
        check_memory("The final learner's inputs", 40 * int(kept.sum()) * len(features), data.device)
        X, y = features(data.rows.values[kept]).numpy(force=True), member.y[0][kept].numpy(force=True)
        largest = 1.0 if member.weights is None else float(member.weights[0][kept].max())
        weights = masses[kept].numpy(force=True) * np.clip(largest, *WEIGHT_RANGE)

        weight, bias = np.zeros((member.n_classes or 1, len(features))), np.zeros(member.n_classes or 1)
        if not member.n_classes:
            weight[0], bias[0] = _ridge(X, y, weights)
        elif len(present := np.unique(y)) > 1:
            own = present if len(present) > 2 else present[1:]  # of two classes, the first has the logit zero
            weight[own], bias[own] = _solved(LogisticRegression(max_iter=1000), X, y, weights, LOGISTIC_REACH)
        live = member.live_classes()[0] if member.n_classes else kept[:0].clone()
        return Linear(features, linear_layer(torch.from_numpy(weight), torch.from_numpy(bias)), live).to(data.device)


def _ridge(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray | float, float]:
    if len(y) == 1:  # no row is left to choose the penalty by
        return 0.0, y[0]
    # As with weights: in units so small or large, the absolute penalty would flatten the model, or squares overflow.
    spread = np.abs(y - y[0]).max()
    unit = 1.0 if spread == 0 else spread / np.clip(spread, 1.0, 1e6)
    weight, bias = _solved(RidgeCV(), X / unit, y / unit, weights, RIDGE_REACH)
    return weight, bias * unit


def _solved(solver: Any, X: np.ndarray, y: np.ndarray, weights: np.ndarray, reach: float) -> tuple[np.ndarray, Any]:
    """Return the coefficients and intercepts for `X`. Columns with a value beyond `reach` are solved standardised."""
    largest = np.abs(X).max(0)
    wild, shift, spread = largest > reach, np.zeros_like(largest), np.ones_like(largest)
    scaler = StandardScaler().fit(X / np.maximum(largest, 1.0), sample_weight=weights)
    shift[wild], spread[wild] = (scaler.mean_ * largest)[wild], (scaler.scale_ * largest)[wild]
    solver.fit((X - shift) / spread, y, weights)
    return solver.coef_ / spread, solver.intercept_ - (solver.coef_ / spread) @ shift
