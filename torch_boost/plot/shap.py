"""Figures of SHAP values: those of many rows at a glance, and those of one."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure

from torch_boost import analysis
from torch_boost.analysis.fitted import sum_of_trees
from torch_boost.data.sparse import dense
from torch_boost.data.targets import host_array
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.models.base import CHUNK_CELLS
from torch_boost.plot import canvas
from torch_boost.plot.canvas import GREY, LITERAL, SIZE, Where, axes, figure_of
from torch_boost.plot.features import draw_parts, score_name
from torch_boost.plot.rows import given_rows, one_row, spread_evenly

MOST_ROWS = 500
N_BINS = 60
COLOURS = colormaps["coolwarm"].with_extremes(bad=GREY)


def shap_values(
    model: Any, X: Any, n: int = 10, *, output: int | None = None, reference: Any = None, ax: Where = None
) -> Figure:
    """Draw `analysis.shap_values` of up to 500 rows as a dot each, for the `n` features that move the score most.

    A dot's colour is the rank of the row's value, and grey for a category or a missing value. Beside each name
    stands the mean size of the feature's SHAP values.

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
    about = fitted(model)
    n_scores = sum_of_trees("shap_values", model).n_outputs
    if output is not None and output not in range(n_scores):
        raise ValueError(f"output must be the number of one of the model's {n_scores} scores, from 0, not {output!r}.")
    most = min(MOST_ROWS, max(1, CHUNK_CELLS // (about.schema.n_features * n_scores)))
    X = given_rows(model, X, spread_evenly(len(about.rows(X)), most))
    found = np.atleast_3d(host_array(analysis.shap_values(model, X, reference=reference)))[:, :-1]
    sizes = np.abs(found).mean(0)
    if output is None:
        output = n_scores - 1 if len(about.classes) == 2 else int(sizes.sum(0).argmax())
    shown = np.argsort(-sizes[:, output], kind="stable")[: whole_number("n", n)]
    values = dense(about.rows(X).values, columns=torch.from_numpy(shown)).double().cpu().numpy().copy()
    values[:, [about.schema.categories[place] is not None for place in shown]] = np.nan
    ranks = (pd.DataFrame(values).rank() - 0.5) / pd.DataFrame(values).count()

    ax = axes(ax, (SIZE[0], 1.0 + 0.28 * max(len(shown), 4)))
    parts = found[:, shown, output]
    heights = np.stack([line + _swarm(own) for line, own in enumerate(parts.T)], 1)
    dots: dict[str, Any] = {"s": 7, "linewidths": 0, "vmin": 0, "vmax": 1, "plotnonfinite": True, "rasterized": True}
    cloud = ax.scatter(parts.ravel(), heights.ravel(), c=ranks.to_numpy().ravel(), cmap=COLOURS, **dots)
    ax.figure.colorbar(cloud, ax=ax, aspect=40, pad=0.02).set_ticks([0, 1], labels=["low", "high"], fontsize="small")
    labels = canvas.told_apart((canvas.feature_name(model, place) for place in shown), 18)
    names = zip(labels, sizes[shown, output], strict=True)
    ax.set_yticks(range(len(shown)), [f"{name} ({size:.3g})" for name, size in names], fontsize="small", **LITERAL)
    ax.set_ylim(len(shown) - 0.4, -0.6)
    ax.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    ax.set_xlabel(f"added to the\n{score_name(model, output, n_scores == 1)}", **LITERAL)
    ax.locator_params("x", nbins=4)
    return figure_of(ax)


def shap_row(model: Any, X: Any, row: int = 0, *, n: int = 10, reference: Any = None, ax: Where = None) -> Figure:
    """Draw `analysis.shap_values` of row number `row`, as `contributions` does for stumps."""
    found = analysis.shap_values(model, one_row(model, X, row), reference=reference)[0]
    return draw_parts(model, found, n, "expected score", ax)


def _swarm(values: np.ndarray) -> np.ndarray:
    """Return heights from -0.4 to 0.4 that pile like values up on either side of a line."""
    bins = np.digitize(values, np.linspace(values.min(), values.max(), N_BINS))
    place = pd.Series(bins).groupby(bins).cumcount().to_numpy()
    return 0.8 * ((place + 1) // 2) * (-1.0) ** place / max(place.max() + 1, 8)
