"""One tree, drawn from left to right so that its conditions have room."""

import textwrap
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from torch_boost.analysis.fitted import refusal
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.models.text import NodeText, display_names, read_tree
from torch_boost.models.trees import Trees
from torch_boost.plot.canvas import GREY, LITERAL, Where, axes, category_name, class_colours, figure_of, short

MOST_ENDS = 256  # beyond which the figure would be metres high
COLUMN, ROW, LINE = 2.3, 0.52, 34  # inches for a level and for a leaf; letters in a line


def tree(model: Any, *, max_depth: int | None = 3, feature_names: Any = None, ax: Where = None) -> Figure:
    """Draw a decision tree or stump down to `max_depth` splits. For an ensemble, pass one of its `estimators_`.

    Numbers are rounded to six digits; `export_text` gives them exactly.

    Examples
    --------
    >>> import torch_boost as tb
    >>> model = tb.DecisionTreeClassifier().fit([[0], [1], [9]], ["no", "no", "yes"])
    >>> sorted(text.get_text() for text in tree(model, feature_names=["size"], ax=Figure()).axes[0].texts)
    ['no (100%)', 'size <= 5 or missing', 'size > 5', 'yes (100%)']
    """
    about = fitted(model)
    if not isinstance(module := about.module, Trees):
        raise refusal("tree", "a decision tree or stump", model, "Of an ensemble, pass one of its estimators_.")
    if about.n_targets > 1:
        raise refusal("tree", "a model of one target", model, "export_text prints each target's tree.")
    if max_depth is not None:
        whole_number("max_depth", max_depth)
    names = [short(name, LINE - 8) for name in display_names(about.schema, feature_names)]
    nodes = read_tree(module, about.schema, about.classes, names, ".6g", _listed)
    depths, heights = _lay_out(nodes, max_depth)
    n_levels = max(depths.values())
    n_ends = int(max(heights.values())) + 1
    ax = axes(ax, (COLUMN * (n_levels + 0.9), ROW * n_ends + 0.5))
    colours = _colours(nodes, len(about.classes))
    for number, depth in depths.items():
        node = nodes[number]
        height = heights[number]
        if node.children and depth != max_depth:
            for condition, child in zip(node.conditions, node.children, strict=True):
                ax.plot([depth, depth, depth + 1], [height, heights[child], heights[child]], color=GREY, linewidth=0.8)
                words = "\n".join(textwrap.wrap(condition, LINE, break_on_hyphens=False))
                ax.text(depth + 0.04, heights[child] - 0.06, words, va="bottom", fontsize=8, **LITERAL)
        else:
            box = {"boxstyle": "round", "facecolor": colours[number], "linewidth": 0}
            words = _summary(nodes, number, about.is_regression) if node.children else short(node.prediction, 22)
            ax.text(depth + 0.03, height, words, va="center", fontsize=8, bbox=box, **LITERAL)
    ax.set(xlim=(-0.02, n_levels + 0.88), ylim=(n_ends - 0.5, -0.9))
    ax.set_axis_off()
    return figure_of(ax)


def _lay_out(nodes: list[NodeText], max_depth: int | None) -> tuple[dict[int, int], dict[int, float]]:
    """Return each drawn node's depth and height. The ends get whole heights, and a split its children's mean."""
    depths = {}
    heights = dict[int, float]()
    waiting = [(0, 0)]
    while waiting:
        number, depth = waiting.pop()
        depths[number] = depth
        if nodes[number].children and depth != max_depth:
            waiting += [(child, depth + 1) for child in reversed(nodes[number].children)]
        else:
            heights[number] = len(heights)
        if len(heights) > MOST_ENDS:
            raise ValueError(f"The tree has more than {MOST_ENDS} branches to draw. Pass a smaller max_depth.")
    for number in sorted(depths.keys() - heights.keys(), reverse=True):
        heights[number] = sum(heights[child] for child in nodes[number].children) / 2
    return depths, heights


def _listed(categories: np.ndarray) -> str:
    """Name as many categories as fit in a line, and count the others."""
    names = [short(category_name(name), LINE - 12) for name in categories[:LINE]]
    n_shown = max(1, int(np.count_nonzero(np.cumsum([len(name) + 2 for name in names]) <= LINE - 6)))
    n_others = len(categories) - n_shown
    return ", ".join(names[:n_shown]) + (f" and {n_others:,} more" if n_others > 0 else "")


def _summary(nodes: list[NodeText], number: int, regression: bool) -> str:
    """Describe the leaves under a split that is not drawn."""
    values = []
    waiting = [number]
    while waiting:
        node = nodes[waiting.pop()]
        waiting += node.children
        values += [] if node.children else [node.value]
    return f"{len(values):,} leaves" + (f", {min(values):.3g} to {max(values):.3g}" if regression else "")


def _colours(nodes: list[NodeText], n_classes: int) -> np.ndarray:
    """Return pale colours [nodes, 4]: for a leaf that of its class, or darker for a larger value."""
    values = np.array([node.value for node in nodes])
    is_split = np.array([bool(node.children) for node in nodes])
    if n_classes:
        colours = class_colours(n_classes)[values.astype(int)]
    else:
        ranks = np.sort(values[~is_split]).searchsorted(values) / (~is_split).sum()
        colours = colormaps["Blues"](0.2 + 0.8 * ranks)
    colours[is_split] = 0.75
    colours[:, 3] = 0.35
    return colours
