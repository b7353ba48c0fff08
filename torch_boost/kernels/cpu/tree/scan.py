"""Scoring every threshold among some of a node's rows: all of a small node's, or those in the bins that could win."""

import math
from typing import Any

import numpy as np

from torch_boost.data.sorted import ROW_BITS
from torch_boost.kernels.cpu.index.bins import column_of, is_sparse
from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.scores import ENTROPY, ERROR, GINI
from torch_boost.kernels.cpu.tree.bounds import cutoff_for
from torch_boost.kernels.cpu.tree.criteria import is_allowed, read, score_cells, score_classes, scoring
from torch_boost.kernels.cpu.tree.histogram import cells_of, count_bins
from torch_boost.kernels.cpu.tree.intrinsics import lanes, load, store, widen
from torch_boost.kernels.cpu.tree.sorting import PLACE_BITS, sort_keys
from torch_boost.kernels.cpu.tree.state import AHEAD, BEFORE, COUNT, MISSING, NOTHING, PLUS, TILE, WEIGHT, Tree

_GATHER_COST = 2.0  # of looking at a row of the node, against one of the sorted column


@inline
def add_row(tree: Tree, stats: np.ndarray, key: int, cell: np.ndarray) -> None:
    """Add the row that a key names to a cell."""
    at = 4 * (key & PLACE_BITS)
    store(cell, 0, load(cell, 0) + load(stats, at))
    if tree.params.n_classes > 2:
        cell[stats[at + PLUS]] += stats[at + WEIGHT]


@inline
def copy_cell(tree: Tree, source: np.ndarray, target: np.ndarray) -> None:
    """Copy the lanes of a cell that the node uses."""
    store(target, 0, load(source, 0))
    for place in range(tree.job[0].n_present):
        target[np.uint64(tree.present[place])] = source[np.uint64(tree.present[place])]


@kernel
def scan_sorted(tree: Tree, node: Any, feature: int, candidate: Any, rows: tuple, task: tuple) -> None:
    """Scan all the `rows` of a node: their keys, and the lanes that those name. `task` is as for `scan_bins`."""
    (keys, stats), cells, n_present = rows, tree.scratch.cells[task[0]], len(rows[0])
    copy_cell(tree, cells[NOTHING], cells[MISSING])
    while keys[n_present - 1] >> 32 == tree.index.missing[feature]:
        n_present -= 1
        add_row(tree, stats, keys[n_present], cells[MISSING])
    copy_cell(tree, cells[MISSING], cells[BEFORE])
    _scan_keys(tree, node, candidate, keys[:n_present], stats, task)


