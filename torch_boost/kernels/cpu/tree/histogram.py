"""A node's running sums at the edges of each feature's bins."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.index.bins import is_sparse
from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import inline, kernel, splice
from torch_boost.kernels.cpu.tree.intrinsics import BLOCK_LANES, find_cells, lanes, load, store, widen
from torch_boost.kernels.cpu.tree.state import AHEAD, PARENT, Tree
from torch_boost.kernels.cpu.tree.statistics import chunk_places


@inline
def count_bins(tree: Tree, level: int, feature: int) -> int:
    """Return a feature's bins at a level, missing values aside."""
    first = tree.index.bins.first
    return -((first[feature] + 1 - first[feature + 1]) >> tree.index.layout.shift[level, feature])


@splice  # without reference counts, a function cannot return a view
def cells_of(tree: Tree, node: Any, feature: int) -> np.ndarray:
    """Return a node's histogram from a feature's cell 0 on."""
    cells = tree.expanded if is_sparse(tree.index.bins) else tree.histograms[node.slot]
    return cells[tree.index.layout.base[feature] * tree.params.width :]


@inline
def level_for(tree: Tree, node: Any) -> int:
    """Return the coarsest level that serves a node of this size."""
    most_rows, level = tree.index.layout.most_rows, 0
    while level + 1 < len(most_rows) and most_rows[level + 1] >= node.last - node.first:
        level += 1
    return level


@kernel
def sum_block(tree: Tree, node: Any, sibling: Any, block: int, thread: int) -> None:
    """Sum one block of the node's histogram from its rows, or from what `add_chunk` has summed.

    Unless the `sibling` is the node itself, its slot holds their parent's histogram, and the node's is subtracted.
    """
    first, last, level = tree.index.bins.blocks[block], tree.index.bins.blocks[block + 1], sibling.level
    middle = last if tree.index.layout.cached[level, block] else first + _count_first_half(last - first)
    for half in range(1 + (middle < last)):
        low, high = (middle, last) if half else (first, middle)
        for feature in range(low, high):
            _start_cells(tree, node, feature, level)
        if not tree.params.by_chunks:
            part = (level, block, half, half + 1 + (high - low > BLOCK_LANES))
            _add_rows(tree, (node.first, node.last), cells_of(tree, node, first), part, thread)
        for feature in range(low, high):
            _accumulate(tree, node, sibling, feature)


@kernel
def add_chunk(tree: Tree, node: Any, level: int, chunk: int, thread: int) -> None:
    """Add some of a node's rows to this thread's own histogram. If that is small, it beats sharing the features."""
    blocks, (first, last) = tree.index.bins.blocks, chunk_places(node, chunk)
    for block in range(len(blocks) - 1):
        cells = tree.scratch.histogram[thread][tree.index.layout.base[blocks[block]] * tree.params.width :]
        part = (level, block, 0, 1 + (blocks[block + 1] - blocks[block] > BLOCK_LANES))
        _add_rows(tree, (np.int64(first), np.int64(last)), cells, part, thread)


@inline
def _count_first_half(n_features: int) -> int:
    return (n_features + 1) // 2 if n_features > BLOCK_LANES else n_features


@inline
def _start_cells(tree: Tree, node: Any, feature: int, level: int) -> None:
    """Clear a feature's cells, and move into them what the threads' own histograms have."""
    cells, size = cells_of(tree, node, feature), tree.params.width * (count_bins(tree, level, feature) + 1)
    for at in range(0, size, 4):
        store(cells, at, lanes(0, 0, 0, 0))
    for thread in range(len(tree.scratch.histogram) if tree.params.by_chunks else 0):
        own = tree.scratch.histogram[thread][tree.index.layout.base[feature] * tree.params.width :]
        for at in range(0, size, 4):
            store(cells, at, load(cells, at) + load(own, at))
            store(own, at, lanes(0, 0, 0, 0))


@inline
def _accumulate(tree: Tree, node: Any, sibling: Any, feature: int) -> None:
    """Turn a feature's cells into running sums, subtract them for the sibling, and join them to the node's level."""
    width, shift, further = tree.params.width, tree.index.layout.shift, sibling.slot != node.slot
    parent_level = tree.open[PARENT].level if further else sibling.level
    cells, rest = cells_of(tree, node, feature), cells_of(tree, sibling, feature)
    n_bins, n_above = count_bins(tree, sibling.level, feature), count_bins(tree, parent_level, feature)
    down = shift[sibling.level, feature] - shift[parent_level, feature]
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
def _add_rows(tree: Tree, places: tuple[int, int], cells: np.ndarray, part: tuple, thread: int) -> None:
    """Add the rows at some `places` to a `part` of a histogram: a level, a block, and a range of its halves."""
    (level, block, first_half, last_half), bins, stats = part, tree.index.bins, tree.stats
    step, found = bins.blocks[block + 1] - bins.blocks[block], tree.scratch.digits[thread]
    codes, in_first = bins.codes[bins.blocks[block] * len(tree.tags) :], _count_first_half(step)
    scattered = tree.rows[places[1] - 1] - tree.rows[places[0]] > 2 * (places[1] - places[0])
    alike = len(tree.member.counts) == 1
    for first in range(places[0], places[1], AHEAD):
        rows, later = tree.rows[first : min(first + AHEAD, places[1])], tree.rows[first + AHEAD :]
        for half in range(first_half, last_half):
            find_cells(codes[half * in_first :], step, rows, tree.index.layout.lanes[level, block, half], found)
            n_features = step - in_first if half else in_first
            tile, ahead = (rows, found, cells), (later, codes, step, scattered and half == first_half)
            if alike and n_features == BLOCK_LANES:  # with constants, the commonest loops have no branches
                _add_tile(tree, tile, ahead, BLOCK_LANES, True)
            elif alike and n_features == BLOCK_LANES - 1:
                _add_tile(tree, tile, ahead, BLOCK_LANES - 1, True)
            else:
                _add_tile(tree, tile, ahead, n_features, alike)
            for place in range(len(rows) if tree.params.n_classes > 2 else 0):
                source = 2 * np.int64(rows[place])
                lane, weight = stats[np.uint64(source)], stats[np.uint64(source + 1)]
                for feature in range(n_features):
                    cells[np.uint64(found[np.uint64(BLOCK_LANES * place + feature)] + lane)] += weight


@inline
def _add_tile(tree: Tree, tile: tuple, ahead: tuple, n_features: int, alike: bool) -> None:
    """Add some rows to the cells found for them, and perhaps fetch later ones. `alike` is about their counts."""
    (rows, found, cells), (later, codes, step, fetch), stats, counts = tile, ahead, tree.stats, tree.member.counts
    first_count = np.int64(counts[0])
    for place in range(len(rows)):
        if fetch:
            row = np.int64(later[place])
            prefetch(stats, 2 * row)
            prefetch(codes, row * step)
            prefetch(codes, row * step + step - 1)
        row = np.int64(rows[place])
        own = widen(stats, 2 * row, first_count if alike else counts[np.uint64(row)])
        for feature in range(BLOCK_LANES):
            if feature < n_features:
                at = np.uint32(found[np.uint64(BLOCK_LANES * place + feature)])
                store(cells, at, load(cells, at) + own)
