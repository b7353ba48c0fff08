"""A node of a sparse table, at a cost that follows its stored cells.

Its histogram has no zeros. A quick pass over that leaves a few features that could win, and only those get the usual
running sums, to be bounded and scanned. A node without a histogram sorts its stored cells, or picks them out of the
sorted columns, and its zeros then join the scan as one row of each class.
"""

from typing import Any

import numpy as np

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.index.bins import column_of
from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree import draw
from torch_boost.kernels.cpu.tree.bounds import cutoff_for
from torch_boost.kernels.cpu.tree.constraints import direction
from torch_boost.kernels.cpu.tree.criteria import less, more, read, score_bin, scoring
from torch_boost.kernels.cpu.tree.histogram import cells_of
from torch_boost.kernels.cpu.tree.intrinsics import lanes, load, store, widen
from torch_boost.kernels.cpu.tree.scan import copy_cell, pick_lanes
from torch_boost.kernels.cpu.tree.sorting import PLACE_BITS, sort_keys
from torch_boost.kernels.cpu.tree.state import COUNT, PART, PLUS, SCREENED, WEIGHT, Tree

_AHEAD = 4  # rows that are prefetched
_SEARCH_COST = 24  # of looking a cell up in its row, against passing one in its column
_VISIT_COST = 40  # of beginning a column, likewise


@kernel
def sum_block(tree: Tree, node: Any, sibling: Any, block: int) -> None:
    """Sum one block of the node's histogram. Unless the `sibling` is the node itself, subtract that from its own."""
    bins, columns = tree.index.bins, tree.index.stored.columns
    width, cells = tree.params.width, tree.histograms[node.slot]
    first, last = columns[bins.blocks[block]].first if block else 0, columns[bins.blocks[block + 1] - 1].last
    for at in range(width * first, width * last, 4):
        store(cells, at, lanes(0, 0, 0, 0))
    starts, codes = bins.by_row.starts[block], bins.by_row.labels
    rows, stats, counts = tree.rows, tree.stats, tree.member.counts
    for place in range(node.first, node.last):
        prefetch(starts, rows[place + 2 * _AHEAD])
        prefetch(stats, 2 * np.int64(rows[place + _AHEAD]))
        for line in range(starts[rows[place + _AHEAD]], starts[rows[place + _AHEAD] + 1], 16):
            prefetch(codes, line)
        row = np.int64(rows[place])
        own, listed = widen(stats, 2 * row, counts[row * (len(counts) > 1)]), codes[starts[row] : starts[row + 1]]
        for cell in range(len(listed)):
            store(cells, width * listed[cell], load(cells, width * listed[cell]) + own)
        if not block:
            store(cells, 0, load(cells, 0) + own)
        if tree.params.n_classes > 2:
            for cell in range(len(listed)):
                cells[np.uint64(width * listed[cell] + stats[2 * row])] += stats[2 * row + 1]
            if not block:
                cells[stats[2 * row]] += stats[2 * row + 1]
    rest = tree.histograms[sibling.slot]
    for at in range(width * first, width * last if sibling.slot != node.slot else 0, 4):
        store(rest, at, load(rest, at) - load(cells, at))


