"""The exact search of a histogram. Its edges bound the cuts between them: in groups of bins, then in single bins.

Only the bins that could still win or tie are then scanned, row by row.
"""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Floats, Int64s
from torch_boost.kernels.cpu.runtime.vectors import load, store
from torch_boost.kernels.cpu.trees.access import node_rows, run, running_sums
from torch_boost.kernels.cpu.trees.records import COUNT, Candidate
from torch_boost.kernels.cpu.trees.search.bins import cutoff_for, scan_bins
from torch_boost.kernels.cpu.trees.search.draws import list_drawn
from torch_boost.kernels.cpu.trees.search.node import lowest_score, share_best
from torch_boost.kernels.cpu.trees.state import Scratch, Tree

GROUP = 8  # bins that are bounded together first
_BOUND, _REFINE, _SCAN = range(3)


@kernel
def try_drawn(tree: Tree) -> float:
    list_drawn(tree)
    return try_listed(tree, np.inf)


@kernel
def try_listed(tree: Tree, best: float) -> float:
    """Find the split of each candidate that could tie with `best`, and return the lowest score."""
    n_cells = tree.n_candidates * len(node_rows(tree))
    for stage in range(_BOUND, _SCAN + 1):
        share_best(tree, best)
        tree.bounds.cutoff = cutoff_for(tree, best)
        tree.bounds.stage = stage
        n_parts = len(tree.candidates) if stage == _SCAN else 1  # one feature often has most of the bins to scan
        run(tree, tree.by_histogram.try_feature, n_parts * tree.n_candidates, n_cells)
        for part in range(1, n_parts):
            _join_part(tree, part)
        best = smaller(best, lowest_score(tree))
    return lowest_score(tree)


@inline
def _join_part(tree: Tree, part: int) -> None:
    """Keep the better of each feature's two candidates, of which the part's has the higher threshold."""
    for index in range(tree.n_candidates):
        earlier = tree.candidates[0][index]
        later = tree.candidates[part][index]
        if later.score < earlier.score:
            later.earlier = smaller(later.earlier, earlier.score)
            tree.candidates[0][index] = later


@kernel
def try_feature(tree: Tree, item: int, thread: int) -> None:
    """Sets of categories are scored along with the bounds, which they may tighten."""
    part = item // tree.n_candidates
    listed = tree.candidates[0][item % tree.n_candidates]
    candidate = tree.candidates[part][item % tree.n_candidates]
    if part:
        candidate.feature = listed.feature
        candidate.direction = listed.direction
        candidate.score = np.inf
    if tree.is_cancelled:
        return
    stage = tree.bounds.stage
    scratch = tree.scratch[thread]
    if stage == _BOUND and tree.sparse:
        tree.sparse.expand(tree, candidate.feature)
    if tree.index.is_categorical[candidate.feature]:
        if stage == _BOUND:
            tree.categories.scan_histogram(tree, candidate, -np.inf, thread)
    elif stage == _BOUND:
        _bound_feature(tree, scratch, candidate)
    elif listed.bound > tree.bounds.cutoff:
        return
    elif stage == _SCAN:
        scan_bins(tree, scratch, candidate, -np.inf, part, len(tree.candidates))
    elif _is_grouped(tree, candidate.feature):
        _refine_feature(tree, scratch, candidate)


@kernel
def scan(tree: Tree, candidate: Candidate, threshold: float, thread: int) -> None:
    if tree.index.is_categorical[candidate.feature]:
        tree.categories.scan_histogram(tree, candidate, threshold, thread)
        return
    tree.bounds.cutoff = cutoff_for(tree, threshold)
    scan_bins(tree, tree.scratch[thread], candidate, threshold, 0, 1)


@inline
def _is_grouped(tree: Tree, feature: int) -> bool:
    return tree.index.n_bins[tree.node.level][feature] > 4 * GROUP


@inline
def _is_divisible(tree: Tree, feature: int) -> bool:
    return tree.index.sorted.is_divisible[feature] or tree.index.shifts[tree.node.level][feature] > 0


@inline
def _bound_feature(tree: Tree, scratch: Scratch, candidate: Candidate) -> None:
    """Bound a feature's groups or, if it has few, its bins."""
    feature = candidate.feature
    width = tree.params.width
    cells = running_sums(tree, feature)
    first_cell = tree.index.first_cell[feature]
    n_bins = tree.index.n_bins[tree.node.level][feature]
    candidate.bound = np.inf
    if not _is_grouped(tree, feature):
        _bound(tree, scratch, candidate, cells, tree.bounds.of_bins[first_cell:][:n_bins], _is_divisible(tree, feature))
        return
    n_groups = (n_bins + GROUP - 1) // GROUP
    edges = scratch.left
    for lane in range(0, width, 4):
        for group in range(n_groups + 1):
            store(edges, width * group + lane, load(cells, width * min(GROUP * group, n_bins) + lane))
    _bound(tree, scratch, candidate, edges, tree.bounds.of_groups[first_cell:][:n_groups], True)


@inline
def _refine_feature(tree: Tree, scratch: Scratch, candidate: Candidate) -> None:
    """Bound the bins in each run of groups that could win or tie."""
    feature = candidate.feature
    cells = running_sums(tree, feature)
    first_cell = tree.index.first_cell[feature]
    of_bins = tree.bounds.of_bins[first_cell:][: tree.index.n_bins[tree.node.level][feature]]
    of_groups = tree.bounds.of_groups[first_cell:]
    cutoff = tree.bounds.cutoff
    candidate.bound = np.inf
    first = 0
    while first < len(of_bins):
        is_wanted = of_groups[first // GROUP] <= cutoff
        last = first + GROUP
        while last < len(of_bins) and (of_groups[last // GROUP] <= cutoff) == is_wanted:
            last += GROUP
        bounds = of_bins[first:last]
        if is_wanted:
            _bound(tree, scratch, candidate, cells[tree.params.width * first :], bounds, _is_divisible(tree, feature))
        else:
            for index in range(len(bounds)):
                bounds[index] = np.inf
        first = last


@kernel
def _bound(tree: Tree, scratch: Scratch, candidate: Candidate, edges: Int64s, out: Floats, is_divisible: bool) -> None:
    """Write the bound between each two `edges`. Lower the candidate's score to the best edge's, and its bound too."""
    criterion = tree.criterion
    width = tree.params.width
    missing = running_sums(tree, candidate.feature)
    score = criterion.score_cuts(tree, edges[width:], missing, out, candidate.direction)
    bound = score
    if missing[COUNT]:
        missing_left = scratch.scores[0][: len(out)]
        lowest = criterion.score_cuts(tree, edges[width:], tree.zero_cell, missing_left, candidate.direction)
        bound = smaller(bound, lowest)
        for index in range(len(out)):
            out[index] = smaller(out[index], missing_left[index])
            if edges[width * (index + 1) + COUNT] > missing[COUNT]:  # some present row is on its left
                score = smaller(score, missing_left[index])
    if is_divisible:
        bound = criterion.bound_cuts(tree, edges, missing, out)
        if missing[COUNT]:
            bound = criterion.bound_cuts(tree, edges, tree.zero_cell, out)
    candidate.score = smaller(candidate.score, score)
    candidate.bound = smaller(candidate.bound, bound)
    candidate.earlier = -np.inf  # until it is scanned, it does not know where its cut is
