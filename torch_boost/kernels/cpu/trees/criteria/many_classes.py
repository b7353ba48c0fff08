"""The impurity of a cut among more than two classes, and its bound within a bin. Only the node's classes cost time."""

import math

import numpy as np

from torch_boost.kernels.cpu.impurity import ERROR, GINI, class_lower_bound, class_term
from torch_boost.kernels.cpu.runtime.instructions import larger, nearest, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Floats, Int32s, Int64s
from torch_boost.kernels.cpu.trees.criteria.classes import UNIT
from torch_boost.kernels.cpu.trees.criteria.sides import is_allowed, limits_of, may_hold_cut
from torch_boost.kernels.cpu.trees.records import CLASS_LANE, CLASSES, COUNT, ROW_MASK, TILE, WEIGHT
from torch_boost.kernels.cpu.trees.state import Scratch, Tree
from torch_boost.kernels.trees import TINY


@kernel
def read_lanes(tree: Tree, rows: Int32s, out: Int64s) -> None:
    member = tree.member
    weight_factor = tree.node.scale.weight_factor
    for index in range(len(rows)):
        row = rows[index]
        out[4 * index + CLASS_LANE] = CLASSES + member.labels[row]
        out[4 * index + CLASS_LANE + 1] = 0
        out[4 * index + WEIGHT] = max(nearest(member.weights[row * member.stride] * weight_factor), 1)
        out[4 * index + COUNT] = member.counts[row * member.count_stride]


@kernel
def score_node(tree: Tree) -> bool:
    """List the node's classes too."""
    n_classes = 0
    for lane in range(CLASSES, CLASSES + tree.params.n_classes):
        tree.node_classes[n_classes] = lane
        n_classes += tree.total[lane] > 0
    tree.n_node_classes = n_classes
    tree.node.slack = tree.params.tolerance * tree.node.total[WEIGHT] * UNIT
    tree.node.score = _score(tree, tree.total, tree.total)
    return n_classes > 1


@kernel
def _score(tree: Tree, cell: Int64s, omitted: Int64s) -> float:
    criterion = tree.params.criterion
    total = tree.total
    classes = tree.node_classes[: tree.n_node_classes]
    left_side = 0.0
    right_side = 0.0
    left_max = 0.0
    right_max = 0.0
    for lane in classes:
        left = cell[lane] - omitted[lane]
        left_side += left * UNIT
        right_side += (total[lane] - left) * UNIT
        left_max = larger(left_max, left * UNIT)
        right_max = larger(right_max, (total[lane] - left) * UNIT)
    if criterion == ERROR:
        return (left_side - left_max) + (right_side - right_max)
    score = 0.0
    for lane in classes:
        left = cell[lane] - omitted[lane]
        score += class_term(criterion, left * UNIT, left_side)
        score += class_term(criterion, (total[lane] - left) * UNIT, right_side)
    return score


@kernel
def score_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats, direction: int) -> float:
    limits = limits_of(tree)
    lowest = np.inf
    for cut in range(len(out)):
        cell = cells[tree.params.width * cut :]
        out[cut] = np.inf
        if is_allowed(limits, cell[WEIGHT] - omitted[WEIGHT], cell[COUNT] - omitted[COUNT]):
            out[cut] = _score(tree, cell, omitted)
        lowest = smaller(lowest, out[cut])
    return lowest


@kernel
def bound_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats) -> float:
    limits = limits_of(tree)
    lowest = np.inf
    for cut in range(len(out)):
        before = cells[tree.params.width * cut :]
        after = before[tree.params.width :]
        weight_before = before[WEIGHT] - omitted[WEIGHT]
        weight_after = after[WEIGHT] - omitted[WEIGHT]
        count_before = before[COUNT] - omitted[COUNT]
        count_after = after[COUNT] - omitted[COUNT]
        if may_hold_cut(limits, weight_before, weight_after, count_before, count_after):
            out[cut] = smaller(out[cut], _bound(tree, before, after, omitted))
        lowest = smaller(lowest, out[cut])
    return lowest


@inline
def _bound(tree: Tree, before: Int64s, after: Int64s, omitted: Int64s) -> float:
    criterion = tree.params.criterion
    weight = tree.node.total[WEIGHT] * UNIT
    of_all = ((before[WEIGHT] - omitted[WEIGHT]) * UNIT, (after[WEIGHT] - omitted[WEIGHT]) * UNIT, weight)
    bound = 0.0
    left_max = 0.0
    right_max = 0.0
    for lane in tree.node_classes[: tree.n_node_classes]:
        low = (before[lane] - omitted[lane]) * UNIT
        high = (after[lane] - omitted[lane]) * UNIT
        total = tree.total[lane] * UNIT
        left_max = larger(left_max, high)
        right_max = larger(right_max, total - low)
        if criterion != ERROR:
            bound += class_lower_bound(criterion, (low, high, total), of_all)
    return weight - left_max - right_max if criterion == ERROR else bound