@inline
def count_pieces(tree: Tree) -> int:
    """Return the pieces in which the drawn features are screened."""
    return -(-draw.count_drawn(tree) // SCREENED)


@kernel
def screen(tree: Tree, node: Any, piece: int, thread: int) -> None:
    """List the features of a piece that could win or tie, as far as this thread knows, with their floors."""
    columns, cells, width = tree.index.stored.columns, tree.histograms[node.slot], tree.params.width
    own, divisible, many = scoring(tree, node), tree.index.stored.divisible, tree.params.n_classes > 2
    cutoff, n_listed = cutoff_for(tree, node, thread), piece * SCREENED
    for place in range(piece * SCREENED, min((piece + 1) * SCREENED, draw.count_drawn(tree))):
        feature = draw.drawn_feature(tree, place)
        if feature < 0:
            continue
        column, low, stored = columns[np.uint64(feature)], (0, 0, 0, 0), (0, 0, 0, 0)
        for cell in range(column.first, column.last):
            stored = more(stored, read(cells, width * cell))
        if stored[COUNT] < own.min_leaf:  # one side of any split has no zeros
            continue
        score, floor = np.inf, np.inf if column.plain and not many else -np.inf
        rising = direction(tree, feature + tree.index.ranks.first_feature)
        for turn in range(column.first, column.last + 1 if floor > 0 else 0):
            cell, is_zero = turn - (turn > column.zero), turn == column.zero
            high = more(low, less(own.total, stored) if is_zero else read(cells, width * cell))
            found = score_bin(tree, own, low, high, rising, not is_zero and divisible[np.uint64(cell)])
            low, score, floor = high, min(score, found[0]), min(floor, found[1])
        if floor <= cutoff and floor < np.inf:
            tree.tried[n_listed], tree.screened[n_listed] = feature, floor
            tree.scratch.bar[thread, 0] = min(tree.scratch.bar[thread, 0], score)
            cutoff, n_listed = cutoff_for(tree, node, thread), n_listed + 1
    tree.n_screened[piece] = n_listed - piece * SCREENED


@kernel
def list_screened(tree: Tree) -> int:
    """Keep those that are within the cutoff of all threads, and return their number."""
    n_listed = 0
    for piece in range(count_pieces(tree)):
        for place in range(piece * SCREENED, piece * SCREENED + tree.n_screened[piece]):
            tree.tried[n_listed] = tree.tried[place]
            n_listed += tree.screened[place] <= tree.job[0].cutoff
    return n_listed


@kernel
def expand(tree: Tree, node: Any, feature: int) -> None:
    """Write a feature's running sums, as `Layout` has them, with its zeros."""
    bins, stored, width = tree.index.bins, tree.index.stored, tree.params.width
    cells, out, column = tree.histograms[node.slot], cells_of(tree, node, feature), stored.columns[feature]
    first, n_bins = bins.first[feature], bins.first[feature + 1] - bins.first[feature]
    for lane in range(0, width, 4):
        sums, zeros = lanes(0, 0, 0, 0), load(cells, lane)
        for cell in range(column.first, column.last):
            zeros = zeros - load(cells, width * cell + lane)
        for place in range(n_bins):
            bin = first + (place or n_bins) - 1  # the missing rows come first
            if bin == bins.zero_bin[feature]:
                sums = sums + zeros
            elif stored.cell[bin] >= 0:
                sums = sums + load(cells, width * stored.cell[bin] + lane)
            store(out, width * place + lane, sums)


@kernel
def list_present(tree: Tree, node: Any) -> int:
    """List the features to try in a node without a histogram, by its rows if that costs less than by columns."""
    job, index, share = tree.job[0], tree.index, tree.params.n_drawn / len(tree.member.features)
    n_entries = 0 if draw.is_shuffled(tree) else len(index.bins.order)
    for place in range(draw.count_drawn(tree) if draw.is_shuffled(tree) else 0):
        feature = draw.drawn_feature(tree, place)
        if feature >= 0:
            n_entries += index.bins.offsets[feature + 1] - index.bins.offsets[feature] + _VISIT_COST
    job.by_runs = (node.last - node.first) * index.ranks.row_cells * (2 + tree.params.sort_cost * share) < n_entries
    if job.by_runs:
        return _sort_cells(tree, node)
    n_listed = draw.list_drawn(tree)
    for place in range(n_listed):
        prefetch(index.bins.order, index.bins.offsets[tree.tried[place]])
    return n_listed


@kernel
def _sort_cells(tree: Tree, node: Any) -> int:
    """Sort the node's cells of the drawn features by value, and list the features whose runs are long enough."""
    stored, starts = tree.index.stored, tree.index.bins.by_row.starts
    keys, spare, n_keys = tree.runs[0], tree.runs[1], 0
    values, features, rows = stored.values, stored.feature, tree.rows
    steps, first_drawn = tree.member.steps[tree.index.ranks.first_feature :], tree.job[0].first_drawn
    n_drawn = np.uint64(tree.job[0].last_drawn - first_drawn)
    for place in range(node.first, node.last):
        row, later = np.int64(rows[place]), rows[place + 1]
        for block in range(len(starts)):
            prefetch(starts[block], rows[place + _AHEAD])
            for line in range(starts[block, later], starts[block, later + 1], 16):
                prefetch(values, line)
            for cell in range(np.uint64(starts[block, row]), np.uint64(starts[block, row + 1])):
                value = values[cell]
                spare[np.uint64(n_keys)] = np.int64(value) << 32 | row
                n_keys += int(np.uint64(steps[np.uint64(features[np.uint64(value)])] - first_drawn) < n_drawn)
    sort_keys(spare[:n_keys], keys, tree.scratch.digits[0])
    keys[n_keys], first, n_listed = stored.first_value[len(stored.first_value) - 1] << 32, 0, 0
    while first < n_keys:
        feature, last = features[keys[first] >> 32], first + 1
        while keys[np.uint64(last)] >> 32 < stored.first_value[feature + 1]:
            last += 1
        tree.tried[n_listed], tree.first_run[feature] = feature, first
        n_listed, first = n_listed + (last - first >= stored.fewest and draw.is_drawn(tree, feature)), last
    return n_listed


@inline
def _zero_ordinal(tree: Tree, feature: int) -> int:
    return tree.index.layout.first_ordinal[max(tree.index.bins.zero_bin[feature], 0)]


@kernel
def sorted_keys(tree: Tree, node: Any, feature: int, thread: int) -> int:
    """Write the node's keys of a feature in order, which name this thread's lanes, and return their number."""
    keys, stats, zeros = tree.scratch.keys[thread, 0], tree.scratch.lanes[thread], tree.scratch.cells[thread, PART]
    n_keys = _copy_run(tree, feature, keys) if tree.job[0].by_runs else _walk(tree, node, feature, keys)
    if n_keys < tree.index.stored.fewest:
        return 0
    pick_lanes(tree, keys[:n_keys], stats)
    copy_cell(tree, tree.total, zeros)
    for place in range(n_keys):
        store(zeros, 0, load(zeros, 0) - load(stats, 4 * place))
        if tree.params.n_classes > 2:
            zeros[stats[4 * place + PLUS]] -= stats[4 * place + WEIGHT]

    n_added = int(zeros[COUNT] > 0 and tree.params.n_classes <= 2)
    if n_added:
        store(stats, 4 * n_keys, load(zeros, 0))
    for lane in tree.present[: tree.job[0].n_present]:
        if zeros[lane]:
            store(stats, 4 * (n_keys + n_added), lanes(lane, 0, zeros[lane], 0 if n_added else zeros[COUNT]))
            n_added += 1
    zero, place = _zero_ordinal(tree, feature) << 32, n_keys
    while n_added and place and keys[place - 1] > zero | PLACE_BITS:
        keys[place - 1 + n_added] = keys[place - 1]
        place -= 1
    for added in range(n_added):
        keys[place + added] = zero | n_keys + added
    return n_keys + n_added


@inline
def _copy_run(tree: Tree, feature: int, keys: np.ndarray) -> int:
    run, first_value, n_keys = tree.runs[0][tree.first_run[feature] :], tree.index.stored.first_value, 0
    while run[n_keys] >> 32 < first_value[feature + 1]:
        keys[n_keys] = run[n_keys] - (first_value[feature] << 32)
        n_keys += 1
    return n_keys


@inline
def _walk(tree: Tree, node: Any, feature: int, keys: np.ndarray) -> int:
    order, tags, tag, key, n_keys = column_of(tree.index.bins, feature), tree.tags, node.tag, 0, 0
    for place in range(len(order)):
        row = order[place] & ROW_BITS
        keys[np.uint64(n_keys)] = key | row
        n_keys += tags[np.uint64(row)] == tag
        key += int(order[place] >= 0) << 32
    return n_keys


@kernel
def write_ordinals(tree: Tree, node: Any, feature: int) -> None:
    """Write a feature's ordinals of at least the node's rows to `tree.column`."""
    index, rows, out, zero = tree.index, tree.rows[node.first : node.last], tree.column, _zero_ordinal(tree, feature)
    order, ordinal = column_of(index.bins, feature), 0
    for place in range(len(rows)):
        out[np.uint64(rows[place])] = zero
    if len(order) < _SEARCH_COST * len(rows):
        for place in range(len(order)):
            out[np.uint64(order[place] & ROW_BITS)] = ordinal
            ordinal += order[place] >= 0
        return
    starts, values = index.bins.by_row.starts[index.layout.block[feature]], index.stored.values
    first, last = index.stored.first_value[feature], index.stored.first_value[feature + 1]
    for row in rows:
        place, size = int(starts[row]), int(starts[row + 1] - starts[row])
        while size:
            place += (size - size // 2) * (values[place + size // 2] < first)
            size //= 2
        if place < starts[row + 1] and values[place] < last:
            out[row] = values[place] - first
