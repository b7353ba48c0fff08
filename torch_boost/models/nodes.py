"""The nodes of trees with their links and covers, which `Trees` leaves implicit."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.models.trees import Trees

MIN_COVER = 1e-30  # of a tree's, for a leaf that no row reaches, so that no fraction is 0 / 0 even in float32


class Nodes(NamedTuple):
    """Tensors [nodes], numbered through all trees."""

    tree: Tensor
    parent: Tensor  # a root's is itself
    left: Tensor  # the left child, which the right one follows; a leaf's is itself
    split: Tensor  # the number of its split, for a node that has one
    cover: Tensor  # as a fraction of the tree's
    values: Tensor  # [nodes, outputs]; zeros but in leaves
    levels: list[Tensor]  # the nodes at each depth

    @classmethod
    def of(cls, trees: Trees, covers: Tensor) -> "Nodes":
        """Link the nodes of `trees`, whose leaves have these `covers`."""
        is_split = trees.is_split
        is_leaf = ~is_split
        n_nodes = 2 * trees.sizes.flatten() + 1
        tree = torch.repeat_interleave(n_nodes)
        split = is_split.cumsum(0) - 1
        itself = torch.arange(len(tree), device=tree.device)
        left = torch.where(is_split, 2 * split + tree + 1, itself)

        parent = itself.clone()
        level = ragged.starts(n_nodes)
        levels = [level]
        while is_split[level].any():
            parents = level[is_split[level]]
            level = torch.cat([left[parents], left[parents] + 1])
            parent[level] = parents.repeat(2)
            levels.append(level)

        values = covers.new_zeros((len(tree), trees.leaf_values.shape[1]))
        values[is_leaf] = trees.leaf_values

        fractions = covers / tree_covers(trees, covers)[tree[is_leaf]]
        cover = covers.new_zeros(len(tree))
        cover[is_leaf] = fractions.clamp(min=MIN_COVER)
        for level in reversed(levels[1:]):
            cover.index_add_(0, parent[level], cover[level])
        return cls(tree, parent, left, split, cover, values, levels)


def tree_covers(trees: Trees, covers: Tensor) -> Tensor:
    """Return the sum of each tree's `covers` [trees]."""
    n_leaves = trees.sizes.flatten() + 1
    return covers.new_zeros(len(n_leaves)).index_add_(0, torch.repeat_interleave(n_leaves), covers)
