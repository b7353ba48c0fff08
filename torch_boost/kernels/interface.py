"""What every back end offers, and the conventions that make them agree.

A search looks at a batch of *members* over the same rows. Each row has, per member, a fixed-point weight and a
*label*, the number of its class. The search finds each member's best stump.

Among the candidates within `tolerance` of the best score, the first wins: the constant stump, then the lowest
feature, then the lowest threshold, then missing values on the right.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.kernels.criterion import Criterion
from torch_boost.kernels.trees import Grower, Sample, TreeParams

Array = Any  # a tensor or, where the back end's `xp` is NumPy, an array
# For a table whose columns lie on several ranks. Given each member's lowest score here, and the slack within which
# scores tie, it returns the lowest of all ranks where the split is this rank's to pick, and minus infinity elsewhere.
AllreduceBest = Callable[[Tensor, Tensor], Tensor]

FEATURE, CUT, LOW_ROW, HIGH_ROW, MISSING_LEFT = range(5)  # the columns of `SplitInfo.where`
MIN_FIXED_SUM = 2.0**58  # a member's fixed-point weights add up to at least this
FRACTION_STEPS = 2.0**40  # beyond two classes, categories are ordered by a class's fraction, rounded to this many steps


class Problem(NamedTuple):
    """What stays the same from one search to the next."""

    criterion: Criterion
    n_classes: int
    min_weight_fraction: float = 0.0  # the fraction of the weight that each side of a split must have
    allowed: Tensor | None = None  # [members, features], bool: those that a member may split on; by default all
    allreduce_best: AllreduceBest | None = None  # then a member whose split is another rank's gets none here


class SplitInfo(NamedTuple):
    """The best split of each member.

    Along the last axis of `where` are:

    - `FEATURE`, or -1 for no split, which sends every row right;
    - `CUT`, how many entries of the sorted column go left;
    - `LOW_ROW` and `HIGH_ROW`, the weighted rows on either side of the threshold, or -1 where there is none;
    - `MISSING_LEFT`, 0 or 1.
    """

    where: Array  # [members, 5], int64
    left_categories: Array  # [members, categories of the feature that has most], bool
    class_weights: Array  # [members, 2 sides, classes], float64 fractions of its weight; 0 only if no row is there


class BoostedWeights(Protocol):
    """The row weights of a batch of boosted members."""

    xp: ModuleType  # torch, or NumPy where a round is so short that torch's cost per call would show

    def best_splits(self) -> SplitInfo:
        """Search under the current weights."""

    def scale(self, log_factors: Array, running: Array) -> None:
        """Multiply the weights by `exp(log_factors)` [members, side of the last splits, class].

        Members that are not `running` [members] have zeros there, and their later splits are not looked at.
        """

    def log_weights(self) -> Tensor:
        """Return the weights' logarithms [members, rows], up to a constant per member."""


class Backend(Protocol):
    """A table, indexed for searching on one device."""

    name: str

    @property
    def columns(self) -> SortedColumns | SparseColumns:
        """The one sort that all searches share."""

    def search(self, problem: Problem, weights: Tensor, labels: Tensor) -> SplitInfo:
        """Search once, under fixed-point `weights` [members, rows] from `quantise`. The result holds tensors."""

    def boost(self, problem: Problem, log_weights: Tensor, labels: Tensor) -> BoostedWeights:
        """Start from `log_weights` [members, rows]."""

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        """Return a function that grows a tree for each member."""


def feature_mask(features: Tensor, n_features: int) -> Tensor | None:
    """Return `Problem.allowed` for the lists in `features` [members, features that it may use]."""
    if features.shape[1] == n_features:
        return None
    return features.new_zeros((len(features), n_features), dtype=torch.bool).scatter_(1, features, True)


def tolerance(n_rows: int) -> float:
    """Return the fraction of a node's weight below which a difference is rounding error.

    Each row may be off by one in fixed point; the first term covers the floating-point arithmetic of many rounds.
    """
    return 2.0**-40 + n_rows / MIN_FIXED_SUM


def min_side_fraction(problem: Problem, n_rows: int) -> float:
    """Return the problem's minimum fraction, lowered so that rounding does not reject a side that just meets it."""
    return max(0.0, problem.min_weight_fraction - tolerance(n_rows))


def quantise(weights: Tensor, alive: Tensor | None = None) -> Tensor:
    """Return `weights` [members, rows] in int64 fixed point, whose sums are exact in any order.

    The scale is a power of two, so whole-number weights keep their ratios exactly. A row that is `alive`, by
    default one of positive weight, gets at least 1.
    """
    if alive is None:
        alive = weights > 0
    power = torch.frexp(weights.amax(1, keepdim=True)).exponent.long()
    half = power // 2  # in two steps, since 2**-power itself may not be a float64
    weights = weights * _power_of_two(-half) * _power_of_two(half - power + 1)  # the largest is in [1, 2)

    # Fewer than 2**31 rows of at most 2**31 each cannot overflow. The bound exceeds the true total by less than
    # rows / 2**30 <= 2, and that total is at least 1. So the results add up to more than 2**61 / 6 > MIN_FIXED_SUM,
    # and to less than 2**61 + rows.
    bound = (weights * 2.0**30).ceil().long().sum(1, keepdim=True)
    scale = _power_of_two(61 + 30 - torch.frexp(bound.double()).exponent.long())
    return torch.maximum((weights * scale).round().long(), alive)


def quantise_logs(log_weights: Tensor) -> Tensor:
    """Return `quantise(exp(log_weights))`, where only minus infinity is a weight of zero."""
    weights = (log_weights - log_weights.amax(1, keepdim=True)).exp()
    return quantise(weights, alive=log_weights > -torch.inf)


def _power_of_two(exponent: Tensor) -> Tensor:
    return ((exponent + 1023) << 52).view(torch.float64)  # exact on every device, unlike pow
