"""The split criteria: the scores of many cuts at a time, their floors inside a bin, and the best set of categories."""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import reinterpret, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.interface import SHARE_STEPS, Criterion

ERROR = int(Criterion.ERROR)
GINI = int(Criterion.GINI)
ENTROPY = int(Criterion.ENTROPY)
EXPONENTIAL = int(Criterion.EXPONENTIAL)
ROUNDING = 2.0**-44  # of a node's weight: more than the error of a floor, far less than the tolerance
_TINY = 1e-100  # keeps an empty side from dividing by zero


class NodeTotals(NamedTuple):
    """What scoring a cut needs, beside the sums on its left."""

    criterion: int
    least_share: float
    total: np.ndarray  # [classes], int64
    scale: np.ndarray  # [classes]: the weight of 1 in fixed point
    missing: np.ndarray  # [classes], int64


@inline
def weigh(sums: np.ndarray, scale: np.ndarray) -> float:
    """Return the weight of fixed-point `sums` [classes]."""
    weight = 0.0
    for k in range(len(sums)):
        weight += sums[k] * scale[k]
    return weight


@inline
def class_term(criterion: int, weight: float, side: float) -> float:
    """Return one class's part of a side's Gini impurity or entropy."""
    if criterion == GINI:
        return weight * (side - weight) / (side + _TINY)
    return weight * math.log(side / weight) if weight > 0.0 else 0.0


@inline
def impurity(criterion: int, sums: np.ndarray, scale: np.ndarray) -> float:
    """Return the score of one side with these fixed-point `sums` [classes]."""
    if len(sums) == 2 and criterion != ENTROPY:
        return two_class_score(criterion, sums[0] * scale[0], sums[1] * scale[1], 0.0, 0.0)
    side = weigh(sums, scale)
    most = 0.0
    score = 0.0
    for k in range(len(sums)):
        most = max(most, sums[k] * scale[k])
        score += class_term(criterion, sums[k] * scale[k], side) if criterion != ERROR else 0.0
    return side - most if criterion == ERROR else score


@inline
def two_class_score(criterion: int, left0: float, left1: float, right0: float, right1: float) -> float:
    if criterion == ERROR:
        return smaller(left0, left1) + smaller(right0, right1)
    if criterion == GINI:
        left = left0 + left1 + _TINY
        right = right0 + right1 + _TINY
        return 2.0 * (left0 * left1 * right + right0 * right1 * left) / (left * right)
    return 2.0 * (math.sqrt(left0 * left1) + math.sqrt(right0 * right1))


@inline
def _two_class_loop(criterion: int, node: NodeTotals, left: tuple, shift: int, out: np.ndarray) -> None:
    sum0, sum1 = left
    shift0 = shift * node.missing[0]
    shift1 = shift * node.missing[1]
    total0 = node.total[0]
    total1 = node.total[1]
    scale0 = node.scale[0]
    scale1 = node.scale[1]
    for cut in range(len(out)):
        left0 = sum0[cut] + shift0
        left1 = sum1[cut] + shift1
        out[cut] = two_class_score(
            criterion, left0 * scale0, left1 * scale1, (total0 - left0) * scale0, (total1 - left1) * scale1
        )


@inline
def has_vector_form(node: NodeTotals) -> bool:
    """Say whether `score_two_classes` applies."""
    return len(node.total) == 2 and node.criterion != ENTROPY


@kernel
def score_two_classes(
    node: NodeTotals, left0: np.ndarray, left1: np.ndarray, missing_left: int, out: np.ndarray
) -> None:
    """Score `len(out)` cuts, in a loop that the compiler vectorizes for each criterion."""
    if node.criterion == ERROR:
        _two_class_loop(ERROR, node, (left0, left1), missing_left, out)
    elif node.criterion == GINI:
        _two_class_loop(GINI, node, (left0, left1), missing_left, out)
    else:
        _two_class_loop(EXPONENTIAL, node, (left0, left1), missing_left, out)


