"""A sparse table's node that has no histogram sorts its stored cells, or picks them out of the sorted columns.

Its zeros then join the scan as one row of each class.
"""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import LINE_INT32S, Int64s
from torch_boost.kernels.cpu.runtime.vectors import lanes, load, store
from torch_boost.kernels.cpu.trees.access import node_rows, own_feature
from torch_boost.kernels.cpu.trees.records import CLASS_LANE, COUNT, MISSING, ROW_MASK, WEIGHT, Candidate
from torch_boost.kernels.cpu.trees.search import draws
from torch_boost.kernels.cpu.trees.search.bins import pick_tagged
from torch_boost.kernels.cpu.trees.search.keys import copy_cell, read_keyed_rows, scan_all, sort_keys
from torch_boost.kernels.cpu.trees.search.sorting import try_listed
from torch_boost.kernels.cpu.trees.sparse.columns import column_entries, set_temporary_tag, zero_ordinal
from torch_boost.kernels.cpu.trees.state import Scratch, Tree

_LOOKAHEAD = 4  # rows that are prefetched
_VISIT_COST = 40  # of beginning a column, against passing one of its cells


@kernel
def try_drawn(tree: Tree) -> float:
    """List the features to try by the node's rows, if that costs less than by the drawn columns."""
    index = tree.index.sorted
    n_entries = len(index.order)
    if draws.is_shuffled(tree):
        n_entries = 0
        for drawn in tree.draw.features[tree.draw.first : tree.draw.last]:
            feature = own_feature(tree, drawn)
            if feature >= 0:
                n_entries += index.offsets[feature + 1] - index.offsets[feature] + _VISIT_COST
    tree.sparse.by_runs = len(node_rows(tree)) * tree.index.row_cells * (2 + tree.params.sort_cost) < n_entries
    if tree.sparse.by_runs:
        _list_runs(tree, _sort_cells(tree))
    else:
        set_temporary_tag(tree)
        draws.list_drawn(tree)
        for candidate in tree.candidates[0][: tree.n_candidates]:
            prefetch(index.order, index.offsets[candidate.feature])
    return try_listed(tree)


@inline
def _sort_cells(tree: Tree) -> int:
    """Sort the node's cells of the drawn features by value, and return their number."""
    index = tree.index.sparse
    rows = tree.rows
    unsorted = tree.sparse.spare_runs
    positions = tree.draw.positions[tree.first_feature :]
    first_drawn = tree.draw.first
    last_drawn = tree.draw.last
    n_keys = 0
    for row_index in range(tree.node.first, tree.node.last):
        row = rows[row_index]
        for starts in index.row_starts:
            prefetch(starts, rows[row_index + _LOOKAHEAD])
            for line in range(starts[rows[row_index + 1]], starts[rows[row_index + 1] + 1], LINE_INT32S):
                prefetch(index.values, line)
            for value in index.values[starts[row] : starts[row + 1]]:  # without branches, which would be mispredicted
                position = positions[index.feature[value]]
                unsorted[n_keys] = value << 32 | row
                n_keys += (position >= first_drawn) & (position < last_drawn)
    sort_keys(unsorted[:n_keys], tree.sparse.runs, tree.scratch[0].digits)
    return n_keys


@inline
def _list_runs(tree: Tree, n_keys: int) -> None:
    """Make candidates of the features whose runs of sorted cells are long enough."""
    index = tree.index.sparse
    runs = tree.sparse.runs
    runs[n_keys] = index.first_value[tree.index.n_features] << 32  # ends the last run
    tree.n_candidates = 0
    first = 0
    while first < n_keys:
        feature = index.feature[runs[first] >> 32]
        last = first + 1
        while runs[last] >> 32 < index.first_value[feature + 1]:
            last += 1
        if last - first >= index.min_stored and draws.is_drawn(tree, feature):
            tree.sparse.first_run[feature] = first
            draws.write_candidate(tree, tree.n_candidates, feature)
            tree.n_candidates += 1
        first = last


@kernel
def scan(tree: Tree, candidate: Candidate, threshold: float, thread: int) -> None:
    scratch = tree.scratch[thread]
    keys = scratch.keys
    candidate.score = np.inf
    if tree.sparse.by_runs:
        n_keys = _copy_run(tree, candidate.feature, keys)
    else:
        present, missing = column_entries(tree, candidate.feature)
        n_keys = pick_tagged(tree, missing, MISSING, keys) if len(missing) else 0
        n_keys += pick_tagged(tree, present, 1, keys[n_keys:])
    if n_keys < tree.index.sparse.min_stored:
        return
    read_keyed_rows(tree, scratch, keys[:n_keys])
    n_keys = _insert_zeros(tree, scratch, n_keys, zero_ordinal(tree, candidate.feature))
    if keys[0] ^ keys[n_keys - 1] > ROW_MASK:
        scan_all(tree, candidate, keys[:n_keys], scratch.lanes, threshold, thread)


@inline
def _copy_run(tree: Tree, feature: int, keys: Int64s) -> int:
    run = tree.sparse.runs[tree.sparse.first_run[feature] :]
    first_value = tree.index.sparse.first_value
    n_keys = 0
    while run[n_keys] >> 32 < first_value[feature + 1]:
        keys[n_keys] = run[n_keys] - (first_value[feature] << 32)
        n_keys += 1
    return n_keys


@inline
def _insert_zeros(tree: Tree, scratch: Scratch, n_keys: int, ordinal: int) -> int:
    """Put rows that stand for all the node's other rows among the keys, and return the number of keys."""
    row_lanes = scratch.lanes
    zeros = scratch.spare
    copy_cell(tree, tree.total, zeros)
    rest = load(zeros, 0)
    for index in range(n_keys):
        row = load(row_lanes, 4 * index)
        rest -= row
        if tree.params.n_classes > 2:
            zeros[row[CLASS_LANE]] -= row[WEIGHT]

    n_added = 0
    if rest[COUNT] and tree.params.n_classes <= 2:
        store(row_lanes, 4 * n_keys, rest)
        n_added = 1
    for lane in tree.node_classes[: tree.n_node_classes]:
        if zeros[lane]:
            store(row_lanes, 4 * (n_keys + n_added), lanes(lane, 0, zeros[lane], 0 if n_added else rest[COUNT]))
            n_added += 1

    keys = scratch.keys
    position = n_keys
    while n_added and position and keys[position - 1] >> 32 > ordinal:
        keys[position - 1 + n_added] = keys[position - 1]
        position -= 1
    for added in range(n_added):
        keys[position + added] = ordinal << 32 | (n_keys + added)
    return n_keys + n_added
