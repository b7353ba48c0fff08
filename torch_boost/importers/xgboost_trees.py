"""One tree of an XGBoost model.

XGBoost rounds a number to float32 and sends it left if it is below the split's condition. A category goes right if the
split lists it.
"""

from typing import Any

import numpy as np

from torch_boost.importers.trees import NO_CHILD, LinkedTree
from torch_boost.models.checks import require


def read_trees(entry: dict[str, Any]) -> list[LinkedTree]:
    """Return a tree for each output. There are several only if its leaves hold vectors."""
    left = np.asarray(entry["left_children"], np.int64)
    require(len(left) == int(entry["tree_param"]["num_nodes"]), "some of a tree's nodes are missing")
    conditions = np.asarray(entry["split_conditions"], np.float32)
    zeros = np.zeros(len(left))
    tree = LinkedTree(
        left=left,
        right=np.asarray(entry["right_children"], np.int64),
        feature=np.asarray(entry["split_indices"], np.int64),
        threshold=thresholds(conditions),
        missing_left=np.asarray(entry["default_left"], bool),
        needs_float64=zeros.astype(bool),
        gain=_floats(entry.get("loss_changes", zeros)),  # trees of vectors lack both before XGBoost 3.2
        cover=_floats(entry.get("sum_hessian", zeros)),
        value=conditions.astype(np.float64),
        code_sets=_code_sets(entry),
        sets_go_left=False,
    )

    n_outputs = int(entry["tree_param"]["size_leaf_vector"])
    if n_outputs <= 1:
        return [tree]
    return [tree._replace(value=values) for values in _leaf_vectors(entry, tree, n_outputs).T]


def thresholds(conditions: np.ndarray) -> np.ndarray:
    """Return, for each float32 condition, the largest float64 that is below it once it is rounded to float32."""
    with np.errstate(over="ignore"):
        below = np.nextafter(conditions, np.float32(-np.inf))
    midpoints = below.astype(np.float64) / 2 + conditions.astype(np.float64) / 2
    rounds_down = midpoints.astype(np.float32) == below
    return np.where(rounds_down, midpoints, np.nextafter(midpoints, -np.inf))


def _leaf_vectors(entry: dict[str, Any], tree: LinkedTree, n_outputs: int) -> np.ndarray:
    """Return the values [nodes, outputs]."""
    if "leaf_weights" not in entry:  # before XGBoost 3.2
        return _floats(entry["base_weights"]).reshape(len(tree.left), n_outputs)

    weights = _floats(entry["leaf_weights"]).reshape(-1, n_outputs)
    rows = np.where(tree.left == NO_CHILD, tree.right, 0)  # a leaf has its number in place of a right child
    require(((rows >= 0) & (rows < len(weights))).all(), "a leaf is out of range")
    return weights[rows]


def _code_sets(entry: dict[str, Any]) -> dict[int, np.ndarray]:
    nodes = np.flatnonzero(entry.get("split_type", ())).tolist()
    if not nodes:
        return {}

    codes = np.asarray(entry["categories"], np.int64)
    spans = zip(entry["categories_nodes"], entry["categories_segments"], entry["categories_sizes"], strict=True)
    sets = {}
    for node, start, size in spans:
        require(0 <= start <= start + size <= len(codes), "a set of categories is out of range")
        sets[int(node)] = codes[start : start + size]
    require(sorted(sets) == nodes and (codes >= 0).all(), "the sets of categories do not match the splits")
    return sets


def _floats(values: Any) -> np.ndarray:
    """Return the float32 that each number stands for, as float64. JSON has only its shortest decimal."""
    return np.asarray(values, np.float32).astype(np.float64)
