"""One tree, drawn from left to right so that its conditions have room."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torch_boost.analysis.fitted import not_applicable
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.models.text import NodeText, display_names, read_tree
from torch_boost.models.trees import Trees
from torch_boost.plot import canvas
from torch_boost.plot.canvas import GREY, LITERAL, AxesOrFigure

MAX_TIPS = 256  # beyond which the figure would be metres high
LEVEL_WIDTH = 2.3  # inches
TIP_HEIGHT = 0.52  # inches
LINE_LENGTH = 34  # characters


class _Layout(NamedTuple):
    """Where each drawn node goes. A *tip* ends a branch: it is a leaf, or a split whose children are cut off."""

    depths: dict[int, int]
    heights: dict[int, float]  # 0, 1, 2, ... for the tips, and for any other node the mean of its children's
    tips: set[int]


def tree(model: Any, *, max_depth: int | None = 3, feature_names: Any = None, ax: AxesOrFigure = None) -> Figure:
    """Draw a decision tree or stump down to `max_depth` splits. For an ensemble, pass one of its `estimators_`.

    Numbers are rounded to six digits; `export_text` gives them exactly.

    More than 256 branches are refused. `feature_names` replaces the names that the model has.

    Examples
    --------
    >>> import torch_boost as tb
    >>> model = tb.DecisionTreeClassifier().fit([[0], [1], [9]], ["no", "no", "yes"])
    >>> sorted(text.get_text() for text in tree(model, feature_names=["size"], ax=Figure()).axes[0].texts)
    ['no (100%)', 'size <= 5 or missing', 'size > 5', 'yes (100%)']
    """
    fitted_model = fitted(model)
    module = fitted_model.module
    if not isinstance(module, Trees):
        raise not_applicable("tree", "a decision tree or stump", model, "Of an ensemble, pass one of its estimators_.")
    if fitted_model.n_targets > 1:
        raise not_applicable("tree", "a model of one target", model, "export_text prints each target's tree.")
    if max_depth is not None:
        whole_number("max_depth", max_depth)

    names = [canvas.short(name, LINE_LENGTH - 8) for name in display_names(fitted_model.schema, feature_names)]
    nodes = read_tree(module, fitted_model.schema, fitted_model.classes, names, ".6g", _list_categories)
    layout = _lay_out(nodes, max_depth)
    n_levels = max(layout.depths.values())
    n_tips = len(layout.tips)

    ax = canvas.prepare_axes(ax, (LEVEL_WIDTH * (n_levels + 0.9), TIP_HEIGHT * n_tips + 0.5))
    colours = _node_colours(nodes, len(fitted_model.classes))
    for index, depth in layout.depths.items():
        if index in layout.tips:
            text = _tip_text(nodes, index, fitted_model.is_regression)
            box = {"boxstyle": "round", "facecolor": colours[index], "linewidth": 0}
            ax.text(depth + 0.03, layout.heights[index], text, va="center", fontsize=8, bbox=box, **LITERAL)
        else:
            _draw_branches(ax, nodes[index], index, layout)

    ax.set(xlim=(-0.02, n_levels + 0.88), ylim=(n_tips - 0.5, -0.9))
    ax.set_axis_off()
    return canvas.figure_of(ax)


def _lay_out(nodes: list[NodeText], max_depth: int | None) -> _Layout:
    depths = {}
    heights: dict[int, float] = {}
    stack = [(0, 0)]
    while stack:
        index, depth = stack.pop()
        depths[index] = depth
        if nodes[index].children and depth != max_depth:
            stack += [(child, depth + 1) for child in reversed(nodes[index].children)]
        else:
            heights[index] = len(heights)
        if len(heights) > MAX_TIPS:
            raise ValueError(f"The tree has more than {MAX_TIPS} branches to draw. Pass a smaller max_depth.")

    tips = set(heights)
    for index in sorted(depths.keys() - tips, reverse=True):  # children before their parents
        left, right = nodes[index].children
        heights[index] = (heights[left] + heights[right]) / 2
    return _Layout(depths, heights, tips)


def _draw_branches(ax: Axes, node: NodeText, index: int, layout: _Layout) -> None:
    """Draw a line from a split to each of its children, under the condition that leads there."""
    depth = layout.depths[index]
    height = layout.heights[index]
    for condition, child in zip(node.conditions, node.children, strict=True):
        child_height = layout.heights[child]
        ax.plot([depth, depth, depth + 1], [height, child_height, child_height], color=GREY, linewidth=0.8)
        text = textwrap.fill(condition, LINE_LENGTH, break_on_hyphens=False)
        ax.text(depth + 0.04, child_height - 0.06, text, va="bottom", fontsize=8, **LITERAL)


def _list_categories(categories: np.ndarray) -> str:
    """Name as many categories as fit in a line, and count the others."""
    names = [canvas.short(canvas.category_name(category), LINE_LENGTH - 12) for category in categories[:LINE_LENGTH]]
    ends = np.cumsum([len(name) + len(", ") for name in names])
    n_shown = max(1, int(np.count_nonzero(ends <= LINE_LENGTH - 6)))

    text = ", ".join(names[:n_shown])
    if len(categories) > n_shown:
        text += f" and {len(categories) - n_shown:,} more"
    return text


def _tip_text(nodes: list[NodeText], index: int, is_regression: bool) -> str:
    """Return a leaf's prediction, or a summary of the leaves under a split that is cut off."""
    if not nodes[index].children:
        return canvas.short(nodes[index].prediction, 22)

    values = _leaf_values(nodes, index)
    text = f"{len(values):,} leaves"
    if is_regression:
        text += f", {min(values):.3g} to {max(values):.3g}"
    return text


def _leaf_values(nodes: list[NodeText], root: int) -> list[float]:
    values = []
    stack = [root]
    while stack:
        node = nodes[stack.pop()]
        if node.children:
            stack += node.children
        else:
            values.append(node.value)
    return values


def _node_colours(nodes: list[NodeText], n_classes: int) -> np.ndarray:
    """Return pale colours [nodes, 4]: grey for a split, and for a leaf its class's, or darker for a larger value."""
    values = np.array([node.value for node in nodes])
    is_split = np.array([bool(node.children) for node in nodes])
    if n_classes:
        colours = canvas.class_colours(n_classes)[values.astype(int)]
    else:
        leaf_values = np.sort(values[~is_split])
        ranks = leaf_values.searchsorted(values) / len(leaf_values)
        colours = colormaps["Blues"](0.2 + 0.8 * ranks)
    colours[is_split] = 0.75
    colours[:, 3] = 0.35  # opacity
    return colours
