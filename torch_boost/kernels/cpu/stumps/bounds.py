"""The floors that the bins' sums put under a feature's cuts, and the score that a cut must reach to matter."""

import numpy as np

from torch_boost.kernels.cpu.index.bins import BinnedColumns, is_sparse
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.scores import (
    ROUNDING,
    NodeTotals,
    bound_bins,
    first_set,
    impurity,
    least,
    weigh,
)
from torch_boost.kernels.cpu.stumps.state import MISSING, TOTAL, SearchState

_RARE = 64  # a sparse column is rare if it stores less than one row in so many


@inline
def count_listed(bins: BinnedColumns, feature: int) -> int:
    """Return the entries of a column, which in a sparse one are no fewer than its stored cells."""
    return bins.offsets[np.uint64(feature + 1)] - bins.offsets[np.uint64(feature)]


@inline
def is_rare(bins: BinnedColumns, feature: int) -> bool:
    """Say whether a feature is bounded only once the others have set a cutoff."""
    return _RARE * count_listed(bins, feature) < bins.n_rows


@kernel
def bound_block(state: SearchState, member: int, block: int, thread: int) -> None:
    """Bound the features of a block, but for the rare ones."""
    bins = state.bins
    sums = state.sums
    total = sums.block_total[member, block]
    for k in range(sums.total.shape[1] if is_sparse(bins) and not block else 0):
        sums.total[member, k] = total[k]
    for feature in range(bins.blocks[block], bins.blocks[block + 1]):
        if not is_rare(bins, feature):
            _sum_zeros(bins, sums.by_bin[member], feature, total)
            sums.reached[member, feature] = bound_feature(state, member, feature, thread)


@inline
def _sum_zeros(bins: BinnedColumns, by_bin: np.ndarray, feature: int, total: np.ndarray) -> None:
    zero = bins.zero_bin[np.uint64(feature)] if is_sparse(bins) else -1
    for k in range(len(by_bin) if zero >= 0 else 0):
        rest = total[k]
        own = by_bin[k]
        for bin in range(np.uint64(bins.first[feature]), np.uint64(bins.first[feature + 1])):
            rest -= own[bin]
        own[np.uint64(zero)] += rest


@kernel
def count_fewest(state: SearchState, member: int, cutoff: float, thread: int) -> int:
    """Return the stored cells that a rare column needs to reach the cutoff, even if all its rows are the heaviest."""
    total = state.sums.total[member]
    zeros = state.scratch.classes[thread, TOTAL]
    heaviest = 0.0
    fewest = 0
    for level in state.changes.heaviest[member]:
        heaviest = max(heaviest, level + 1)
    while is_sparse(state.bins) and _RARE * fewest < state.bins.n_rows:
        more = fewest + fewest // 4
        for k in range(len(total)):
            zeros[k] = int(max(total[k] - more * heaviest, 0.0))
        if impurity(state.sums.criterion, zeros, state.weights.scale[member]) <= cutoff:
            break
        fewest = more + 1
    return fewest


@inline
def bound_rare(state: SearchState, member: int, feature: int, cutoff: float, thread: int) -> None:
    """Bound a rare feature as `bound_feature` does, unless its zeros alone score more than the cutoff.

    The zeros stay together in any split, and more rows never lower a side's impurity. So theirs is a floor.
    """
    bins = state.bins
    sums = state.sums
    zeros = state.scratch.classes[thread, TOTAL]
    _sum_zeros(bins, sums.by_bin[member], feature, sums.total[member])
    for k in range(len(zeros)):
        zeros[k] = sums.by_bin[member, k, bins.zero_bin[feature]]
    sums.lowest_floor[member, feature] = floor = impurity(sums.criterion, zeros, state.weights.scale[member])
    if floor <= cutoff:
        bound_feature(state, member, feature, thread)


@kernel
def bound_feature(state: SearchState, member: int, feature: int, thread: int) -> float:
    """Write the floors of a feature's bins, and return a score that one of its splits reaches."""
    bins = state.bins
    sums = state.sums
    left = state.scratch.left[thread]
    scores = state.scratch.scores[thread]
    classes = state.scratch.classes[thread]
    first = bins.first[feature]
    last = bins.first[feature + 1] - 1
    for k in range(len(left)):
        bin_sums = sums.by_bin[member, k, first:last]
        edges = left[k]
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
        lowest = reached = np.inf
    elif bins.categorical[feature]:
        space = (left, scores[0], state.scratch.ranked[thread])
        lowest = reached = first_set(view, sums.by_bin[member, :, first : last + 1], space, -np.inf)[0]
    else:
        floor = sums.floor[member, first:last]
        reached = bound_bins(view, left, bins.divisible[first:last], scores, floor)
        lowest = least(floor)
    sums.lowest_floor[member, feature] = lowest
    return reached


@kernel
def set_cutoff(state: SearchState, member: int) -> None:
    """Find the score above which no split of a member can win or tie."""
    sums = state.sums
    total = state.sums.total[member]
    scale = state.weights.scale[member]
    n_present_classes = 0
    for k in range(len(total)):
        n_present_classes += total[k] > 0
    sums.unsplit[member] = impurity(sums.criterion, total, scale)
    reached = least(sums.reached[member])
    weight = weigh(total, scale)
    # A split that only ties with the constant stump loses to it. Under the error criterion, most splits often do.
    cutoff = min(reached + (sums.tolerance + ROUNDING) * weight, sums.unsplit[member] - ROUNDING * weight)
    sums.cutoff[member] = cutoff if n_present_classes > 1 else -np.inf
