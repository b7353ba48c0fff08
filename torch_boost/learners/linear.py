"""How a gate or a linear layer reads a table, and logistic or ridge regression on that, kept as a torch layer."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sparse import Matrix, SparseMatrix, column_blocks, each_column, in_every_row
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.ensemble import ModelList
from torch_boost.models.linear import FiniteInputs, Inputs, Linear, linear_layer

MOST_CATEGORIES = 64  # of one column that get an input each; rarer ones share the input of all zeros


def fit_features(data: Data, features: Tensor, masses: Tensor) -> FiniteInputs:
    """Return the inputs for these `features`, from the rows that have weight in `masses` [rows].

    A missing value stands as its column's mean, and an infinity as the column's furthest finite value.
    """
    values = data.rows.values
    known = data.schema.category_values()
    rows = masses.nonzero()[:, 0]
    is_categorical = torch.from_numpy(data.schema.n_categories).to(features)[features] > 0
    places = features[is_categorical].tolist()
    weighted = rows.cpu().numpy()
    kept = [
        _commonest(column[weighted], known[place].numpy())
        for place, column in zip(places, each_column(values, places), strict=True)
    ]
    sizes = torch.zeros_like(features).masked_scatter(is_categorical, features.new_tensor(list(map(len, kept))))
    inputs = Inputs.of(features, sizes, torch.from_numpy(np.concatenate([np.empty(0), *kept])).to(data.device))
    if isinstance(values, SparseMatrix):
        fillers = _sparse_fillers(values[rows].csr[:, inputs.columns.cpu().numpy()], masses[rows].cpu().numpy())
    else:
        blocks = column_blocks(values, rows, inputs.columns)
        fillers = torch.cat([_fillers(block.double(), masses[rows]) for _, block in blocks], 1)
    fillers = fillers.to(data.device)
    fillers = fillers.where(inputs.category.isnan() & fillers[1].isfinite(), 0.0)
    return FiniteInputs(inputs.columns, inputs.category, fillers)


def _commonest(column: np.ndarray, categories: np.ndarray) -> np.ndarray:
    seen, counts = np.unique(column[np.isin(column, categories)], return_counts=True)
    return np.sort(seen[np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]])


def _fillers(X: Tensor, masses: Tensor) -> Tensor:
    """Return the mean, least and greatest of each column's finite values [3, columns]; with none, no finite least."""
    finite = X.isfinite()
    weights = masses[:, None] * finite
    mean = (weights / weights.sum(0) * X.where(finite, 0.0)).sum(0)
    return torch.stack([mean, X.where(finite, torch.inf).amin(0), X.where(finite, -torch.inf).amax(0)])


def _sparse_fillers(X: sparse.csr_array, masses: np.ndarray) -> Tensor:
    """Return the same from the stored cells."""
    (n_rows, n_columns) = X.shape
    finite = np.isfinite(X.data)
    weights = masses.repeat(np.diff(X.indptr))
    columns = X.indices[finite]
    cells = X.data[finite].astype(np.float64)
    has_absent = np.bincount(X.indices, minlength=n_columns) < n_rows
    least, greatest = np.where(has_absent, 0.0, [[np.inf], [-np.inf]])
    np.minimum.at(least, columns, cells)
    np.maximum.at(greatest, columns, cells)
    absent = (masses.sum() - np.bincount(X.indices, weights, n_columns)).clip(0) * has_absent
    totals = absent + np.bincount(columns, weights[finite], n_columns)
    mean = np.bincount(columns, weights[finite] / totals[columns] * cells, n_columns)
    return torch.from_numpy(np.stack([mean, least, greatest]))


WEIGHT_RANGE = (1e-3, 1e6)  # for the largest weight. The penalty is absolute, so any beyond would drown it or the data
LOGISTIC_REACH, RIDGE_REACH = 100.0, 1e7  # beside larger values, such as dates, the solvers lose the other columns


class LinearLearner(Learner):
    """The penalties are scikit-learn's defaults, so that stacking agrees with its own."""

    def fit(self, data: Data, batch: Batch) -> ModelList:
        return ModelList.of([self._fit_one(data, member) for member in batch.singles()])

    def _fit_one(self, data: Data, member: Batch) -> Linear:
        masses = member.masses()[0]
        kept = member.counts[0] > 0
        features = fit_features(data, member.features[0], masses)
        X = _inputs(features, data.rows.values[kept], not member.n_classes)
        y = member.y[0][kept].numpy(force=True)
        largest = 1.0 if member.weights is None else float(member.weights[0][kept].max())
        weights = masses[kept].numpy(force=True) * np.clip(largest, *WEIGHT_RANGE)

        weight = np.zeros((member.n_classes or 1, len(features)))
        bias = np.zeros(member.n_classes or 1)
        if not member.n_classes:
            weight[0], bias[0] = _ridge(X, y, weights)
        elif len(present := np.unique(y)) > 1:
            own = present if len(present) > 2 else present[1:]  # of two classes, the first has the logit zero
            weight[own], bias[own] = _solved(LogisticRegression(max_iter=1000), X, y, weights, LOGISTIC_REACH)
        live = member.live_classes()[0] if member.n_classes else kept[:0].clone()
        return Linear(features, linear_layer(torch.from_numpy(weight), torch.from_numpy(bias)), live).to(data.device)


def _inputs(features: FiniteInputs, X: Matrix, for_ridge: bool) -> Any:
    """Return the solver's table, as an array or as SciPy's sparse rows."""
    if isinstance(X, Tensor):
        check_memory("The final learner's inputs", 40 * len(X) * len(features), X.device)
        return features(X).numpy(force=True)
    if for_ridge:
        way_out = "Pass a final_estimator such as sklearn.linear_model.Ridge(), or leave out passthrough."
        check_memory("Choosing the final learner's penalty", 40 * min(len(X), len(features)) ** 2, way_out=way_out)
    return features.kept_sparse(X).csr


def _ridge(X: Any, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray | float, float]:
    if len(y) == 1:  # no row is left to choose the penalty by
        return 0.0, y[0]
    # As with weights: in units so small or large, the absolute penalty would flatten the model, or squares overflow.
    spread = np.abs(y - y[0]).max()
    unit = 1.0 if spread == 0 else spread / np.clip(spread, 1.0, 1e6)
    weight, bias = _solved(RidgeCV(), X / unit, y / unit, weights, RIDGE_REACH)
    return weight, bias * unit


def _solved(solver: Any, X: Any, y: np.ndarray, weights: np.ndarray, reach: float) -> tuple[np.ndarray, Any]:
    """Return the coefficients and intercepts for `X`. Columns with a value beyond `reach` are solved standardised."""
    largest = abs(X).max(0).toarray().ravel() if sparse.issparse(X) else np.abs(X).max(0)
    wild = largest > reach
    shift = np.zeros_like(largest)
    spread = np.ones_like(largest)
    scaler = StandardScaler(with_mean=False).fit(X / np.maximum(largest, 1.0), sample_weight=weights)
    shift[wild] = (scaler.mean_ * largest)[wild]
    spread[wild] = (scaler.scale_ * largest)[wild]
    if sparse.issparse(X):
        shift *= np.abs(shift) > spread  # which leaves a column of mostly zeros as sparse as it is
    solver.fit((X - (in_every_row(shift, len(y)) if sparse.issparse(X) else shift)) / spread, y, weights)
    return solver.coef_ / spread, solver.intercept_ - (solver.coef_ / spread) @ shift