@kernel
def score_cuts(node: NodeTotals, left: np.ndarray, missing_left: int, out: np.ndarray) -> None:
    """Score the first `len(out)` cuts of `left` [classes, cuts], the present sums left of each."""
    if has_vector_form(node):
        score_two_classes(node, left[0], left[1], missing_left, out)
        return
    for cut in range(len(out)):
        left_side = right_side = left_most = right_most = score = 0.0
        for k in range(len(node.total)):
            left_sum = left[k, cut] + missing_left * node.missing[k]
            on_left = left_sum * node.scale[k]
            on_right = (node.total[k] - left_sum) * node.scale[k]
            left_side = left_side + on_left
            right_side = right_side + on_right
            left_most = max(left_most, on_left)
            right_most = max(right_most, on_right)
        if node.criterion == ERROR:
            score = (left_side - left_most) + (right_side - right_most)
        else:
            for k in range(len(node.total)):
                left_sum = left[k, cut] + missing_left * node.missing[k]
                score += class_term(node.criterion, left_sum * node.scale[k], left_side)
                score += class_term(node.criterion, (node.total[k] - left_sum) * node.scale[k], right_side)
        out[cut] = score


@kernel
def drop_light_sides(node: NodeTotals, left: np.ndarray, missing_left: int, scores: np.ndarray) -> None:
    """Give infinity to the cuts that leave a side less than its least share."""
    if node.least_share == 0.0:
        return
    whole = weigh(node.total, node.scale)
    for cut in range(len(scores)):
        side = 0.0
        for k in range(len(node.total)):
            side += (left[k, cut] + missing_left * node.missing[k]) * node.scale[k]
        if min(side, whole - side) < node.least_share * whole:
            scores[cut] = np.inf


@inline
def class_floor(criterion: int, own: tuple[float, float, float], every: tuple[float, float, float]) -> float:
    """Return the least that one class adds to a score, given its weight and all classes': before, after and in all.

    A class's term is concave in its own weight and that of the other classes, so it is least at a corner of
    the box that the bin spans in those two.
    """
    (low, high, total) = own
    (before, after, whole) = every
    lowest = np.inf
    for corner in range(4):
        left = high if corner & 1 else low
        side = left + (after - high if corner & 2 else before - low)
        on_right = class_term(criterion, total - left, max(whole - side, total - left))
        lowest = min(lowest, class_term(criterion, left, max(side, left)) + on_right)
    return lowest


@kernel
def class_by_class_floor(node: NodeTotals, left: np.ndarray, bin: int, missing_left: int) -> float:
    """Return a lower bound on the scores between cuts `bin` and `bin + 1`, for any number of classes."""
    whole = before = after = left_most = right_most = 0.0
    for k in range(len(node.total)):
        shift = missing_left * node.missing[k]
        low = (left[k, bin] + shift) * node.scale[k]
        high = (left[k, bin + 1] + shift) * node.scale[k]
        total = node.total[k] * node.scale[k]
        whole = whole + total
        before = before + low
        after = after + high
        left_most = max(left_most, high)
        right_most = max(right_most, total - low)
    if node.criterion == ERROR:
        return whole - left_most - right_most
    floor = 0.0
    for k in range(len(node.total)):
        shift = missing_left * node.missing[k]
        low = (left[k, bin] + shift) * node.scale[k]
        high = (left[k, bin + 1] + shift) * node.scale[k]
        floor += class_floor(node.criterion, (low, high, node.total[k] * node.scale[k]), (before, after, whole))
    return floor


@inline
def any_weight(sums: np.ndarray) -> bool:
    """Say whether any class has weight."""
    found = False
    for k in range(len(sums)):
        found |= sums[k] > 0
    return found


