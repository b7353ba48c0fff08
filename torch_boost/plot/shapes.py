"""The step functions of a sum of stumps, a panel for each feature."""

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis import ShapeFunction
from torch_boost.analysis.features import feature_index
from torch_boost.data.sparse import iter_columns
from torch_boost.estimators.base import fitted
from torch_boost.plot import canvas
from torch_boost.plot.canvas import GREY, HEIGHT, LITERAL, MAX_COORDINATE, WIDTH, AxesOrFigure
from torch_boost.plot.sampling import evenly_spaced

DEFAULT_PANELS = 6
MAX_CATEGORIES = 16
MAX_CLASSES = 6


def shape_functions(model: Any, X: Any = None, *, features: Any = None, ax: AxesOrFigure = None) -> Figure:
    """Draw `analysis.shape_functions`, a panel for each feature.

    A panel shows up to 6 classes and 16 categories: those that the feature moves most.

    Parameters
    ----------
    X : table, optional
        Rows, whose values are marked along the axis.
    features : name, index or list of them, optional
        By default the six most important, or on given axes the first of those.

    Examples
    --------
    >>> import torch_boost as tb
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> figure = shape_functions(tb.AdaBoostClassifier().fit(X, y), X, features=["hue", "proline"], ax=Figure())
    >>> [ax.get_title() for ax in figure.axes]
    ['hue', 'proline']
    """
    return draw_shapes(model, analysis.shape_functions(model), X, features, ax)


def draw_shapes(model: Any, shapes: dict[Any, ShapeFunction], X: Any, features: Any, ax: AxesOrFigure) -> Figure:
    """Draw these `features` of what `analysis.shape_functions` returned."""
    if features is None:
        features = leading_features(model, 1 if isinstance(ax, Axes) else DEFAULT_PANELS)
    elif not np.ndim(features):
        features = [features]
    indices = [feature_index(model, feature) for feature in features]
    if not indices or (isinstance(ax, Axes) and len(indices) > 1):
        raise ValueError(f"features names {len(indices)} features. Name at least one, and on given axes exactly one.")

    shape_by_index = list(shapes.values())
    columns = _sampled_columns(model, X, indices)
    panels = [ax] if isinstance(ax, Axes) else _add_panels(ax, len(indices))
    for panel, feature, column in zip(panels, indices, columns, strict=True):
        _draw_shape(canvas.prepare_axes(panel), model, feature, shape_by_index[feature], column)
    return canvas.figure_of(panels[0])


def leading_features(model: Any, n: int = DEFAULT_PANELS) -> list[Any]:
    """Return up to `n` features that the model uses, the most important first; if it uses none, the first feature."""
    importances = analysis.importances(model)
    n_used = np.count_nonzero(importances)
    return list(importances.index[: np.clip(n_used, 1, n)])


def _sampled_columns(model: Any, X: Any, features: list[int]) -> list[np.ndarray]:
    """Return the values to mark along each feature's axis. Without `X`, there are none."""
    if X is None:
        return [np.empty(0) for _ in features]
    table = fitted(model).rows(X).values
    sample = evenly_spaced(len(table))
    return [column[sample].astype(np.float64) for column in iter_columns(table, features)]


def _add_panels(figure: Figure | None, n_panels: int) -> list[Axes]:
    n_columns = 2 if n_panels == 4 else min(n_panels, 3)
    n_rows = math.ceil(n_panels / n_columns)
    figure = canvas.prepare_figure(figure, (WIDTH * n_columns, HEIGHT * n_rows))
    return [figure.add_subplot(n_rows, n_columns, index + 1) for index in range(n_panels)]


