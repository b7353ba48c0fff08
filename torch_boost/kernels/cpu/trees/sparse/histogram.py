"""A sparse table's histogram, which has no zeros.

A quick pass over it leaves a few features that could win. Only those get the usual running sums, to be bounded and
scanned.
"""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import prefetch, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import LINE_INT32S
from torch_boost.kernels.cpu.runtime.vectors import add_to, lanes, load, store
from torch_boost.kernels.cpu.trees.access import own_feature, run, running_sums
from torch_boost.kernels.cpu.trees.constraints import direction
from torch_boost.kernels.cpu.trees.records import CLASS_LANE, COUNT, TILE, WEIGHT
from torch_boost.kernels.cpu.trees.search import bounds, draws
from torch_boost.kernels.cpu.trees.search.bins import cutoff_for
from torch_boost.kernels.cpu.trees.search.node import share_best
from torch_boost.kernels.cpu.trees.sparse.columns import set_temporary_tag
from torch_boost.kernels.cpu.trees.state import Scratch, Tree

SCREENED = 1024  # features that a thread screens at a time
_LOOKAHEAD = 4  # rows that are prefetched
_ROW_TILE = 64


@kernel
def sum_histogram(tree: Tree) -> None:
    summation = tree.histograms.summation
    n_cells = tree.index.n_cells + summation.last - summation.first
    run(tree, tree.histograms.sum_piece, len(tree.index.sparse.row_starts), n_cells)


@kernel
def sum_block(tree: Tree, block: int, thread: int) -> None:
    """Sum one block of features, and subtract it for the sibling. The first block has the total too."""
    index = tree.index.sparse
    summation = tree.histograms.summation
    width = tree.params.width
    cells = tree.histograms.slots[summation.slot]
    first = width * index.columns[index.first_feature[block]].first if block else 0
    last = width * index.columns[index.first_feature[block + 1] - 1].last
    for word in range(first, last):
        cells[word] = 0

    words = tree.scratch[thread].words
    starts = index.row_starts[block]
    for start in range(summation.first, summation.last, _ROW_TILE):
        rows = tree.rows[start : min(start + _ROW_TILE, summation.last)]
        later = tree.rows[start + _LOOKAHEAD :]
        tree.criterion.read_lanes(tree, rows, words)
        for position in range(len(rows)):
            prefetch(starts, later[position + _LOOKAHEAD])
            for line in range(starts[later[position]], starts[later[position] + 1], LINE_INT32S):
                prefetch(index.cells, line)
            row_lanes = load(words, 4 * position)
            listed = index.cells[starts[rows[position]] : starts[rows[position] + 1]]
            for cell in listed:
                add_to(cells, width * cell, row_lanes)
            if not block:
                add_to(cells, 0, row_lanes)
            if tree.params.n_classes > 2:
                for cell in listed:
                    cells[width * cell + row_lanes[CLASS_LANE]] += row_lanes[WEIGHT]
                if not block:
                    cells[row_lanes[CLASS_LANE]] += row_lanes[WEIGHT]

    if summation.parent_slot >= 0:
        sibling = tree.histograms.slots[summation.parent_slot]
        for word in range(first, last):
            sibling[word] -= cells[word]


@kernel
def read_total(tree: Tree) -> None:
    for lane in range(tree.params.width):
        tree.total[lane] = tree.histograms.slots[tree.node.slot][lane]


@kernel
def try_drawn(tree: Tree) -> float:
    set_temporary_tag(tree)
    share_best(tree, np.inf)
    n_pieces = (_count_drawn(tree) + SCREENED - 1) // SCREENED
    run(tree, tree.sparse.screen, n_pieces, _count_drawn(tree))
    best = np.inf
    for scratch in tree.scratch:
        best = smaller(best, scratch.best)

    cutoff = cutoff_for(tree, best)
    tree.n_candidates = 0
    for piece in range(n_pieces):
        for screened in tree.candidates[0][piece * SCREENED :][: tree.sparse.n_screened[piece]]:
            if screened.bound <= cutoff:
                draws.write_candidate(tree, tree.n_candidates, screened.feature)
                tree.n_candidates += 1
    return bounds.try_listed(tree, best)


@inline
def _goes_by_splittable(tree: Tree) -> bool:
    return len(tree.index.sparse.splittable) < tree.params.n_drawn


@inline
def _count_drawn(tree: Tree) -> int:
    return len(tree.index.sparse.splittable) if _goes_by_splittable(tree) else tree.draw.last - tree.draw.first


