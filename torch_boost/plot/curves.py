"""Errors and bounds by round or by member count."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.vc import CHANCE_ERROR
from torch_boost.estimators.base import fitted
from torch_boost.plot import canvas
from torch_boost.plot.canvas import BLUE, GREY, LEGEND_ABOVE, ORANGE, RED, AxesOrFigure

# A colour and a line style for each column that a table of curves may have.
LINE_STYLES = {
    "training": (BLUE, "-"),
    "validation": (ORANGE, "-"),
    "error": (ORANGE, "-"),
    "U": (GREY, "--"),
    "vc_bound": (RED, "-"),
}
MAX_MARKED_POINTS = 20  # a longer curve is a plain line
MAX_LEGEND_LINE = 37  # characters; longer labels go one below another


def error_curves(
    model: Any, X: Any, y: Any, *, eval_set: Any = None, sample_weight: Any = None, ax: AxesOrFigure = None
) -> Figure:
    """Draw `analysis.error_curves`: training and validation error, beside AdaBoost's bound `U`.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X, y = [[0], [1], [2], [3]], ["a", "b", "b", "a"]
    >>> figure = error_curves(tb.AdaBoostClassifier().fit(X, y), X, y, ax=Figure())
    >>> [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    ['training', 'bound U']
    """
    table = analysis.error_curves(model, X, y, eval_set=eval_set, sample_weight=sample_weight)
    return draw_errors(model, table, {"training": "training", "validation": "validation"}, ax)


def loss_curves(model: Any, *, ax: AxesOrFigure = None) -> Figure:
    """Draw `analysis.loss_curves`: gradient boosting's own loss, as its fit recorded it."""
    table = analysis.loss_curves(model)
    ax = canvas.prepare_axes(ax)
    _draw_lines(ax, table, {"training": "training", "validation": "validation"})
    ax.set_ylabel("mean loss")
    ax.grid(axis="y", alpha=0.25)
    return canvas.figure_of(ax)


def bounds(
    model: Any, X: Any, y: Any, *, delta: float = 0.05, vc_dimension: int | None = None, ax: AxesOrFigure = None
) -> Figure:
    """Draw `analysis.bounds`: the VC bound on the test error, over a band in which it is vacuous."""
    table = analysis.bounds(model, X, y, delta=delta, vc_dimension=vc_dimension)
    return draw_bounds(table, "training", ax)


def out_of_bag_curve(model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: AxesOrFigure = None) -> Figure:
    """Draw `analysis.out_of_bag_curve`: the out-of-bag error by member count."""
    table = analysis.out_of_bag_curve(model, X, y, sample_weight=sample_weight)
    return draw_errors(model, table, {"error": "out of bag"}, ax)


def draw_errors(model: Any, table: pd.DataFrame, labels: dict[str, str], ax: AxesOrFigure) -> Figure:
    """Draw the columns of `table` that have `labels`, and `U`."""
    ax = canvas.prepare_axes(ax)
    _draw_lines(ax, table, {**labels, "U": "bound U"})
    if not fitted(model).is_regression:
        ax.set_ylim(top=min(ax.get_ylim()[1], 1.03))  # with many classes, U may grow without end
        ax.yaxis.set_major_formatter(canvas.percent)
    ax.set_ylim(bottom=0)
    ax.set_ylabel(canvas.error_name(model))
    ax.grid(axis="y", alpha=0.25)
    return canvas.figure_of(ax)


def draw_bounds(table: pd.DataFrame, error_label: str, ax: AxesOrFigure) -> Figure:
    """Draw what `analysis.bounds` returned."""
    ax = canvas.prepare_axes(ax)
    _draw_lines(ax, table, {"vc_bound": "VC bound", "U": "bound U", "training": error_label})

    top = max(ax.get_ylim()[1], 1.0)
    ax.axhspan(CHANCE_ERROR, top, color=RED, alpha=0.06, linewidth=0)
    ax.text(0.02, 0.98, "vacuous above 50%", transform=ax.transAxes, va="top", color=RED, fontsize="small")
    ax.set(ylim=(0, top), ylabel="error")
    ax.yaxis.set_major_formatter(canvas.percent)
    return canvas.figure_of(ax)


def _draw_lines(ax: Axes, table: pd.DataFrame, labels: dict[str, str]) -> None:
    """Draw a line for each column that is in both `table` and `labels`."""
    labels = {column: label for column, label in labels.items() if column in table}
    marker = "." if len(table) <= MAX_MARKED_POINTS else None
    lines = []
    for column in labels:
        colour, line_style = LINE_STYLES[column]
        values = table[column].clip(upper=2) if column == "U" else table[column]
        lines += ax.plot(table.index, values, line_style, color=colour, marker=marker)
    ax.set_xlabel(str(table.index.name))
    canvas.integer_ticks(ax.xaxis, 6)

    texts = list(labels.values())
    n_columns = 3 if sum(map(len, texts)) <= MAX_LEGEND_LINE else 1
    canvas.legend(ax, lines, texts, handlelength=1.4, columnspacing=1, ncols=n_columns, **LEGEND_ABOVE)
