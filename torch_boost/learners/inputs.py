"""Fitting the inputs of a gate or a linear layer: one-hot categories, and fillers for what is not finite."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data.sparse import SparseMatrix, column_blocks, iter_columns
from torch_boost.learners.data import Data
from torch_boost.models.inputs import FiniteInputs, Inputs

MAX_ONE_HOT = 64  # the categories of one column that get an input each; rarer ones share the input of all zeros


def fit_inputs(data: Data, features: Tensor, row_weights: Tensor) -> FiniteInputs:
    """Return the inputs for these `features`, from the rows that have weight in `row_weights` [rows].

    A missing value stands as its column's mean, and an infinity as the column's furthest finite value.
    """
    values = data.rows.values
    rows = row_weights.nonzero()[:, 0]
    inputs = _one_hot_inputs(data, features, rows)

    if isinstance(values, SparseMatrix):
        columns = values[rows].csr[:, inputs.columns.cpu().numpy()]
        fillers = _sparse_fillers(columns, row_weights[rows].cpu().numpy())
    else:
        blocks = column_blocks(values, rows, inputs.columns)
        fillers = torch.cat([_fillers(block.double(), row_weights[rows]) for _, block in blocks], 1)
    fillers = fillers.to(data.device)

    is_numeric = inputs.category.isnan()
    has_finite_value = fillers[1].isfinite()
    return FiniteInputs(inputs.columns, inputs.category, fillers.where(is_numeric & has_finite_value, 0.0))


def _one_hot_inputs(data: Data, features: Tensor, rows: Tensor) -> Inputs:
    """Return an input for each numeric feature, and for each category that is among the most frequent in `rows`."""
    is_categorical = torch.from_numpy(data.schema.n_categories).to(features)[features] > 0
    categorical = features[is_categorical].tolist()
    known = data.schema.category_values()
    row_numbers = rows.cpu().numpy()
    frequent = [
        _most_frequent(column[row_numbers], known[feature].numpy())
        for feature, column in zip(categorical, iter_columns(data.rows.values, categorical), strict=True)
    ]

    n_categories = torch.zeros_like(features)
    n_categories[is_categorical] = features.new_tensor([len(categories) for categories in frequent])
    joined = np.concatenate([np.empty(0), *frequent])
    return Inputs.of(features, n_categories, torch.from_numpy(joined).to(data.device))


def _most_frequent(column: np.ndarray, categories: np.ndarray) -> np.ndarray:
    seen, counts = np.unique(column[np.isin(column, categories)], return_counts=True)
    by_frequency = np.argsort(-counts, kind="stable")
    return np.sort(seen[by_frequency[:MAX_ONE_HOT]])


def _fillers(X: Tensor, row_weights: Tensor) -> Tensor:
    """Return the mean, minimum and maximum of each column's finite values [3, columns].

    The minimum is infinite if there are none.
    """
    finite = X.isfinite()
    weights = row_weights[:, None].where(finite, 0.0)
    mean = (weights / weights.sum(0) * X.where(finite, 0.0)).sum(0)
    minimum = X.where(finite, torch.inf).amin(0)
    maximum = X.where(finite, -torch.inf).amax(0)
    return torch.stack([mean, minimum, maximum])


def _sparse_fillers(X: sparse.csr_array, row_weights: np.ndarray) -> Tensor:
    """Return what `_fillers` does, from the stored cells. An absent cell is a zero."""
    n_rows, n_columns = X.shape
    finite = np.isfinite(X.data)
    columns = X.indices[finite]
    cells = X.data[finite].astype(np.float64)
    has_absent = np.bincount(X.indices, minlength=n_columns) < n_rows

    minimum = np.where(has_absent, 0.0, np.inf)
    maximum = np.where(has_absent, 0.0, -np.inf)
    np.minimum.at(minimum, columns, cells)
    np.maximum.at(maximum, columns, cells)

    weights = row_weights.repeat(np.diff(X.indptr))  # of each stored cell
    stored_weight = np.bincount(X.indices, weights, n_columns)
    absent_weight = np.where(has_absent, (row_weights.sum() - stored_weight).clip(0), 0.0)
    totals = absent_weight + np.bincount(columns, weights[finite], n_columns)
    mean = np.bincount(columns, weights[finite] / totals[columns] * cells, n_columns)
    return torch.from_numpy(np.stack([mean, minimum, maximum]))
