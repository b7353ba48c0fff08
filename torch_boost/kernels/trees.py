"""What `Backend.grower` is asked, and the conventions that make every back end grow the same tree.

Each row carries a few non-negative fixed-point *lanes*, and a criterion reads their sums: the class weights, or the
positive and negative part of a gradient together with a weight. A node's scale is fine enough for its own rows, so a
light node is split as exactly as the root. Splits and their ties follow `kernels.interface`, without the constant.

A node draws its features by a Fisher-Yates shuffle, whose step `j` takes `hashed(key, 2 + j)`; its children's keys
are `hashed(key, 0)` and `hashed(key, 1)`. If no drawn feature can split it, it draws as many again. Of features
that tie, the one drawn first wins. A tree that uses all its features does not shuffle them.

Categories with too few rows in a node are pooled with its missing values. The groups are ordered by their mean, and
every prefix is a candidate, whose gain pays `Sample.group_cost`. Beyond two classes, each class's fraction gives one
order. Back ends may order a category differently if it weighs less than its node's rounding error.

A Newton node's value `w` minimises its score, `2 G w + (H + l2) w^2 + 2 l1 |w|`, within the range that its ancestors
allow. That minimum is concave in `G` and `H`, so the bounds hold under every constraint. A split on a monotone
feature must put its sides' values in order, and their ranges then meet halfway between the two. All the splits on the
way to a leaf use features of one group of `interactions`; a feature that is drawn but may not be used cannot split.

On the CPU, and in any binned tree, a Newton row has four lanes, which pack into two words. With `b` the bits of the
node's count, at most `MAX_COUNT_BITS`, any `2**b - 1` of its rows have gradients that sum within `63 - b` bits, and
weights within `63 - b - SIZE_BITS`. Both units are powers of two. Children inherit that scale, unless they are *light*.

With a limit on the leaves, the leaf whose split gains most is split next; of those that tie, the one made first.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from torch_boost.kernels.criterion import Criterion

NODE_TOTAL = 2.0**60  # what a node's weights add up to in fixed point
MIN_WEIGHT = 2.0**-900  # relative to a largest weight of 1, so that a node's scale is still a float64
MEAN_STEPS = 2.0**32  # categories' mean gradients are rounded to this many steps of the node's mean size, so ties tie
GAIN_TIE = 1e-9  # the relative difference within which two leaves' gains tie

# The lanes of a Newton row, and what its scale is chosen by
GRADIENT = 0
SIZE = 1  # the gradient's absolute value, shifted right
WEIGHT = 2
COUNT = 3
N_LANES = 4
MAX_COUNT_BITS = 16
SIZE_BITS = 8  # of the largest row. A size only bounds, so it can be coarse
HEADROOM = 1 + 2.0**-10  # for the rows' rounding
MIN_SIZE = 1e-289  # of a node's gradients, whose factor would overflow below it
LIGHT = 2.0**-8  # of the mean lane for which a scale was chosen
MANTISSA = 2**52 - 1
TINY = 1e-100  # keeps a side without weight from dividing by zero


class TreeParams(NamedTuple):
    """What all the trees of a batch share."""

    criterion: Criterion
    n_classes: int  # 0 for SQUARED_ERROR and NEWTON
    max_depth: int
    max_leaves: int  # 0 for no limit
    n_drawn: int  # features for each split
    min_weight_fraction: float = 0.0  # the fraction of the root's weight that each leaf must have
    min_weight: float = 0.0  # in each leaf
    l2: float = 0.0  # NEWTON only, as is `min_gain`
    min_gain: float = 0.0
    category_smoothing: float = 0.0  # rows at the node's mean that are added to a category, to order it
    min_category_count: int = 1
    l1: float = 0.0  # NEWTON only, as are the next two
    monotone: tuple[int, ...] = ()  # for each feature -1, 0 or 1; or nothing
    interactions: tuple[tuple[int, ...], ...] = ()  # groups of distinct features, which together have all; or none
    routes_absent: bool = False  # whether absent rows need their leaves too. Only a `CodedTable` can give those

    @property
    def clips_steps(self) -> bool:
        """Whether a node's value may differ from `-G / (H + l2)`."""
        return self.l1 > 0 or any(self.monotone)


class Sample(NamedTuple):
    """What each tree is grown on. A row with the count 0 is absent, and any other has a positive weight."""

    y: Tensor  # [members, rows]: int16 classes, float64 targets or, for NEWTON, float64 gradients times the weights
    weights: Tensor  # [members, rows], float64; for NEWTON, times the second derivatives
    counts: Tensor  # [members, rows], int32: how many rows this one stands for
    features: Tensor  # [members, features that it may use], int64, ascending
    keys: Tensor  # [members], int64: the roots' keys
    min_split: Tensor  # [members], int64: the count that a node needs to be split
    min_leaf: Tensor  # [members], int64
    group_cost: Tensor  # [members], float64, for NEWTON: taken off a set's gain for each group of categories but one


class TreeArrays(NamedTuple):
    """One tree's nodes, level by level and from left to right. Split number `j` has the children `2j + 1, 2j + 2`."""

    where: Tensor  # [nodes, 5] as in `SplitInfo`, without the cut; a leaf's feature is -1
    set_sizes: Tensor  # [nodes], int64
    sets: Tensor  # int32: for each node in turn, the categories that go the other way than missing values, ascending
    weight: Tensor  # [nodes], float64
    value: Tensor  # [nodes, outputs], float64: the classes' fractions, the mean target, or the Newton step
    node_of_row: Tensor  # [rows], int32: the leaf of each row that is present, and any node for the others


# Grows a tree for each member of a `Sample`. Between two calls, the caller may change all but the sample's features in
# place, as long as no count rises above its first value and no `min_leaf` falls below. A call may overwrite the last
# one's `node_of_row`.
Grower = Callable[[], list[TreeArrays]]
