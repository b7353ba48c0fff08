"""Trees whose nodes are linked by number, as both libraries store them, and their conversion to ours."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.schema import Schema
from torch_boost.importers.columns import Columns
from torch_boost.importers.source import UnsupportedModelError
from torch_boost.models.checks import require
from torch_boost.models.history import GradientHistory
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Trees

NO_CHILD = -1


class LinkedTree(NamedTuple):
    """Arrays [nodes], with the root first. A number goes left if it is at most the threshold."""

    left: np.ndarray  # NO_CHILD in a leaf
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    needs_float64: np.ndarray
    gain: np.ndarray
    cover: np.ndarray
    value: np.ndarray
    code_sets: dict[int, np.ndarray]  # for each node that splits on categories: the codes that it lists
    sets_go_left: bool  # the side of the listed codes; all others take the other side

    def scaled(self, factor: float) -> "LinkedTree":
        return self._replace(value=self.value * factor)

    def level_order(self) -> np.ndarray:
        """Return the nodes that the root leads to, level by level and from left to right."""
        n_nodes = len(self.left)
        arrays = [array for array in self if isinstance(array, np.ndarray)]
        require(n_nodes and all(array.shape == (n_nodes,) for array in arrays), "a tree's lists differ in length")

        left = self.left.tolist()
        right = self.right.tolist()
        order = [0]
        is_reached = [True] + [False] * (n_nodes - 1)
        for node in order:  # which grows meanwhile
            if left[node] == NO_CHILD:
                continue
            for child in (left[node], right[node]):
                if not 0 <= child < n_nodes or is_reached[child]:
                    raise ValueError("a tree's nodes do not form a tree")
                is_reached[child] = True
                order.append(child)
        return np.array(order)


def listed_codes(trees: Sequence[LinkedTree]) -> dict[int, np.ndarray]:
    """Return, for each feature that is split by categories, the codes that any split lists."""
    by_feature: dict[int, list[np.ndarray]] = {}
    for tree in trees:
        for node, codes in tree.code_sets.items():
            by_feature.setdefault(int(tree.feature[node]), []).append(codes)
    return {feature: np.unique(np.concatenate(sets)) for feature, sets in by_feature.items()}


def as_history(by_output: Sequence[Sequence[LinkedTree]], base_scores: np.ndarray, columns: Columns) -> GradientHistory:
    """Return each output's trees as rounds, of which the first also adds the `base_scores` [outputs]."""
    shape = (len(by_output[0]), len(by_output))
    if not shape[0]:
        raise UnsupportedModelError("it has no trees. Train it for at least one round.")
    require(all(len(trees) == shape[0] for trees in by_output), "its outputs have different numbers of trees")

    trees = [tree for one_round in zip(*by_output, strict=True) for tree in one_round]
    for output, base_score in enumerate(base_scores):
        trees[output] = trees[output]._replace(value=trees[output].value + base_score)

    orders = [tree.level_order() for tree in trees]
    is_split = [tree.left[order] != NO_CHILD for tree, order in zip(trees, orders, strict=True)]
    splits = [order[mask] for order, mask in zip(orders, is_split, strict=True)]
    leaves = [order[~mask] for order, mask in zip(orders, is_split, strict=True)]
    sizes = torch.tensor([len(nodes) for nodes in splits], device="cpu")

    gains = _gathered(trees, "gain", splits).clamp(min=0)
    tree_of_split = torch.repeat_interleave(sizes)
    tree_gains = gains.new_zeros(len(trees)).index_add_(0, tree_of_split, gains)
    is_lone_leaf = (sizes == 0).repeat_interleave(sizes + 1)  # whose cover LightGBM may leave at 0
    ensemble = Trees(
        splits=_splits(trees, splits, columns),
        is_split=torch.from_numpy(np.concatenate(is_split)),
        sizes=sizes.view(shape),
        gains=(gains / tree_gains[tree_of_split]).nan_to_num(),
        covers=_gathered(trees, "cover", leaves).masked_fill(is_lone_leaf, 1.0),
        leaf_values=_gathered(trees, "value", leaves)[:, None],
    )
    return GradientHistory(ensemble, tree_gains.sqrt().view(shape), losses=gains.new_full(shape, torch.nan))


def _gathered(trees: Sequence[LinkedTree], field: str, nodes: Sequence[np.ndarray]) -> Tensor:
    """Return one field of some `nodes` of each tree, end to end."""
    parts = [getattr(tree, field)[chosen] for tree, chosen in zip(trees, nodes, strict=True)]
    return torch.from_numpy(np.concatenate(parts))


def _splits(trees: Sequence[LinkedTree], nodes: Sequence[np.ndarray], columns: Columns) -> Splits:
    schema = columns.schema
    feature = _gathered(trees, "feature", nodes)
    require(((feature >= 0) & (feature < schema.n_features)).all(), "a feature is out of range")

    has_set = []
    sets = [np.empty(0, np.int64)]
    for tree, chosen in zip(trees, nodes, strict=True):
        has_set.append(np.isin(chosen, list(tree.code_sets)))
        sets.extend(_category_set(tree, node, columns) for node in chosen[has_set[-1]].tolist())
    by_set = torch.from_numpy(np.concatenate(has_set))
    _check_kinds(feature.numpy(), by_set.numpy(), schema)

    set_sizes = torch.zeros_like(feature)
    set_sizes[by_set] = feature.new_tensor([len(in_set) for in_set in sets[1:]])
    n_categories, categories = schema.joined_categories()
    return Splits(
        feature=feature,
        threshold=_gathered(trees, "threshold", nodes).masked_fill(by_set, -torch.inf),
        missing_left=_gathered(trees, "missing_left", nodes),
        needs_float64=_gathered(trees, "needs_float64", nodes),
        set_sizes=set_sizes,
        sets=torch.from_numpy(np.concatenate(sets)).int(),
        n_categories=n_categories,
        categories=categories,
    )


def _category_set(tree: LinkedTree, node: int, columns: Columns) -> np.ndarray:
    """Return the indices of the categories that a split sends the other way than missing values."""
    is_listed = np.isin(columns.codes[int(tree.feature[node])], tree.code_sets[node])
    goes_left = is_listed == tree.sets_go_left
    return np.flatnonzero(goes_left != tree.missing_left[node])


def _check_kinds(feature: np.ndarray, by_set: np.ndarray, schema: Schema) -> None:
    mixed = feature[by_set != (schema.n_categories[feature] > 0)]
    if len(mixed):
        raise UnsupportedModelError(
            f"it reads the column {schema.name_of(int(mixed[0]))!r} both as numbers and as categories. Train all its "
            "rounds with the same categorical columns."
        )
