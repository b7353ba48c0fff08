"""Scoring every cut of the bins that could still win or tie."""

from typing import NamedTuple

import numpy as np

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.index.bins import column_of, count_entries
from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.bounds import bound_rare, is_rare, min_entries_to_matter
from torch_boost.kernels.cpu.stumps.scores import (
    ROUNDING,
    NodeTotals,
    count_missing_sides,
    drop_light_sides,
    min_score,
    score_cuts,
    weigh,
)
from torch_boost.kernels.cpu.stumps.state import BEFORE, MISSING, SearchState
from torch_boost.kernels.cpu.stumps.weights import to_fixed


class Column(NamedTuple):
    """One feature, as one member sees it. Its bins are counted from 0."""

    order: np.ndarray  # [rows]
    start: np.ndarray  # [bins + 1]
    divisible: np.ndarray  # [bins]
    lower_bound: np.ndarray  # [bins]
    sums: np.ndarray  # [classes, bins of all features]
    first_bin: int  # in `sums`
    level: np.ndarray  # [rows]
    labels: np.ndarray  # [rows]


class CutBuffers(NamedTuple):
    """A thread's working space for `first_cut`."""

    left: np.ndarray  # [classes, cuts]: the sums left of each cut of the bin in hand
    scores: np.ndarray  # [missing_left, cuts]
    before: np.ndarray  # [classes]: the sums of the present rows passed so far


@kernel
def scan_features(state: SearchState, member: int, first: int, last: int, thread: int) -> None:
    """Write the best score of each feature from `first` up to `last`, or infinity if it cannot win or tie."""
    allowed = state.rules.allowed[member]
    lower_bounds = state.bounds.by_feature[member]
    best_scores = state.bounds.best[member]
    weight = weigh(state.sums.total[member], state.weights.scale[member])
    slack = (state.rules.tolerance + ROUNDING) * weight

    cutoff = state.bounds.cutoff[member]
    min_entries = min_entries_to_matter(state, member, cutoff, thread)
    for index in range(np.uint64(first), np.uint64(last)):  # unsigned, to pass quickly over a wide table's features
        feature = np.int64(index)
        best_scores[index] = np.inf
        if count_entries(state.bins, feature) < min_entries or not allowed[index]:
            continue
        if is_rare(state.bins, feature):
            bound_rare(state, member, feature, cutoff, thread)
        if lower_bounds[index] > cutoff:
            continue

        if state.bins.categorical[index]:
            best_scores[index] = lower_bounds[index]  # which is exact
        else:
            node, column, buffers = prepare_scan(state, member, feature, thread)
            best_scores[index], _, _ = first_cut(node, column, buffers, state.bounds.cutoff[member], -np.inf)
        cutoff = min(cutoff, best_scores[index] + slack)


@kernel
def prepare_scan(state: SearchState, member: int, feature: int, thread: int) -> tuple[NodeTotals, Column, CutBuffers]:
    """Return the parts of the state that `first_cut` takes."""
    bins = state.bins
    scratch = state.scratch
    by_bin = state.sums.by_bin[member]
    first_bin = bins.first[feature]
    missing_bin = bins.first[feature + 1] - 1

    missing = scratch.classes[thread, MISSING]
    for k in range(len(missing)):
        missing[k] = by_bin[k, missing_bin]
    node = NodeTotals(
        criterion=state.rules.criterion,
        min_fraction=state.rules.min_fraction,
        total=state.sums.total[member],
        scale=state.weights.scale[member],
        missing=missing,
    )
    column = Column(
        order=column_of(bins, feature),
        start=bins.start[first_bin : missing_bin + 1],
        divisible=bins.divisible[first_bin:missing_bin],
        lower_bound=state.bounds.by_bin[member, first_bin:missing_bin],
        sums=by_bin,
        first_bin=first_bin,
        level=state.weights.level[member],
        labels=state.weights.labels[member],
    )
    buffers = CutBuffers(scratch.left[thread], scratch.scores[thread], scratch.classes[thread, BEFORE])
    return node, column, buffers


