"""The floors that the bins' sums put under a feature's cuts, and the score that a cut must reach to matter."""

import numpy as np

from torch_boost.kernels.cpu.bins import BinnedColumns, is_sparse
from torch_boost.kernels.cpu.jit import inline, kernel
from torch_boost.kernels.cpu.scores import (
    ROUNDING,
    NodeTotals,
    bound_bins,
    first_set,
    impurity,
    least,
    weigh,
)
from torch_boost.kernels.cpu.state import MISSING, TOTAL, SearchState

_RARE = 64  # a sparse column is rare if it stores less than one row in so many


@inline
def is_rare(bins: BinnedColumns, feature: int) -> bool:
    """Say whether a feature is at first bounded by its zeros alone."""
    n_listed = bins.offsets[np.uint64(feature + 1)] - bins.offsets[np.uint64(feature)]
    return _RARE * n_listed < bins.n_rows


@kernel
def bound_block(state: SearchState, member: int, block: int, thread: int) -> None:
    """Bound the features of a block. In a sparse table, first work out the sums of their zeros.

    The zeros stay together in any split, and more rows never lower a side's impurity. So theirs is a floor.
    """
    bins, sums = state.bins, state.sums
    by_bin, zeros, scale = sums.by_bin[member], state.scratch.classes[thread, TOTAL], state.weights.scale[member]
    total = sums.block_total[member, block]
    for k in range(len(by_bin) if is_sparse(bins) and not block else 0):
        sums.total[member, k] = total[k]
    for feature in range(bins.blocks[block], bins.blocks[block + 1]):
        zero = bins.zero_bin[np.uint64(feature)] if is_sparse(bins) else -1
        for k in range(len(by_bin) if zero >= 0 else 0):
            rest, own = total[k], by_bin[k]
            for bin in range(np.uint64(bins.first[feature]), np.uint64(bins.first[feature + 1])):
                rest -= own[bin]
            zeros[k] = own[np.uint64(zero)] = rest + own[np.uint64(zero)]
        if is_rare(bins, feature):
            sums.lowest_floor[member, feature] = impurity(sums.criterion, zeros, scale)
            sums.reached[member, feature] = np.inf
        else:
            bound_feature(state, member, feature, thread)


@kernel
def bound_feature(state: SearchState, member: int, feature: int, thread: int) -> None:
    """Find the floors of a feature's bins, and a score that one of its splits reaches."""
    bins, sums = state.bins, state.sums
    left, scores, classes = state.scratch.left[thread], state.scratch.scores[thread], state.scratch.classes[thread]
    first, last = bins.first[feature], bins.first[feature + 1] - 1
    for k in range(len(left)):
        bin_sums, edges = sums.by_bin[member, k, first:last], left[k]
        edges[0] = left_sum = 0
        for bin in range(len(bin_sums)):
            left_sum += bin_sums[bin]
            edges[bin + 1] = left_sum
        classes[MISSING, k] = sums.by_bin[member, k, last]
        classes[TOTAL, k] = left_sum + sums.by_bin[member, k, last]
        if feature == 0 and not is_sparse(bins):
            sums.total[member, k] = classes[TOTAL, k]
    scale = state.weights.scale[member]
    view = NodeTotals(sums.criterion, sums.least_share, classes[TOTAL], scale, classes[MISSING])
    if not sums.allowed[member, feature]:
        sums.lowest_floor[member, feature] = sums.reached[member, feature] = np.inf
    elif bins.categorical[feature]:
        space = (left, scores[0], state.scratch.ranked[thread])
        lowest = first_set(view, sums.by_bin[member, :, first : last + 1], space, -np.inf)[0]
        sums.lowest_floor[member, feature] = sums.reached[member, feature] = lowest
    else:
        floor = sums.floor[member, first:last]
        sums.reached[member, feature] = bound_bins(view, left, bins.divisible[first:last], scores, floor)
        sums.lowest_floor[member, feature] = least(floor)


@kernel
def set_cutoff(state: SearchState, member: int) -> None:
    """Find the score above which no split of a member can win or tie."""
    sums, total, scale, n_present_classes = state.sums, state.sums.total[member], state.weights.scale[member], 0
    for k in range(len(total)):
        n_present_classes += total[k] > 0
    sums.unsplit[member] = impurity(sums.criterion, total, scale)
    reached, weight = np.inf, weigh(total, scale)
    for feature in range(sums.reached.shape[1]):
        reached = min(reached, sums.reached[member, feature])
    # A split that only ties with the constant stump loses to it. Under the error criterion, most splits often do.
    cutoff = min(reached + (sums.tolerance + ROUNDING) * weight, sums.unsplit[member] - ROUNDING * weight)
    sums.cutoff[member] = cutoff if n_present_classes > 1 else -np.inf
