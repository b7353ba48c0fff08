"""Figures about the features: their importances, their step functions, and their parts in one row's score."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.fitted import feature_place
from torch_boost.data.sparse import each_column
from torch_boost.data.targets import host_array
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.models.boosted import BoostedClasses, GradientBoosted
from torch_boost.models.text import display_name
from torch_boost.plot import canvas
from torch_boost.plot.canvas import BLUE, GREY, LARGEST, LITERAL, ORANGE, SIZE, Where, axes, figure_of, short
from torch_boost.plot.rows import one_row, spread_evenly

MOST_CATEGORIES = 16
MOST_CLASSES = 6
N_SHAPES = 6
SCORE_NAMES: dict[type, str] = {BoostedClasses: "votes for", GradientBoosted: "raw score of"}


def importances(model: Any, n: int = 15, *, ax: Where = None) -> Figure:
    """Draw the `n` largest of `analysis.importances`."""
    shares = analysis.importances(model).iloc[: whole_number("n", n)]
    ax = axes(ax, canvas.bars_size(len(shares)))
    canvas.bars(ax, canvas.told_apart(map(display_name, shares.index)), shares, BLUE, ".1%")
    ax.set_xlabel("share of the model")
    ax.xaxis.set_major_formatter(canvas.percent)
    ax.locator_params("x", nbins=4)
    return figure_of(ax)


def shape_functions(model: Any, X: Any = None, *, features: Any = None, ax: Where = None) -> Figure:
    """Draw `analysis.shape_functions`, a panel for each feature.

    Parameters
    ----------
    X : table, optional
        Rows, whose values are marked along the axis.
    features : name, number or list of them, optional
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


