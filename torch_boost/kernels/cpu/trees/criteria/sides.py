"""The least weight and the fewest rows that each side of a cut must have."""

from typing import NamedTuple

from torch_boost.kernels.cpu.runtime.jit import inline
from torch_boost.kernels.cpu.trees.records import COUNT, WEIGHT
from torch_boost.kernels.cpu.trees.state import Tree


class Limits(NamedTuple):
    """On the lanes of the left side."""

    least_weight: int
    most_weight: int
    least_count: int
    most_count: int


@inline
def limits_of(tree: Tree) -> Limits:
    """Return the limits of the node in hand."""
    node = tree.node
    min_leaf = tree.member.min_leaf
    return Limits(node.least_weight, node.total[WEIGHT] - node.least_weight, min_leaf, node.total[COUNT] - min_leaf)


# These two run in vectorized loops, so they have no branches.


@inline
def is_allowed(limits: Limits, weight: int, count: int) -> bool:
    """Say whether a cut may have these lanes on its left."""
    has_weight = (weight >= limits.least_weight) & (weight <= limits.most_weight)
    return has_weight & (count >= limits.least_count) & (count <= limits.most_count)


@inline
def may_hold_cut(limits: Limits, weight_before: int, weight_after: int, count_before: int, count_after: int) -> bool:
    """Say whether a bin has several rows, and an allowed cut could lie among them."""
    has_weight = (weight_after >= limits.least_weight) & (weight_before <= limits.most_weight)
    has_count = (count_after >= limits.least_count) & (count_before <= limits.most_count)
    return has_weight & has_count & (count_after - count_before > 1)