@inline
def _drawn_feature(tree: Tree, position: int) -> int:
    """Return one of the latest draw's features, by its number on this rank, or -1 if it is not to be tried."""
    if _goes_by_splittable(tree):
        feature = tree.index.sparse.splittable[position]
    else:
        feature = own_feature(tree, tree.draw.features[tree.draw.first + position])
    return feature if feature >= 0 and draws.is_drawn(tree, feature) else -1


@kernel
def screen(tree: Tree, piece: int, thread: int) -> None:
    """List the features of a piece that could win or tie, as far as this thread knows, with their bounds.

    A column has only a few bins, so the edges of many are laid end to end, and scored in one vectorized loop.
    """
    scratch = tree.scratch[thread]
    columns = tree.index.sparse.columns
    cells = tree.histograms.slots[tree.node.slot]
    width = tree.params.width
    total = tree.node.total
    min_leaf = tree.member.min_leaf
    edges = scratch.left
    tree.sparse.n_screened[piece] = 0
    n_waiting = 0
    n_edges = 0
    for position in range(piece * SCREENED, min((piece + 1) * SCREENED, _count_drawn(tree))):
        feature = _drawn_feature(tree, position)
        if feature < 0:
            continue
        column = columns[feature]
        stored = lanes(0, 0, 0, 0)
        for cell in range(column.first, column.last):
            stored += load(cells, width * cell)
        if stored[COUNT] < min_leaf:  # one side of any split has no zeros
            continue
        if not column.is_plain or tree.params.n_classes > 2:
            _list(tree, piece, feature, -np.inf)
            continue

        sums = lanes(0, 0, 0, 0)
        for cell in range(column.first, column.last + 1):
            store(edges, 4 * n_edges, sums)
            n_edges += 1
            if cell == column.zero:
                sums += total - stored
                store(edges, 4 * n_edges, sums)
                n_edges += 1
            if cell < column.last:
                sums += load(cells, 4 * cell)
        scratch.listed[n_waiting] = feature
        n_waiting += 1
        if n_edges >= TILE:
            _screen_waiting(tree, scratch, piece, n_waiting, n_edges)
            n_waiting = 0
            n_edges = 0
    if n_waiting:
        _screen_waiting(tree, scratch, piece, n_waiting, n_edges)


@kernel
def _screen_waiting(tree: Tree, scratch: Scratch, piece: int, n_waiting: int, n_edges: int) -> None:
    index = tree.index.sparse
    scores = scratch.scores[0][:n_edges]
    within = scratch.scores[1][: n_edges - 1]
    tree.criterion.score_cuts(tree, scratch.left, tree.zero_cell, scores, 0)
    for edge in range(len(within)):
        within[edge] = np.inf
    tree.criterion.bound_cuts(tree, scratch.left, tree.zero_cell, within)

    edge = 0
    for feature in scratch.listed[:n_waiting]:
        column = index.columns[feature]
        score = np.inf
        bound = np.inf
        for cell in range(column.first, column.last):
            edge += cell == column.zero
            score = smaller(score, smaller(scores[edge], scores[edge + 1]))
            if index.is_divisible[cell]:
                bound = smaller(bound, within[edge])
            edge += 1
        edge += 1 + (column.zero == column.last)
        bound = smaller(bound, score)
        if bound < np.inf and bound <= cutoff_for(tree, scratch.best):
            _list(tree, piece, feature, bound)
            if not direction(tree, feature + tree.first_feature):  # or else that cut may not be allowed
                scratch.best = smaller(scratch.best, score)


@inline
def _list(tree: Tree, piece: int, feature: int, bound: float) -> None:
    screened = tree.candidates[0][piece * SCREENED + tree.sparse.n_screened[piece]]
    screened.feature = feature
    screened.bound = bound
    tree.sparse.n_screened[piece] += 1


@kernel
def expand(tree: Tree, feature: int) -> None:
    """Write a feature's running sums, with its zeros."""
    index = tree.index.sparse
    width = tree.params.width
    cells = tree.histograms.slots[tree.node.slot]
    out = running_sums(tree, feature)
    column = index.columns[feature]
    first_bin = tree.index.first_cell[feature]
    n_bins = tree.index.n_bins[0][feature]
    for lane in range(0, width, 4):
        zeros = load(cells, lane)
        for cell in range(column.first, column.last):
            zeros -= load(cells, width * cell + lane)
        sums = lanes(0, 0, 0, 0)
        for code in range(n_bins + 1):
            bin = first_bin + (code - 1 if code else n_bins)  # the table has its missing rows last
            if bin == index.zero_bin[feature]:
                sums += zeros
            elif index.cell[bin] >= 0:
                sums += load(cells, width * index.cell[bin] + lane)
            store(out, width * code + lane, sums)