@kernel
def scan_bins(tree: Tree, node: Any, feature: int, candidate: Any, task: tuple[int, float], part: tuple) -> None:
    """Scan the bins whose floors could win or tie. `task` has the thread, and a score at which to stop.

    One feature often has most of the work, so `part` names one of some equal shares of those bins, and their number.
    """
    (thread, enough), index, width = task, tree.index, tree.params.width
    cells, own, keys = cells_of(tree, node, feature), tree.scratch.cells[thread], tree.scratch.keys[thread, 0]
    floors = tree.floors[0][index.layout.base[feature] :][: count_bins(tree, node.level, feature)]
    listed, wanted = tree.scratch.listed[thread], tree.scratch.wanted[thread]
    cutoff, n_listed, n_walked = tree.job[0].cutoff, 0, 0
    for bin in range(len(floors)):
        listed[np.uint64(n_listed)] = bin
        n_listed += floors[bin] <= cutoff
    for bin in range(len(floors) + 1):
        wanted[bin] = False
    for bin in listed[:n_listed]:
        if cells[width * (bin + 1) + COUNT] - cells[width * bin + COUNT] > 1:
            low, high = _span(tree, node, feature, bin)
            wanted[bin] = index.layout.first_ordinal[high] - index.layout.first_ordinal[low] > 1
            n_walked += wanted[bin] * (index.bins.start[high] - index.bins.start[low])
    gathered = n_walked > (_GATHER_COST * part[1] * (node.last - node.first) if node.tag else 0)
    gathered &= not is_sparse(index.bins)
    if gathered and part[0]:
        return
    n_keys, first, n_parts = _gather(tree, node, feature, thread) if gathered else 0, 0, 1 if gathered else part[1]

    copy_cell(tree, cells, own[MISSING])
    for bin in listed[n_listed * part[0] // n_parts : n_listed * (part[0] + 1) // n_parts]:
        if (
            floors[bin] > cutoff_for(tree, node, thread)
            or cells[width * (bin + 1) + COUNT] == cells[width * bin + COUNT]
        ):
            continue
        low, high = _span(tree, node, feature, bin)
        end = index.layout.first_ordinal[high]
        if not wanted[bin]:
            tree.scratch.ends[thread, 0], keys[n_keys] = n_keys, (end - 1) << 32
            _offer(tree, node, candidate, keys, cells[width * (bin + 1) :], 1, task)
        else:
            if gathered:
                while keys[first] >> 32 < index.layout.first_ordinal[low]:
                    first += 1
                last = first
                while last < n_keys and keys[last] >> 32 < end:
                    last += 1
            else:
                last = _walk(tree, node, feature, low, high, keys)
            pick_lanes(tree, keys[first:last], tree.scratch.lanes[thread])
            copy_cell(tree, cells[width * bin :], own[BEFORE])
            _scan_keys(tree, node, candidate, keys[first:last], tree.scratch.lanes[thread], task)
        if candidate.score <= enough:
            return


@inline
def _span(tree: Tree, node: Any, feature: int, bin: int) -> tuple[int, int]:
    """Return the table's bins that make up one of the node's."""
    first, shift = tree.index.bins.first, tree.index.layout.shift[node.level, feature]
    return first[feature] + (bin << shift), min(first[feature] + (bin + 1 << shift), first[feature + 1] - 1)


@kernel
def _walk(tree: Tree, node: Any, feature: int, low: int, high: int, keys: np.ndarray) -> int:
    """Pick the node's rows out of some bins of the sorted column, and return their number."""
    order, tags, tag = column_of(tree.index.bins, feature), tree.tags, node.tag
    key, n_keys = tree.index.layout.first_ordinal[low] << 32, 0
    first, last = np.uint64(tree.index.bins.start[low]), np.uint64(tree.index.bins.start[high])
    for place in range(first, last):
        prefetch(tags, order[place] & ROW_BITS)
    for place in range(first, last):
        row = order[place] & ROW_BITS
        keys[np.uint64(n_keys)] = key | row
        n_keys += tags[np.uint64(row)] == tag
        key += np.int64(order[place] >= 0) << 32
    return n_keys


@kernel
def pick_lanes(tree: Tree, keys: np.ndarray, out: np.ndarray) -> None:
    """Copy the lanes of the rows that `keys` name to `out`, and let the keys name places in that."""
    stats, counts = tree.stats, tree.member.counts
    for place in range(len(keys)):
        row = keys[place] & PLACE_BITS
        store(out, 4 * place, widen(stats, 2 * row, counts[np.uint64(row * (len(counts) > 1))]))
        keys[place] += place - row


@kernel
def _gather(tree: Tree, node: Any, feature: int, thread: int) -> int:
    """Pick the rows in the wanted bins out of the node's, sort them, and return their number."""
    bins, block, rows = tree.index.bins, tree.index.layout.block[feature], tree.rows
    leader, spare, wanted = bins.blocks[block], tree.scratch.keys[thread, 1], tree.scratch.wanted[thread]
    codes, step = bins.codes[leader * len(tree.tags) + feature - leader :], bins.blocks[block + 1] - leader
    first, missing = bins.first[feature] - bins.first[leader], bins.first[feature + 1] - 1 - bins.first[leader]
    shift, ordinals, n_keys = tree.index.layout.shift[node.level, feature], tree.index.ordinals[feature], 0
    for place in range(np.uint64(node.first), np.uint64(node.last)):
        prefetch(codes, rows[place + np.uint64(AHEAD)] * step)
        code = np.int64(codes[np.uint64(rows[place] * step)])
        spare[np.uint64(n_keys)] = rows[place]
        n_keys += wanted[np.uint64(code - first >> shift)] & (code != missing)
    for place in range(n_keys):
        prefetch(tree.stats, 2 * spare[place])
        spare[place] |= np.int64(ordinals[np.uint64(spare[place])]) << 32
    sort_keys(spare[:n_keys], tree.scratch.keys[thread, 0], tree.scratch.digits[thread])
    return n_keys


@kernel
def _scan_keys(tree: Tree, node: Any, candidate: Any, keys: np.ndarray, stats: np.ndarray, task: tuple) -> None:
    """Try the cut after each value among `keys`, which follow the rows that this thread's `BEFORE` cell sums."""
    thread, enough = task
    before, left, ends = tree.scratch.cells[thread, BEFORE], tree.scratch.left[thread], tree.scratch.ends[thread]
    for first in range(0, len(keys), TILE):
        sums, n_cuts, last = load(before, 0), 0, min(first + TILE, len(keys))
        for place in range(first, last):
            key = keys[np.uint64(place)]
            sums = sums + load(stats, 4 * (key & PLACE_BITS))
            store(left, 4 * n_cuts, sums)
            ends[np.uint64(n_cuts)] = place
            n_cuts += place + 1 == len(keys) or key ^ keys[np.uint64(place + 1)] > PLACE_BITS
        store(before, 0, sums)
        if tree.params.n_classes > 2:
            lowest = _score_many(tree, node, keys, stats, (first, last, n_cuts), thread)
            _keep(tree, candidate, keys, left, (n_cuts, lowest), task)
        else:
            _offer(tree, node, candidate, keys, left, n_cuts, task)
        if candidate.score <= enough:
            return


@kernel
def _offer(tree: Tree, node: Any, candidate: Any, keys: np.ndarray, cells: np.ndarray, n: int, task: tuple) -> None:
    """Score `n` cuts from their `cells`, which count missing rows to the left."""
    own, scores = tree.scratch.cells[task[0]], tree.scratch.scores[task[0]]
    lowest = score_cells(tree, node, cells, own[MISSING], scores[0][:n], candidate.direction)
    if own[MISSING, COUNT]:
        lowest = min(lowest, score_cells(tree, node, cells, own[NOTHING], scores[1][:n], candidate.direction))
    if lowest < candidate.score:
        _keep(tree, candidate, keys, cells, (n, lowest), task)


@kernel
def _keep(tree: Tree, candidate: Any, keys: np.ndarray, cells: np.ndarray, found: tuple, task: tuple) -> None:
    """Take the first of some scored cuts that is the best so far, or else good enough."""
    (n_cuts, lowest), (thread, enough) = found, task
    scores, missing, earlier = tree.scratch.scores[thread], tree.scratch.cells[thread, MISSING], candidate.score
    for cut in range(n_cuts if lowest < candidate.score else 0):
        for missing_left in range(2 if missing[COUNT] else 1):
            if scores[missing_left, cut] > max(lowest, enough):
                earlier = min(earlier, scores[missing_left, cut])
                continue
            candidate.score, candidate.earlier = scores[missing_left, cut], earlier
            candidate.last_left = keys[tree.scratch.ends[thread, cut]] >> 32
            candidate.missing_left = missing_left if missing[COUNT] else -1
            store(candidate.left, 0, load(cells, 4 * cut) - (lanes(0, 0, 0, 0) if missing_left else load(missing, 0)))
            tree.scratch.bar[thread, 0] = min(tree.scratch.bar[thread, 0], lowest)
            return


@kernel
def _score_many(tree: Tree, node: Any, keys: np.ndarray, stats: np.ndarray, tile: tuple, thread: int) -> float:
    """Score a tile's cuts among many classes, and move the classes' `BEFORE` sums past it.

    A step changes one class, so running terms estimate every cut cheaply. Only those that could win are scored in full.
    """
    (first, last, n_cuts), own, limits = tile, tree.scratch.cells[thread], scoring(tree, node)
    before, left, ends = own[BEFORE], tree.scratch.left[thread], tree.scratch.ends[thread]
    lowest, estimates = np.inf, tree.scratch.estimates[thread]
    for missing_left in range(2 if own[MISSING, COUNT] else 1):
        less, scores = own[NOTHING if missing_left else MISSING], tree.scratch.scores[thread, missing_left]
        _estimate_side(tree, node, keys[first:last], stats, (before, less, estimates), 1)
        _estimate_side(tree, node, keys[first:last], stats, (before, less, estimates), -1)
        bar = tree.scratch.bar[thread, 0]
        for cut in range(n_cuts):
            sums = read(left, 4 * cut)
            allowed = is_allowed(limits, (0, 0, sums[WEIGHT] - less[WEIGHT], sums[COUNT] - less[COUNT]))
            scores[cut] = estimates[ends[cut] - first] if allowed else np.inf
            bar = min(bar, scores[cut])
        cutoff, place = bar + 3 * node.slack, first
        for cut in range(n_cuts):
            if scores[cut] <= cutoff and scores[cut] < np.inf:
                place = _move(keys, stats, before, place, ends[cut] + 1)
                scores[cut] = score_classes(tree, node, before, less)
                lowest = min(lowest, scores[cut])
            else:
                scores[cut] = np.inf
        _move(keys, stats, before, place, last if missing_left or not own[MISSING, COUNT] else first)
    return lowest


@inline
def _move(keys: np.ndarray, stats: np.ndarray, cell: np.ndarray, place: int, target: int) -> int:
    """Move the classes' sums from before the key at `place` to before that at `target`."""
    for passed in range(min(place, target), max(place, target)):
        at = np.uint64(4 * (keys[passed] & PLACE_BITS))
        cell[np.uint64(stats[at])] += stats[at + np.uint64(WEIGHT)] * (1 if place < target else -1)
    return target


@inline
def _grown(criterion: int, term: float, old: float, new: float) -> float:
    """Return a side's running term once one class's weight has grown."""
    if criterion == ERROR:
        return max(term, new)
    if criterion == GINI:
        return term + (new - old) * (new + old)
    return term + (new * math.log(new) if new else 0.0) - (old * math.log(old) if old else 0.0)


@kernel
def _estimate_side(tree: Tree, node: Any, keys: np.ndarray, stats: np.ndarray, arrays: tuple, step: int) -> None:
    """Write the left side's impurity after each key, going up; or add the right side's, coming back down."""
    (cell, less, out), criterion, unit, total = arrays, tree.params.criterion, node.unit, tree.total
    term, side, sign = 0.0, 0, 0 if step > 0 else 1
    for place in range(tree.job[0].n_present):
        lane = tree.present[place]
        weight = sign * total[lane] + step * (cell[lane] - less[lane])
        term, side = _grown(criterion, term, 0.0, weight * unit), side + weight
    for turn in range(len(keys)):
        own = np.uint64(turn if step > 0 else len(keys) - 1 - turn)
        at = np.uint64(4 * (keys[own] & PLACE_BITS))
        lane, weight = np.uint64(stats[at]), stats[at + np.uint64(WEIGHT)]
        old = sign * total[lane] + step * (cell[lane] - less[lane])
        grown = _grown(criterion, term, old * unit, (old + weight) * unit)
        now, whole = (grown, (side + weight) * unit) if step > 0 else (term, side * unit + 1e-100)
        impurity = whole - now if criterion == ERROR else whole - now / whole
        impurity = whole * math.log(whole) - now if criterion == ENTROPY else impurity
        out[own] = impurity if step > 0 else out[own] + impurity
        cell[lane] += step * weight
        term, side = grown, side + weight
