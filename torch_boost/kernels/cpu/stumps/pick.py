"""Picking a member's split once its features are scored: the first that ties with the best."""

import numpy as np

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.index.bins import zero_bin_of
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.scan import Column, first_cut, prepare_scan
from torch_boost.kernels.cpu.stumps.scores import (
    ROUNDING,
    NodeTotals,
    SetBuffers,
    any_weight,
    first_set,
    min_score,
    weigh,
)
from torch_boost.kernels.cpu.stumps.state import SearchState, SplitArrays
from torch_boost.kernels.interface import CUT, FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT


@kernel
def pick_split(state: SearchState, member: int, thread: int) -> None:
    """Write a member's split, or the constant stump if none beats that."""
    bounds = state.bounds
    total = state.sums.total[member]
    scale = state.weights.scale[member]
    best_score = min(bounds.best_of_ranks[member], min_score(bounds.best[member]))
    tie_threshold = best_score + state.rules.tolerance * weigh(total, scale)

    _write_constant_stump(state.splits, member)
    if tie_threshold < bounds.unsplit[member]:
        for feature in range(bounds.best.shape[1]):
            if bounds.best[member, feature] <= tie_threshold:
                _write_first_tie(state, member, feature, thread, tie_threshold)
                break
    _write_class_weights(state.splits, member, total, scale)


@inline
def _write_constant_stump(splits: SplitArrays, member: int) -> None:
    where = splits.where[member]
    where[FEATURE] = -1
    where[CUT] = 0
    where[LOW_ROW] = -1
    where[HIGH_ROW] = -1
    where[MISSING_LEFT] = 0
    for category in range(splits.left_categories.shape[1]):
        splits.left_categories[member, category] = False
    for k in range(splits.side_sums.shape[2]):
        splits.side_sums[member, 0, k] = 0


@kernel
def _write_first_tie(state: SearchState, member: int, feature: int, thread: int, tie_threshold: float) -> None:
    """Find again, and write, the first of a feature's splits that scores `tie_threshold` or less."""
    splits = state.splits
    where = splits.where[member]
    node, column, buffers = prepare_scan(state, member, feature, thread)
    weight = weigh(node.total, node.scale)
    slack = state.rules.tolerance * weight

    if state.bins.categorical[feature]:
        category_sums = column.sums[:, column.first_bin : state.bins.first[feature + 1]]
        ranked = state.scratch.ranked[thread]
        _, size = first_set(node, category_sums, SetBuffers(buffers.left, buffers.scores[0], ranked), tie_threshold)
        if size == 0:
            return
        missing_left = _has_missing(ranked[:size], category_sums)
        for k in range(len(node.total)):
            buffers.before[k] = buffers.left[k, size - 1] - missing_left * node.missing[k]
        _write_left_side(splits, member, node, buffers.before, missing_left, slack)
        _write_categories(ranked[:size], category_sums, where[MISSING_LEFT], splits.left_categories[member])
    else:
        cutoff = min(state.bounds.cutoff[member], tie_threshold + ROUNDING * weight)
        _, cut, missing_left = first_cut(node, column, buffers, cutoff, tie_threshold)
        if cut == 0:
            return
        _write_left_side(splits, member, node, buffers.before, missing_left, slack)
        zeros_index = _index_of_zeros(column, zero_bin_of(state.bins, feature))
        where[CUT] = cut
        where[LOW_ROW] = _nearest_row(column, zeros_index, cut - 1, -1)
        where[HIGH_ROW] = _nearest_row(column, zeros_index, cut, 1)
    where[FEATURE] = feature


@inline
def _write_left_side(
    splits: SplitArrays, member: int, node: NodeTotals, present: np.ndarray, missing_left: int, slack: float
) -> None:
    """Write the left side's sums. Missing values that the member has not seen go to its heavier side."""
    if not any_weight(node.missing):
        left_minus_right = 2.0 * weigh(present, node.scale) - weigh(node.total, node.scale)
        missing_left = int(left_minus_right >= -slack)
    splits.where[member, MISSING_LEFT] = missing_left
    for k in range(len(present)):
        splits.side_sums[member, 0, k] = present[k] + missing_left * node.missing[k]


@inline
def _has_missing(chosen: np.ndarray, category_sums: np.ndarray) -> int:
    """Return 1 if the `chosen` categories include the last, which stands for the missing values, and otherwise 0."""
    for index in range(len(chosen)):
        if chosen[index] == category_sums.shape[1] - 1:
            return 1
    return 0


@inline
def _write_categories(chosen: np.ndarray, category_sums: np.ndarray, missing_left: int, goes_left: np.ndarray) -> None:
    """Send the `chosen` categories left, and those without weight wherever the missing values go."""
    n_categories = category_sums.shape[1] - 1
    if missing_left:
        for category in range(n_categories):
            goes_left[category] = not any_weight(category_sums[:, category])
    for index in range(len(chosen)):
        if chosen[index] < n_categories:
            goes_left[chosen[index]] = True


@inline
def _index_of_zeros(column: Column, zero_bin: int) -> int:
    """Return the index in `column.order` that stands for a sparse column's zeros, if they have weight; or -1."""
    if zero_bin >= 0 and any_weight(column.sums[:, zero_bin]):
        return column.start[zero_bin - column.first_bin]
    return -1


@kernel
def _nearest_row(column: Column, zeros_index: int, index: int, step: int) -> int:
    """Return the first row with weight, walking through the present rows from `index`; or -1."""
    n_present = column.start[len(column.start) - 1]
    while 0 <= index < n_present:
        row = column.order[index] & ROW_BITS
        if index == zeros_index or column.level[row] > -np.inf:
            return row
        index += step
    return -1


@inline
def _write_class_weights(splits: SplitArrays, member: int, total: np.ndarray, scale: np.ndarray) -> None:
    """Complete a member's result from the sums on its left."""
    side_sums = splits.side_sums[member]
    weight = weigh(total, scale)
    for k in range(len(total)):
        side_sums[1, k] = total[k] - side_sums[0, k]
        for side in range(2):
            splits.class_weights[member, side, k] = side_sums[side, k] * scale[k] / weight if weight else 0.0
