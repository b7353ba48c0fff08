"""The search of a binned table's histogram, where every cut is at the edge of a bin."""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int64s
from torch_boost.kernels.cpu.runtime.vectors import load
from torch_boost.kernels.cpu.trees.access import run, running_sums
from torch_boost.kernels.cpu.trees.records import COUNT, Candidate
from torch_boost.kernels.cpu.trees.search.draws import list_drawn
from torch_boost.kernels.cpu.trees.search.node import lowest_score
from torch_boost.kernels.cpu.trees.state import Tree


@kernel
def try_drawn(tree: Tree) -> float:
    list_drawn(tree)
    n_cells = tree.index.n_cells * tree.n_candidates // tree.index.n_features
    run(tree, tree.by_histogram.try_feature, tree.n_candidates, n_cells)
    return lowest_score(tree)


@kernel
def try_feature(tree: Tree, item: int, thread: int) -> None:
    tree.by_histogram.scan(tree, tree.candidates[0][item], -np.inf, thread)


@kernel
def scan(tree: Tree, candidate: Candidate, threshold: float, thread: int) -> None:
    """Only a second scan, which has a `threshold`, says where the cut is."""
    feature = candidate.feature
    if tree.index.is_categorical[feature]:
        tree.categories.scan_histogram(tree, candidate, threshold, thread)
        return
    width = tree.params.width
    cells = running_sums(tree, feature)
    n_bins = tree.index.n_bins[0][feature]
    n_missing = cells[COUNT]
    min_leaf = tree.member.min_leaf

    # Only these cuts leave enough rows on both sides, and a present one on the left. In a small node they are few.
    first = _first_reaching(cells, width, n_bins, max(n_missing + 1, min_leaf))
    last = _first_reaching(cells, width, n_bins, tree.node.total[COUNT] + n_missing - min_leaf + 1)
    cuts = cells[width * first :]
    missing_right = tree.scratch[thread].scores[0][: last - first]
    missing_left = tree.scratch[thread].scores[1][: last - first]
    score = tree.criterion.score_cuts(tree, cuts, cells, missing_right, candidate.direction)
    if n_missing:
        lowest = tree.criterion.score_cuts(tree, cuts, tree.zero_cell, missing_left, candidate.direction)
        score = smaller(score, lowest)
    candidate.score = score
    candidate.earlier = -np.inf
    if score > threshold:
        return

    for cut in range(last - first):
        candidate.last_left = first + cut
        candidate.left = load(cuts, width * cut)
        if missing_right[cut] <= threshold:
            candidate.left -= load(cells, 0)
            candidate.missing_left = 0 if n_missing else -1
            return
        if n_missing and missing_left[cut] <= threshold:
            candidate.missing_left = 1
            return


@inline
def _first_reaching(cells: Int64s, width: int, n_bins: int, count: int) -> int:
    """Return the first of a feature's cells that has at least this `count`, or `n_bins + 1`."""
    first = 0
    size = n_bins + 1
    while size > 1:
        half = size >> 1
        first += half * (cells[width * (first + half - 1) + COUNT] < count)  # a branch would be mispredicted
        size -= half
    return first + (cells[width * first + COUNT] < count)
