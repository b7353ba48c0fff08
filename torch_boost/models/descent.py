"""Sending rows down trees: the table for the CPU kernel, and the same walk in plain torch.

Numbered through all trees, split `j` of tree `t` has the left child `2j + t + 1`.
"""

import numpy as np
import torch
from torch import Tensor

from torch_boost.kernels.cpu.predictor import BY_SET, FLAG_BITS, MISSING_RIGHT, PackedTrees
from torch_boost.models.splits import Splits


def pack_trees(splits: Splits, is_split: Tensor, sizes: Tensor) -> PackedTrees:
    """Return the table for trees with `sizes` [trees] splits."""
    splits, feature = is_split.numpy(), splits.feature.numpy()
    table = np.empty((len(splits), 2), np.int64)
    table[:, 0], table[:, 1] = np.arange(len(splits)) << 32, np.array(np.inf).view(np.int64)
    by_set = splits.n_categories.numpy()[feature] > 0
    child = 2 * np.arange(len(feature)) + np.arange(1, len(sizes) + 1).repeat(sizes.numpy())
    table[splits, 0] = (
        child << 32 | feature << FLAG_BITS | BY_SET * by_set | MISSING_RIGHT * ~splits.missing_left.numpy()
    )
    table[splits, 1] = np.where(by_set, splits.set_starts().numpy(), splits.threshold.numpy().view(np.int64))
    return PackedTrees(table, (~splits).cumsum(dtype=np.int32) - 1, splits.sets.numpy())


def descend(splits: Splits, is_split: Tensor, start: tuple[Tensor, Tensor], depth: int, X: Tensor) -> Tensor:
    """Return the leaves [rows, trees] that the `coded` rows reach. `start` has the trees' numbers and their roots."""
    trees, roots = start
    splits_before = is_split.long().cumsum(0) - is_split.long()
    node = roots.expand(X.shape[0], -1)
    for _ in range(depth):
        asked = splits_before[node].clamp(max=len(splits.feature) - 1)
        left = splits.goes_left(X.gather(1, splits.feature[asked]), asked)
        node = torch.where(is_split[node], 2 * asked + trees + 2 - left.long(), node)
    return node - splits_before[node]
