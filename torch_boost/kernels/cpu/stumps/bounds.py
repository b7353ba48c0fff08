"""The lower bounds that the bins' sums put on the scores of their cuts, and the score that a cut must reach to matter.

A cut's class weights lie in the box between those of its bin's two edges. Every criterion is concave, so its minimum
in that box is at a corner.
"""

import numpy as np

from torch_boost.kernels.cpu.impurity import ERROR, class_lower_bound
from torch_boost.kernels.cpu.index.bins import BinnedColumns, count_entries, is_sparse, zero_bin_of
from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.scores import (
    ROUNDING,
    NodeTotals,
    SetBuffers,
    count_missing_sides,
    drop_light_sides,
    first_set,
    has_vector_form,
    impurity,
    min_score,
    score_cuts,
    score_two_classes,
    weigh,
)
from torch_boost.kernels.cpu.stumps.state import MISSING, TOTAL, SearchState

_RARE = 64  # a sparse column is rare if it stores less than one row in so many


@kernel
def bound_block(state: SearchState, member: int, block: int, thread: int) -> None:
    """Bound the features of a block, but for the rare ones."""
    bins = state.bins
    sums = state.sums
    total = sums.block_total[member, block]
    if is_sparse(bins) and block == 0:  # all blocks have the same total
        for k in range(sums.total.shape[1]):
            sums.total[member, k] = total[k]

    for feature in range(bins.blocks[block], bins.blocks[block + 1]):
        if not is_rare(bins, feature):
            _sum_zeros(bins, sums.by_bin[member], feature, total)
            state.bounds.reached[member, feature] = _bound_feature(state, member, feature, thread)


@kernel
def set_cutoff(state: SearchState, member: int) -> None:
    """Find the score above which no split of a member can win or tie."""
    bounds = state.bounds
    total = state.sums.total[member]
    scale = state.weights.scale[member]
    bounds.unsplit[member] = impurity(state.rules.criterion, total, scale)

    n_present_classes = 0
    for k in range(len(total)):
        if total[k] > 0:
            n_present_classes += 1
    if n_present_classes <= 1:
        bounds.cutoff[member] = -np.inf
        return

    weight = weigh(total, scale)
    to_tie = min_score(bounds.reached[member]) + (state.rules.tolerance + ROUNDING) * weight
    # A split that only ties with the constant stump loses to it. Under the error criterion, most splits often do.
    to_beat_constant = bounds.unsplit[member] - ROUNDING * weight
    bounds.cutoff[member] = min(to_tie, to_beat_constant)


@kernel
def _bound_feature(state: SearchState, member: int, feature: int, thread: int) -> float:
    """Write the lower bounds of a feature and its bins, and return a score that one of its splits reaches."""
    bins = state.bins
    rules = state.rules
    by_bin = state.sums.by_bin[member]
    left = state.scratch.left[thread]
    scores = state.scratch.scores[thread]
    total = state.scratch.classes[thread, TOTAL]
    missing = state.scratch.classes[thread, MISSING]
    first_bin = bins.first[feature]
    missing_bin = bins.first[feature + 1] - 1

    for k in range(len(left)):
        present = _sum_to_edges(by_bin[k, first_bin:missing_bin], left[k])
        missing[k] = by_bin[k, missing_bin]
        total[k] = present + missing[k]
        if feature == 0 and not is_sparse(bins):  # all features have the same total
            state.sums.total[member, k] = total[k]
    node = NodeTotals(rules.criterion, rules.min_fraction, total, state.weights.scale[member], missing)

    if not rules.allowed[member, feature]:
        reached = np.inf
        lower_bound = np.inf
    elif bins.categorical[feature]:
        buffers = SetBuffers(left, scores[0], state.scratch.ranked[thread])
        reached, _ = first_set(node, by_bin[:, first_bin : missing_bin + 1], buffers, -np.inf)
        lower_bound = reached  # every set has been scored
    else:
        bin_bounds = state.bounds.by_bin[member, first_bin:missing_bin]
        reached = _bound_bins(node, left, bins.divisible[first_bin:missing_bin], scores, bin_bounds)
        lower_bound = min_score(bin_bounds)
    state.bounds.by_feature[member, feature] = lower_bound
    return reached


@inline
def _sum_to_edges(bin_sums: np.ndarray, out: np.ndarray) -> int:
    """Write the sum left of each edge of the bins, and return the last."""
    left_sum = 0
    out[0] = 0
    for bin in range(len(bin_sums)):
        left_sum += bin_sums[bin]
        out[bin + 1] = left_sum
    return left_sum


