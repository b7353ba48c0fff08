"""Figures of SHAP values: those of many rows at a glance, and those of one."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.fitted import sum_of_trees
from torch_boost.data.sparse import dense
from torch_boost.data.vectors import host_array
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.models.chunks import CHUNK_CELLS
from torch_boost.plot import canvas
from torch_boost.plot.canvas import GREY, LITERAL, WIDTH, AxesOrFigure
from torch_boost.plot.features import draw_score_parts
from torch_boost.plot.sampling import one_row, sample_rows

MAX_ROWS = 500
N_SWARM_BINS = 60
RANK_COLOURS = colormaps["coolwarm"].with_extremes(bad=GREY)


def shap_values(
    model: Any, X: Any, n: int = 10, *, output: int | None = None, reference: Any = None, ax: AxesOrFigure = None
) -> Figure:
    """Draw `analysis.shap_values` of up to 500 rows as a dot each, for the `n` features that move the score most.

    A dot's colour is the rank of the row's value, and grey for a category or a missing value. Beside each name
    is the feature's mean absolute SHAP value.

    Parameters
    ----------
    output : int, optional
        Which of several scores to explain. By default the second of two classes, or else the one that varies most.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> figure = shap_values(tb.DecisionTreeRegressor().fit(X, [0, 8, 2, 10]), X, ax=Figure())
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
    ['x[1] (4)', 'x[0] (1)']
    """
    fitted_model = fitted(model)
    n_scores = sum_of_trees("shap_values", model).n_outputs
    if output is not None and output not in range(n_scores):
        raise ValueError(f"output must be the index of one of the model's {n_scores} scores, from 0, not {output!r}.")

    rows_that_fit = CHUNK_CELLS // (fitted_model.schema.n_features * n_scores)
    X = sample_rows(model, X, min(MAX_ROWS, max(1, rows_that_fit)))
    values = host_array(analysis.shap_values(model, X, reference=reference))
    values = np.atleast_3d(values)[:, :-1]  # [rows, features, scores]
    mean_sizes = np.abs(values).mean(0)
    if output is None:
        output = n_scores - 1 if len(fitted_model.classes) == 2 else int(mean_sizes.sum(0).argmax())
    shown = np.argsort(-mean_sizes[:, output], kind="stable")[: whole_number("n", n)]
    ranks = _feature_ranks(model, X, shown)

    ax = canvas.prepare_axes(ax, (WIDTH, 1.0 + 0.28 * max(len(shown), 4)))
    _draw_swarms(ax, values[:, shown, output], ranks)

    names = canvas.distinct_labels((canvas.feature_name(model, feature) for feature in shown), 18)
    labels = [f"{name} ({size:.3g})" for name, size in zip(names, mean_sizes[shown, output], strict=True)]
    ax.set_yticks(range(len(shown)), labels, fontsize="small", **LITERAL)
    ax.set_ylim(len(shown) - 0.4, -0.6)

    score_name = canvas.score_name(model, output, is_only_score=n_scores == 1)
    ax.set_xlabel(f"added to the\n{score_name}", **LITERAL)
    ax.locator_params("x", nbins=4)
    return canvas.figure_of(ax)


def shap_row(
    model: Any, X: Any, row: int = 0, *, n: int = 10, reference: Any = None, ax: AxesOrFigure = None
) -> Figure:
    """Draw `analysis.shap_values` of row number `row`, as `contributions` does for stumps."""
    values = analysis.shap_values(model, one_row(model, X, row), reference=reference)[0]
    return draw_score_parts(model, values, n, "expected score", ax)


def _feature_ranks(model: Any, X: Any, features: np.ndarray) -> np.ndarray:
    """Return each cell's rank in its column, from 0 to 1 [rows, features]; NaN for a category or a missing value."""
    fitted_model = fitted(model)
    cells = dense(fitted_model.rows(X).values, columns=torch.from_numpy(features))
    is_categorical = [fitted_model.schema.categories[feature] is not None for feature in features]
    frame = pd.DataFrame(np.where(is_categorical, np.nan, cells.double().cpu().numpy()))
    return ((frame.rank() - 0.5) / frame.count()).to_numpy()


def _draw_swarms(ax: Axes, values: np.ndarray, ranks: np.ndarray) -> None:
    """Draw each column of `values` [rows, features] as a line of dots, coloured by `ranks`."""
    heights = np.stack([line + _swarm_offsets(column) for line, column in enumerate(values.T)], 1)
    dots = ax.scatter(
        values.ravel(),
        heights.ravel(),
        c=ranks.ravel(),
        cmap=RANK_COLOURS,
        vmin=0,
        vmax=1,
        plotnonfinite=True,
        s=7,
        linewidths=0,
        rasterized=True,
    )
    colour_bar = ax.figure.colorbar(dots, ax=ax, aspect=40, pad=0.02)
    colour_bar.set_ticks([0, 1], labels=["low", "high"], fontsize="small")
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)


def _swarm_offsets(values: np.ndarray) -> np.ndarray:
    """Return heights from -0.4 to 0.4 that pile similar values up on either side of a line."""
    bins = np.digitize(values, np.linspace(values.min(), values.max(), N_SWARM_BINS))
    rank_in_bin = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    distance = (rank_in_bin + 1) // 2
    side = np.where(rank_in_bin % 2 == 0, 1.0, -1.0)
    return 0.8 * distance * side / max(rank_in_bin.max() + 1, 8)
