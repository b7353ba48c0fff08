"""Trees as ONNX's `TreeEnsemble` operator, whose leaves each add one number to one column of its result."""

from typing import Any

import numpy as np

from torch_boost.export.onnx_graph import ML_DOMAIN, Graph, Value
from torch_boost.export.onnx_splits import SplitTests
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Trees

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


def _tree_ensemble(graph: Graph, trees: Trees, leaf_weights: np.ndarray, n_columns: int) -> Value:
    """Return sums [rows, n_columns] of `leaf_weights` [leaves]. The trees take the columns in turn."""
    splits = trees.splits.on_cpu()
    sizes = trees.sizes.flatten().numpy(force=True)
    leaf_columns = (np.arange(len(sizes)) % n_columns).repeat(sizes + 1)

    tests = SplitTests(graph, splits)
    nodes = {"featureids": tests.positions, "modes": tests.modes, "splits": tests.limits}
    nodes |= _branches(splits, trees.is_split.numpy(force=True), sizes)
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
    membership_values = tests.membership_values()
    if len(membership_values):
        attributes["membership_values"] = membership_values
    return graph.op(
        "TreeEnsemble",
        tests.table(),
        domain=ML_DOMAIN,
        aggregate_function=SUM,
        n_targets=n_columns,
        tree_roots=roots.tolist(),
        leaf_weights=np.append(leaf_weights, leaf_weights[bare_leaves]),
        leaf_targetids=np.append(leaf_columns, leaf_columns[bare_leaves]).tolist(),
        **attributes,
    )


def _branches(splits: Splits, is_split: np.ndarray, sizes: np.ndarray) -> dict[str, np.ndarray]:
    """Return each split's children. ONNX numbers the splits and the leaves apart."""
    numbers = np.where(is_split, is_split.cumsum(), (~is_split).cumsum()) - 1
    is_leaf = (~is_split).astype(np.int64)
    left = 2 * np.arange(sizes.sum()) + np.arange(len(sizes)).repeat(sizes) + 1

    passes_right = splits.missing_left.numpy()
    if_true = np.where(passes_right, left + 1, left)
    if_false = np.where(passes_right, left, left + 1)
    return {
        "truenodeids": numbers[if_true],
        "trueleafs": is_leaf[if_true],
        "falsenodeids": numbers[if_false],
        "falseleafs": is_leaf[if_false],
    }
