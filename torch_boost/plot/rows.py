"""Figures about the rows: their margins, the hardest of them, and a regressor's residuals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.fitted import not_applicable
from torch_boost.analysis.labelled import encode_rows
from torch_boost.estimators.base import fitted
from torch_boost.plot import canvas
from torch_boost.plot.canvas import BLUE, GREY, AxesOrFigure
from torch_boost.plot.sampling import evenly_spaced


def margins(
    model: Any, X: Any, y: Any, *, n_estimators: int | Sequence[int] | None = None, ax: AxesOrFigure = None
) -> Figure:
    """Draw the fraction of rows at or below each of `analysis.margins`, for one or several `n_estimators`.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X, y = [[0], [1], [2], [3]], ["a", "b", "b", "a"]
    >>> figure = margins(tb.AdaBoostClassifier().fit(X, y), X, y, n_estimators=[1, 50], ax=Figure())
    >>> [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    ['after 1', 'after 50']
    """
    stages = np.atleast_1d(np.array(n_estimators, object)).tolist()
    margins_by_stage = [analysis.margins(model, X, y, n_estimators=stage) for stage in stages]
    shades = np.linspace(0.9, 0.4, len(stages))[::-1]  # the last is the darkest, also if it is the only one

    ax = canvas.prepare_axes(ax)
    lines = []
    for row_margins, shade in zip(margins_by_stage, shades, strict=True):
        ascending = np.sort(torch.as_tensor(row_margins, device="cpu").numpy())
        ranks = evenly_spaced(len(ascending))
        fractions = (ranks + 1) / len(ascending)
        lines += ax.step([-1, *ascending[ranks], 1], [0, *fractions, 1], where="post", color=colormaps["Blues"](shade))

    ax.axvline(0, color=GREY, linewidth=0.8, linestyle=":")
    ax.set(xlabel="margin", ylabel="cumulative fraction of rows", xlim=(-1.02, 1.02), xticks=[-1, -0.5, 0, 0.5, 1])
    ax.yaxis.set_major_formatter(canvas.percent)
    if n_estimators is not None:
        canvas.legend(ax, lines, [f"after {stage:,}" for stage in stages], loc="upper left")
    return canvas.figure_of(ax)


def hardest_rows(
    model: Any, X: Any, y: Any, n: int = 10, *, sample_weight: Any = None, ax: AxesOrFigure = None
) -> Figure:
    """Draw `analysis.hardest_rows` as bars of their weight or, without boosting, their margin or residual."""
    table = analysis.hardest_rows(model, X, y, n, sample_weight=sample_weight)
    if fitted(model).is_regression:
        labels = [f"{label:.4g}" for label in table["label"]]
    else:
        labels = [canvas.short(label, 14) for label in table["label"]]
    names = [f"row {canvas.short(row, 14)} ({label})" for row, label in zip(table.index, labels, strict=True)]

    ax = canvas.prepare_axes(ax, canvas.bars_size(len(table)))
    ranked_by = table.columns[-1]
    canvas.bars(ax, names, table[ranked_by], BLUE, ".3g")
    ax.set_xlabel(ranked_by)
    return canvas.figure_of(ax)


def predictions(model: Any, X: Any, y: Any, *, ax: AxesOrFigure = None) -> Figure:
    """Draw a regressor's predictions against the true values."""
    targets, predicted = _targets_and_predictions("predictions", model, X, y)
    ax = _scatter(ax, targets, predicted)
    diagonal = [targets.min(), targets.max()]
    ax.plot(diagonal, diagonal, color=GREY, linewidth=0.8)
    ax.set(xlabel="true value", ylabel="prediction")
    return canvas.figure_of(ax)


def residuals(model: Any, X: Any, y: Any, *, ax: AxesOrFigure = None) -> Figure:
    """Draw a regressor's residuals, which are the true values minus the predictions, against the predictions."""
    targets, predicted = _targets_and_predictions("residuals", model, X, y)
    ax = _scatter(ax, predicted, targets - predicted)
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set(xlabel="prediction", ylabel="residual (true minus predicted)")
    return canvas.figure_of(ax)


def _targets_and_predictions(caller: str, model: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return both [rows, targets], for as many rows as are worth drawing."""
    fitted_model = fitted(model)
    if not fitted_model.is_regression:
        raise not_applicable(caller, "a regressor", model, "For a classifier, see calibration_curve.")

    data = encode_rows(model, X, y)
    sample = torch.from_numpy(evenly_spaced(len(data.rows)))
    predicted = fitted_model.module.chunked_scores(data.rows[sample])[:, data.central_outputs]
    return data.targets.cpu()[sample].numpy(), predicted.numpy(force=True)


def _scatter(ax: AxesOrFigure, x: np.ndarray, y: np.ndarray) -> Axes:
    """Draw a dot for each cell of `x` and `y` [rows, targets], in a colour for each target."""
    ax = canvas.prepare_axes(ax)
    n_targets = x.shape[1]
    handles = [
        ax.scatter(x[:, target], y[:, target], color=colour, s=8, alpha=0.4, linewidths=0, rasterized=True)
        for target, colour in enumerate(canvas.class_colours(n_targets))
    ]
    if n_targets > 1:
        canvas.class_legend(ax, handles, [f"target {target}" for target in range(n_targets)])
    return ax
