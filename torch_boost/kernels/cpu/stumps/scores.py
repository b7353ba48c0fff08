"""The scores of many of a stump's cuts at a time, and the best set of categories. Lower is better.

`left` [classes, cuts] holds the fixed-point sums of the present rows left of each cut. `missing_left` is 0 or 1, and
multiplies the missing rows' sums, so that the loops over cuts have no branch on it.
"""

from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.impurity import ENTROPY, ERROR, EXPONENTIAL, GINI, class_term, two_class_score
from torch_boost.kernels.cpu.ordering import sort_by
from torch_boost.kernels.cpu.runtime.instructions import reinterpret
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.interface import FRACTION_STEPS

ROUNDING = 2.0**-44  # of a node's weight: more than the error of a lower bound, far less than the tolerance


class NodeTotals(NamedTuple):
    """What scoring a cut needs, beside the sums on its left."""

    criterion: int
    min_fraction: float  # of the weight, on each side
    total: np.ndarray  # [classes], int64
    scale: np.ndarray  # [classes]: the weight of 1 in fixed point
    missing: np.ndarray  # [classes], int64


class SetBuffers(NamedTuple):
    """A thread's working space for `first_set`."""

    left: np.ndarray  # [classes, sets]
    scores: np.ndarray  # [sets]
    ranked: np.ndarray  # [categories]


@inline
def weigh(sums: np.ndarray, scale: np.ndarray) -> float:
    """Return the weight of fixed-point `sums` [classes]."""
    weight = 0.0
    for k in range(len(sums)):
        weight += sums[k] * scale[k]
    return weight


@inline
def any_weight(sums: np.ndarray) -> bool:
    """Say whether any class has weight."""
    has_weight = False
    for k in range(len(sums)):
        has_weight |= sums[k] > 0
    return has_weight


@inline
def count_missing_sides(node: NodeTotals) -> int:
    """Return how many values of `missing_left` are worth trying."""
    return 2 if any_weight(node.missing) else 1


@kernel
def min_score(scores: np.ndarray) -> float:
    """Return the minimum of `scores`. Floats from 0 up order like their bits, and an integer minimum vectorizes."""
    bits = reinterpret(np.float64(np.inf))
    for index in range(len(scores)):
        bits = min(bits, reinterpret(scores[index]))
    return reinterpret(bits)


@inline
def impurity(criterion: int, sums: np.ndarray, scale: np.ndarray) -> float:
    """Return the score of one side with these fixed-point `sums` [classes]."""
    if len(sums) == 2 and criterion != ENTROPY:
        return two_class_score(criterion, sums[0] * scale[0], sums[1] * scale[1], 0.0, 0.0)

    side = weigh(sums, scale)
    if criterion == ERROR:
        majority = 0.0
        for k in range(len(sums)):
            majority = max(majority, sums[k] * scale[k])
        return side - majority

    score = 0.0
    for k in range(len(sums)):
        score += class_term(criterion, sums[k] * scale[k], side)
    return score


@kernel
def score_cuts(node: NodeTotals, left: np.ndarray, missing_left: int, out: np.ndarray) -> None:
    """Score the first `len(out)` cuts of `left`."""
    if has_vector_form(node):
        score_two_classes(node, left[0], left[1], missing_left, out)
        return
    for cut in range(len(out)):
        out[cut] = _score_cut(node, left, cut, missing_left)


@inline
def has_vector_form(node: NodeTotals) -> bool:
    """Say whether `score_two_classes` applies."""
    return len(node.total) == 2 and node.criterion != ENTROPY


@kernel
def score_two_classes(
    node: NodeTotals, sums0: np.ndarray, sums1: np.ndarray, missing_left: int, out: np.ndarray
) -> None:
    """Score `len(out)` cuts. Each criterion gets its own copy of the loop, which the compiler then vectorizes."""
    if node.criterion == ERROR:
        _two_class_loop(ERROR, node, sums0, sums1, missing_left, out)
    elif node.criterion == GINI:
        _two_class_loop(GINI, node, sums0, sums1, missing_left, out)
    else:
        _two_class_loop(EXPONENTIAL, node, sums0, sums1, missing_left, out)