@kernel
def score_keys(tree: Tree, scratch: Scratch, keys: Int64s, lanes: Int64s, first: int, n_cuts: int) -> float:
    """Score the cuts of the tile of keys from `first` on, and move the classes' sums in `scratch.before` past it.

    A step changes one class, so running terms estimate every cut cheaply. Only those that could win are scored in full.
    """
    limits = limits_of(tree)
    tile = keys[first : first + TILE]
    has_missing = scratch.missing[COUNT] > 0
    n_placements = 2 if has_missing else 1  # of the missing rows: right, and then left
    lowest = np.inf
    for missing_left in range(n_placements):
        omitted = tree.zero_cell if missing_left else scratch.missing
        scores = scratch.scores[missing_left]
        _estimate_side(tree, scratch, tile, lanes, omitted, 1)
        _estimate_side(tree, scratch, tile, lanes, omitted, -1)
        best = scratch.best
        for cut in range(n_cuts):
            left = scratch.left[4 * cut :]
            allowed = is_allowed(limits, left[WEIGHT] - omitted[WEIGHT], left[COUNT] - omitted[COUNT])
            scores[cut] = scratch.estimates[scratch.ends[cut] - first] if allowed else np.inf
            best = smaller(best, scores[cut])

        cutoff = best + 3 * tree.node.slack
        n_passed = 0
        for cut in range(n_cuts):
            if scores[cut] <= cutoff and scores[cut] < np.inf:
                n_left = scratch.ends[cut] + 1 - first
                _add_classes(scratch.before, tile[n_passed:n_left], lanes, 1)
                n_passed = n_left
                scores[cut] = _score(tree, scratch.before, omitted)
                lowest = smaller(lowest, scores[cut])
            else:
                scores[cut] = np.inf
        if has_missing and not missing_left:
            _add_classes(scratch.before, tile[:n_passed], lanes, -1)
        else:
            _add_classes(scratch.before, tile[n_passed:], lanes, 1)
    return lowest


@inline
def _add_classes(cell: Int64s, keys: Int64s, lanes: Int64s, sign: int) -> None:
    for key in keys:
        row = lanes[4 * (key & ROW_MASK) :]
        cell[row[CLASS_LANE]] += sign * row[WEIGHT]


@kernel
def _estimate_side(tree: Tree, scratch: Scratch, keys: Int64s, lanes: Int64s, omitted: Int64s, step: int) -> None:
    """Write the left side's impurity after each key, going up; or add the right side's, coming back down."""
    criterion = tree.params.criterion
    total = tree.total
    left = scratch.before
    estimates = scratch.estimates
    term = 0.0
    side = 0
    for lane in tree.node_classes[: tree.n_node_classes]:
        weight = _weight_on_side(total[lane], left[lane] - omitted[lane], step)
        term = _grown(criterion, term, 0.0, weight * UNIT)
        side += weight
    for turn in range(len(keys)):
        index = turn if step > 0 else len(keys) - 1 - turn
        row = lanes[4 * (keys[index] & ROW_MASK) :]
        lane = row[CLASS_LANE]
        weight = row[WEIGHT]
        if step < 0:
            estimates[index] += _impurity(criterion, term, side * UNIT + TINY)
        old = _weight_on_side(total[lane], left[lane] - omitted[lane], step)
        term = _grown(criterion, term, old * UNIT, (old + weight) * UNIT)
        side += weight
        left[lane] += step * weight
        if step > 0:
            estimates[index] = _impurity(criterion, term, side * UNIT)


@inline
def _weight_on_side(total: int, left: int, step: int) -> int:
    return left if step > 0 else total - left


@inline
def _grown(criterion: int, term: float, old: float, new: float) -> float:
    """Return a side's running term once one class's weight has grown."""
    if criterion == ERROR:
        return larger(term, new)
    if criterion == GINI:
        return term + (new - old) * (new + old)
    return term + (new * math.log(new) if new else 0.0) - (old * math.log(old) if old else 0.0)


@inline
def _impurity(criterion: int, term: float, side: float) -> float:
    if criterion == ERROR:
        return side - term
    if criterion == GINI:
        return side - term / side
    return side * math.log(side) - term
