"""The minimum weight and count that each side of a cut must have."""

from typing import NamedTuple

from torch_boost.kernels.cpu.runtime.jit import inline
from torch_boost.kernels.cpu.trees.records import COUNT, WEIGHT
from torch_boost.kernels.cpu.trees.state import Tree


class Limits(NamedTuple):
    """On the lanes of the left side."""

    min_weight: int
    max_weight: int
    min_count: int
    max_count: int


@inline
def limits_of(tree: Tree) -> Limits:
    """Return the limits of the node in hand."""
    node = tree.node
    min_weight = node.min_side_weight
    min_leaf = tree.member.min_leaf
    return Limits(min_weight, node.total[WEIGHT] - min_weight, min_leaf, node.total[COUNT] - min_leaf)


# These two run in vectorized loops, so they have no branches.


@inline
def is_allowed(limits: Limits, weight: int, count: int) -> bool:
    """Say whether a cut may have these lanes on its left."""
    has_weight = (weight >= limits.min_weight) & (weight <= limits.max_weight)
    return has_weight & (count >= limits.min_count) & (count <= limits.max_count)


@inline
def may_hold_cut(limits: Limits, weight_before: int, weight_after: int, count_before: int, count_after: int) -> bool:
    """Say whether a bin has several rows, and an allowed cut could lie among them."""
    has_weight = (weight_after >= limits.min_weight) & (weight_before <= limits.max_weight)
    has_count = (count_after >= limits.min_count) & (count_before <= limits.max_count)
    return has_weight & has_count & (count_after - count_before > 1)
