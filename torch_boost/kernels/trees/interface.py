"""What the tree builders are asked, and the conventions that make them grow the same tree.

Each node gets integer units of its own, so a light node is split as exactly as the root. SplitInfo and their ties
follow `kernels.interface`, without the constant stump.

Regression is the Gini criterion on two classes. With `t` the row's target scaled to the node's range, a row gives
`t` of its weight to class 1 and the rest to class 0, and Gini is then the squared error up to a constant.

A node draws its features by a Fisher-Yates shuffle, whose step `j` takes `hashed(key, 2 + j)`; its children's keys
are `hashed(key, 0)` and `hashed(key, 1)`. If no drawn feature can split it, it draws as many again. Of features
that tie, the one drawn first wins. A tree that uses all its features does not shuffle them.
"""

from typing import NamedTuple

from torch import Tensor

from torch_boost.kernels.interface import Criterion

NODE_POWER = 60  # a node's units add up to about 2**60
LEAST_WEIGHT = 2.0**-900  # beside a largest of 1, so that a node's scale is still a float64


class Growth(NamedTuple):
    """What all the trees of a batch share."""

    criterion: Criterion
    n_classes: int  # 0 for regression
    max_depth: int
    min_share: float  # of the root's weight, in each leaf
    n_drawn: int  # features for each split


class Sample(NamedTuple):
    """What each tree is grown on."""

    y: Tensor  # [members, rows]: int16 classes, or float64 targets
    weights: Tensor  # [members, rows], float64: 0, or from LEAST_WEIGHT up to the row's count
    counts: Tensor  # [members, rows], int32: how many rows this one stands for
    features: Tensor  # [members, features that it may use], int64, ascending
    keys: Tensor  # [members], int64: the roots' keys
    min_split: Tensor  # [members], int64: the count that a node needs to be split
    min_leaf: Tensor  # [members], int64


class Grown(NamedTuple):
    """One tree's nodes, level by level and from left to right. Split number `j` has the children `2j + 1, 2j + 2`."""

    where: Tensor  # [nodes, 5] as in `SplitInfo`, without the cut; a leaf's feature is -1
    sets: Tensor  # bool: for each split on a categorical feature in turn, whether each category goes left
    weight: Tensor  # [nodes], float64
    value: Tensor  # [nodes, outputs], float64: the classes' shares, or the mean target
    node_of_row: Tensor  # [rows], int64: the leaf of each row that has weight, and 0 for the others
