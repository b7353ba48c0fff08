"""A node's running sums at the edges of each feature's bins, and the floors that they put under the cuts between."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.jit import inline, kernel, prefetch, smaller, splice
from torch_boost.kernels.cpu.tree.criteria import lower_to_floors, score_cells, within
from torch_boost.kernels.cpu.tree.intrinsics import BLOCK_LANES, find_cells, lanes, load, store, widen
from torch_boost.kernels.cpu.tree.state import AHEAD, COUNT, GROUP, NOTHING, PARENT, Tree


@inline
def count_bins(tree: Tree, level: int, feature: int) -> int:
    """Return a feature's bins at a level, missing values aside."""
    first = tree.index.bins.first
    return -((first[feature] + 1 - first[feature + 1]) >> tree.index.layout.shift[level, feature])


@splice  # without reference counts, a function cannot return a view
def cells_of(tree: Tree, node: Any, feature: int) -> np.ndarray:
    """Return a node's histogram from a feature's cell 0 on."""
    return tree.histograms[node.slot][tree.index.layout.base[feature] * tree.params.width :]


@inline
def level_for(tree: Tree, node: Any) -> int:
    """Return the coarsest level that serves a node of this size."""
    most_rows, level = tree.index.layout.most_rows, 0
    while level + 1 < len(most_rows) and most_rows[level + 1] >= node.last - node.first:
        level += 1
    return level


@kernel
def sum_block(tree: Tree, node: Any, sibling: Any, block: int, thread: int) -> None:
    """Sum one block of the node's histogram from its rows.

    Unless the `sibling` is the node itself, its slot holds their parent's histogram, and the node's is subtracted.
    """
    width, shift, blocks = tree.params.width, tree.index.layout.shift, tree.index.bins.blocks
    parent_level = sibling.level if sibling.slot == node.slot else tree.open[PARENT].level
    for feature in range(blocks[block], blocks[block + 1]):
        cells = cells_of(tree, node, feature)
        for at in range(0, width * (count_bins(tree, sibling.level, feature) + 1), 4):
            store(cells, at, lanes(0, 0, 0, 0))
    n_halves = 1 + (blocks[block + 1] - blocks[block] > BLOCK_LANES)
    at_once = n_halves if tree.index.layout.cached[sibling.level, block] else 1
    for half in range(0, n_halves, at_once):
        _add_rows(tree, node, (sibling.level, block, half, half + at_once), thread)

    for feature in range(blocks[block], blocks[block + 1]):
        cells, rest = cells_of(tree, node, feature), cells_of(tree, sibling, feature)
        n_bins, n_above = count_bins(tree, sibling.level, feature), count_bins(tree, parent_level, feature)
        down, further = shift[sibling.level, feature] - shift[parent_level, feature], sibling.slot != node.slot
        for lane in range(0, width, 4):
            sums = lanes(0, 0, 0, 0)
            for cell in range(n_bins + 1):
                sums = sums + load(cells, width * cell + lane)
                store(cells, width * cell + lane, sums)
                if further:
                    store(rest, width * cell + lane, load(rest, width * min(cell << down, n_above) + lane) - sums)
        down = shift[node.level, feature] - shift[sibling.level, feature]
        for cell in range(count_bins(tree, node.level, feature) + 1 if down else 0):
            for lane in range(0, width, 4):
                store(cells, width * cell + lane, load(cells, width * min(cell << down, n_bins) + lane))


@kernel
def _add_rows(tree: Tree, node: Any, part: tuple[int, int, int, int], thread: int) -> None:
    """Add the node's rows to a `part` of its histogram: a level, a block, and a range of that block's halves."""
    (level, block, first_half, last_half), bins, stats = part, tree.index.bins, tree.stats
    step, found = bins.blocks[block + 1] - bins.blocks[block], tree.scratch.digits[thread]
    codes, cells = bins.codes[bins.blocks[block] * len(tree.tags) :], cells_of(tree, node, bins.blocks[block])
    scattered, in_first = 2 * (node.last - node.first) < len(tree.tags), (step + 1) // 2 if step > BLOCK_LANES else step
    counts, any_row = tree.member.counts, -np.int64(len(tree.member.counts) > 1)
    for first in range(node.first, node.last, AHEAD):
        rows, later = tree.rows[first : min(first + AHEAD, node.last)], tree.rows[first + AHEAD :]
        for half in range(first_half, last_half):
            find_cells(codes[half * in_first :], step, rows, tree.index.layout.lanes[level, block, half], found)
            n_features, ahead = step - in_first if half else in_first, scattered and half == first_half
            for place in range(len(rows)):
                if ahead:
                    prefetch(stats, 2 * np.int64(later[place]))
                    prefetch(codes, later[place] * step)
                    prefetch(codes, later[place] * step + step - 1)
                row = np.int64(rows[place])
                own = widen(stats, 2 * row, counts[np.uint64(row & any_row)])
                for feature in range(BLOCK_LANES):
                    if feature < n_features:
                        at = np.uint32(found[np.uint64(BLOCK_LANES * place + feature)])
                        store(cells, at, load(cells, at) + own)
            for place in range(len(rows) if tree.params.n_classes > 2 else 0):
                source = 2 * np.int64(rows[place])
                lane, weight = stats[np.uint64(source)], stats[np.uint64(source + 1)]
                for feature in range(n_features):
                    cells[np.uint64(found[np.uint64(BLOCK_LANES * place + feature)] + lane)] += weight


