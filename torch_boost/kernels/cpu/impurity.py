"""The class criteria's formulas, which stumps and trees share. Lower is better."""

import math

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import inline
from torch_boost.kernels.criterion import Criterion
from torch_boost.kernels.trees import TINY

ERROR = int(Criterion.ERROR)
GINI = int(Criterion.GINI)
ENTROPY = int(Criterion.ENTROPY)
EXPONENTIAL = int(Criterion.EXPONENTIAL)


@inline
def two_class_score(criterion: int, left0: float, left1: float, right0: float, right1: float) -> float:
    """Return a split's score, given each side's weight of each class. The criterion must not be entropy."""
    if criterion == ERROR:
        return smaller(left0, left1) + smaller(right0, right1)
    if criterion == GINI:
        left = left0 + left1 + TINY
        right = right0 + right1 + TINY
        return 2.0 * (left0 * left1 * right + right0 * right1 * left) / (left * right)
    return 2.0 * (math.sqrt(left0 * left1) + math.sqrt(right0 * right1))


@inline
def class_term(criterion: int, weight: float, side: float) -> float:
    """Return one class's part of a side's Gini impurity or entropy, given its weight there and the whole side's."""
    if criterion == GINI:
        return weight * (side - weight) / (side + TINY)
    return weight * math.log(side / weight) if weight > 0.0 else 0.0


@inline
def class_lower_bound(
    criterion: int, one_class: tuple[float, float, float], all_classes: tuple[float, float, float]
) -> float:
    """Return a lower bound on what one class adds to the score of any cut in a bin.

    Each tuple has the weight left of the bin's start, the weight left of its end, and the total. A class's term is
    concave in its own weight and that of the other classes, so its minimum is at a corner of the box that the bin
    spans in those two.
    """
    class_start, class_end, class_total = one_class
    all_start, all_end, all_total = all_classes
    bound = np.inf
    for corner in range(4):
        class_left = class_end if corner & 1 else class_start
        others_left = all_end - class_end if corner & 2 else all_start - class_start
        class_right = class_total - class_left
        left_side = class_left + others_left
        right_term = class_term(criterion, class_right, max(all_total - left_side, class_right))
        left_term = class_term(criterion, class_left, max(left_side, class_left))
        bound = min(bound, left_term + right_term)
    return bound
