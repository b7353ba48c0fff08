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
    score_cuts,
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
def bound_block(state: SearchState, node: int, block: int, thread: int) -> None:
    """Bound the features of a block. In a sparse table, first work out the sums of their zeros.

    The zeros stay together in any split, and more rows never lower a side's impurity. So theirs is a floor.
    """
    bins, sums, member = state.bins, state.sums, node // state.sums.nodes_per_member
    by_bin, zeros, scale = sums.by_bin[node], state.scratch.classes[thread, TOTAL], state.weights.scale[member]
    total = sums.block_total[member, block, node % sums.nodes_per_member * len(by_bin) :]
    for k in range(len(by_bin) if is_sparse(bins) and not block else 0):
        sums.total[node, k] = total[k]
    for feature in range(bins.blocks[block], bins.blocks[block + 1]):
        zero = bins.zero_bin[np.uint64(feature)] if is_sparse(bins) else -1
        for k in range(len(by_bin) if zero >= 0 else 0):
            rest, own = total[k], by_bin[k]
            for bin in range(np.uint64(bins.first[feature]), np.uint64(bins.first[feature + 1])):
                rest -= own[bin]
            zeros[k] = own[np.uint64(zero)] = rest + own[np.uint64(zero)]
        if is_rare(bins, feature):
            sums.lowest_floor[node, feature] = impurity(sums.criterion, zeros, scale)
            sums.reached[node, feature] = np.inf
        else:
            bound_feature(state, node, feature, thread)


@kernel
def bound_feature(state: SearchState, node: int, feature: int, thread: int) -> None:
    """Find the floors of a feature's bins, and a score that one of its splits reaches."""
    bins, sums = state.bins, state.sums
    left, scores, classes = state.scratch.left[thread], state.scratch.scores[thread], state.scratch.classes[thread]
    first, last = bins.first[feature], bins.first[feature + 1] - 1
    for k in range(len(left)):
        bin_sums, edges = sums.by_bin[node, k, first:last], left[k]
        edges[0] = left_sum = 0
        for bin in range(len(bin_sums)):
            left_sum += bin_sums[bin]
            edges[bin + 1] = left_sum
        classes[MISSING, k] = sums.by_bin[node, k, last]
        classes[TOTAL, k] = left_sum + sums.by_bin[node, k, last]
        if feature == 0 and not is_sparse(bins):
            sums.total[node, k] = classes[TOTAL, k]
    scale = state.weights.scale[node // sums.nodes_per_member]
    view = NodeTotals(sums.criterion, sums.least_share, classes[TOTAL], scale, classes[MISSING])
    if not sums.allowed[node // sums.nodes_per_member, feature]:
        sums.lowest_floor[node, feature] = sums.reached[node, feature] = np.inf
    elif bins.categorical[feature]:
        space = (left, scores[0], state.scratch.ranked[thread])
        lowest = first_set(view, sums.by_bin[node, :, first : last + 1], space, -np.inf)[0]
        sums.lowest_floor[node, feature] = sums.reached[node, feature] = lowest
    else:
        floor = sums.floor[node, first:last]
        sums.reached[node, feature] = bound_bins(view, left, bins.divisible[first:last], scores, floor)
        sums.lowest_floor[node, feature] = least(floor)


@kernel
def set_cutoff(state: SearchState, node: int) -> None:
    """Find the score above which no split of a node can win or tie."""
    sums, left, score = state.sums, state.scratch.left[0], state.scratch.scores[0, 0]
    total, scale = sums.total[node], state.weights.scale[node // sums.nodes_per_member]
    n_present_classes = 0
    for k in range(len(total)):
        left[k, 0] = 0
        n_present_classes += total[k] > 0
    score_cuts(NodeTotals(sums.criterion, sums.least_share, total, scale, total), left, 0, score[:1])
    sums.unsplit[node] = score[0] if sums.allow_constant else np.inf
    reached, weight = np.inf, weigh(total, scale)
    for feature in range(sums.reached.shape[1]):
        reached = min(reached, sums.reached[node, feature])
    # A split that only ties with the constant stump loses to it. Under the error criterion, most splits often do.
    cutoff = min(reached + (sums.tolerance + ROUNDING) * weight, sums.unsplit[node] - ROUNDING * weight)
    sums.cutoff[node] = cutoff if n_present_classes > 1 else -np.inf
