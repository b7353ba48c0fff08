"""Errors and bounds by round or by member count."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.vc import CHANCE
from torch_boost.estimators.base import fitted
from torch_boost.plot import canvas
from torch_boost.plot.canvas import ABOVE, BLUE, GREY, ORANGE, RED, Where, axes, error_axis, figure_of, legend, percent

STYLES = {"training": (BLUE, "-"), "validation": (ORANGE, "-"), "U": (GREY, "--"), "vc_bound": (RED, "-")}


def error_curves(
    model: Any, X: Any, y: Any, *, eval_set: Any = None, sample_weight: Any = None, ax: Where = None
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


def loss_curves(model: Any, *, ax: Where = None) -> Figure:
    """Draw `analysis.loss_curves`: gradient boosting's own loss, as its fit recorded it."""
    table = analysis.loss_curves(model)
    ax = axes(ax)
    _lines(ax, table, {"training": "training", "validation": "validation"})
    ax.set_ylabel("mean loss")
    ax.grid(axis="y", alpha=0.25)
    return figure_of(ax)


def bounds(
    model: Any, X: Any, y: Any, *, delta: float = 0.05, vc_dimension: int | None = None, ax: Where = None
) -> Figure:
    """Draw `analysis.bounds`: the VC bound on the test error, over a band in which it is vacuous."""
    return draw_bounds(analysis.bounds(model, X, y, delta=delta, vc_dimension=vc_dimension), "training", ax)


def out_of_bag_curve(model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Where = None) -> Figure:
    """Draw `analysis.out_of_bag_curve`: the out-of-bag error by member count."""
    table = analysis.out_of_bag_curve(model, X, y, sample_weight=sample_weight)
    return draw_errors(model, table, {"error": "out of bag"}, ax)


def draw_errors(model: Any, table: pd.DataFrame, labels: dict[str, str], where: Where) -> Figure:
    """Draw the columns of `table` that have `labels`, and `U`."""
    ax = axes(where)
    _lines(ax, table, {**labels, "U": "bound U"})
    if not fitted(model).is_regression:
        ax.set_ylim(top=min(ax.get_ylim()[1], 1.03))  # with many classes, U may grow without end
    error_axis(ax, model)
    return figure_of(ax)


def draw_bounds(table: pd.DataFrame, label: str, where: Where) -> Figure:
    """Draw what `analysis.bounds` returned, with this `label` for the error."""
    ax = axes(where)
    _lines(ax, table, {"vc_bound": "VC bound", "U": "bound U", "training": label})
    top = max(ax.get_ylim()[1], 1.0)
    ax.axhspan(CHANCE, top, color=RED, alpha=0.06, linewidth=0)
    ax.text(0.02, 0.98, "vacuous above 50%", transform=ax.transAxes, va="top", color=RED, fontsize="small")
    ax.set(ylim=(0, top), ylabel="error")
    ax.yaxis.set_major_formatter(percent)
    return figure_of(ax)


def _lines(ax: Axes, table: pd.DataFrame, labels: dict[str, str]) -> None:
    names = [name for name in labels if name in table]
    lines = []
    for name in names:
        colour, dashes = STYLES.get(name, (ORANGE, "-"))
        values = table[name].clip(upper=2) if name == "U" else table[name]
        lines += ax.plot(table.index, values, dashes, color=colour, marker="." if len(table) <= 20 else None)
    ax.set_xlabel(str(table.index.name))
    canvas.whole_ticks(ax.xaxis, 6)
    words = [labels[name] for name in names]
    legend(ax, lines, words, handlelength=1.4, columnspacing=1, ncols=3 if sum(map(len, words)) < 38 else 1, **ABOVE)
