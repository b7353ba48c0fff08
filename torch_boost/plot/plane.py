"""A model's predictions over the plane of two features."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from torch_boost import analysis
from torch_boost.analysis.features import feature_index
from torch_boost.analysis.fitted import not_applicable
from torch_boost.analysis.labelled import encode_rows
from torch_boost.data.matrices import as_matrix
from torch_boost.data.sparse import as_csr, is_sparse
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.plot import canvas
from torch_boost.plot.canvas import LITERAL, WIDTH, AxesOrFigure
from torch_boost.plot.grid import GridAxis, SampledTable
from torch_boost.plot.sampling import evenly_spaced

SLANTED: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}


def decision_boundary(
    model: Any, X: Any, y: Any = None, *, features: Any = None, resolution: int = 200, ax: AxesOrFigure = None
) -> Figure:
    """Draw any model's predicted class or value over two features, with the others held at their medians or modes.

    Since those are held fixed, a row may lie on a colour that is not its own prediction.

    Parameters
    ----------
    X, y
        Rows, of which up to 2,000 set the ranges and those typical values. With `y`, they are drawn too.
    features : pair of names or indices, optional
        By default the two most important, or else the first two. A categorical one shows its 12 commonest values.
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
    x_feature, y_feature = _two_features(model, features)
    fitted_model = fitted(model)
    X = as_matrix(X)
    rows = evenly_spaced(len(fitted_model.rows(X)))
    if is_sparse(X):
        X = as_csr(X)
    targets = None if y is None else encode_rows(model, X, y).y.cpu().numpy()[rows]
    n_points = whole_number("resolution", resolution)

    table = SampledTable(fitted_model, X, rows, [x_feature, y_feature])
    x_axis = table.axis(x_feature, n_points)
    y_axis = table.axis(y_feature, n_points)
    predicted = table.predict(x_axis, y_axis)

    ax = canvas.prepare_axes(ax, (WIDTH, 3.6))
    if fitted_model.is_regression:
        _draw_surface(ax, x_axis, y_axis, predicted, targets)
    else:
        _draw_regions(ax, x_axis, y_axis, predicted, targets, model.classes_)
    _label_axis(ax.xaxis, model, x_axis)
    _label_axis(ax.yaxis, model, y_axis)
    return canvas.figure_of(ax)


def _two_features(model: Any, features: Any) -> list[int]:
    fitted_model = fitted(model)
    if model.n_features_in_ < 2:
        raise not_applicable("decision_boundary", "a model of two or more features", model)
    if fitted_model.n_targets > 1:
        raise not_applicable("decision_boundary", "a model of one target", model)

    if features is None:
        if fitted_model.module.importances() is None:
            return [0, 1]
        most_important = analysis.importances(model).index[:2]
        return sorted(feature_index(model, feature) for feature in most_important)

    indices = [feature_index(model, feature) for feature in features] if np.ndim(features) else []
    if len(indices) != 2 or indices[0] == indices[1]:
        raise ValueError(f"features must be two different features, not {features!r}.")
    return indices


def _draw_regions(
    ax: Axes, x_axis: GridAxis, y_axis: GridAxis, predicted: np.ndarray, targets: np.ndarray | None, classes: Any
) -> None:
    """Colour the plane by predicted class, and the rows by true class."""
    palette = canvas.class_colours(len(classes))
    colouring = {"cmap": ListedColormap(palette), "norm": Normalize(-0.5, len(classes) - 0.5)}
    _draw_grid(ax, x_axis, y_axis, predicted, alpha=0.3, **colouring)

    shown_classes = np.unique(predicted)
    if targets is not None:
        is_known = targets >= 0
        _draw_rows(ax, x_axis, y_axis, targets, is_known, **colouring)
        shown_classes = np.union1d(shown_classes, targets[is_known])
    patches = [Patch(color=colour) for colour in palette[shown_classes]]
    canvas.class_legend(ax, patches, classes[shown_classes])


def _draw_surface(
    ax: Axes, x_axis: GridAxis, y_axis: GridAxis, predicted: np.ndarray, targets: np.ndarray | None
) -> None:
    """Colour the plane by predicted value, and the rows by true value, on one scale."""
    shown_values = predicted if targets is None else np.append(predicted, targets)
    colouring = {"cmap": "viridis", "norm": Normalize(shown_values.min(), shown_values.max())}
    image = _draw_grid(ax, x_axis, y_axis, predicted, alpha=0.85, **colouring)
    ax.figure.colorbar(image, ax=ax, label="prediction")
    if targets is not None:
        _draw_rows(ax, x_axis, y_axis, targets, slice(None), **colouring)


def _draw_grid(ax: Axes, x_axis: GridAxis, y_axis: GridAxis, predicted: np.ndarray, **style: Any) -> AxesImage:
    extent = (*x_axis.limits, *y_axis.limits)
    return ax.imshow(predicted, extent=extent, origin="lower", aspect="auto", interpolation="nearest", **style)


def _draw_rows(
    ax: Axes, x_axis: GridAxis, y_axis: GridAxis, targets: np.ndarray, shown: np.ndarray | slice, **style: Any
) -> None:
    ax.scatter(
        x_axis.row_positions[shown],
        y_axis.row_positions[shown],
        c=targets[shown],
        s=18 if len(targets) < 500 else 7,
        edgecolors="white",
        linewidths=0.3,
        rasterized=True,
        **style,
    )


def _label_axis(axis: Axis, model: Any, grid_axis: GridAxis) -> None:
    axis.set_label_text(canvas.short(canvas.feature_name(model, grid_axis.feature), 36), **LITERAL)
    labels = grid_axis.category_labels
    if labels is not None:
        slant = SLANTED if isinstance(axis, XAxis) else {}
        axis.set_ticks(range(len(labels)), labels, fontsize="small", **slant, **LITERAL)
    elif grid_axis.is_date:
        canvas.date_ticks(axis)
    else:
        axis.axes.locator_params("x" if isinstance(axis, XAxis) else "y", nbins=5)