def _draw_shape(ax: Axes, model: Any, feature: int, shape: ShapeFunction, column: np.ndarray) -> None:
    n_scores = np.size(shape.missing)
    heights = np.vstack([shape.values.reshape(len(shape.values), n_scores), shape.missing])  # [steps + 1, scores]
    if n_scores <= 2:  # of two probabilities, one determines the other
        scores = np.array([n_scores - 1])
        colours = canvas.class_colours(1)
        label = canvas.score_name(model, n_scores - 1, is_only_score=np.ndim(shape.missing) == 0)
    else:
        most_moved_first = np.argsort(-np.ptp(heights, axis=0))
        scores = np.sort(most_moved_first[:MAX_CLASSES])
        colours = canvas.class_colours(n_scores)[scores]
        label = "added to the class's score"
    heights = heights[:, scores]

    if shape.categories is not None:
        handles = _draw_categories(ax, shape.categories, heights, colours)
        ax.set_xlabel(label, **LITERAL)
    else:
        assert shape.thresholds is not None
        thresholds = shape.thresholds.clip(-MAX_COORDINATE, MAX_COORDINATE)
        if feature in fitted(model).schema.dates:
            handles = _draw_steps(ax, canvas.days(thresholds), heights, colours, canvas.days(column))
            canvas.date_ticks(ax.xaxis)
        else:
            handles = _draw_steps(ax, thresholds, heights, colours, column)
            ax.locator_params("x", nbins=5)
        ax.set_ylabel(label, **LITERAL)

    ax.set_title(canvas.short(canvas.feature_name(model, feature), 36), fontsize="medium", **LITERAL)
    if n_scores > 2:
        canvas.class_legend(ax, handles, model.classes_[scores])


def _draw_steps(
    ax: Axes, thresholds: np.ndarray, heights: np.ndarray, colours: np.ndarray, column: np.ndarray
) -> list[Artist]:
    """Draw a step function for each column of `heights`, whose last row is for missing values, over a rug plot."""
    rug = _drawable(column)
    extent = np.concatenate([_drawable(thresholds), rug])
    low, high = (extent.min(), extent.max()) if len(extent) else (0.0, 0.0)
    pad = canvas.padding(low, high, 12)
    left = low - pad
    right = high + pad

    edges = np.concatenate([[left], thresholds.clip(left, right), [right]])
    handles: list[Artist] = []
    for steps, colour in zip(heights[:-1].T, colours, strict=True):
        handles += ax.step(edges, np.append(steps, steps[-1]), where="post", color=colour)

    may_have_missing = not len(column) or np.isnan(column).any()
    if may_have_missing:
        for height, colour in zip(heights[-1], colours, strict=True):
            ax.plot(right + pad, height, "D", color=colour, markersize=4)
        ax.set_xlabel("\N{BLACK DIAMOND} missing", loc="right", fontsize="small", color=GREY)

    near_bottom = np.full(len(rug), 0.02)  # as a fraction of the axes' height
    transform = ax.get_xaxis_transform()
    ax.plot(rug, near_bottom, "|", color=GREY, alpha=0.25, markersize=6, transform=transform, rasterized=True)
    ax.margins(0.02, 0.1)
    return handles


def _drawable(values: np.ndarray) -> np.ndarray:
    """Return the values that are neither missing nor too large for an axis."""
    return values[np.abs(values) < MAX_COORDINATE]


def _draw_categories(ax: Axes, categories: np.ndarray, heights: np.ndarray, colours: np.ndarray) -> list[Artist]:
    """Draw a row of dots for each of the categories that stand out most, and a last one for missing values."""
    deviations = np.abs(heights[:-1] - np.median(heights, 0)).max(1)
    shown = np.argsort(-deviations, kind="stable")[:MAX_CATEGORIES]
    shown = shown[np.argsort(-heights[shown, 0], kind="stable")]
    labels = canvas.distinct_labels(map(canvas.category_name, categories[shown]), 20)
    labels.append("missing")

    positions = range(len(labels))
    handles: list[Artist] = []
    for values, colour in zip(heights[[*shown, -1]].T, colours, strict=True):
        handles += ax.plot(values, positions, "o", color=colour, markersize=5)

    ax.set_yticks(positions, labels, fontsize="small", **LITERAL)
    ax.get_yticklabels()[-1].set(style="italic", color=GREY)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="y", alpha=0.25)
    if len(shown) < len(categories):
        ax.set_ylabel(f"{len(shown)} of {len(categories):,} categories", fontsize="small", color=GREY)
    return handles
