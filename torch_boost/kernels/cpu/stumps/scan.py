"""Scoring every cut of the bins that could still win or tie, and picking each member's split among them."""

from typing import NamedTuple

import numpy as np

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.index.bins import column_of, is_sparse
from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.bounds import bound_rare, count_fewest, count_listed, is_rare
from torch_boost.kernels.cpu.stumps.scores import (
    ROUNDING,
    NodeTotals,
    any_weight,
    drop_light_sides,
    first_set,
    least,
    score_cuts,
    weigh,
)
from torch_boost.kernels.cpu.stumps.state import BEFORE, MISSING, SearchState, SplitArrays
from torch_boost.kernels.cpu.stumps.weights import to_fixed
from torch_boost.kernels.interface import CUT, FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT


class Column(NamedTuple):
    """One feature, as one member sees it."""

    order: np.ndarray  # [rows]
    start: np.ndarray  # [bins + 1]
    divisible: np.ndarray  # [bins]
    floor: np.ndarray  # [bins]
    sums: np.ndarray  # [classes, bins of all features]
    first_bin: int
    level: np.ndarray  # [rows]
    labels: np.ndarray  # [rows]
    zeros: int  # the place in `order` that stands for a sparse column's zeros, if they have weight; or -1


@kernel
def first_cut(node: NodeTotals, column: Column, space: tuple, cutoff: float, enough: float) -> tuple[float, int, int]:
    """Try the cuts that score `cutoff` or less, in order, until one scores `enough` or less.

    Return the lowest score seen, that first cut or 0, and whether it sends missing values left. The present
    sums on its left are then in `before`.
    """
    left, scores, before = space
    n_classes = len(before)
    n_placements = 2 if any_weight(node.missing) else 1
    for k in range(n_classes):
        before[k] = 0
    lowest = np.inf
    summed = 0
    for bin in range(len(column.floor)):
        if column.floor[bin] > cutoff:
            continue
        for k in range(n_classes):
            passed = column.sums[k, column.first_bin + summed : column.first_bin + bin]
            fixed = before[k]
            for place in range(len(passed)):
                fixed += passed[place]
            before[k] = fixed
        summed = bin + 1
        end = column.start[bin + 1]
        n_cuts = end - column.start[bin] if column.divisible[bin] else 1
        if column.divisible[bin]:
            _gather(column, column.order[end - n_cuts : end], left, before)
        else:
            for k in range(n_classes):
                before[k] += column.sums[k, column.first_bin + bin]
                left[k, 0] = before[k]
        floor = np.inf
        for missing_left in range(n_placements):
            score_cuts(node, left, missing_left, scores[missing_left, :n_cuts])
            drop_light_sides(node, left, missing_left, scores[missing_left, :n_cuts])
            floor = min(floor, least(scores[missing_left, :n_cuts]))
        column.floor[bin] = floor  # so that picking the split need not scan this bin again
        for place in range(n_cuts if floor <= cutoff else 0):
            for missing_left in range(n_placements):
                score = scores[missing_left, place]
                cut = end - n_cuts + place + 1
                if score > cutoff or score >= lowest or column.order[cut - 1] < 0:
                    continue
                if _parts_rows(node, left, place, missing_left):
                    lowest = score
                    if score <= enough:
                        for k in range(n_classes):
                            before[k] = left[k, place]
                        return lowest, cut, missing_left
    return lowest, 0, 0


@kernel
def _gather(column: Column, order: np.ndarray, left: np.ndarray, before: np.ndarray) -> None:
    """Write the sums left of the cut after each row of `order`, and advance `before` past them."""
    level = column.level
    labels = column.labels
    for place in range(len(order)):
        prefetch(level, order[place] & ROW_BITS)
        prefetch(labels, order[place] & ROW_BITS)
    if len(before) == 2:
        left0 = left[0]
        left1 = left[1]
        sum0 = before[0]
        sum1 = before[1]
        for place in range(len(order)):
            row = np.uint64(order[place] & ROW_BITS)
            own = labels[row]
            fixed = to_fixed(level[row])
            left0[place] = sum0 = sum0 + (fixed & -np.int64(own == 0))
            left1[place] = sum1 = sum1 + (fixed & -np.int64(own == 1))
        before[0] = sum0
        before[1] = sum1
        return
    for place in range(len(order)):
        row = np.uint64(order[place] & ROW_BITS)
        before[labels[row]] += to_fixed(level[row])
        for k in range(len(before)):
            left[k, place] = before[k]


@inline
def _parts_rows(node: NodeTotals, left: np.ndarray, place: int, missing_left: int) -> bool:
    """Say whether a cut has present weight on its left, and any weight on its right."""
    on_left = on_right = False
    for k in range(len(node.total)):
        on_left |= left[k, place] > 0
        on_right |= left[k, place] + missing_left * node.missing[k] < node.total[k]
    return on_left and on_right


@kernel
def nearest_row(column: Column, place: int, step: int) -> int:
    """Return the first row with weight, walking through the present rows from `place`; or -1."""
    while 0 <= place < column.start[len(column.start) - 1]:
        row = column.order[place] & ROW_BITS
        if place == column.zeros or column.level[row] > -np.inf:
            return row
        place += step
    return -1


