"""Scanning the rows of those bins whose bounds could win or tie."""

import numpy as np

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.runtime.instructions import larger, prefetch
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s, Int64s, as_uint16s
from torch_boost.kernels.cpu.trees.access import node_rows, running_sums
from torch_boost.kernels.cpu.trees.criteria.measures import tie_threshold
from torch_boost.kernels.cpu.trees.records import COUNT, LOOKAHEAD, Candidate
from torch_boost.kernels.cpu.trees.search.keys import (
    copy_cell,
    keep_first,
    read_keyed_rows,
    scan_keys,
    score_both_ways,
    sort_keys,
)
from torch_boost.kernels.cpu.trees.state import Scratch, Tree

_FILTER_COST = 1.0  # of looking at a row of the node, against one of the sorted column


@inline
def cutoff_for(tree: Tree, best: float) -> float:
    """Return the bound above which nothing can win or tie. One more slack covers the rounding of bounds."""
    return tie_threshold(tree, tie_threshold(tree, best))


@kernel
def scan_bins(tree: Tree, scratch: Scratch, candidate: Candidate, threshold: float, part: int, n_parts: int) -> None:
    """Scan one of some equal parts of a feature's bins that could win or tie, and stop at the `threshold`."""
    feature = candidate.feature
    width = tree.params.width
    cells = running_sums(tree, feature)
    bounds = tree.bounds.of_bins[tree.index.first_cell[feature] :][: tree.index.n_bins[tree.node.level][feature]]
    candidate.score = np.inf
    n_listed = 0
    for bin in range(len(bounds)):
        scratch.listed[n_listed] = bin
        n_listed += bounds[bin] <= tree.bounds.cutoff
    listed = scratch.listed[:n_listed]
    n_walked = _mark_wanted(tree, scratch, feature, listed)

    # A small node has fewer rows than those bins have in the whole table.
    filtering_cost = _FILTER_COST * n_parts * len(node_rows(tree)) if tree.node.tag else 0.0
    filters = not tree.sparse and n_walked > filtering_cost
    filtered = scratch.keys[:0]
    if not filters:
        listed = listed[n_listed * part // n_parts : n_listed * (part + 1) // n_parts]
    elif part == 0:
        filtered = _filter_node(tree, scratch, feature)
    else:
        return

    copy_cell(tree, cells, scratch.missing)
    first_ordinals = tree.index.sorted.first_ordinal[tree.index.first_cell[feature] :]
    for bin in listed:
        before = cells[width * bin :]
        after = before[width:]
        if bounds[bin] > cutoff_for(tree, scratch.best) or after[COUNT] == before[COUNT]:
            continue
        low, high = _table_bins(tree, feature, bin)
        if scratch.is_wanted[bin + 1]:
            if filters:
                filtered = filtered[_count_keys_below(filtered, first_ordinals[low]) :]
                keys = filtered[: _count_keys_below(filtered, first_ordinals[high])]
            else:
                keys = _walk_column(tree, scratch, feature, low, high)
            read_keyed_rows(tree, scratch, keys)
            copy_cell(tree, before, scratch.before)
            scan_keys(tree, scratch, candidate, keys, scratch.lanes, threshold)
        else:
            score = score_both_ways(tree, scratch, after, 1, candidate.direction)
            if score < candidate.score:
                keep_first(scratch, candidate, after, larger(score, threshold))
                candidate.last_left = first_ordinals[high] - 1
        if candidate.score <= threshold:
            return


@inline
def _mark_wanted(tree: Tree, scratch: Scratch, feature: int, listed: Int32s) -> int:
    """Mark the cells of the listed bins that have a cut within them. Return how many rows they have in the table."""
    width = tree.params.width
    cells = running_sums(tree, feature)
    first_ordinals = tree.index.sorted.first_ordinal[tree.index.first_cell[feature] :]
    starts = tree.index.sorted.bin_start[tree.index.first_cell[feature] :]
    is_wanted = scratch.is_wanted
    for cell in range(tree.index.n_bins[tree.node.level][feature] + 1):
        is_wanted[cell] = False
    n_rows = 0
    for bin in listed:
        low, high = _table_bins(tree, feature, bin)
        has_several_rows = cells[width * (bin + 1) + COUNT] - cells[width * bin + COUNT] > 1
        if has_several_rows and first_ordinals[high] - first_ordinals[low] > 1:
            is_wanted[bin + 1] = True
            n_rows += starts[high] - starts[low]
    return n_rows


@inline
def _table_bins(tree: Tree, feature: int, bin: int) -> tuple[int, int]:
    """Return the range of the table's bins that make up one of the node's."""
    shift = tree.index.shifts[tree.node.level][feature]
    return bin << shift, min((bin + 1) << shift, tree.index.n_bins[0][feature])


@inline
def _count_keys_below(keys: Int64s, ordinal: int) -> int:
    n_below = 0
    while n_below < len(keys) and keys[n_below] >> 32 < ordinal:
        n_below += 1
    return n_below


@inline
def _walk_column(tree: Tree, scratch: Scratch, feature: int, low: int, high: int) -> Int64s:
    """Return the keys of the node's rows in some of the table's bins, from the sorted column."""
    index = tree.index.sorted
    first_cell = tree.index.first_cell[feature]
    column = index.order[index.offsets[feature] :]
    entries = column[index.bin_start[first_cell + low] : index.bin_start[first_cell + high]]
    return scratch.keys[: pick_tagged(tree, entries, index.first_ordinal[first_cell + low], scratch.keys)]


@kernel
def pick_tagged(tree: Tree, entries: Int32s, ordinal: int, keys: Int64s) -> int:
    """Write the keys of the node's rows among a sorted column's `entries`, which start at `ordinal`, and count them."""
    tags = tree.tags
    tag = tree.node.tag
    for entry in entries:
        prefetch(tags, entry & ROW_BITS)
    n_keys = 0
    for entry in entries:  # without branches, which would be mispredicted
        row = entry & ROW_BITS
        keys[n_keys] = ordinal << 32 | row
        n_keys += tags[row] == tag
        ordinal += entry >= 0
    return n_keys


@inline
def _filter_node(tree: Tree, scratch: Scratch, feature: int) -> Int64s:
    """Return the keys of the node's rows in all the wanted bins, from its own list of rows."""
    codes = as_uint16s(tree.index.codes.columns[feature])
    ordinals = tree.index.sorted.ordinals[feature]
    shift = tree.index.shifts[tree.node.level][feature]
    rounding = (1 << shift) - 1
    rows = tree.rows
    is_wanted = scratch.is_wanted
    unsorted = scratch.spare_keys
    n_keys = 0
    for index in range(tree.node.first, tree.node.last):
        prefetch(codes, rows[index + LOOKAHEAD])
        unsorted[n_keys] = rows[index]
        n_keys += is_wanted[(codes[rows[index]] + rounding) >> shift]
    for index in range(n_keys):
        prefetch(tree.member.weights, unsorted[index] * tree.member.stride)
        unsorted[index] |= ordinals[unsorted[index]] << 32
    sort_keys(unsorted[:n_keys], scratch.keys, scratch.digits)
    return scratch.keys[:n_keys]