@kernel
def _bound_bins(
    node: NodeTotals, left: np.ndarray, divisible: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> float:
    """Write each bin's lower bound, given the sums `left` [classes, edges] of its edges. Return the best edge score."""
    n_bins = len(out)
    edge_scores = scratch[0, : n_bins + 1]
    first_corner = scratch[1, :n_bins]
    second_corner = scratch[2, :n_bins]
    use_corners = _any(divisible) and has_vector_form(node)

    reached = np.inf
    for missing_left in range(count_missing_sides(node)):
        score_cuts(node, left, missing_left, edge_scores)
        if use_corners:  # the box's other two corners have one class at the bin's start, and the other at its end
            score_two_classes(node, left[0], left[1, 1:], missing_left, first_corner)
            score_two_classes(node, left[0, 1:], left[1], missing_left, second_corner)
        else:
            for bin in range(n_bins):
                bound = _bound_class_by_class(node, left, bin, missing_left) if divisible[bin] else np.inf
                first_corner[bin] = second_corner[bin] = max(bound, 0.0)

        for bin in range(n_bins):  # everything is read whether it is needed or not, so that the loop vectorizes
            inside = smaller(smaller(first_corner[bin], second_corner[bin]), edge_scores[bin])
            with_missing_right = out[bin]
            bound = smaller(edge_scores[bin + 1], inside if divisible[bin] else np.inf)
            out[bin] = smaller(with_missing_right, bound) if missing_left else bound

        drop_light_sides(node, left, missing_left, edge_scores)
        reached = min(reached, min_score(edge_scores))
    return reached


@inline
def _any(flags: np.ndarray) -> bool:
    for index in range(len(flags)):  # noqa: SIM110, since Numba compiles no generator
        if flags[index]:
            return True
    return False


@kernel
def _bound_class_by_class(node: NodeTotals, left: np.ndarray, bin: int, missing_left: int) -> float:
    """Return a lower bound on the scores between edges `bin` and `bin + 1`, for any number of classes."""
    all_start = all_end = all_total = 0.0
    left_majority = right_majority = 0.0
    for k in range(len(node.total)):
        start, end, total = _class_weights(node, left, k, bin, missing_left)
        all_start += start
        all_end += end
        all_total += total
        left_majority = max(left_majority, end)
        right_majority = max(right_majority, total - start)
    if node.criterion == ERROR:
        return all_total - left_majority - right_majority

    bound = 0.0
    for k in range(len(node.total)):
        one_class = _class_weights(node, left, k, bin, missing_left)
        bound += class_lower_bound(node.criterion, one_class, (all_start, all_end, all_total))
    return bound


@inline
def _class_weights(
    node: NodeTotals, left: np.ndarray, k: int, bin: int, missing_left: int
) -> tuple[float, float, float]:
    """Return a class's weight left of a bin's start, its weight left of the bin's end, and its total."""
    missing = missing_left * node.missing[k]
    start = (left[k, bin] + missing) * node.scale[k]
    end = (left[k, bin + 1] + missing) * node.scale[k]
    return start, end, node.total[k] * node.scale[k]


# The rest is for sparse tables.


@inline
def is_rare(bins: BinnedColumns, feature: int) -> bool:
    """Say whether a feature is bounded only once the others have set a cutoff."""
    return _RARE * count_entries(bins, feature) < bins.n_rows


@inline
def bound_rare(state: SearchState, member: int, feature: int, cutoff: float, thread: int) -> None:
    """Bound a rare feature like any other, unless its zeros alone score more than the cutoff.

    The zeros stay together in any split, and more rows never lower a side's impurity. So theirs is a lower bound.
    """
    by_bin = state.sums.by_bin[member]
    _sum_zeros(state.bins, by_bin, feature, state.sums.total[member])
    zeros = state.scratch.classes[thread, TOTAL]
    for k in range(len(zeros)):
        zeros[k] = by_bin[k, state.bins.zero_bin[feature]]

    lower_bound = impurity(state.rules.criterion, zeros, state.weights.scale[member])
    state.bounds.by_feature[member, feature] = lower_bound
    if lower_bound <= cutoff:
        _bound_feature(state, member, feature, thread)


@kernel
def min_entries_to_matter(state: SearchState, member: int, cutoff: float, thread: int) -> int:
    """Return the stored cells that a rare column needs to reach the cutoff, even if each has the largest weight."""
    if not is_sparse(state.bins):
        return 0
    max_weight = 0.0
    for level in state.changes.max_level[member]:
        max_weight = max(max_weight, level + 1)

    total = state.sums.total[member]
    zeros = state.scratch.classes[thread, TOTAL]
    min_entries = 0
    while _RARE * min_entries < state.bins.n_rows:
        n_tried = min_entries + min_entries // 4
        for k in range(len(total)):
            zeros[k] = int(max(total[k] - n_tried * max_weight, 0.0))
        if impurity(state.rules.criterion, zeros, state.weights.scale[member]) <= cutoff:
            break
        min_entries = n_tried + 1
    return min_entries


@inline
def _sum_zeros(bins: BinnedColumns, by_bin: np.ndarray, feature: int, total: np.ndarray) -> None:
    """Give the bin of a column's zeros, if it has one, what its bins together lack of the `total`."""
    zero_bin = zero_bin_of(bins, feature)
    if zero_bin < 0:
        return
    for k in range(len(by_bin)):
        class_sums = by_bin[k]
        remainder = total[k]
        for bin in range(np.uint64(bins.first[feature]), np.uint64(bins.first[feature + 1])):
            remainder -= class_sums[bin]
        class_sums[np.uint64(zero_bin)] += remainder