@kernel
def scan_features(state: SearchState, member: int, first: int, last: int, thread: int) -> None:
    """Write the best score of each of some features, or infinity if it cannot win or tie."""
    sums = state.sums
    floors = sums.lowest_floor[member]
    allowed = sums.allowed[member]
    lowest = sums.lowest[member]
    cutoff = sums.cutoff[member]
    slack = (sums.tolerance + ROUNDING) * weigh(sums.total[member], state.weights.scale[member])
    fewest = count_fewest(state, member, cutoff, thread)
    for feature in range(np.uint64(first), np.uint64(last)):
        lowest[feature] = np.inf
        if count_listed(state.bins, np.int64(feature)) < fewest or not allowed[feature]:
            continue
        if is_rare(state.bins, np.int64(feature)):
            bound_rare(state, member, np.int64(feature), cutoff, thread)
        if floors[feature] > cutoff:
            continue
        if state.bins.categorical[feature]:
            lowest[feature] = floors[feature]
        else:
            lowest[feature] = scan_feature(state, member, np.int64(feature), thread, -np.inf)
        cutoff = min(cutoff, lowest[feature] + slack)


@kernel
def scan_feature(state: SearchState, member: int, feature: int, thread: int, enough: float) -> float:
    """Return a feature's best score within the cutoff. If a split scores `enough`, write the first such instead."""
    bins = state.bins
    sums = state.sums
    found = state.found
    left = state.scratch.left[thread]
    scores = state.scratch.scores[thread]
    classes = state.scratch.classes[thread]
    n_classes = len(left)
    first = bins.first[feature]
    last = bins.first[feature + 1] - 1
    missing = classes[MISSING]
    before = classes[BEFORE]
    where = found.where[member]
    for k in range(n_classes):
        missing[k] = sums.by_bin[member, k, last]
    node = NodeTotals(sums.criterion, sums.least_share, sums.total[member], state.weights.scale[member], missing)
    weight = weigh(node.total, node.scale)

    if bins.categorical[feature]:
        ranked = state.scratch.ranked[thread]
        category_sums = sums.by_bin[member, :, first : last + 1]
        lowest, size = first_set(node, category_sums, (left, scores[0], ranked), enough)
        if not size:
            return lowest
        missing_left = 0
        for place in range(size):
            missing_left |= ranked[place] == last - first
        for k in range(n_classes):
            before[k] = left[k, size - 1] - missing_left * missing[k]
        _write_side(found, member, node, before, missing_left, sums.tolerance * weight)
        for category in range(last - first):
            found.left_categories[member, category] = where[MISSING_LEFT] and not any_weight(category_sums[:, category])
        for place in range(size):
            if ranked[place] < last - first:
                found.left_categories[member, ranked[place]] = True
    else:
        zero = bins.zero_bin[feature] if is_sparse(bins) else -1
        column = Column(
            column_of(bins, feature),
            bins.start[first : last + 1],
            bins.divisible[first:last],
            sums.floor[member, first:last],
            sums.by_bin[member],
            first,
            state.weights.level[member],
            state.weights.labels[member],
            bins.start[zero] if zero >= 0 and any_weight(sums.by_bin[member, :, zero]) else -1,
        )
        cutoff = sums.cutoff[member] if enough < 0.0 else min(sums.cutoff[member], enough + ROUNDING * weight)
        lowest, cut, missing_left = first_cut(node, column, (left, scores, before), cutoff, enough)
        if not cut:
            return lowest
        _write_side(found, member, node, before, missing_left, sums.tolerance * weight)
        where[CUT] = cut
        where[LOW_ROW] = nearest_row(column, cut - 1, -1)
        where[HIGH_ROW] = nearest_row(column, cut, 1)
    where[FEATURE] = feature
    return lowest


@inline
def _write_side(
    found: SplitArrays, member: int, node: NodeTotals, present: np.ndarray, missing_left: int, slack: float
) -> None:
    """Write the left side's sums. Missing values that the member has not seen go to its heavier side."""
    if not any_weight(node.missing):
        missing_left = int(2.0 * weigh(present, node.scale) - weigh(node.total, node.scale) >= -slack)
    found.where[member, MISSING_LEFT] = missing_left
    for k in range(len(present)):
        found.side_sums[member, 0, k] = present[k] + missing_left * node.missing[k]


@kernel
def choose_feature(state: SearchState, member: int) -> tuple[int, float]:
    """Write the constant stump. Return the first feature that beats it, or -1, and the score that counts as a tie."""
    sums = state.sums
    found = state.found
    where = found.where[member]
    where[FEATURE] = -1
    where[CUT] = 0
    where[LOW_ROW] = -1
    where[HIGH_ROW] = -1
    where[MISSING_LEFT] = 0
    for category in range(found.left_categories.shape[1]):
        found.left_categories[member, category] = False
    for k in range(sums.total.shape[1]):
        found.side_sums[member, 0, k] = 0
    lowest = min(sums.best_of_ranks[member], least(sums.lowest[member]))
    enough = lowest + sums.tolerance * weigh(sums.total[member], state.weights.scale[member])
    if enough < sums.unsplit[member]:
        for feature in range(sums.lowest.shape[1]):
            if sums.lowest[member, feature] <= enough:
                return feature, enough
    return -1, enough


@kernel
def write_shares(found: SplitArrays, member: int, total: np.ndarray, scale: np.ndarray) -> None:
    """Complete a member's result from the sums on its left."""
    weight = weigh(total, scale)
    for k in range(len(total)):
        found.side_sums[member, 1, k] = total[k] - found.side_sums[member, 0, k]
        for side in range(2):
            found.class_weights[member, side, k] = (
                found.side_sums[member, side, k] * scale[k] / weight if weight else 0.0
            )
