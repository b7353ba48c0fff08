"""Trees as ONNX's `TreeEnsemble` operator, whose leaves each add one number to one column of its result."""

from typing import Any

import numpy as np

from torch_boost.data import ragged
from torch_boost.data.categories import as_known_numbers
from torch_boost.export.onnx_graph import ML_DOMAIN, Graph, Value
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Trees

BRANCH_LEQ = 0
BRANCH_MEMBER = 6
SUM = 1


def sum_of_rounds(graph: Graph, trees: Trees) -> Value:
    """Return the trees' scores [rows, outputs]."""
    n_rounds, n_members = trees.shape
    if not n_rounds:
        n_rows = graph.op("Shape", graph.table, end=1)
        shape = graph.op("Concat", n_rows, [trees.n_outputs], axis=0)
        return graph.op("ConstantOfShape", shape, value=np.zeros(1))

    values = trees.leaf_values.numpy(force=True)
    if values.shape[1] == 1:
        return _tree_ensemble(graph, trees, values[:, 0], n_members)

    # A lookup of each leaf's row of values, since the operator would need a copy of every tree for each class.
    numbers = _tree_ensemble(graph, trees, np.arange(len(values), dtype=np.float64), n_rounds * n_members)
    by_tree = graph.op("Gather", values, graph.cast(numbers, np.int64))
    by_round = graph.op("Reshape", by_tree, [-1, n_rounds, trees.n_outputs])
    return graph.op("ReduceSum", by_round, [1], keepdims=0)


def each_round(graph: Graph, trees: Trees) -> Value:
    """Return the value of each tree [rows, trees], of trees that have one in each leaf."""
    return _tree_ensemble(graph, trees, trees.leaf_values.numpy(force=True)[:, 0], trees.sizes.numel())


def categories_in_sets(splits: Splits) -> dict[int, np.ndarray]:
    """Return, for each categorical feature, the categories that some split tells from a missing value."""
    splits = splits.on_cpu()
    features, categories = _set_entries(splits)
    return {feature: np.unique(categories[features == feature]) for feature in np.unique(features).tolist()}


def _set_entries(splits: Splits) -> tuple[np.ndarray, np.ndarray]:
    """Return the feature and the category of each entry of the sets."""
    features = splits.feature.repeat_interleave(splits.set_sizes)
    categories = splits.categories[ragged.starts(splits.n_categories)[features] + splits.sets]
    return features.numpy(), categories.numpy()


def _tree_ensemble(graph: Graph, trees: Trees, leaf_weights: np.ndarray, n_columns: int) -> Value:
    """Return sums [rows, n_columns] of `leaf_weights` [leaves]. The trees take the columns in turn."""
    splits = trees.splits.on_cpu()
    sizes = trees.sizes.flatten().numpy(force=True)
    leaf_columns = (np.arange(len(sizes)) % n_columns).repeat(sizes + 1)

    table, tests = _tests(graph, splits)
    nodes = tests | _branches(splits, trees.is_split.numpy(force=True), sizes)
    roots = sizes.cumsum() - sizes

    # A root must be a split. A tree without one gets a test that leads to its leaf, or else to a copy of that.
    is_bare = sizes == 0
    bare_leaves = (roots + np.arange(len(sizes)))[is_bare]
    new_numbers = np.arange(len(bare_leaves))
    roots[is_bare] = sizes.sum() + new_numbers
    added = {"truenodeids": bare_leaves, "falsenodeids": len(leaf_weights) + new_numbers}
    added |= {"trueleafs": np.ones_like(new_numbers), "falseleafs": np.ones_like(new_numbers)}
    nodes = {name: np.append(column, added.get(name, np.zeros_like(new_numbers))) for name, column in nodes.items()}

    attributes: dict[str, Any] = {f"nodes_{name}": column.tolist() for name, column in nodes.items()}
    attributes["nodes_splits"] = nodes["splits"]
    attributes["nodes_modes"] = nodes["modes"].astype(np.uint8)
    if len(splits.sets):
        attributes["membership_values"] = _membership_values(splits)
    return graph.op(
        "TreeEnsemble",
        table,
        domain=ML_DOMAIN,
        aggregate_function=SUM,
        n_targets=n_columns,
        tree_roots=roots.tolist(),
        leaf_weights=np.append(leaf_weights, leaf_weights[bare_leaves]),
        leaf_targetids=np.append(leaf_columns, leaf_columns[bare_leaves]).tolist(),
        **attributes,
    )