@inline
def _two_class_loop(
    criterion: int, node: NodeTotals, sums0: np.ndarray, sums1: np.ndarray, missing_left: int, out: np.ndarray
) -> None:
    # Read before the loop, since the compiler cannot tell that writing to `out` leaves them as they are.
    missing0 = missing_left * node.missing[0]
    missing1 = missing_left * node.missing[1]
    total0 = node.total[0]
    total1 = node.total[1]
    scale0 = node.scale[0]
    scale1 = node.scale[1]

    for cut in range(len(out)):
        left0 = sums0[cut] + missing0
        left1 = sums1[cut] + missing1
        right0 = total0 - left0
        right1 = total1 - left1
        out[cut] = two_class_score(criterion, left0 * scale0, left1 * scale1, right0 * scale0, right1 * scale1)


@inline
def _score_cut(node: NodeTotals, left: np.ndarray, cut: int, missing_left: int) -> float:
    """Return the score of one cut, for any criterion and number of classes."""
    left_side = right_side = 0.0
    left_majority = right_majority = 0.0
    for k in range(len(node.total)):
        left_sum = left[k, cut] + missing_left * node.missing[k]
        on_left = left_sum * node.scale[k]
        on_right = (node.total[k] - left_sum) * node.scale[k]
        left_side += on_left
        right_side += on_right
        left_majority = max(left_majority, on_left)
        right_majority = max(right_majority, on_right)
    if node.criterion == ERROR:
        return (left_side - left_majority) + (right_side - right_majority)

    score = 0.0
    for k in range(len(node.total)):
        left_sum = left[k, cut] + missing_left * node.missing[k]
        score += class_term(node.criterion, left_sum * node.scale[k], left_side)
        score += class_term(node.criterion, (node.total[k] - left_sum) * node.scale[k], right_side)
    return score


@kernel
def drop_light_sides(node: NodeTotals, left: np.ndarray, missing_left: int, scores: np.ndarray) -> None:
    """Give infinity to the cuts that leave a side less than `min_fraction` of the weight."""
    if node.min_fraction == 0.0:
        return
    weight = weigh(node.total, node.scale)
    for cut in range(len(scores)):
        left_side = 0.0
        for k in range(len(node.total)):
            left_side += (left[k, cut] + missing_left * node.missing[k]) * node.scale[k]
        if min(left_side, weight - left_side) < node.min_fraction * weight:
            scores[cut] = np.inf


@kernel
def first_set(node: NodeTotals, sums: np.ndarray, buffers: SetBuffers, tie_threshold: float) -> tuple[float, int]:
    """Try sets of the categories in `sums` [classes, categories] until one scores `tie_threshold` or less.

    Return the best score seen, and the size of that first set, or 0. The set then leads `buffers.ranked`, and its
    sums are column `size - 1` of `buffers.left`.
    """
    left, scores, ranked = buffers
    n_classes = len(sums)
    first_class = 1 if n_classes == 2 else 0  # two classes rank the categories in opposite orders, so one will do
    best_score = np.inf
    for ranking_class in range(first_class, n_classes):
        n_ranked = _rank_categories(sums, node.scale, ranking_class, scores, ranked)
        for k in range(n_classes):
            left_sum = 0
            for index in range(n_ranked):
                left_sum += sums[k, ranked[index]]
                left[k, index] = left_sum

        n_sets = max(n_ranked - 1, 0)
        score_cuts(node, left, 0, scores[:n_sets])
        drop_light_sides(node, left, 0, scores[:n_sets])
        for index in range(n_sets):
            best_score = min(best_score, scores[index])
            if best_score <= tie_threshold:
                return best_score, index + 1
    return best_score, 0


@inline
def _rank_categories(
    sums: np.ndarray, scale: np.ndarray, ranking_class: int, keys: np.ndarray, ranked: np.ndarray
) -> int:
    """List the categories that have weight in `ranked`, by one class's fraction of it. Return their number."""
    n_classes, n_categories = sums.shape
    n_ranked = 0
    for category in range(n_categories):
        weight = 0.0
        for k in range(n_classes):
            weight += sums[k, category] * scale[k]
        if weight > 0.0:
            fraction = sums[ranking_class, category] * scale[ranking_class] / weight
            keys[category] = fraction if n_classes == 2 else np.rint(fraction * FRACTION_STEPS)
            ranked[n_ranked] = category
            n_ranked += 1
    sort_by(ranked[:n_ranked], keys)
    return n_ranked