@kernel
def first_cut(
    node: NodeTotals, column: Column, buffers: CutBuffers, cutoff: float, tie_threshold: float
) -> tuple[float, int, int]:
    """Try the cuts that score `cutoff` or less, in order, until one scores `tie_threshold` or less.

    Return the best score seen, that first cut or 0, and whether it sends missing values left. The present
    sums on its left are then in `buffers.before`.
    """
    left, scores, before = buffers
    n_missing_sides = count_missing_sides(node)
    for k in range(len(before)):
        before[k] = 0

    best_score = np.inf
    n_passed = 0
    for bin in range(len(column.lower_bound)):
        if column.lower_bound[bin] > cutoff:
            continue
        _pass_bins(column, n_passed, bin, before)
        n_cuts = _sum_cuts(column, bin, left, before)
        n_passed = bin + 1

        best_in_bin = np.inf
        for missing_left in range(n_missing_sides):
            bin_scores = scores[missing_left, :n_cuts]
            score_cuts(node, left, missing_left, bin_scores)
            drop_light_sides(node, left, missing_left, bin_scores)
            best_in_bin = min(best_in_bin, min_score(bin_scores))
        column.lower_bound[bin] = best_in_bin  # so that picking the split need not scan this bin again
        if best_in_bin > cutoff:
            continue

        first_in_bin = column.start[bin + 1] - n_cuts + 1
        for index in range(n_cuts):
            cut = first_in_bin + index
            for missing_left in range(n_missing_sides):
                score = scores[missing_left, index]
                if score > cutoff or score >= best_score:
                    continue
                is_inside_tie = column.order[cut - 1] < 0
                if is_inside_tie or not _separates_rows(node, left, index, missing_left):
                    continue
                best_score = score
                if score <= tie_threshold:
                    for k in range(len(before)):
                        before[k] = left[k, index]
                    return best_score, cut, missing_left
    return best_score, 0, 0


@inline
def _pass_bins(column: Column, first: int, last: int, before: np.ndarray) -> None:
    """Advance `before` past the bins from `first` up to `last`."""
    for k in range(len(before)):
        bin_sums = column.sums[k, column.first_bin + first : column.first_bin + last]
        left_sum = before[k]
        for bin in range(len(bin_sums)):
            left_sum += bin_sums[bin]
        before[k] = left_sum


@inline
def _sum_cuts(column: Column, bin: int, left: np.ndarray, before: np.ndarray) -> int:
    """Write the sums left of each of a bin's cuts, advance `before` past the bin, and return the number of cuts."""
    if column.divisible[bin]:
        start = column.start[bin]
        end = column.start[bin + 1]
        _sum_rows(column, column.order[start:end], left, before)
        return end - start

    for k in range(len(before)):
        before[k] += column.sums[k, column.first_bin + bin]
        left[k, 0] = before[k]
    return 1


@kernel
def _sum_rows(column: Column, order: np.ndarray, left: np.ndarray, before: np.ndarray) -> None:
    """Write the sums left of the cut after each row of `order`, and advance `before` past them."""
    level = column.level
    labels = column.labels
    for index in range(len(order)):
        prefetch(level, order[index] & ROW_BITS)
        prefetch(labels, order[index] & ROW_BITS)

    if len(before) != 2:
        for index in range(len(order)):
            row = np.uint64(order[index] & ROW_BITS)
            before[labels[row]] += to_fixed(level[row])
            for k in range(len(before)):
                left[k, index] = before[k]
        return

    left0 = left[0]
    left1 = left[1]
    sum0 = before[0]
    sum1 = before[1]
    for index in range(len(order)):
        row = np.uint64(order[index] & ROW_BITS)
        label = labels[row]
        weight = to_fixed(level[row])
        # Masks keep both sums in registers, and a branch on the label would be mispredicted.
        sum0 += weight & -np.int64(label == 0)
        left0[index] = sum0
        sum1 += weight & -np.int64(label == 1)
        left1[index] = sum1
    before[0] = sum0
    before[1] = sum1


@inline
def _separates_rows(node: NodeTotals, left: np.ndarray, index: int, missing_left: int) -> bool:
    """Say whether a cut has present weight on its left, and any weight on its right."""
    has_left = False
    has_right = False
    for k in range(len(node.total)):
        has_left |= left[k, index] > 0
        has_right |= left[k, index] + missing_left * node.missing[k] < node.total[k]
    return has_left and has_right
