"""Figures about the members of a uniform ensemble."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from torch_boost import analysis
from torch_boost.estimators.base import fitted
from torch_boost.plot.canvas import (
    ABOVE,
    BLUE,
    GREY,
    ORANGE,
    SIZE,
    Where,
    axes,
    figure_of,
    legend,
    percent,
    whole_ticks,
)


def ambiguity(model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: Where = None) -> Figure:
    """Draw `analysis.ambiguity`: the average member's error as two parts, under a mark for each member's own."""
    return draw_ambiguity(model, analysis.ambiguity(model, X, y, sample_weight=sample_weight), ax)


def disagreement(model: Any, X: Any, *, ax: Where = None) -> Figure:
    """Draw `analysis.disagreement` as a grid of members against members."""
    return draw_disagreement(model, analysis.disagreement(model, X), ax)


def draw_ambiguity(model: Any, split: analysis.Ambiguity, where: Where) -> Figure:
    """Draw what `analysis.ambiguity` returned."""
    ax = axes(where, (SIZE[0], 2.0))
    parts = ax.barh([1, 1], [split.blend_error, split.spread], 0.6, [0, split.blend_error], color=[BLUE, ORANGE])
    ax.plot(split.member_errors, np.zeros(len(split.member_errors)), "|", color=GREY, markersize=14, alpha=0.6)
    ax.set_yticks([0, 1], ["each\nmember", "average\nmember"])
    ax.set(xlabel="mean squared error" if fitted(model).is_regression else "Brier score", ylim=(-0.5, 1.5))
    labels = [f"ensemble's error {split.blend_error:.3g}", f"spread {split.spread:.3g}"]
    legend(ax, list(parts), labels, ncols=2, handlelength=1, **ABOVE)
    return figure_of(ax)


def draw_disagreement(model: Any, matrix: np.ndarray, where: Where) -> Figure:
    """Draw what `analysis.disagreement` returned."""
    ax = axes(where)
    image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=matrix.max() or 1)
    if fitted(model).is_regression:
        ax.figure.colorbar(image, ax=ax, label="mean squared difference")
    else:
        ax.figure.colorbar(image, ax=ax, label="rows predicted differently", format=FuncFormatter(percent))
    ax.set(xlabel="member", ylabel="member")
    for axis in (ax.xaxis, ax.yaxis):
        whole_ticks(axis, 5)
    return figure_of(ax)
