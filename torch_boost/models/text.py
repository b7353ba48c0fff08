"""One tree in words, for printing and for drawing."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from torch_boost.data.schema import Schema
from torch_boost.models.trees import Stumps, Trees


class NodeText(NamedTuple):
    """A split has a condition for each side, and its children's numbers. A leaf has only a prediction."""

    conditions: tuple[str, ...]
    children: tuple[int, ...]
    prediction: str
    value: float = 0.0  # of a leaf: the index of its class, or its prediction


def display_name(label: Any) -> str:
    """Write a column's label, which is a name or a number."""
    return label if isinstance(label, str) else f"x[{label}]"


def display_names(schema: Schema, feature_names: Sequence[Any] | None = None) -> list[str]:
    """Return a name for each feature."""
    names = schema.names if feature_names is None else list(feature_names)
    if names is not None and len(names) != schema.n_features:
        raise ValueError(f"feature_names has {len(names)} names, but the model has {schema.n_features} features.")
    return list(map(display_name, names or range(schema.n_features)))


def _comma_separated(categories: np.ndarray) -> str:
    return ", ".join(map(str, categories))


def read_tree(
    tree: Trees,
    schema: Schema,
    classes: np.ndarray,
    feature_names: Any = None,
    decimals: int | str | None = None,
    listed: Callable[[np.ndarray], str] = _comma_separated,
) -> list[NodeText]:
    """Return the nodes of a single tree or stump, in their order. `decimals` may also be a format, such as ".6g"."""
    names = display_names(schema, feature_names)
    features = tree.splits.feature.tolist()
    thresholds = tree.splits.threshold.tolist()
    missing_left = tree.splits.missing_left.tolist()

    def split_text(number: int) -> NodeText:
        feature = features[number]
        name = names[feature]
        categories = schema.listed_categories[feature]
        if categories is None:
            left, right = _threshold_conditions(name, thresholds[number], feature in schema.dates, decimals)
        else:
            goes_left = tree.splits.left_of_listed(number, schema)
            left = _set_condition(name, categories[goes_left], listed)
            right = _set_condition(name, categories[~goes_left], listed)

        if missing_left[number]:
            left = _or_missing(name, left)
        else:
            right = _or_missing(name, right)
        return NodeText(conditions=(left, right), children=(2 * number + 1, 2 * number + 2), prediction="")

    splits = map(split_text, range(len(features)))
    leaves = (_leaf_text(values, classes, decimals) for values in tree.leaf_values.cpu().numpy())
    return [next(splits) if is_split else next(leaves) for is_split in _layout(tree)]


def tree_text(nodes: list[NodeText], max_depth: int | None) -> str:
    """Return `nodes` as indented rules, down to `max_depth` splits."""
    lines = []
    stack = [(0, 0, "")]
    while stack:
        number, depth, condition = stack.pop()
        node = nodes[number]
        if depth:
            lines.append("    " * (depth - 1) + condition)
        if not node.children or depth == max_depth:
            lines.append("    " * depth + (node.prediction or "..."))
            continue
        for side in (1, 0):  # so that the left one is taken first
            stack.append((node.children[side], depth + 1, node.conditions[side]))
    return "\n".join(lines)


def _layout(tree: Trees) -> list[bool]:
    """Say which nodes are splits. A stump whose sides vote alike is one leaf."""
    if isinstance(tree, Stumps) and not tree.depend_on_rows():
        return [False]
    return tree.is_split.tolist()


def _threshold_conditions(name: str, threshold: float, is_date: bool, decimals: int | str | None) -> tuple[str, str]:
    """Return the conditions for going left and right. One that no present value meets is empty."""
    if threshold == np.inf:
        return f"{name} is present", ""
    if is_date and abs(threshold) < 2**62:
        shown = str(np.datetime64(int(np.floor(threshold)), "us"))
    else:
        shown = _number(threshold, decimals)
    return f"{name} <= {shown}", f"{name} > {shown}"


def _set_condition(name: str, categories: np.ndarray, listed: Callable[[np.ndarray], str]) -> str:
    return f"{name} in {{{listed(categories)}}}" if len(categories) else ""


def _or_missing(name: str, condition: str) -> str:
    return f"{condition} or missing" if condition else f"{name} is missing"


def _leaf_text(values: np.ndarray, classes: np.ndarray, decimals: int | str | None) -> NodeText:
    if len(classes):
        value = float(values.argmax())
        prediction = f"{classes[values.argmax()]} ({values.max():.0%})"
    else:
        value = float(values[0])
        prediction = _number(value, decimals)
    return NodeText(conditions=(), children=(), prediction=prediction, value=value)


def _number(value: float, decimals: int | str | None) -> str:
    if decimals is None:
        return repr(value)
    if isinstance(decimals, str):
        return format(value, decimals)
    return f"{value:.{decimals}f}"
