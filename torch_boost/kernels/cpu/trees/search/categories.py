"""The best set of categories for a node, from the sums of each. `kernels.trees` has the method."""

import numpy as np

from torch_boost.kernels.cpu.ordering import sort_by
from torch_boost.kernels.cpu.runtime.instructions import atomic_add, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int64s
from torch_boost.kernels.cpu.runtime.vectors import add_to, load, store
from torch_boost.kernels.cpu.trees.access import running_sums
from torch_boost.kernels.cpu.trees.records import (
    CLASSES,
    COUNT,
    GRADIENT,
    MISSING,
    SECOND_CLASS,
    SIZE,
    WEIGHT,
    Candidate,
)
from torch_boost.kernels.cpu.trees.search.keys import add_row
from torch_boost.kernels.cpu.trees.state import Scratch, Tree
from torch_boost.kernels.interface import FRACTION_STEPS
from torch_boost.kernels.trees import MEAN_STEPS

# A *group* is a category, or else the pool of the missing rows and the rare categories, which has their ordinal.


@kernel
def scan_histogram(tree: Tree, candidate: Candidate, threshold: float, thread: int) -> None:
    scratch = tree.scratch[thread]
    width = tree.params.width
    cells = running_sums(tree, candidate.feature)
    _copy(width, cells, scratch.missing)
    n_groups = 0
    for ordinal in range(1, tree.index.n_bins[0][candidate.feature] + 1):
        for lane in range(0, width, 4):
            sums = load(cells, width * ordinal + lane) - load(cells, width * (ordinal - 1) + lane)
            store(scratch.groups, width * n_groups + lane, sums)
        n_groups = _keep_or_pool(tree, scratch, n_groups, ordinal)
    _try_sets(tree, scratch, candidate, n_groups, threshold)


@kernel
def scan_keys(tree: Tree, candidate: Candidate, keys: Int64s, lanes: Int64s, threshold: float, thread: int) -> None:
    scratch = tree.scratch[thread]
    width = tree.params.width
    _copy(width, tree.zero_cell, scratch.missing)
    n_groups = 0
    index = 0
    while index < len(keys):
        ordinal = keys[index] >> 32
        group = scratch.groups[width * n_groups :]
        _copy(width, tree.zero_cell, group)
        while index < len(keys) and keys[index] >> 32 == ordinal:
            add_row(tree, lanes, keys[index], group)
            index += 1
        n_groups = _keep_or_pool(tree, scratch, n_groups, ordinal)
    _try_sets(tree, scratch, candidate, n_groups, threshold)


@inline
def _copy(width: int, source: Int64s, target: Int64s) -> None:
    for lane in range(0, width, 4):
        store(target, lane, load(source, lane))


@inline
def _keep_or_pool(tree: Tree, scratch: Scratch, n_groups: int, ordinal: int) -> int:
    """Keep the sums that follow the groups as another one, or add them to the pool. Return the number of groups."""
    width = tree.params.width
    group = scratch.groups[width * n_groups :]
    if ordinal != MISSING and group[COUNT] >= tree.params.min_category_count:
        scratch.categories[n_groups] = ordinal
        return n_groups + 1
    for lane in range(0, width, 4):
        add_to(scratch.missing, lane, load(group, lane))
    return n_groups


@inline
def _mean(tree: Tree, group: Int64s, lane: int) -> float:
    """Return what a group is ordered by: its mean gradient, or its fraction of the class in `lane`, smoothed."""
    total = tree.total
    added = tree.params.category_smoothing / total[COUNT]
    mean = (group[lane] + added * total[lane]) / (group[WEIGHT] + added * total[WEIGHT])
    if tree.params.n_classes == 2:
        return mean
    if tree.params.n_classes > 2:
        return np.rint(mean * FRACTION_STEPS)
    return np.rint(mean * (total[WEIGHT] / ((total[SIZE] << tree.node.scale.size_shift) + 1)) * MEAN_STEPS)


@inline
def _first_ordering_lane(tree: Tree) -> int:
    """Return the first of the lanes that each give an order of the groups."""
    if tree.params.n_classes > 2:
        return CLASSES
    return SECOND_CLASS if tree.params.n_classes else GRADIENT


@kernel
def _try_sets(tree: Tree, scratch: Scratch, candidate: Candidate, n_groups: int, threshold: float) -> None:
    """Try prefixes of the groups in order. Only a second scan, which has a `threshold`, says which set it is."""
    width = tree.params.width
    if scratch.missing[COUNT]:
        _copy(width, scratch.missing, scratch.groups[width * n_groups :])
        scratch.categories[n_groups] = MISSING
        n_groups += 1
    candidate.score = np.inf
    candidate.earlier = -np.inf
    candidate.n_groups = n_groups
    cost = tree.node.scale.group_cost * max(n_groups - 1, 1)
    ranking = scratch.ranking[:n_groups]
    scores = scratch.scores[0]

    first_lane = _first_ordering_lane(tree)
    n_orders = tree.params.n_classes if tree.params.n_classes > 2 else 1
    for by_lane in range(first_lane, first_lane + n_orders):
        for group in range(n_groups):
            ranking[group] = group
            scores[group] = _mean(tree, scratch.groups[width * group :], by_lane)
        sort_by(ranking, scores)
        for lane in range(0, width, 4):
            sums = load(tree.zero_cell, 0)
            for rank in range(n_groups):
                sums += load(scratch.groups, width * ranking[rank] + lane)
                store(scratch.left, width * rank + lane, sums)
        lowest = tree.criterion.score_cuts(tree, scratch.left, tree.zero_cell, scores[: n_groups - 1], 0)
        candidate.score = smaller(candidate.score, lowest + cost)
        if candidate.score <= threshold:
            _keep_first_set(tree, scratch, candidate, threshold, cost)
            return


@inline
def _keep_first_set(tree: Tree, scratch: Scratch, candidate: Candidate, threshold: float, cost: float) -> None:
    n_left = 1
    while scratch.scores[0][n_left - 1] + cost > threshold:
        n_left += 1
    candidate.last_left = n_left
    candidate.left = load(scratch.left, tree.params.width * (n_left - 1))
    candidate.missing_left = -1
    for rank in range(candidate.n_groups):
        if scratch.categories[scratch.ranking[rank]] == MISSING:
            candidate.missing_left = rank < n_left


@kernel
def write_set(tree: Tree, candidate: Candidate) -> None:
    """Store the categories of the leader's last set that go the other way than missing values, if there is room."""
    scratch = tree.scratch[0]
    split = tree.nodes[tree.node.number]
    is_listed = tree.categories.in_set
    split.set_size = 0
    for rank in range(candidate.n_groups):
        is_listed[scratch.ranking[rank]] = (rank < candidate.last_left) != split.missing_left
        split.set_size += is_listed[scratch.ranking[rank]]
    split.set_start = atomic_add(tree.n_in_sets, 0, split.set_size)
    index = split.set_start
    for group in range(candidate.n_groups):
        if is_listed[group] and index < len(tree.sets):
            tree.sets[index] = scratch.categories[group] - 1
        index += is_listed[group]
        is_listed[group] = 0