@kernel
def least(scores: np.ndarray) -> float:
    """Return the least of `scores`. Floats from 0 up order like their bits, and an integer minimum vectorizes."""
    lowest = reinterpret(np.float64(np.inf))
    for place in range(len(scores)):
        lowest = min(lowest, reinterpret(scores[place]))
    return reinterpret(lowest)


@kernel
def bound_bins(
    node: NodeTotals, left: np.ndarray, divisible: np.ndarray, scores: np.ndarray, floor: np.ndarray
) -> float:
    """Write the `floor` of each bin, given their edges `left` [classes, bins + 1]. Return the best edge's score."""
    n_bins = len(floor)
    edges = scores[0, : n_bins + 1]
    first_corner = scores[1, :n_bins]
    second_corner = scores[2, :n_bins]
    any_divisible = False
    for bin in range(n_bins):
        if divisible[bin]:
            any_divisible = True
            break
    reached = np.inf
    for missing_left in range(2 if any_weight(node.missing) else 1):
        score_cuts(node, left, missing_left, edges)
        if any_divisible and has_vector_form(node):
            # A cut's class weights lie in the box between the bin's edges, and a concave score is least at a corner.
            score_two_classes(node, left[0], left[1, 1:], missing_left, first_corner)
            score_two_classes(node, left[0, 1:], left[1], missing_left, second_corner)
        else:
            for bin in range(n_bins):
                inside = class_by_class_floor(node, left, bin, missing_left) if divisible[bin] else np.inf
                first_corner[bin] = second_corner[bin] = max(inside, 0.0)
        for bin in range(n_bins):
            inside = smaller(smaller(first_corner[bin], second_corner[bin]), edges[bin])
            earlier = floor[bin]
            inside = smaller(edges[bin + 1], inside if divisible[bin] else np.inf)
            floor[bin] = smaller(earlier, inside) if missing_left else inside
        drop_light_sides(node, left, missing_left, edges)
        reached = min(reached, least(edges))
    return reached


@inline
def _after(keys: np.ndarray, first: int, second: int) -> bool:
    return keys[first] > keys[second] or (keys[first] == keys[second] and first > second)


@inline
def sort_by(ranked: np.ndarray, keys: np.ndarray) -> None:
    """Order `ranked` by their `keys`, and equals by their number. Shell sort needs no memory."""
    gap = len(ranked)
    while gap > 1:
        gap = max(1, gap * 4 // 9)
        for end in range(gap, len(ranked)):
            item = ranked[end]
            place = end
            while place >= gap and _after(keys, ranked[place - gap], item):
                ranked[place] = ranked[place - gap]
                place -= gap
            ranked[place] = item


@kernel
def first_set(node: NodeTotals, sums: np.ndarray, space: tuple, enough: float) -> tuple[float, int]:
    """Try sets of the categories in `sums` [classes, categories] until one scores `enough` or less.

    Return the lowest score seen, and the size of that first set, or 0. The set then leads `ranked`, and its
    sums are column `size - 1` of `left`.
    """
    left, scores, ranked = space
    n_classes, n_categories = sums.shape
    lowest = np.inf
    for by_class in range(1 if n_classes == 2 else 0, n_classes):
        count = 0
        for category in range(n_categories):
            weight = 0.0
            for k in range(n_classes):
                weight += sums[k, category] * node.scale[k]
            if weight > 0.0:
                share = sums[by_class, category] * node.scale[by_class] / weight
                scores[category] = share if n_classes == 2 else np.rint(share * SHARE_STEPS)
                ranked[count] = category
                count += 1
        sort_by(ranked[:count], scores)
        for k in range(n_classes):
            left_sum = 0
            for place in range(count):
                left_sum += sums[k, ranked[place]]
                left[k, place] = left_sum
        score_cuts(node, left, 0, scores[: max(count - 1, 0)])
        drop_light_sides(node, left, 0, scores[: max(count - 1, 0)])
        for place in range(count - 1):
            lowest = min(lowest, scores[place])
            if lowest <= enough:
                return lowest, place + 1
    return lowest, 0