def draw_shapes(model: Any, found: dict[Any, analysis.ShapeFunction], X: Any, features: Any, ax: Where) -> Figure:
    """Draw some of what `analysis.shape_functions` has `found`."""
    shapes = list(found.values())
    if features is None:
        features = leading_features(model)[: 1 if isinstance(ax, Axes) else N_SHAPES]
    places = [feature_place(model, feature) for feature in (features if np.ndim(features) else [features])]
    if not places or (isinstance(ax, Axes) and len(places) > 1):
        raise ValueError(f"features names {len(places)} features. Name at least one, and on given axes exactly one.")
    columns = [np.empty(0)] * len(places) if X is None else each_column(fitted(model).rows(X).values, places)
    if isinstance(ax, Axes):
        panels = [ax]
    else:
        n_columns = min(len(places), 2 if len(places) == 4 else 3)
        n_rows = -(-len(places) // n_columns)
        figure = canvas.new_figure(ax, (SIZE[0] * n_columns, SIZE[1] * n_rows))
        panels = [figure.add_subplot(n_rows, n_columns, number + 1) for number in range(len(places))]
    for panel, place, column in zip(panels, places, columns, strict=True):
        _draw_shape(axes(panel), model, place, shapes[place], column[spread_evenly(len(column))].astype(np.float64))
    return figure_of(panels[0])


def contributions(model: Any, X: Any, row: int = 0, *, n: int = 10, reference: Any = None, ax: Where = None) -> Figure:
    """Draw `analysis.contributions` to the score of row number `row`: with several scores, to the highest.

    The `n` largest get a bar each. With one for all the others and one for the constant, the bars add up to the score.
    """
    found = analysis.contributions(model, one_row(model, X, row), reference=reference)[0]
    return draw_parts(model, found, n, "constant", ax)


def draw_parts(model: Any, found: Any, n: int, last: str, ax: Where) -> Figure:
    """Draw one row's score as the `n` largest of its parts [features + 1, scores if several], and the `last`."""
    found = host_array(found)
    score = found.sum(0).argmax() if found.ndim == 2 else 0
    parts = found.reshape(len(found), -1)[:, score]
    order = np.argsort(-np.abs(parts[:-1]), kind="stable")
    shown, others = np.split(order, [whole_number("n", n)])
    labels = canvas.told_apart(canvas.feature_name(model, place) for place in shown)
    lengths = list(parts[shown])
    if len(others):
        labels = [*labels, f"{len(others):,} more"]
        lengths = [*lengths, parts[others].sum()]
    ax = axes(ax, canvas.bars_size(len(labels) + 1))
    colours = [*np.where(np.array(lengths) < 0, BLUE, ORANGE), GREY]
    canvas.bars(ax, [*labels, last], [*lengths, parts[-1]], colours, "+.3g")
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.set_xlabel(f"{score_name(model, int(score), found.ndim == 1)}: {parts.sum():.3g}", **LITERAL)
    return figure_of(ax)


def leading_features(model: Any) -> list[Any]:
    """Return the features that the model uses, the most important first; if it uses none, the first."""
    shares = analysis.importances(model)
    return list(shares.index[: max(1, np.count_nonzero(shares))])


def score_name(model: Any, score: int, is_only: bool) -> str:
    """Say what the raw score with this number is."""
    if fitted(model).is_regression:
        kind = "log of the prediction" if fitted(model).module.has_link else "prediction"
        return kind if is_only else f"{kind} of target {score}"
    kind = SCORE_NAMES.get(type(fitted(model).module), "probability of")
    return f"{kind} {short(model.classes_[-1 if is_only else score], 20)}"


def _draw_shape(ax: Axes, model: Any, place: int, shape: analysis.ShapeFunction, column: np.ndarray) -> None:
    levels = np.vstack([shape.values.reshape(len(shape.values), np.size(shape.missing)), shape.missing])
    n_scores = levels.shape[1]
    is_only = np.ndim(shape.missing) == 0
    # Of two probabilities, one tells all. Of many scores, those that the feature moves most are drawn.
    scores = np.arange(n_scores)[-1:] if n_scores <= 2 else np.sort(np.argsort(-np.ptp(levels, axis=0))[:MOST_CLASSES])
    colours = canvas.class_colours(n_scores)[scores if n_scores > 2 else [0]]
    label = score_name(model, int(scores[0]), is_only) if n_scores <= 2 else "added to the class's score"
    if shape.categories is not None:
        handles = _draw_categories(ax, shape.categories, levels[:, scores], colours)
        ax.set_xlabel(label, **LITERAL)
    else:
        assert shape.thresholds is not None
        cuts = shape.thresholds.clip(-LARGEST, LARGEST)
        is_date = place in fitted(model).schema.dates
        cuts, column = (canvas.days(cuts), canvas.days(column)) if is_date else (cuts, column)
        handles = _draw_steps(ax, cuts, levels[:, scores], colours, column)
        ax.set_ylabel(label, **LITERAL)
        canvas.date_axis(ax.xaxis) if is_date else ax.locator_params("x", nbins=5)
    ax.set_title(short(canvas.feature_name(model, place), 36), fontsize="medium", **LITERAL)
    if n_scores > 2:
        canvas.class_legend(ax, handles, model.classes_[scores])


def _draw_steps(ax: Axes, cuts: np.ndarray, levels: np.ndarray, colours: Any, column: np.ndarray) -> list[Artist]:
    seen = column[np.abs(column) < LARGEST]
    ends = np.concatenate([cuts[np.abs(cuts) < LARGEST], seen])
    low, high = (ends.min(), ends.max()) if len(ends) else (0.0, 0.0)
    pad = canvas.padding(low, high, 12)
    edges = np.concatenate([[low - pad], cuts.clip(low - pad, high + pad), [high + pad]])
    handles: list[Artist] = []
    for level, colour in zip(levels.T, colours, strict=True):
        handles += ax.step(edges, np.append(level[:-1], level[-2]), where="post", color=colour)
    if np.isnan(column).any() or not len(column):
        for level, colour in zip(levels[-1], colours, strict=True):
            ax.plot(high + 2 * pad, level, "D", color=colour, markersize=4)
        ax.set_xlabel("\N{BLACK DIAMOND} missing", loc="right", fontsize="small", color=GREY)
    along: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "rasterized": True}
    ax.plot(seen, np.full(len(seen), 0.02), "|", color=GREY, alpha=0.25, markersize=6, **along)
    ax.margins(0.02, 0.1)
    return handles


def _draw_categories(ax: Axes, categories: np.ndarray, levels: np.ndarray, colours: Any) -> list[Artist]:
    unusual = np.abs(levels[:-1] - np.median(levels, 0)).max(1)
    shown = np.argsort(-unusual, kind="stable")[:MOST_CATEGORIES]
    shown = shown[np.argsort(-levels[shown, 0], kind="stable")]
    labels = [*canvas.told_apart(map(canvas.category_name, categories[shown]), 20), "missing"]
    handles: list[Artist] = []
    for level, colour in zip(levels[[*shown, -1]].T, colours, strict=True):
        handles += ax.plot(level, range(len(labels)), "o", color=colour, markersize=5)
    ax.set_yticks(range(len(labels)), labels, fontsize="small", **LITERAL)
    ax.get_yticklabels()[-1].set(style="italic", color=GREY)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.grid(axis="y", alpha=0.25)
    if len(shown) < len(categories):
        ax.set_ylabel(f"{len(shown)} of {len(categories):,} categories", fontsize="small", color=GREY)
    return handles
