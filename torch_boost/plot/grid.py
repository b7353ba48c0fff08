"""A grid over two features, with the others held at typical values, and a model's predictions on it.

Nothing here is encoded, since third-party estimators read a table in the form in which the user gave it.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data import columns
from torch_boost.data.columns import exact_tensor
from torch_boost.data.dates import zone_of
from torch_boost.data.schema import is_text
from torch_boost.estimators.fitted import FittedModel
from torch_boost.plot import canvas
from torch_boost.plot.canvas import MAX_COORDINATE

MAX_CATEGORIES = 12
MAX_CHUNK_CELLS = 2**22  # of the table that is predicted at once
JITTER = 0.35  # how far a row may lie from the middle of its category


class GridAxis(NamedTuple):
    """One feature as an axis of the grid."""

    feature: int
    values: pd.Series  # at which to predict, as a column of X
    limits: tuple[float, float]
    row_positions: np.ndarray  # where the sampled rows lie; NaN for those that are not drawn
    category_labels: list[str] | None = None
    is_date: bool = False


class SampledTable:
    """Some `rows` of `X`, which set the ranges of the two `features` and the typical values of the others."""

    def __init__(self, fitted_model: FittedModel, X: Any, rows: np.ndarray, features: list[int]) -> None:
        self._model = fitted_model
        self._X = X
        self._columns = _take_columns(X, rows, required=[*features, *fitted_model.schema.categorical])
        for feature in features:
            self._columns[feature] = fitted_model.schema.typed(feature, self._columns[feature])

    def axis(self, feature: int, n_points: int) -> GridAxis:
        """Return an axis of the feature's commonest categories, or of `n_points` across its range."""
        if self._is_categorical(feature):
            return self._categorical_axis(feature)
        return self._numeric_axis(feature, n_points)

    def predict(self, x_axis: GridAxis, y_axis: GridAxis) -> np.ndarray:
        """Return the predicted classes' indices, or the predicted values, at each point of the grid [y, x]."""
        typical = {
            feature: column.iloc[[self._typical_row(feature)]].array for feature, column in self._columns.items()
        }
        width = len(x_axis.values)
        height = len(y_axis.values)
        n_points = width * height
        chunk_size = max(1, MAX_CHUNK_CELLS // len(typical))

        chunks = []
        for start in range(0, n_points, chunk_size):
            points = np.arange(start, min(start + chunk_size, n_points))
            grid = {feature: value.repeat(len(points)) for feature, value in typical.items()}
            grid[x_axis.feature] = x_axis.values.array[points % width]
            grid[y_axis.feature] = y_axis.values.array[points // width]

            decisions = self._model.decisions(_in_form_of(self._X, pd.DataFrame(grid)))
            chunks.append(decisions.reshape(len(points), -1)[:, self._model.central_outputs])
        return torch.cat(chunks).view(height, width).numpy()

    def _is_categorical(self, feature: int) -> bool:
        column = self._columns[feature]
        return feature in self._model.schema.categorical or columns.is_categorical(column) or column.dtype.kind == "b"

    def _categorical_axis(self, feature: int) -> GridAxis:
        codes, categories = pd.factorize(self._columns[feature], use_na_sentinel=False)
        commonest = np.argsort(-np.bincount(codes), kind="stable")[:MAX_CATEGORIES]
        shown = categories[commonest]

        ranks = pd.Index(commonest).get_indexer(codes)  # -1 for a category that is not shown
        jitter = np.random.default_rng(feature).uniform(-JITTER, JITTER, len(ranks))
        row_positions = np.where(ranks < 0, np.nan, ranks + jitter)

        labels = self._category_labels(feature, list(shown))
        return GridAxis(feature, pd.Series(shown), (-0.5, len(labels) - 0.5), row_positions, category_labels=labels)

    def _category_labels(self, feature: int, categories: list[Any]) -> list[str]:
        known = self._model.schema.categories[feature]
        if isinstance(self._X, Tensor) and is_text(known):  # a tensor holds the codes of text categories
            categories = [known[int(code)] if code in range(len(known)) else None for code in categories]
        return canvas.distinct_labels(["missing" if pd.isna(category) else category for category in categories], 16)

    def _numeric_axis(self, feature: int, n_points: int) -> GridAxis:
        column = self._columns[feature]
        row_positions = columns.numbers(column, column.name).astype(np.float64)
        is_drawable = np.abs(row_positions) < MAX_COORDINATE
        row_positions[~is_drawable] = np.nan

        low, high = (np.nanmin(row_positions), np.nanmax(row_positions)) if is_drawable.any() else (0.0, 0.0)
        pad = canvas.padding(low, high, 30)
        edges = np.linspace(low - pad, high + pad, n_points + 1)
        centres = pd.Series(edges[:-1] / 2 + edges[1:] / 2)
        if columns.is_dates(column):
            centres = pd.to_datetime(centres.round().astype(np.int64), unit="us", utc=bool(zone_of(column, feature)))
        elif columns.is_durations(column):
            centres = pd.to_timedelta(centres.round().astype(np.int64), unit="us")

        is_date = columns.is_dates(column) or feature in self._model.schema.dates
        if is_date:
            edges = canvas.days(edges)
            row_positions = canvas.days(row_positions)
        return GridAxis(feature, centres, (edges[0], edges[-1]), row_positions, is_date=is_date)

    def _typical_row(self, feature: int) -> int:
        """Return the index of a sampled row that holds the feature's mode or median."""
        present = self._columns[feature].dropna()
        if present.empty:
            return 0

        if self._is_categorical(feature):
            codes, _ = pd.factorize(present)
            mode = np.bincount(codes).argmax()
            return present.index[codes == mode][0]

        order = np.argsort(columns.numbers(present, present.name))
        return present.index[order[(len(present) - 1) // 2]]


def _take_columns(X: Any, rows: np.ndarray, required: list[int]) -> dict[int, pd.Series]:
    """Return these `rows` of `X`, by feature.

    Of a sparse table, the columns that are mostly zero are left out, unless they are `required`.
    """
    features = np.arange(X.shape[1])
    if isinstance(X, pd.DataFrame):
        frame = X.iloc[rows].reset_index(drop=True)
    elif sparse.issparse(X):
        sample = X[rows]
        n_stored = np.bincount(sample.indices)
        features = np.union1d(required, np.flatnonzero(2 * n_stored >= len(rows)))
        frame = pd.DataFrame(sample[:, features].toarray())
    elif isinstance(X, Tensor):
        frame = pd.DataFrame(exact_tensor(X)[rows].cpu().numpy())
    else:
        frame = pd.DataFrame(X[rows])
    return {feature: column for feature, (_, column) in zip(features.tolist(), frame.items(), strict=True)}


def _in_form_of(X: Any, grid: pd.DataFrame) -> Any:
    """Convert `grid`, whose columns are labelled by feature index, to the kind of table that `X` is."""
    if isinstance(X, pd.DataFrame):
        return grid.set_axis(X.columns, axis="columns")
    if sparse.issparse(X):
        cells = sparse.coo_array(grid.to_numpy(np.float64))
        features = grid.columns[cells.col]
        return sparse.csr_matrix((cells.data, (cells.row, features)), shape=(len(grid), X.shape[1]))
    if isinstance(X, Tensor):
        return torch.tensor(grid.to_numpy(np.float64), device="cpu")
    return grid.to_numpy()
