"""The loop that grows trees in steps: search the new nodes, split those whose turn it is, and begin again.

A step splits all the nodes of the last level or, under a limit on the leaves, each member's best. Unless the host reads
which nodes have a split, it gives children to all that might. The children of a node without one are *spare*: they
have no rows, and are in no tree.
"""

from typing import Protocol

import torch
from torch import Tensor

from torch_boost.kernels.levels.nodes import NodeTable
from torch_boost.kernels.trees import GAIN_TIE

LEAVES_PER_READ = 64  # a limit on the leaves may be far beyond what the rows allow


class Growth(Protocol):
    """What a back end supplies. Each step's `new` nodes are a range of the table."""

    nodes: NodeTable
    unread_levels: int  # that are split without waiting for the device

    def plant(self) -> None:
        """Put each member's rows in its root."""

    def weigh(self, new: range) -> None:
        """Write the nodes' weights and values."""

    def search(self, new: range) -> None:
        """Write their best splits, and what those gain."""

    def split(self, parents: Tensor, new: range) -> None:
        """Make the two children of each parent, and send its rows to them."""


def grow(growth: Growth, max_depth: int, max_leaves: int) -> None:
    """Grow a tree for each member. A `max_leaves` of 0 is no limit."""
    nodes = growth.nodes
    new = nodes.restart()
    growth.plant()
    growth.weigh(new)

    for step in range(_count_steps(max_depth, max_leaves)):
        growth.search(new)
        parents = _best_leaves(nodes) if max_leaves else nodes.numbers(new)
        if _reads_after(growth, step, max_leaves):
            parents = parents[nodes.gain[parents] >= 0]
            if not len(parents):
                return
        new = nodes.add(2 * len(parents))
        growth.split(parents, new)
        growth.weigh(new)


def waits_for_device(growth: Growth, max_depth: int, max_leaves: int) -> bool:
    """Say whether `grow` may read the device."""
    return any(_reads_after(growth, step, max_leaves) for step in range(_count_steps(max_depth, max_leaves)))


def _count_steps(max_depth: int, max_leaves: int) -> int:
    return min(max_leaves, 2 ** min(max_depth, 62)) - 1 if max_leaves else max_depth


def _reads_after(growth: Growth, step: int, max_leaves: int) -> bool:
    if max_leaves and growth.unread_levels:
        return (step + 1) % LEAVES_PER_READ == 0
    return step >= growth.unread_levels


def _best_leaves(nodes: NodeTable) -> Tensor:
    """Return each member's leaf whose split gains most; of those that tie, the first. Without any, it is the root."""
    max_gain = nodes.gain.new_zeros(nodes.n_members).scatter_reduce_(0, nodes.member, nodes.gain, "amax")
    is_best = nodes.gain >= (max_gain * (1 - GAIN_TIE))[nodes.member]
    numbers = torch.arange(len(nodes), device=max_gain.device).where(is_best, len(nodes))
    roots = nodes.numbers(range(nodes.n_members))
    first_best = roots.scatter_reduce(0, nodes.member, numbers, "amin", include_self=False)
    return first_best.where(first_best < len(nodes), roots)
