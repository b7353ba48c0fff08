"""Figures about the members of a uniform ensemble."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from torch_boost import analysis
from torch_boost.estimators.base import fitted
from torch_boost.plot import canvas
from torch_boost.plot.canvas import BLUE, GREY, LEGEND_ABOVE, ORANGE, WIDTH, AxesOrFigure


def ambiguity(model: Any, X: Any, y: Any, *, sample_weight: Any = None, ax: AxesOrFigure = None) -> Figure:
    """Draw `analysis.ambiguity`: the average member's error as two parts, under a mark for each member's own."""
    return draw_ambiguity(model, analysis.ambiguity(model, X, y, sample_weight=sample_weight), ax)


def disagreement(model: Any, X: Any, *, ax: AxesOrFigure = None) -> Figure:
    """Draw `analysis.disagreement` as a grid of members against members."""
    return draw_disagreement(model, analysis.disagreement(model, X), ax)


def draw_ambiguity(model: Any, split: analysis.Ambiguity, ax: AxesOrFigure) -> Figure:
    """Draw what `analysis.ambiguity` returned."""
    ax = canvas.prepare_axes(ax, (WIDTH, 2.0))
    lengths = [split.blend_error, split.spread]
    stacked_bars = ax.barh([1, 1], lengths, height=0.6, left=[0, split.blend_error], color=[BLUE, ORANGE])
    ax.plot(split.member_errors, np.zeros(len(split.member_errors)), "|", color=GREY, markersize=14, alpha=0.6)

    ax.set_yticks([0, 1], ["each\nmember", "average\nmember"])
    ax.set_ylim(-0.5, 1.5)
    ax.set_xlabel("mean squared error" if fitted(model).is_regression else "Brier score")
    labels = [f"ensemble's error {split.blend_error:.3g}", f"spread {split.spread:.3g}"]
    canvas.legend(ax, list(stacked_bars), labels, ncols=2, handlelength=1, **LEGEND_ABOVE)
    return canvas.figure_of(ax)


def draw_disagreement(model: Any, matrix: np.ndarray, ax: AxesOrFigure) -> Figure:
    """Draw what `analysis.disagreement` returned."""
    ax = canvas.prepare_axes(ax)
    image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=matrix.max() or 1)
    if fitted(model).is_regression:
        ax.figure.colorbar(image, ax=ax, label="mean squared difference")
    else:
        ax.figure.colorbar(image, ax=ax, label="rows predicted differently", format=FuncFormatter(canvas.percent))

    ax.set(xlabel="member", ylabel="member")
    canvas.integer_ticks(ax.xaxis, 5)
    canvas.integer_ticks(ax.yaxis, 5)
    return canvas.figure_of(ax)
