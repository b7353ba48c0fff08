"""Trees as XGBoost lists them: in float32, with one output each.

XGBoost sends a number left if it is below the split's condition, and a category right if it is in the split's set.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.models.nodes import Nodes, tree_covers
from torch_boost.models.trees import Trees

LARGEST = float(np.finfo(np.float32).max)
NO_PARENT = 2**31 - 1
MOST_CODES = 2**17  # XGBoost keeps a bit for every code up to a split's largest


def xgboost_trees(trees: Trees, covers: Tensor, gains: Tensor, codes: np.ndarray) -> list[dict[str, Any]]:
    """Return an entry for each tree and output, given the trees' `gains` and the `codes` of all the categories."""
    if trees.leaf_values.numel() and (largest := float(trees.leaf_values.abs().max())) > LARGEST:
        raise ValueError(f"A leaf holds {largest:g}, which is beyond XGBoost's float32. Scale y down, and fit again.")
    nodes = Nodes.of(trees, covers)
    splits = trees.splits
    tree, parent, left, is_split = (_host(part) for part in (nodes.tree, nodes.parent, nodes.left, trees.is_split))
    by_set = _host(splits.n_categories[splits.feature] > 0)
    missing_left = _host(splits.missing_left)
    roots = _host(nodes.levels[0])

    def by_node(of_splits: np.ndarray) -> np.ndarray:
        found = np.zeros(len(tree), of_splits.dtype)
        found[is_split] = of_splits
        return found

    # A set goes the other way than missing values, so where those go right, the two children change places.
    swapped = left[by_node(by_set & ~missing_left)]
    order = np.arange(len(tree))
    order[swapped] = swapped + 1
    order[swapped + 1] = swapped
    totals = tree_covers(trees, covers).clamp(1, 1e30)  # only the ratios matter, and float32 must hold them all
    shared = {
        "default_left": by_node(by_set | missing_left).astype(np.int64),
        "left_children": np.where(is_split, left - roots[tree], -1),
        "right_children": np.where(is_split, left - roots[tree] + 1, -1),
        "parents": np.where(parent == np.arange(len(tree)), NO_PARENT, order[parent] - roots[tree]),
        "split_indices": by_node(_host(splits.feature)),
        "split_type": by_node(by_set).astype(np.int64),
        "loss_changes": _short(by_node(_host(trees.gains)) * _host(gains).clip(max=LARGEST)[tree]),
        "sum_hessian": _short(_host(nodes.cover * totals[nodes.tree])),
    }
    shared = {name: values[order] for name, values in shared.items()}
    means = _short(_host(_means(nodes)))[order]
    conditions = by_node(_conditions(_host(splits.threshold)))[order]
    firsts = ragged.starts(splits.n_categories)[splits.feature].repeat_interleave(splits.set_sizes)
    sets = np.split(codes[_host(firsts + splits.sets)], _host(splits.set_sizes.cumsum(0)))
    split_numbers = _host(nodes.split)[order]
    entries = list[dict[str, Any]]()
    for root, size in zip(roots, _host(2 * trees.sizes.flatten() + 1).tolist(), strict=True):
        own = slice(root, root + size)
        entry: dict[str, Any] = {name: values[own].tolist() for name, values in shared.items()}
        on_sets = np.flatnonzero(shared["split_type"][own])
        entry |= _sets(on_sets, [sets[number] for number in split_numbers[own][on_sets]])
        sizes = {"num_deleted": 0, "num_feature": len(splits.n_categories), "num_nodes": size, "size_leaf_vector": 1}
        entry["tree_param"] = {name: str(value) for name, value in sizes.items()}
        for values in means[own].T:
            asked = np.where(shared["left_children"][own] >= 0, conditions[own], values)
            entries.append(
                {**entry, "id": len(entries), "base_weights": values.tolist(), "split_conditions": asked.tolist()}
            )
    return entries


def _host(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def _short(values: np.ndarray) -> np.ndarray:
    """Round to float32, and return the numbers of the fewest digits that stand for those."""
    return values.clip(-LARGEST, LARGEST).astype(np.float32).astype(str).astype(np.float64)


def _means(nodes: Nodes) -> Tensor:
    """Return the mean of each node's leaves [nodes, outputs]."""
    sums = nodes.values * nodes.cover[:, None]
    for level in reversed(nodes.levels[1:]):
        sums.index_add_(0, nodes.parent[level], sums[level])
    return torch.div(sums, nodes.cover[:, None])


def _conditions(thresholds: np.ndarray) -> np.ndarray:
    """Return the least float32 that goes right.

    Only the float32 nearest to a threshold stands for values on both its sides. It goes where its likeliest source
    does: itself if the table was float32, whose midpoints end in zero bits, and otherwise the shortest decimal.
    """
    decimal = _short(thresholds)
    nearest = decimal.astype(np.float32)
    source = np.where(thresholds.view(np.int64) & 0xFFFF == 0, nearest, decimal)
    return _short(np.where(source <= thresholds, np.nextafter(nearest, np.float32(LARGEST)), nearest))


def _sets(nodes: np.ndarray, sets: list[np.ndarray]) -> dict[str, list[int]]:
    listed = [own.tolist() or [MOST_CODES] for own in sets]  # XGBoost refuses an empty set; no row has this code
    sizes = np.array([len(own) for own in listed], np.int64)
    return {
        "categories": [code for own in listed for code in own],
        "categories_nodes": nodes.tolist(),
        "categories_segments": (sizes.cumsum() - sizes).tolist(),
        "categories_sizes": sizes.tolist(),
    }