def _tests(graph: Graph, splits: Splits) -> tuple[Value, dict[str, np.ndarray]]:
    """Return the table with a further column of codes for each feature that has sets, and each split's test of it."""
    features = splits.feature.numpy()
    has_set = splits.set_sizes.numpy() > 0
    is_numeric = splits.n_categories.numpy()[features] == 0

    columns = [graph.table]
    positions = features.copy()
    for feature, categories in categories_in_sets(splits).items():
        positions[features == feature] = graph.n_features + len(columns) - 1
        columns.append(_codes(graph, feature, categories, splits))
    table = graph.op("Concat", *columns, axis=1) if len(columns) > 1 else graph.table

    # ONNX has no empty set. No value is at most NaN, so that test fails for every row as well.
    return table, {
        "featureids": positions,
        "modes": np.where(has_set, BRANCH_MEMBER, BRANCH_LEQ),
        "splits": np.where(is_numeric, splits.threshold.numpy(), np.nan),
        "missing_value_tracks_true": (is_numeric & splits.missing_left.numpy()).astype(np.int64),
    }


def _codes(graph: Graph, feature: int, categories: np.ndarray, splits: Splits) -> Value:
    """Return a column's `categories` numbered from 1, and 0 for any other value.

    ONNX Runtime keeps a set of small positive integers as a bit mask, and would truncate fractions to fit one.
    """
    known = splits.categories_by_feature()[feature].numpy()
    with np.errstate(over="ignore"):
        keys = np.union1d(categories, categories.astype(np.float32))  # `predict` matches a category in either precision
    matched = as_known_numbers(keys, known)
    codes = np.where(np.isin(matched, categories), categories.searchsorted(matched) + 1.0, 0.0)
    return graph.op(
        "LabelEncoder",
        graph.column(feature),
        domain=ML_DOMAIN,
        keys_tensor=keys,
        values_tensor=codes,
        default_tensor=np.zeros(1),
    )


def _membership_values(splits: Splits) -> np.ndarray:
    """Return the sets as `_codes`, each followed by NaN."""
    features, values = _set_entries(splits)
    for feature, categories in categories_in_sets(splits).items():
        entries = features == feature
        values[entries] = categories.searchsorted(values[entries]) + 1
    set_sizes = splits.set_sizes.numpy()
    return np.insert(values, set_sizes[set_sizes > 0].cumsum(), np.nan)


def _branches(splits: Splits, is_split: np.ndarray, sizes: np.ndarray) -> dict[str, np.ndarray]:
    """Return each split's children. ONNX numbers the splits and the leaves apart."""
    numbers = np.where(is_split, is_split.cumsum(), (~is_split).cumsum()) - 1
    is_leaf = (~is_split).astype(np.int64)
    left = 2 * np.arange(sizes.sum()) + np.arange(len(sizes)).repeat(sizes) + 1

    # A category passes its test if it is in the set, and then leaves the side of the missing values.
    passes_right = ((splits.n_categories[splits.feature] > 0) & splits.missing_left).numpy()
    if_true = np.where(passes_right, left + 1, left)
    if_false = np.where(passes_right, left, left + 1)
    return {
        "truenodeids": numbers[if_true],
        "trueleafs": is_leaf[if_true],
        "falsenodeids": numbers[if_false],
        "falseleafs": is_leaf[if_false],
    }
