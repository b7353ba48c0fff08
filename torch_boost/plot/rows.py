"""Figures about the rows: their margins, the hardest of them, and a regressor's misses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.fitted import labelled, refusal
from torch_boost.estimators.base import fitted
from torch_boost.plot.canvas import (
    BLUE,
    GREY,
    Where,
    axes,
    bars,
    bars_size,
    class_colours,
    class_legend,
    figure_of,
    legend,
    percent,
    short,
)

MOST_POINTS = 2000  # of a curve or a cloud; more would look the same


def margins(model: Any, X: Any, y: Any, *, n_estimators: int | Sequence[int] | None = None, ax: Where = None) -> Figure:
    """Draw the share of rows at or below each of `analysis.margins`, for one or several `n_estimators`.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X, y = [[0], [1], [2], [3]], ["a", "b", "b", "a"]
    >>> figure = margins(tb.AdaBoostClassifier().fit(X, y), X, y, n_estimators=[1, 50], ax=Figure())
    >>> [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    ['after 1', 'after 50']
    """
    stages = np.atleast_1d(np.array(n_estimators, object)).tolist()
    found = [torch.as_tensor(analysis.margins(model, X, y, n_estimators=stage), device="cpu") for stage in stages]
    ax = axes(ax)
    lines = []
    for values, shade in zip(found, np.linspace(0.9, 0.4, len(found))[::-1], strict=True):
        ordered = np.sort(values.numpy())
        kept = spread_evenly(len(values))
        shares = (kept + 1) / len(ordered)
        lines += ax.step([-1, *ordered[kept], 1], [0, *shares, 1], where="post", color=colormaps["Blues"](shade))
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    ax.set(xlabel="margin", ylabel="rows at or below it", xlim=(-1.02, 1.02), xticks=[-1, -0.5, 0, 0.5, 1])
    ax.yaxis.set_major_formatter(percent)
    if n_estimators is not None:
        legend(ax, lines, [f"after {stage:,}" for stage in stages], loc="upper left")
    return figure_of(ax)


def hardest_rows(model: Any, X: Any, y: Any, n: int = 10, *, sample_weight: Any = None, ax: Where = None) -> Figure:
    """Draw `analysis.hardest_rows` as bars of their weight or, without boosting, their margin or residual."""
    table = analysis.hardest_rows(model, X, y, n, sample_weight=sample_weight)
    ax = axes(ax, bars_size(len(table)))
    measure = table.columns[-1]
    labels = [f"{label:.4g}" if fitted(model).is_regression else short(label, 14) for label in table["label"]]
    names = [f"row {short(row, 14)} ({label})" for row, label in zip(table.index, labels, strict=True)]
    bars(ax, names, table[measure], BLUE, ".3g")
    ax.set_xlabel(measure)
    return figure_of(ax)


def predictions(model: Any, X: Any, y: Any, *, ax: Where = None) -> Figure:
    """Draw a regressor's predictions against the truth."""
    truth, predicted = _true_and_predicted("predictions", model, X, y)
    ax = _cloud(ax, truth, predicted)
    ax.plot(*[[truth.min(), truth.max()]] * 2, color=GREY, linewidth=0.8)
    ax.set(xlabel="true value", ylabel="prediction")
    return figure_of(ax)


def residuals(model: Any, X: Any, y: Any, *, ax: Where = None) -> Figure:
    """Draw the truth less a regressor's prediction, against that prediction."""
    truth, predicted = _true_and_predicted("residuals", model, X, y)
    ax = _cloud(ax, predicted, truth - predicted)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel="prediction", ylabel="true value less prediction")
    return figure_of(ax)


def _true_and_predicted(what: str, model: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return both [rows, targets], for as many rows as are worth drawing."""
    if not fitted(model).is_regression:
        raise refusal(what, "a regressor", model, "calibration_curve judges a classifier's probabilities.")
    data = labelled(model, X, y)
    kept = torch.from_numpy(spread_evenly(len(data.rows)))
    predicted = fitted(model).module.on(data.rows[kept])[:, data.compared]
    return data.y.cpu()[kept].reshape(len(kept), -1).numpy(), predicted.numpy(force=True)


def _cloud(where: Where, across: np.ndarray, up: np.ndarray) -> Axes:
    """Draw a dot for each row and target."""
    ax = axes(where)
    colours = class_colours(across.shape[1])
    dots: dict[str, Any] = {"s": 8, "alpha": 0.4, "linewidths": 0, "rasterized": True}
    clouds = [ax.scatter(x, y, color=colour, **dots) for x, y, colour in zip(across.T, up.T, colours, strict=True)]
    if len(clouds) > 1:
        class_legend(ax, clouds, [f"target {number}" for number in range(len(clouds))])
    return ax


def given_rows(model: Any, X: Any, numbers: np.ndarray) -> Any:
    """Return some rows of `X`, not encoded, since a table that only outside estimators read cannot be."""
    return fitted(model).rows(X)[torch.from_numpy(numbers)].given


def one_row(model: Any, X: Any, row: int) -> Any:
    """Return the table of row number `row` alone."""
    if row not in range(-(n_rows := len(fitted(model).rows(X))), n_rows):
        raise ValueError(f"row must be the number of one of the {n_rows:,} rows of X, from 0, not {row!r}.")
    return given_rows(model, X, np.array([int(row)]))


def spread_evenly(n_rows: int, most: int = MOST_POINTS) -> np.ndarray:
    """Return the numbers of as many rows as are worth drawing, from the first to the last."""
    return np.linspace(0, n_rows - 1, min(n_rows, most)).round().astype(np.int64)
