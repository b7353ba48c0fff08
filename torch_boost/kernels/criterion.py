"""The split criteria, which stumps and trees share."""

from enum import IntEnum


class Criterion(IntEnum):
    """What a split minimises, summed over its two sides. Each is concave in a side's sums."""

    ERROR = 0  # the weight outside the majority class
    GINI = 1
    ENTROPY = 2
    EXPONENTIAL = 3  # 2 * sqrt(w0 * w1), the loss that confidence-rated votes leave; two classes only
    SQUARED_ERROR = 4  # of a tree's targets around their side's mean
    NEWTON = 5  # -G^2 / (H + l2), of a tree's gradients and second derivatives
