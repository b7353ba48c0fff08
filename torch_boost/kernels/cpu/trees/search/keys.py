"""Scoring every threshold among some rows, which are given as ascending keys and the lanes that those name."""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import larger, prefetch, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s, Int64s
from torch_boost.kernels.cpu.runtime.vectors import add_to, load, store
from torch_boost.kernels.cpu.trees.records import CLASS_LANE, COUNT, MISSING, ROW_MASK, TILE, WEIGHT, Candidate
from torch_boost.kernels.cpu.trees.state import Scratch, Tree

DIGIT_BITS = 11
_FEW_KEYS = 40  # up to here, comparing every pair in vector registers beats counting passes


@inline
def add_row(tree: Tree, lanes: Int64s, key: int, cell: Int64s) -> None:
    """Add the row that a key names to a cell."""
    row = load(lanes, 4 * (key & ROW_MASK))
    add_to(cell, 0, row)
    if tree.params.n_classes > 2:
        cell[row[CLASS_LANE]] += row[WEIGHT]


@inline
def copy_cell(tree: Tree, source: Int64s, target: Int64s) -> None:
    """Copy the lanes of a cell that the node uses."""
    store(target, 0, load(source, 0))
    for lane in tree.node_classes[: tree.n_node_classes]:
        target[lane] = source[lane]


@inline
def read_keyed_rows(tree: Tree, scratch: Scratch, keys: Int64s) -> None:
    """Write the lanes of the rows that `keys` name to `scratch.lanes`, and let the keys name indices into that."""
    rows = scratch.rows[: len(keys)]
    for index in range(len(keys)):
        row = keys[index] & ROW_MASK
        prefetch(tree.member.weights, row * tree.member.stride)
        rows[index] = row
        keys[index] += index - row
    tree.criterion.read_lanes(tree, rows, scratch.lanes)


@kernel
def scan_all(tree: Tree, candidate: Candidate, keys: Int64s, lanes: Int64s, threshold: float, thread: int) -> None:
    """Find a feature's split, given all the rows of the node."""
    if tree.index.is_categorical[candidate.feature]:
        tree.categories.scan_keys(tree, candidate, keys, lanes, threshold, thread)
        return
    scratch = tree.scratch[thread]
    copy_cell(tree, tree.zero_cell, scratch.missing)
    n_missing = 0
    while keys[n_missing] >> 32 == MISSING:
        add_row(tree, lanes, keys[n_missing], scratch.missing)
        n_missing += 1
    copy_cell(tree, scratch.missing, scratch.before)
    scan_keys(tree, scratch, candidate, keys[n_missing:], lanes, threshold)


@kernel
def scan_keys(
    tree: Tree, scratch: Scratch, candidate: Candidate, keys: Int64s, lanes: Int64s, threshold: float
) -> None:
    """Try the cut after each value among `keys`, which follow the rows that `scratch.before` sums."""
    left = scratch.left
    ends = scratch.ends
    for first in range(0, len(keys), TILE):
        sums = load(scratch.before, 0)
        n_cuts = 0
        for index in range(first, min(first + TILE, len(keys))):
            key = keys[index]
            sums += load(lanes, 4 * (key & ROW_MASK))
            store(left, 4 * n_cuts, sums)
            ends[n_cuts] = index
            n_cuts += index + 1 == len(keys) or key ^ keys[index + 1] > ROW_MASK  # a tie overwrites its last entry
        store(scratch.before, 0, sums)
        if tree.criterion.score_keys:
            lowest = tree.criterion.score_keys(tree, scratch, keys, lanes, first, n_cuts)
        else:
            lowest = score_both_ways(tree, scratch, left, n_cuts, candidate.direction)
        if lowest < candidate.score:
            cut = keep_first(scratch, candidate, left, larger(lowest, threshold))
            candidate.last_left = keys[ends[cut]] >> 32
        if candidate.score <= threshold:
            return


@inline
def score_both_ways(tree: Tree, scratch: Scratch, cells: Int64s, n_cuts: int, direction: int) -> float:
    """Score some cuts, whose `cells` count the missing rows to the left, and return the lowest score."""
    lowest = tree.criterion.score_cuts(tree, cells, scratch.missing, scratch.scores[0][:n_cuts], direction)
    if not scratch.missing[COUNT]:
        return lowest
    missing_left = tree.criterion.score_cuts(tree, cells, tree.zero_cell, scratch.scores[1][:n_cuts], direction)
    return smaller(lowest, missing_left)


@kernel
def keep_first(scratch: Scratch, candidate: Candidate, cells: Int64s, threshold: float) -> int:
    """Give the candidate the first of the scored cuts that reaches the `threshold`, as one must. Return its index."""
    missing_right = scratch.scores[0]
    has_missing = scratch.missing[COUNT] > 0
    missing_left = scratch.scores[1] if has_missing else missing_right
    earlier = candidate.score
    cut = 0
    while missing_right[cut] > threshold and missing_left[cut] > threshold:
        earlier = smaller(earlier, smaller(missing_right[cut], missing_left[cut]))
        cut += 1
    candidate.left = load(cells, 4 * cut)
    if missing_right[cut] <= threshold:
        candidate.score = missing_right[cut]
        candidate.earlier = earlier
        candidate.missing_left = 0 if has_missing else -1
        candidate.left -= load(scratch.missing, 0)
    else:
        candidate.score = missing_left[cut]
        candidate.earlier = smaller(earlier, missing_right[cut])
        candidate.missing_left = 1
    scratch.best = smaller(scratch.best, candidate.score)
    return cut


@kernel
def sort_keys(unsorted: Int64s, keys: Int64s, counts: Int32s) -> None:
    """Write `unsorted`, whose low halves ascend, to `keys` in ascending order. It is overwritten.

    A node or a bin has few keys, so the digits are sized to their number and range. Whole columns, which repay large
    tables of counts, have the radix sort of `index.sorting`.
    """
    n_keys = len(unsorted)
    if n_keys <= _FEW_KEYS:
        for key in unsorted:
            n_below = 0
            for other in unsorted:
                n_below += other < key
            keys[n_below] = key
        return
    lowest = np.iinfo(np.int64).max
    highest = 0
    for key in unsorted:
        lowest = min(lowest, key >> 32)
        highest = max(highest, key >> 32)
    n_bits = 1
    while (highest - lowest) >> n_bits:
        n_bits += 1
    max_bits = 1
    while max_bits < DIGIT_BITS and n_keys >> max_bits:
        max_bits += 1
    n_passes = (n_bits + max_bits - 1) // max_bits
    digit_bits = (n_bits + n_passes - 1) // n_passes
    source = unsorted
    target = keys[:n_keys]
    for digit in range(n_passes):
        _counting_pass(source, target, counts[: 1 << digit_bits], lowest << 32, 32 + digit * digit_bits)
        source, target = target, source
    if n_passes % 2 == 0:
        for index in range(n_keys):
            keys[index] = unsorted[index]


@inline
def _counting_pass(source: Int64s, target: Int64s, counts: Int32s, base: int, shift: int) -> None:
    mask = len(counts) - 1
    for digit in range(len(counts)):
        counts[digit] = 0
    for key in source:
        counts[(key - base) >> shift & mask] += 1
    n_before = 0
    for digit in range(len(counts)):
        count = counts[digit]
        counts[digit] = n_before
        n_before += count
    for key in source:
        digit = (key - base) >> shift & mask
        target[counts[digit]] = key
        counts[digit] += 1
