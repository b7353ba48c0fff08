"""A node's running sums at the edges of each feature's bins, and the floors that they put under the cuts between."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.jit import inline, kernel, prefetch, smaller, splice
from torch_boost.kernels.cpu.tree.criteria import lower_to_floors, score_cells
from torch_boost.kernels.cpu.tree.intrinsics import BLOCK_LANES, find_cells, lanes, load, store
from torch_boost.kernels.cpu.tree.state import AHEAD, COUNT, NOTHING, PARENT, PLUS, WEIGHT, Tree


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
    _add_rows(tree, node, sibling.level, block, thread)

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


@inline
def _add_rows(tree: Tree, node: Any, level: int, block: int, thread: int) -> None:
    bins, n_rows, rows = tree.index.bins, len(tree.tags), tree.rows[node.first :]
    n_features = bins.blocks[block + 1] - bins.blocks[block]
    codes, layout = bins.codes[bins.blocks[block] * n_rows :], tree.index.layout.blocks[level, block]
    cells, n_own = cells_of(tree, node, bins.blocks[block]), node.last - node.first
    stats, many = tree.stats if n_own == n_rows else tree.packed, tree.params.n_classes > 2
    found = tree.scratch.digits[thread]
    for first in range(0, n_own, AHEAD):
        size = min(AHEAD, n_own - first)
        for place in range(size):
            find_cells(codes, rows[np.uint64(first + place)] * n_features, layout, found, BLOCK_LANES * place)
        for place in range(size):
            prefetch(codes, rows[np.uint64(first + place + 2 * AHEAD)] * n_features)
            own = load(stats, 4 * (first + place))
            for feature in range(BLOCK_LANES):
                if feature < n_features:
                    at = np.uint32(found[np.uint64(BLOCK_LANES * place + feature)])
                    store(cells, at, load(cells, at) + own)
        for place in range(size if many else 0):
            lane, weight = stats[np.uint64(4 * (first + place) + PLUS)], stats[np.uint64(4 * (first + place) + WEIGHT)]
            for feature in range(n_features):
                cells[np.uint64(found[np.uint64(BLOCK_LANES * place + feature)] + lane)] += weight


@kernel
def bound_feature(tree: Tree, node: Any, feature: int, candidate: Any, thread: int) -> None:
    """Write the floor of each of a numeric feature's bins. The candidate gets the best edge and the lowest floor."""
    layout, width, cells = tree.index.layout, tree.params.width, cells_of(tree, node, feature)
    n_bins, nothing = count_bins(tree, node.level, feature), tree.scratch.cells[thread, NOTHING]
    floors, other = tree.floors[layout.base[feature] :][:n_bins], tree.scratch.scores[thread, 0][:n_bins]
    candidate.score = score_cells(tree, node, cells[width:], cells, floors)
    if cells[COUNT]:
        reached = score_cells(tree, node, cells[width:], nothing, other)
        for bin in range(n_bins):
            floors[bin] = smaller(floors[bin], other[bin])
            if cells[width * (bin + 1) + COUNT] == cells[COUNT]:  # no present row is on its left
                other[bin] = np.inf
        for bin in range(n_bins if reached < candidate.score else 0):
            candidate.score = smaller(candidate.score, other[bin])
    candidate.floor = candidate.score
    if layout.divisible[feature] or layout.shift[node.level, feature]:
        candidate.floor = lower_to_floors(tree, node, cells, cells, floors)
        if cells[COUNT]:
            candidate.floor = lower_to_floors(tree, node, cells, nothing, floors)
