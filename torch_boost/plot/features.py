"""Bar charts of the features: their importances, and their contributions to one row's score."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.data.vectors import host_array
from torch_boost.learners.checks import whole_number
from torch_boost.models.text import display_name
from torch_boost.plot import canvas
from torch_boost.plot.canvas import BLUE, GREY, LITERAL, ORANGE, AxesOrFigure
from torch_boost.plot.sampling import one_row


def importances(model: Any, n: int = 15, *, ax: AxesOrFigure = None) -> Figure:
    """Draw the `n` largest of `analysis.importances`."""
    largest = analysis.importances(model).iloc[: whole_number("n", n)]
    labels = canvas.distinct_labels(map(display_name, largest.index))

    ax = canvas.prepare_axes(ax, canvas.bars_size(len(largest)))
    canvas.bars(ax, labels, largest, BLUE, ".1%")
    ax.set_xlabel("importance")
    ax.xaxis.set_major_formatter(canvas.percent)
    ax.locator_params("x", nbins=4)
    return canvas.figure_of(ax)


def contributions(
    model: Any, X: Any, row: int = 0, *, n: int = 10, reference: Any = None, ax: AxesOrFigure = None
) -> Figure:
    """Draw `analysis.contributions` to the score of row number `row`: with several scores, to the highest.

    The `n` largest get a bar each. With one for all the others and one for the constant, the bars add up to the score.
    """
    parts = analysis.contributions(model, one_row(model, X, row), reference=reference)[0]
    return draw_score_parts(model, parts, n, "constant", ax)


def draw_score_parts(model: Any, parts: Any, n: int, base_label: str, ax: AxesOrFigure) -> Figure:
    """Draw one row's score as bars: the `n` largest features, all the others together, and the base value.

    `parts` is [features + 1] and ends with the base value. Of [features + 1, scores], the highest score is drawn.
    """
    parts = host_array(parts)
    is_only_score = parts.ndim == 1
    score = 0
    if not is_only_score:
        score = int(parts.sum(0).argmax())
        parts = parts[:, score]

    largest_first = np.argsort(-np.abs(parts[:-1]), kind="stable")
    shown, others = np.split(largest_first, [whole_number("n", n)])
    labels = canvas.distinct_labels(canvas.feature_name(model, feature) for feature in shown)
    lengths = list(parts[shown])
    if len(others):
        labels.append(f"{len(others):,} more")
        lengths.append(parts[others].sum())
    colours = [BLUE if length < 0 else ORANGE for length in lengths]

    ax = canvas.prepare_axes(ax, canvas.bars_size(len(labels) + 1))
    canvas.bars(ax, [*labels, base_label], [*lengths, parts[-1]], [*colours, GREY], "+.3g")
    ax.axvline(0, color=GREY, linewidth=0.8)
    score_name = canvas.score_name(model, score, is_only_score=is_only_score)
    ax.set_xlabel(f"{score_name}: {parts.sum():.3g}", **LITERAL)
    return canvas.figure_of(ax)
