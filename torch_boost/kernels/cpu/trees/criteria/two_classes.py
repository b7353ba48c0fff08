"""The impurity of a cut between two classes, and its bound within a bin."""

from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.impurity import ENTROPY, ERROR, GINI, class_term, two_class_score
from torch_boost.kernels.cpu.runtime.instructions import minimum, nearest, opaque, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Floats, Int32s, Int64s
from torch_boost.kernels.cpu.trees.criteria.classes import UNIT
from torch_boost.kernels.cpu.trees.criteria.sides import is_allowed, limits_of, may_hold_cut
from torch_boost.kernels.cpu.trees.records import COUNT, FIRST_CLASS, SECOND_CLASS, WEIGHT
from torch_boost.kernels.cpu.trees.state import Tree


class Totals(NamedTuple):
    first: int
    second: int


@kernel
def read_lanes(tree: Tree, rows: Int32s, out: Int64s) -> None:
    member = tree.member
    labels = member.labels
    weights = member.weights
    counts = member.counts
    stride = member.stride
    count_stride = member.count_stride
    weight_factor = tree.node.scale.weight_factor
    for index in range(len(rows)):
        row = rows[index]
        weight = max(nearest(weights[row * stride] * weight_factor), 1)
        second = weight * labels[row]  # a branch on the label would be mispredicted half the time
        out[4 * index + FIRST_CLASS] = weight - second
        out[4 * index + SECOND_CLASS] = second
        out[4 * index + WEIGHT] = weight
        out[4 * index + COUNT] = counts[row * count_stride]


@kernel
def score_node(tree: Tree) -> bool:
    node = tree.node
    totals = _totals(tree)
    node.slack = tree.params.tolerance * node.total[WEIGHT] * UNIT
    node.score = _score(tree.params.criterion, totals, 0, 0)
    return totals.first > 0 and totals.second > 0


@inline
def _totals(tree: Tree) -> Totals:
    return Totals(tree.node.total[FIRST_CLASS], tree.node.total[SECOND_CLASS])


@inline
def _score(criterion: int, totals: Totals, first: int, second: int) -> float:
    """Return the score of a cut that has these weights of the two classes on its left."""
    left_first = first * UNIT
    left_second = second * UNIT
    right_first = (totals.first - first) * UNIT
    right_second = (totals.second - second) * UNIT
    if criterion != ENTROPY:
        return two_class_score(criterion, left_first, left_second, right_first, right_second)
    left = left_first + left_second
    right = right_first + right_second
    score = class_term(ENTROPY, left_first, left) + class_term(ENTROPY, right_first, right)
    return score + class_term(ENTROPY, left_second, left) + class_term(ENTROPY, right_second, right)


@inline
def _score_cuts(criterion: int, tree: Tree, cells: Int64s, omitted: Int64s, out: Floats) -> float:
    totals = _totals(tree)
    limits = limits_of(tree)
    omitted_first = omitted[FIRST_CLASS]
    omitted_second = omitted[SECOND_CLASS]
    omitted_count = omitted[COUNT]
    lowest = np.inf
    for cut in range(len(out)):
        first = cells[4 * cut + FIRST_CLASS] - omitted_first
        second = cells[4 * cut + SECOND_CLASS] - omitted_second
        score = _score(criterion, totals, first, second)
        score = score if is_allowed(limits, first + second, cells[4 * cut + COUNT] - omitted_count) else np.inf
        out[cut] = score
        lowest = minimum(lowest, score)
    return lowest


@inline
def _bound_cuts(criterion: int, tree: Tree, cells: Int64s, omitted: Int64s, out: Floats) -> float:
    """Each class's weight left of a cut lies between its bin's edges, and a concave score is lowest at a corner."""
    totals = _totals(tree)
    limits = limits_of(tree)
    omitted_first = omitted[FIRST_CLASS]
    omitted_second = omitted[SECOND_CLASS]
    omitted_count = omitted[COUNT]
    after = cells[opaque(4) :]  # or else each lane would be gathered
    lowest = np.inf
    for cut in range(len(out)):
        low_first = cells[4 * cut + FIRST_CLASS] - omitted_first
        low_second = cells[4 * cut + SECOND_CLASS] - omitted_second
        high_first = after[4 * cut + FIRST_CLASS] - omitted_first
        high_second = after[4 * cut + SECOND_CLASS] - omitted_second
        count_before = cells[4 * cut + COUNT] - omitted_count
        count_after = after[4 * cut + COUNT] - omitted_count
        bound = _score(criterion, totals, low_first, low_second)
        bound = smaller(bound, _score(criterion, totals, low_first, high_second))
        bound = smaller(bound, _score(criterion, totals, high_first, low_second))
        bound = smaller(bound, _score(criterion, totals, high_first, high_second))
        has_cut = may_hold_cut(limits, low_first + low_second, high_first + high_second, count_before, count_after)
        bound = smaller(bound if has_cut else np.inf, out[cut])
        out[cut] = bound
        lowest = minimum(lowest, bound)
    return lowest


# With a constant criterion, each loop is vectorized by itself.


@kernel
def score_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats, direction: int) -> float:
    if tree.params.criterion == GINI:
        return _score_cuts(GINI, tree, cells, omitted, out)
    if tree.params.criterion == ERROR:
        return _score_cuts(ERROR, tree, cells, omitted, out)
    return _score_cuts(ENTROPY, tree, cells, omitted, out)


@kernel
def bound_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats) -> float:
    if tree.params.criterion == GINI:
        return _bound_cuts(GINI, tree, cells, omitted, out)
    if tree.params.criterion == ERROR:
        return _bound_cuts(ERROR, tree, cells, omitted, out)
    return _bound_cuts(ENTROPY, tree, cells, omitted, out)
