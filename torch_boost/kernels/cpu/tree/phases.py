"""The passes over a node's rows or features, which the leader shares with the other threads."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.index.bins import is_sparse
from torch_boost.kernels.cpu.runtime import scheduler
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree import bounds, categories, constraints, histogram, partition, sparse, statistics
from torch_boost.kernels.cpu.tree.scan import scan_bins, scan_sorted
from torch_boost.kernels.cpu.tree.sorting import PLACE_BITS, sort_keys
from torch_boost.kernels.cpu.tree.state import Tree

MEASURE, QUANTISE, ADD, SUM, SCREEN, BOUND, REFINE, SCAN, DIVIDE, MERGE = range(1, 11)
FEWEST_SHARED_CELLS = 2000  # a shorter phase is over before a helper has seen it


@kernel
def run(tree: Tree, board: np.ndarray, kind: int, place: int, n_items: int, n_cells: int) -> None:
    """Do a phase on the open node at `place`, together with the helpers if it is long enough."""
    tree.job[0].node = place
    if len(tree.scratch.bar) == 1 or n_items <= 1 or n_cells < FEWEST_SHARED_CELLS:
        return _do(tree, kind, 0, n_items, 0)
    phase = scheduler.announce(board, kind, n_items)
    take_part(tree, board, phase, 0)
    scheduler.wait_until_done(board, phase)


@inline
def take_part(tree: Tree, board: np.ndarray, phase: scheduler.Phase, thread: int) -> None:
    for turn in range(scheduler.count_pieces(board, phase)):
        first, last = scheduler.claim(board, phase, thread, turn)
        if first < last:
            _do(tree, phase.kind, first, last, thread)
            scheduler.mark_done(board, last - first)


@kernel
def _do(tree: Tree, kind: int, first: int, last: int, thread: int) -> None:
    job = tree.job[0]
    node, sibling = tree.open[job.node], tree.open[job.sibling]
    for item in range(first, last):
        if kind == MEASURE:
            statistics.measure(tree, node, item)
        elif kind == QUANTISE:
            statistics.quantise(tree, node, item, thread)
        elif kind == ADD:
            histogram.add_chunk(tree, node, sibling.level, item, thread)
        elif kind == SUM and is_sparse(tree.index.bins):
            sparse.sum_block(tree, node, sibling, item)
        elif kind == SCREEN:
            sparse.screen(tree, node, item, thread)
        elif kind == SUM:
            histogram.sum_block(tree, node, sibling, item, thread)
        elif kind == DIVIDE:
            partition.decide(tree, node, item, thread)
            partition.divide(tree, node, item)
        elif kind == MERGE:
            partition.merge(tree, node, sibling, item)
        else:
            _try_feature(tree, kind, node, item, thread)


@kernel
def _try_feature(tree: Tree, kind: int, node: Any, item: int, thread: int) -> None:
    """With a histogram, sets of categories are scored along with the bounds, which they may tighten."""
    job = tree.job[0]
    part, tried = item // job.n_tried, item % job.n_tried
    feature, candidate = tree.tried[tried], tree.candidates[part, tried]
    if job.failed or part:
        candidate.score = np.inf
    by_set = tree.index.bins.categorical[feature]
    if job.failed or (node.slot >= 0 and kind != BOUND and (by_set or tree.candidates[0, tried].floor > job.cutoff)):
        return
    candidate.direction = constraints.direction(tree, feature + tree.index.ranks.first_feature)
    if kind == BOUND and is_sparse(tree.index.bins):
        sparse.expand(tree, node, feature)
    if by_set or kind == SCAN:
        scan_feature(tree, node, feature, candidate, (thread, -np.inf), (part, len(tree.candidates)))
    elif kind == BOUND:
        bounds.bound_feature(tree, node, feature, candidate, thread)
    elif bounds.is_grouped(tree, node, feature):
        bounds.refine_feature(tree, node, feature, candidate, thread)


@kernel
def scan_feature(
    tree: Tree, node: Any, feature: int, candidate: Any, task: tuple[int, float], part: tuple
) -> tuple[int, int]:
    """Write a feature's best split. For categories, return the groups and how many of them the set has."""
    thread, by_column = task[0], is_sparse(tree.index.bins)
    keys, candidate.score = tree.scratch.keys[thread, 0], np.inf
    if node.slot < 0:
        keys = keys[
            : sparse.sorted_keys(tree, node, feature, thread) if by_column else _sort(tree, node, feature, thread)
        ]
        if not len(keys) or keys[0] ^ keys[len(keys) - 1] <= PLACE_BITS:
            return 0, 0
    rows = (keys, tree.scratch.lanes[thread] if by_column else tree.packed)
    if tree.index.bins.categorical[feature]:
        n_groups = categories.sum_groups(tree, node, feature, rows, thread)
        return n_groups, categories.try_sets(tree, node, candidate, n_groups, task)
    if node.slot < 0:
        scan_sorted(tree, node, feature, candidate, rows, task)
    else:
        scan_bins(tree, node, feature, candidate, task, part)
    return 0, 0


@inline
def _sort(tree: Tree, node: Any, feature: int, thread: int) -> int:
    """Write the keys of a dense table's node in order, and return their number; or 0 if all have the same value."""
    ordinals, rows, differ = tree.index.ordinals[feature], tree.rows[node.first : node.last], 0
    spare = tree.scratch.keys[thread, 1]
    for place in range(len(rows)):
        spare[place] = key = np.int64(ordinals[np.uint64(rows[place])]) << 32 | place
        differ |= key ^ spare[0]
    if not differ >> 32:
        return 0
    sort_keys(spare[: len(rows)], tree.scratch.keys[thread, 0], tree.scratch.digits[thread])
    return len(rows)
