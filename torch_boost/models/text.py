"""One tree in words, for printing and for drawing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from torch_boost.data.table import Schema
from torch_boost.models.trees import Stumps, Trees


class NodeText(NamedTuple):
    """A split has a condition for each side, and its children's numbers. A leaf has only a prediction."""

    conditions: tuple[str, ...]
    children: tuple[int, ...]
    prediction: str
    value: float = 0.0  # of a leaf: the place of its class, or its prediction


def display_name(label: Any) -> str:
    """Write a column's label, which is a name or a number."""
    return label if isinstance(label, str) else f"x[{label}]"


def display_names(schema: Schema, feature_names: Sequence[Any] | None = None) -> list[str]:
    """Return a name for each feature."""
    names = schema.names if feature_names is None else list(feature_names)
    if names is not None and len(names) != schema.n_features:
        raise ValueError(f"feature_names has {len(names)} names, but the model has {schema.n_features} features.")
    return list(map(display_name, names or range(schema.n_features)))


def read_tree(
    tree: Trees,
    schema: Schema,
    classes: np.ndarray,
    feature_names: Any = None,
    decimals: int | str | None = None,
    listed: Callable[[np.ndarray], str] = lambda categories: ", ".join(map(str, categories)),
) -> list[NodeText]:
    """Return the nodes of a single tree or stump, in their order. `decimals` may also be a format, such as ".6g"."""
    names = display_names(schema, feature_names)
    splits = tree.splits
    lists = (splits.feature, splits.threshold, splits.missing_left)
    coming = enumerate(zip(*(part.tolist() for part in lists), strict=True))
    leaves = iter(tree.leaf_values.cpu().numpy())
    nodes = []
    for is_split in _layout(tree):
        if not is_split:
            own = next(leaves)
            value = float(own.argmax() if len(classes) else own[0])
            nodes.append(NodeText((), (), _prediction(own, classes, decimals), value))
            continue
        number, (feature, threshold, missing_left) = next(coming)
        name = names[feature]
        known = schema.categories[feature]
        if known is not None:
            left = splits.left_categories(number).cpu().numpy()
            sides = [f"{name} in {{{listed(known[side])}}}" if side.any() else "" for side in (left, ~left)]
        elif threshold == np.inf:
            sides = [f"{name} is present", ""]
        else:
            is_date = feature in schema.dates and abs(threshold) < 2**62
            shown = np.datetime64(int(np.floor(threshold)), "us") if is_date else _number(threshold, decimals)
            sides = [f"{name} <= {shown}", f"{name} > {shown}"]
        sides[not missing_left] = f"{side} or missing" if (side := sides[not missing_left]) else f"{name} is missing"
        nodes.append(NodeText(tuple(sides), (2 * number + 1, 2 * number + 2), ""))
    return nodes


def tree_text(nodes: list[NodeText], max_depth: int | None) -> str:
    """Return `nodes` as indented rules, down to `max_depth` splits."""
    lines = []
    waiting = [(0, 0, "")]
    while waiting:
        number, depth, condition = waiting.pop()
        node = nodes[number]
        if depth:
            lines.append("    " * (depth - 1) + condition)
        if not node.children or depth == max_depth:
            lines.append("    " * depth + (node.prediction or "..."))
        else:
            waiting += [(node.children[side], depth + 1, node.conditions[side]) for side in (1, 0)]
    return "\n".join(lines)


def _layout(tree: Trees) -> list[bool]:
    """Say which nodes are splits. A stump whose sides vote alike is one leaf."""
    return [False] if isinstance(tree, Stumps) and not tree.depend_on_rows() else tree.is_split.tolist()


def _prediction(values: np.ndarray, classes: np.ndarray, decimals: int | str | None) -> str:
    return f"{classes[values.argmax()]} ({values.max():.0%})" if len(classes) else _number(float(values[0]), decimals)


def _number(value: float, decimals: int | str | None) -> str:
    if isinstance(decimals, str):
        return format(value, decimals)
    return repr(value) if decimals is None else f"{value:.{decimals}f}"
