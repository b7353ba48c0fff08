"""The nodes of trees with their links and covers, which `Trees` leaves implicit."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.models.trees import Trees

LEAST_COVER = 1e-30  # of a tree's, for a leaf that no row reaches: so no share is 0 / 0, in float32 either


class Nodes(NamedTuple):
    """Tensors [nodes], numbered through all trees."""

    tree: Tensor
    parent: Tensor  # a root's is itself
    left: Tensor  # the left child, which the right one follows; a leaf's is itself
    split: Tensor  # the number of its split, for a node that has one
    cover: Tensor  # as a share of the tree's
    values: Tensor  # [nodes, outputs]; zeros but in leaves
    levels: list[Tensor]  # the nodes at each depth

    @classmethod
    def of(cls, trees: Trees, covers: Tensor) -> "Nodes":
        """Link the nodes of `trees`, whose leaves have these `covers`."""
        is_split = trees.is_split
        n_nodes = 2 * trees.sizes.flatten() + 1
        tree = torch.repeat_interleave(n_nodes)
        split = is_split.cumsum(0) - 1
        parent = torch.arange(len(tree), device=tree.device)
        left = torch.where(is_split, 2 * split + tree + 1, parent)
        levels = [ragged.starts(n_nodes)]
        while len(inner := levels[-1][is_split[levels[-1]]]):
            levels.append(torch.cat([left[inner], left[inner] + 1]))
            parent[levels[-1]] = inner.repeat(2)

        cover = covers.new_zeros(len(tree))
        values = covers.new_zeros((len(tree), trees.leaf_values.shape[1]))
        shares = covers / tree_covers(trees, covers)[tree[~is_split]]
        cover[~is_split] = shares.clamp(min=LEAST_COVER)
        values[~is_split] = trees.leaf_values
        for level in reversed(levels[1:]):
            cover.index_add_(0, parent[level], cover[level])
        return cls(tree, parent, left, split, cover, values, levels)


def tree_covers(trees: Trees, covers: Tensor) -> Tensor:
    """Return the sum of each tree's `covers` [trees]."""
    n_leaves = trees.sizes.flatten() + 1
    return covers.new_zeros(len(n_leaves)).index_add_(0, torch.repeat_interleave(n_leaves), covers)
