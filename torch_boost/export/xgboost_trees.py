"""Trees as XGBoost lists them: in float32, with one output each.

XGBoost sends a number left if it is below the split's condition, and a category right if it is in the split's set.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.export.xgboost_categories import NO_ALIAS, UNUSED_CODE, Encoding
from torch_boost.models.nodes import Nodes, tree_covers
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Trees

FLOAT32_MAX = float(np.finfo(np.float32).max)
NO_PARENT = 2**31 - 1
NO_CHILD = -1


def xgboost_trees(
    trees: Trees, covers: Tensor, gains: Tensor, encodings: list[Encoding], is_sparse: bool
) -> list[dict[str, Any]]:
    """Return an entry for each tree and output, given the trees' `gains` and the columns' `encodings`.

    For rows that are sparse, missing values go the way that zero does.
    """
    _check_leaves_fit_float32(trees)
    nodes = Nodes.of(trees, covers)
    order = _node_order(trees, nodes)

    # These run through the nodes of all the trees, in XGBoost's order.
    fields = {
        **_link_fields(trees, nodes, order),
        **_split_fields(trees, is_sparse),
        **_weight_fields(trees, nodes, covers, gains),
    }
    fields = {name: values[order] for name, values in fields.items()}
    means = _as_float32(_numpy(_node_means(nodes)))[order]  # [nodes, outputs]
    conditions = _by_node(trees, split_conditions(_numpy(trees.splits.threshold)))[order]
    split_of_node = _numpy(nodes.split)[order]

    category_sets = _category_sets(trees.splits, encodings)
    roots = nodes.levels[0].tolist()
    node_counts = (2 * trees.sizes.flatten() + 1).tolist()
    entries: list[dict[str, Any]] = []
    for root, n_nodes in zip(roots, node_counts, strict=True):
        span = slice(root, root + n_nodes)
        set_nodes = np.flatnonzero(fields["split_type"][span])
        sets = [category_sets[split] for split in split_of_node[span][set_nodes]]

        structure: dict[str, Any] = {name: values[span].tolist() for name, values in fields.items()}
        structure |= _category_fields(set_nodes, sets)
        structure["tree_param"] = {
            "num_deleted": "0",
            "num_feature": str(len(trees.splits.n_categories)),
            "num_nodes": str(n_nodes),
            "size_leaf_vector": "1",
        }

        is_leaf = fields["left_children"][span] == NO_CHILD
        for values in means[span].T:
            entry = {**structure, "id": len(entries), "base_weights": values.tolist()}
            entry["split_conditions"] = np.where(is_leaf, values, conditions[span]).tolist()
            entries.append(entry)
    return entries


def _check_leaves_fit_float32(trees: Trees) -> None:
    if not trees.leaf_values.numel():
        return
    largest = float(trees.leaf_values.abs().max())
    if largest > FLOAT32_MAX:
        raise ValueError(f"A leaf holds {largest:g}, which is beyond XGBoost's float32. Scale y down, and fit again.")


def _swaps_children(splits: Splits) -> np.ndarray:
    """Say which splits send their set left: ours goes the other way than missing values, and XGBoost's goes right."""
    return _is_categorical(splits) & ~_numpy(splits.missing_left)


def _node_order(trees: Trees, nodes: Nodes) -> np.ndarray:
    """Return the permutation from our nodes to XGBoost's. It only swaps siblings, so it is its own inverse."""
    left_children = _numpy(nodes.left)[_by_node(trees, _swaps_children(trees.splits))]

    order = np.arange(len(nodes.tree))
    order[left_children] = left_children + 1
    order[left_children + 1] = left_children
    return order


def _link_fields(trees: Trees, nodes: Nodes, order: np.ndarray) -> dict[str, np.ndarray]:
    """Return each node's children and parent, as XGBoost's indices within the node's own tree."""
    root = _numpy(nodes.levels[0][nodes.tree])
    left = _numpy(nodes.left) - root
    parent = _numpy(nodes.parent)
    is_split = _numpy(trees.is_split)
    is_root = parent == np.arange(len(parent))
    return {
        "left_children": np.where(is_split, left, NO_CHILD),
        "right_children": np.where(is_split, left + 1, NO_CHILD),
        "parents": np.where(is_root, NO_PARENT, order[parent] - root),
    }


def zero_goes_left(splits: Splits) -> np.ndarray:
    """Say whether each split sends the value 0 left."""
    zeros = splits.threshold.new_zeros((1, len(splits.n_categories)))
    numbers = torch.arange(len(splits.feature), device=zeros.device)
    return _numpy(splits.goes_left(splits.coded(zeros)[0, splits.feature], numbers))


