"""The two plots. Our models are in colour, and the other libraries in grey."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from experiments.benchmarks.accuracy.models import MODELS
from experiments.benchmarks.accuracy.results import Results

STYLES: dict[str, dict[str, Any]] = {
    MODELS["auto"].title: {"color": "#d55e00", "marker": "o"},
    MODELS["auto-trees"].title: {"color": "#e69f00", "marker": "o"},
    MODELS["gradient"].title: {"color": "#0072b2", "marker": "o"},
    MODELS["net"].title: {"color": "#009e73", "marker": "o"},
    MODELS["catboost"].title: {"color": "0.2", "marker": "D"},
    MODELS["lightgbm"].title: {"color": "0.45", "marker": "s"},
    MODELS["xgboost"].title: {"color": "0.6", "marker": "^"},
}
MAX_LOSS_RATIO = 1.25  # a larger one is written at the edge, or it would squeeze all the others together
MARKER_CLEARANCE = 8  # pixels
LABEL_OFFSETS = [(9, 0, "left"), (-9, 0, "right"), (0, 13, "center"), (0, -13, "center")]  # in points from a marker


def plot_by_table(results: Results) -> Figure:
    """Draw each model's loss and time over the reference's, in a row for each table."""
    n_tables = len(results.tables)
    figure = Figure((10, 1.5 + 0.42 * n_tables), layout="constrained")
    loss_axes, time_axes = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    losses = results.ratios("loss")
    times = results.ratios("seconds")

    models = [model for model in results.models if model != results.reference]
    for index, model in enumerate(models):
        heights = np.arange(n_tables) + 0.8 * ((index + 0.5) / len(models) - 0.5)
        style = {"linestyle": "", "markersize": 5, **STYLES[model]}
        loss_axes.plot(losses[model].clip(upper=MAX_LOSS_RATIO), heights, label=model, **style)
        time_axes.plot(times[model], heights, **style)
        for ratio, height in zip(losses[model], heights, strict=True):
            if ratio > MAX_LOSS_RATIO:
                place = (MAX_LOSS_RATIO, height)
                loss_axes.annotate(f"{ratio:.2f}", place, (5, -2), textcoords="offset points", fontsize="x-small")

    for axes in (loss_axes, time_axes):
        axes.axvline(1, color="0.2", linewidth=1, zorder=1)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
        axes.grid(axis="x", alpha=0.25)
        for row in range(0, n_tables, 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.955", zorder=0)
    loss_axes.margins(x=0.07)
    loss_axes.set_yticks(range(n_tables), results.tables)
    loss_axes.set_ylim(n_tables - 0.5, -0.5)
    loss_axes.set_xlabel(f"test loss over {results.reference}'s (lower is better)")
    _time_axis(time_axes, results)
    if models:
        figure.legend(loc="outside upper center", ncols=len(models), frameon=False, handletextpad=0)
    return figure


def plot_loss_against_time(results: Results) -> Figure:
    """Draw a point for each model, at the geometric means of its ratios."""
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.add_subplot()
    losses = results.mean_ratios("loss")
    times = results.mean_ratios("seconds")

    labels = []
    for model in results.models:
        point = (times[model], losses[model])
        axes.plot(*point, markersize=9, **STYLES[model])
        text = f"{model} {losses[model]:.3f}"
        labels.append(axes.annotate(text, point, (0, 0), textcoords="offset points", va="center", in_layout=False))

    _time_axis(axes, results)
    axes.margins(0.15, 0.12)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_ylabel(f"test loss over {results.reference}'s (lower is better)")
    tables = f"geometric mean of {len(results.tables)} tables" if len(results.tables) > 1 else results.tables[0]
    axes.set_title(f"No tuning, {tables}. torch_boost is in colour", loc="left", fontsize="medium")
    _spread(labels, axes)
    axes.axhline(1, color="0.75", linewidth=1, linestyle=":", zorder=1)
    return figure


def _time_axis(axes: Axes, results: Results) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(f"time to fit over {results.reference}'s")


def _spread(labels: list[Annotation], axes: Axes) -> None:
    """Move each label to the first place that is inside the axes, and clear of other markers and earlier labels."""
    axes.figure.draw_without_rendering()  # type: ignore[union-attr]
    markers = [marker.get_window_extent().padded(MARKER_CLEARANCE) for marker in axes.lines]
    placed: list[Bbox] = []
    for index, label in enumerate(labels):
        taken = [*markers[:index], *markers[index + 1 :], *placed]
        for x, y, alignment in (*LABEL_OFFSETS, LABEL_OFFSETS[0]):
            label.set(position=(x, y), horizontalalignment=alignment)
            box = label.get_window_extent()
            if axes.bbox.x0 <= box.x0 and box.x1 <= axes.bbox.x1 and not box.count_overlaps(taken):
                break
        placed.append(box)