@inline
def is_grouped(tree: Tree, node: Any, feature: int) -> bool:
    """Say whether a feature has so many bins that groups of them are bounded first."""
    return count_bins(tree, node.level, feature) > 4 * GROUP


@kernel
def bound_feature(tree: Tree, node: Any, feature: int, candidate: Any, thread: int) -> None:
    """Write the floors of a numeric feature's bins or groups. The candidate gets the best edge and lowest floor."""
    cells, n_bins, width = cells_of(tree, node, feature), count_bins(tree, node.level, feature), tree.params.width
    grouped, edges, n_groups = is_grouped(tree, node, feature), tree.scratch.left[thread], -(-n_bins // GROUP)
    for lane in range(0, width if grouped else 0, 4):
        for group in range(n_groups + 1):
            store(edges, width * group + lane, load(cells, width * min(GROUP * group, n_bins) + lane))
    floors = tree.floors[int(grouped)][tree.index.layout.base[feature] :][: n_groups if grouped else n_bins]
    divisible = grouped or _is_divisible(tree, node, feature)
    candidate.score, candidate.floor = _bound(
        tree, node, (edges if grouped else cells, cells, floors), divisible, thread
    )


@kernel
def refine_feature(tree: Tree, node: Any, feature: int, candidate: Any, thread: int) -> None:
    """Write the floors of the bins in each group that could win or tie, and improve the candidate with them."""
    cells, n_bins, base = cells_of(tree, node, feature), count_bins(tree, node.level, feature), tree.index.layout.base
    floors, of_groups = tree.floors[0][base[feature] :][:n_bins], tree.floors[1][base[feature] :]
    cutoff, first, candidate.floor = tree.job[0].cutoff, 0, np.inf
    while first < n_bins:
        last, wanted = first + GROUP, of_groups[first // GROUP] <= cutoff
        while last < n_bins and (of_groups[last // GROUP] <= cutoff) == wanted:
            last += GROUP
        own = floors[first:last]
        if wanted:
            arrays = (cells[tree.params.width * first :], cells, own)
            score, floor = _bound(tree, node, arrays, _is_divisible(tree, node, feature), thread)
            candidate.score, candidate.floor = min(candidate.score, score), min(candidate.floor, floor)
        for bin in range(0 if wanted else len(own)):
            own[bin] = np.inf
        first = last


@inline
def cutoff_for(tree: Tree, node: Any, thread: int) -> float:
    """Return the score above which nothing can win or tie. One more slack covers the rounding of floors."""
    return within(tree, node, within(tree, node, tree.scratch.bar[thread, 0]))


@inline
def _is_divisible(tree: Tree, node: Any, feature: int) -> bool:
    return tree.index.layout.divisible[feature] or tree.index.layout.shift[node.level, feature] > 0


@kernel
def _bound(tree: Tree, node: Any, arrays: tuple, divisible: bool, thread: int) -> tuple[float, float]:
    """Write the floor between each two `edges`, and return the best edge's score and the lowest floor."""
    (edges, missing, floors), width = arrays, tree.params.width
    nothing, other = tree.scratch.cells[thread, NOTHING], tree.scratch.scores[thread, 0][: len(floors)]
    floor = score = score_cells(tree, node, edges[width:], missing, floors)
    if missing[COUNT]:
        floor = min(floor, score_cells(tree, node, edges[width:], nothing, other))
        for bin in range(len(floors)):
            floors[bin] = smaller(floors[bin], other[bin])
            if edges[width * (bin + 1) + COUNT] > missing[COUNT]:  # some present row is on its left
                score = smaller(score, other[bin])
    if divisible:
        floor = lower_to_floors(tree, node, edges, missing, floors)
        if missing[COUNT]:
            floor = lower_to_floors(tree, node, edges, nothing, floors)
    return score, floor
