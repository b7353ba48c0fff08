"""The gain of each of gradient boosting's trees, by which it counts in the feature importances."""

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.kernels.trees import TreeArrays
from torch_boost.models.trees import Trees


def sqrt_gains(trees: list[TreeArrays], model: Trees, l2_regularization: float) -> Tensor:
    """Return the square root of each tree's gain [rounds, members]: its leaves' scores, less its root's.

    A node's score is `value**2 * (weight + l2)`, which could overflow, so it is taken relative to the largest.
    """
    weights = torch.cat([tree.weight for tree in trees]).cpu()
    values = torch.cat([tree.value for tree in trees]).cpu()
    sqrt_scores = values[:, 0] * (weights + l2_regularization).sqrt()
    scale = sqrt_scores.abs().max()
    scores = (sqrt_scores / scale).nan_to_num().square()

    n_nodes = 2 * model.sizes.flatten().cpu() + 1
    tree_of_node = torch.repeat_interleave(n_nodes)
    leaf_scores = scores.masked_fill(model.is_split.cpu(), 0.0)
    leaf_totals = scores.new_zeros(len(n_nodes)).index_add_(0, tree_of_node, leaf_scores)
    gains = leaf_totals - scores[ragged.starts(n_nodes)]
    return (gains.clamp(min=0).sqrt() * scale).view(model.shape)