def _split_fields(trees: Trees, is_sparse: bool) -> dict[str, np.ndarray]:
    """Return each node's side for missing values, its feature, and whether that is categorical."""
    is_categorical = _is_categorical(trees.splits)
    goes_left = zero_goes_left(trees.splits) if is_sparse else _numpy(trees.splits.missing_left)
    default_left = goes_left ^ _swaps_children(trees.splits)
    return {
        "default_left": _by_node(trees, default_left).astype(np.int64),
        "split_indices": _by_node(trees, _numpy(trees.splits.feature)),
        "split_type": _by_node(trees, is_categorical).astype(np.int64),
    }


def _weight_fields(trees: Trees, nodes: Nodes, covers: Tensor, gains: Tensor) -> dict[str, np.ndarray]:
    """Return each node's gain, for importances, and its cover, for SHAP values."""
    tree_gains = _numpy(gains[nodes.tree]).clip(max=FLOAT32_MAX)
    totals = tree_covers(trees, covers).clamp(1, 1e30)  # only the ratios matter, and float32 must hold them all
    return {
        "loss_changes": _as_float32(_by_node(trees, _numpy(trees.gains)) * tree_gains),
        "sum_hessian": _as_float32(_numpy(nodes.cover * totals[nodes.tree])),
    }


def _node_means(nodes: Nodes) -> Tensor:
    """Return the mean of the leaves under each node, weighted by their covers [nodes, outputs]."""
    sums = nodes.values * nodes.cover[:, None]
    for level in reversed(nodes.levels[1:]):
        sums.index_add_(0, nodes.parent[level], sums[level])
    return torch.div(sums, nodes.cover[:, None])


def split_conditions(thresholds: np.ndarray) -> np.ndarray:
    """Return, for each threshold, the smallest float32 that goes right.

    Only the float32 nearest to a threshold stands for values on both its sides. It goes where its likeliest source
    does: itself if the table was float32, whose midpoints end in zero bits, and otherwise the shortest decimal.
    """
    shortest_decimal = _as_float32(thresholds)
    nearest = shortest_decimal.astype(np.float32)
    is_float32_midpoint = (thresholds.view(np.int64) & 0xFFFF) == 0
    source = np.where(is_float32_midpoint, nearest, shortest_decimal)

    next_above = np.nextafter(nearest, np.float32(FLOAT32_MAX))
    return _as_float32(np.where(source <= thresholds, next_above, nearest))


def _category_sets(splits: Splits, encodings: list[Encoding]) -> list[np.ndarray]:
    """Return the codes in each split's set, with their aliases."""
    codes = np.concatenate([encoding.codes for encoding in encodings])
    aliases = np.concatenate([encoding.aliases for encoding in encodings])
    feature_offsets = ragged.starts(splits.n_categories)[splits.feature]  # into `codes`
    indices = feature_offsets.repeat_interleave(splits.set_sizes) + splits.sets

    pairs = np.stack([codes, aliases], 1)[_numpy(indices)]
    pairs_by_split = np.split(pairs, _numpy(splits.set_sizes.cumsum(0)))
    return [np.sort(both[both != NO_ALIAS]) for both in pairs_by_split]


def _category_fields(set_nodes: np.ndarray, sets: list[np.ndarray]) -> dict[str, list[int]]:
    """Return the fields that list one tree's categorical nodes and their sets."""
    code_lists = [codes.tolist() or [UNUSED_CODE] for codes in sets]  # XGBoost refuses an empty set
    sizes = np.array([len(codes) for codes in code_lists], np.int64)
    return {
        "categories": [code for codes in code_lists for code in codes],
        "categories_nodes": set_nodes.tolist(),
        "categories_segments": (sizes.cumsum() - sizes).tolist(),
        "categories_sizes": sizes.tolist(),
    }


def _is_categorical(splits: Splits) -> np.ndarray:
    return _numpy(splits.n_categories[splits.feature] > 0)


def _by_node(trees: Trees, by_split: np.ndarray) -> np.ndarray:
    """Spread an array [splits] over the nodes, with zeros in the leaves."""
    is_split = _numpy(trees.is_split)
    by_node = np.zeros(len(is_split), by_split.dtype)
    by_node[is_split] = by_split
    return by_node


def _as_float32(values: np.ndarray) -> np.ndarray:
    """Round to float32, and return each result as the float64 of its shortest decimal, which keeps the file small."""
    return values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32).astype(str).astype(np.float64)


def _numpy(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)
