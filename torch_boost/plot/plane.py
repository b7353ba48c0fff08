"""A model's predictions over the plane of two features."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import sparse
from torch import Tensor

from torch_boost import analysis
from torch_boost.analysis.fitted import feature_place, labelled, refusal
from torch_boost.data import columns
from torch_boost.data.columns import exact_tensor
from torch_boost.data.sparse import as_csr, is_sparse
from torch_boost.data.table import as_matrix, is_text
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.plot import canvas
from torch_boost.plot.canvas import LARGEST, LITERAL, SIZE, Where, axes, figure_of, short
from torch_boost.plot.rows import spread_evenly

MOST_CATEGORIES = 12
SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
GRID_CELLS = 2**22  # of the table that is predicted at once


class _Side(NamedTuple):
    """One feature as an axis."""

    values: pd.Series  # at which to predict, as a column of X
    ends: tuple[float, float]
    points: np.ndarray  # where the rows lie; NaN for those that are not drawn
    labels: list[str] | None = None  # of categories


def decision_boundary(
    model: Any, X: Any, y: Any = None, *, features: Any = None, resolution: int = 200, ax: Where = None
) -> Figure:
    """Draw any model's predicted class or value over two features, with the others held at their medians or modes.

    Parameters
    ----------
    X, y
        Rows, of which up to 2,000 set the ranges and those typical values. With `y`, they are drawn too.
    features : pair of names or numbers, optional
        By default the two most important, or else the first two. A categorical one shows its commonest categories.
    resolution : int
        The number of points along a numeric axis.

    Examples
    --------
    >>> import torch_boost as tb
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(noise=0.2, random_state=0)
    >>> figure = decision_boundary(tb.AdaBoostClassifier().fit(X, y), X, y, features=(0, 1), ax=Figure())
    >>> figure.axes[0].get_xlabel()
    'x[0]'
    """
    places = _two_features(model, features)
    X = as_matrix(X)
    kept = spread_evenly(len(fitted(model).rows(X)))
    X = as_csr(X) if is_sparse(X) else X
    truth = None if y is None else labelled(model, X, y).y.cpu().numpy()[kept]
    n_points = whole_number("resolution", resolution)
    sample = _sample(X, kept, [*places, *fitted(model).schema.categorical])
    across, up = (_side(model, sample, place, n_points, X) for place in places)
    predicted = _predict(model, X, sample, places, across.values, up.values)

    ax = axes(ax, (SIZE[0], 3.6))
    n_classes = len(fitted(model).classes)
    if n_classes:
        palette = canvas.class_colours(n_classes)
        colouring: dict[str, Any] = {"cmap": ListedColormap(palette), "norm": Normalize(-0.5, n_classes - 0.5)}
        present = np.unique(predicted if truth is None else np.append(predicted, truth[truth >= 0]))
        canvas.class_legend(ax, [Patch(color=colour) for colour in palette[present]], model.classes_[present])
    else:
        shown = predicted if truth is None else np.append(predicted, truth)
        colouring = {"cmap": "viridis", "norm": Normalize(shown.min(), shown.max())}
    placing: dict[str, Any] = {"extent": (*across.ends, *up.ends), "origin": "lower", "aspect": "auto"}
    image = ax.imshow(predicted, alpha=0.3 if n_classes else 0.85, interpolation="nearest", **placing, **colouring)
    if not n_classes:
        ax.figure.colorbar(image, ax=ax, label="prediction")
    if truth is not None:
        known = truth >= 0 if n_classes else slice(None)
        dots: dict[str, Any] = {"s": 18 if len(kept) < 500 else 7, "edgecolors": "white", "linewidths": 0.3}
        ax.scatter(across.points[known], up.points[known], c=truth[known], rasterized=True, **dots, **colouring)
    for axis, side, place in zip((ax.xaxis, ax.yaxis), (across, up), places, strict=True):
        axis.set_label_text(short(canvas.feature_name(model, place), 36), **LITERAL)
        if side.labels is not None:
            slant = SLANTED if axis is ax.xaxis else {}
            axis.set_ticks(range(len(side.labels)), side.labels, fontsize="small", **slant, **LITERAL)
        elif place in fitted(model).schema.dates or columns.is_dates(sample[place]):
            canvas.date_axis(axis)
        else:
            ax.locator_params("x" if axis is ax.xaxis else "y", nbins=5)
    return figure_of(ax)


def _two_features(model: Any, features: Any) -> list[int]:
    module = fitted(model).module
    if model.n_features_in_ < 2:
        raise refusal("decision_boundary", "a model of two or more features", model)
    if fitted(model).n_targets > 1:
        raise refusal("decision_boundary", "a model of one target", model)
    if features is None:
        if module.importances() is None:
            return [0, 1]
        return sorted(feature_place(model, feature) for feature in analysis.importances(model).index[:2])
    places = [feature_place(model, feature) for feature in features] if np.ndim(features) else []
    if len(places) != 2 or places[0] == places[1]:
        raise ValueError(f"features must be two different features, not {features!r}.")
    return places


def _sample(X: Any, kept: np.ndarray, needed: list[int]) -> dict[int, pd.Series]:
    """Return some rows, by column. They are not encoded, since outside estimators read a table as it is given.

    Of a sparse table, the columns that are mostly zero are left out, unless they are `needed`.
    """
    places = np.arange(X.shape[1])
    if isinstance(X, pd.DataFrame):
        frame = X.iloc[kept].reset_index(drop=True)
    elif sparse.issparse(X):
        places = np.union1d(needed, np.flatnonzero(2 * np.bincount(X[kept].indices) >= len(kept)))
        frame = pd.DataFrame(X[kept][:, places].toarray())
    else:
        frame = pd.DataFrame(exact_tensor(X)[kept].cpu().numpy() if isinstance(X, Tensor) else X[kept])
    return {place: column for place, (_, column) in zip(places.tolist(), frame.items(), strict=True)}


def _is_categorical(model: Any, column: pd.Series, place: int) -> bool:
    return place in fitted(model).schema.categorical or columns.is_categorical(column) or column.dtype.kind == "b"


def _side(model: Any, sample: dict[int, pd.Series], place: int, n_points: int, X: Any) -> _Side:
    column = sample[place]
    if _is_categorical(model, column, place):
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        commonest = np.argsort(-np.bincount(codes), kind="stable")[:MOST_CATEGORIES]
        points = pd.Index(commonest).get_indexer(codes).astype(float)
        points = np.where(points < 0, np.nan, points + np.random.default_rng(place).uniform(-0.35, 0.35, len(points)))
        names = list(distinct[commonest])
        if isinstance(X, Tensor) and is_text(known := fitted(model).schema.categories[place]):
            names = [known[int(code)] if code in range(len(known)) else None for code in names]
        labels = canvas.told_apart(["missing" if pd.isna(name) else name for name in names], 16)
        return _Side(pd.Series(distinct[commonest]), (-0.5, len(labels) - 0.5), points, labels)
    points = columns.numbers(column, column.name).astype(np.float64)
    points[~(np.abs(points) < LARGEST)] = np.nan
    low, high = (np.nanmin(points), np.nanmax(points)) if not np.isnan(points).all() else (0.0, 0.0)
    pad = canvas.padding(low, high, 30)
    edges = np.linspace(low - pad, high + pad, n_points + 1)
    values = pd.Series(edges[:-1] / 2 + edges[1:] / 2)
    if columns.is_dates(column):
        values = pd.to_datetime(values.round().astype(np.int64), unit="us")
    elif columns.is_durations(column):
        values = pd.to_timedelta(values.round().astype(np.int64), unit="us")
    if columns.is_dates(column) or place in fitted(model).schema.dates:
        edges = canvas.days(edges)
        points = canvas.days(points)
    return _Side(values, (edges[0], edges[-1]), points)


def _typical(model: Any, column: pd.Series, place: int) -> int:
    """Return the number of a row that holds the column's mode or median."""
    present = column.dropna()
    if present.empty:
        return 0
    if _is_categorical(model, column, place):
        codes, _ = pd.factorize(present)
        return present.index[(codes == np.bincount(codes).argmax()).argmax()]
    return present.index[np.argsort(columns.numbers(present, column.name))[(len(present) - 1) // 2]]


def _predict(
    model: Any, X: Any, sample: dict[int, pd.Series], places: list[int], across: pd.Series, up: pd.Series
) -> np.ndarray:
    """Return the class numbers or values [up, across]."""
    typical = {place: column.iloc[[_typical(model, column, place)]].array for place, column in sample.items()}
    n_cells = len(across) * len(up)
    step = max(1, GRID_CELLS // len(typical))
    parts = []
    for first in range(0, n_cells, step):
        cells = np.arange(first, min(first + step, n_cells))
        filled = {place: value.repeat(len(cells)) for place, value in typical.items()}
        filled |= {places[0]: across.array[cells % len(across)], places[1]: up.array[cells // len(across)]}
        grid = pd.DataFrame(filled)
        if isinstance(X, pd.DataFrame):
            grid = grid.set_axis(X.columns, axis="columns")
        elif sparse.issparse(X):
            own = sparse.coo_array(grid.to_numpy(np.float64))
            grid = sparse.csr_matrix((own.data, (own.row, grid.columns[own.col])), (len(cells), X.shape[1]))
        else:
            grid = torch.tensor(grid.to_numpy(np.float64), device="cpu") if isinstance(X, Tensor) else grid.to_numpy()
        parts.append(fitted(model).decisions(grid).reshape(len(cells), -1)[:, fitted(model).central_outputs])
    return torch.cat(parts).view(len(up), len(across)).numpy()
