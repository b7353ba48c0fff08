"""The best set of categories for a node, from the sums of each. `kernels.trees` has the method."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.scores import sort_by
from torch_boost.kernels.cpu.tree.criteria import SQUARED_ERROR, score_cells
from torch_boost.kernels.cpu.tree.histogram import cells_of, count_bins
from torch_boost.kernels.cpu.tree.intrinsics import lanes, load, store
from torch_boost.kernels.cpu.tree.scan import add_row
from torch_boost.kernels.cpu.tree.sorting import PLACE_BITS
from torch_boost.kernels.cpu.tree.state import COUNT, MINUS, MISSING, NOTHING, PLUS, WEIGHT, Tree
from torch_boost.kernels.interface import SHARE_STEPS
from torch_boost.kernels.trees import MEAN_STEPS

_POOL = -1  # in place of a category: the missing rows, and those of rare categories


@inline
def _combine(width: int, target: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
    for lane in range(0, width, 4):
        store(target, lane, load(first, lane) + load(second, lane))


@kernel
def sum_groups(tree: Tree, node: Any, feature: int, rows: tuple, thread: int) -> int:
    """Sum each group of categories, from the histogram or else from the sorted `rows`, and return their number."""
    keys, stats = rows
    width, groups, own = tree.params.width, tree.scratch.groups[thread], tree.scratch.cells[thread]
    cells = cells_of(tree, node, feature) if node.slot >= 0 else own[NOTHING]
    _combine(width, own[MISSING], cells, own[NOTHING])
    n_groups, place, n_places = 0, 0, count_bins(tree, 0, feature) if node.slot >= 0 else len(keys)
    while place < n_places:
        group, category = groups[width * n_groups :], place if node.slot >= 0 else keys[place] >> 32
        for lane in range(0, width, 4):
            at = width * place + lane
            store(group, lane, load(cells, at + width) - load(cells, at) if node.slot >= 0 else lanes(0, 0, 0, 0))
        while node.slot < 0 and place + 1 < n_places and keys[place] ^ keys[place + 1] <= PLACE_BITS:
            add_row(tree, stats, keys[place], group)
            place += 1
        if node.slot < 0:
            add_row(tree, stats, keys[place], group)
        place += 1
        if group[COUNT] >= tree.params.min_category_count and category != tree.index.missing[feature]:
            tree.scratch.ranked[thread, 1, n_groups] = category
            n_groups += 1
        elif group[COUNT]:
            _combine(width, own[MISSING], own[MISSING], group)
    _combine(width, groups[width * n_groups :], own[MISSING], own[NOTHING])
    tree.scratch.ranked[thread, 1, n_groups] = _POOL
    return n_groups + (own[MISSING, COUNT] > 0)


@inline
def _mean(tree: Tree, node: Any, group: np.ndarray, lane: int) -> float:
    """Return what a group is ordered by: its smoothed mean gradient, or its smoothed share of the class in `lane`."""
    total, added = tree.total, tree.params.category_smoothing / node.total[COUNT]
    if tree.params.criterion >= SQUARED_ERROR:
        gradient = (group[PLUS] - group[MINUS]) + added * (total[PLUS] - total[MINUS])
        mean = gradient / (group[WEIGHT] + added * total[WEIGHT])
        return np.rint(mean * (total[WEIGHT] / (total[PLUS] + total[MINUS] + 1)) * MEAN_STEPS)
    if tree.params.n_classes == 2:
        return (group[MINUS] + added * total[MINUS]) / (float(group[PLUS]) + group[MINUS] + added * total[WEIGHT])
    return np.rint((group[lane] + added * total[lane]) / (group[WEIGHT] + added * total[WEIGHT]) * SHARE_STEPS)


@kernel
def try_sets(tree: Tree, node: Any, candidate: Any, n_groups: int, task: tuple[int, float]) -> int:
    """Try prefixes of the groups in order until one scores the task's `enough`. Return its size, or else 0."""
    (thread, enough), width, many = task, tree.params.width, tree.params.n_classes > 2
    groups, left, ranked = tree.scratch.groups[thread], tree.scratch.left[thread], tree.scratch.ranked[thread, 0]
    scores, nothing = tree.scratch.scores[thread, 0], tree.scratch.cells[thread, NOTHING]
    cost = node.group_cost * max(n_groups - 1, 1)
    for lane in range(4, 4 + tree.params.n_classes if many else 5):
        for group in range(n_groups):
            ranked[group], scores[group] = group, _mean(tree, node, groups[width * group :], lane)
        sort_by(ranked[:n_groups], scores)
        for place in range(n_groups):
            earlier = left[width * (place - 1) :] if place else nothing
            _combine(width, left[width * place :], earlier, groups[width * ranked[place] :])
        candidate.score = min(candidate.score, score_cells(tree, node, left, nothing, scores[: n_groups - 1], 0) + cost)
        for place in range(n_groups - 1 if candidate.score <= enough else 0):
            if scores[place] + cost <= enough:
                candidate.score = scores[place] + cost
                store(candidate.left, 0, load(left, width * place))
                return place + 1
    return 0


@kernel
def find_pool(tree: Tree, n_groups: int, n_left: int) -> int:
    """Return whether the leader's last set sends the missing rows left, or -1 if the node has none."""
    ranked, categories = tree.scratch.ranked[0, 0], tree.scratch.ranked[0, 1]
    for place in range(n_groups):
        if categories[ranked[place]] == _POOL:
            return int(place < n_left)
    return -1


@kernel
def write_set(tree: Tree, split: Any, n_groups: int, n_left: int) -> None:
    """Store the categories of the leader's last set that go the other way than missing values, if there is room."""
    job, ranked, categories = tree.job[0], tree.scratch.ranked[0, 0], tree.scratch.ranked[0, 1]
    split.set_start, split.set_size = job.sets_used, n_groups - n_left if split.missing_left else n_left
    for place in range(n_groups):
        tree.in_set[ranked[place]] = (place < n_left) != split.missing_left
    for group in range(n_groups):
        if tree.in_set[group] and job.sets_used < len(tree.sets):
            tree.sets[job.sets_used] = categories[group]
        job.sets_used += tree.in_set[group]
        tree.in_set[group] = 0
