"""The score `-G^2 / (H + l2)` of a cut's two sides, for Newton trees and squared error, and its bound within a bin.

With an L1 penalty or a monotone constraint, a side's value is *clipped*, as `kernels.trees` describes.
"""

from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import larger, minimum, opaque, smaller
from torch_boost.kernels.cpu.runtime.jit import Kernel, inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Floats, Int64s
from torch_boost.kernels.cpu.trees.criteria.sides import is_allowed, limits_of, may_hold_cut
from torch_boost.kernels.cpu.trees.records import COUNT, GRADIENT, SIZE, WEIGHT, OpenNode
from torch_boost.kernels.cpu.trees.state import Tree


class Scoring(NamedTuple):
    """A node's constants, as values that a vectorized loop keeps in registers."""

    gradient: int
    weight: int
    curvature_unit: float
    l2: float
    l1: float
    lower_bound: float
    upper_bound: float


@inline
def newton_step(gradient: float, curvature: float, l1: float, lower_bound: float, upper_bound: float) -> float:
    """Return the value within the bounds that is expected to lower the loss most. The `curvature` is `H + l2`."""
    shrunk = smaller(gradient + l1, 0.0) + larger(gradient - l1, 0.0)
    return larger(smaller(-shrunk / curvature, upper_bound), lower_bound)


@inline
def _scoring(node: OpenNode) -> Scoring:
    scale = node.scale
    lower_bound = node.lower_bound / scale.step_unit
    upper_bound = node.upper_bound / scale.step_unit
    total = node.total
    return Scoring(total[GRADIENT], total[WEIGHT], scale.curvature_unit, scale.l2, scale.l1, lower_bound, upper_bound)


@inline
def _clipped_side(node: Scoring, gradient: int, weight: int) -> tuple[float, float]:
    """Return a side's score, which is twice the expected change in loss, and its step."""
    curvature = weight * node.curvature_unit + node.l2
    step = newton_step(float(gradient), curvature, node.l1, node.lower_bound, node.upper_bound)
    return step * (2.0 * gradient + curvature * step) + 2 * node.l1 * abs(step), step


@inline
def score_as_leaf(node: OpenNode) -> float:
    """Return the score of a node that is not split."""
    return _clipped_side(_scoring(node), node.total[GRADIENT], node.total[WEIGHT])[0]


@inline
def _clipped_score(node: Scoring, gradient: int, weight: int, direction: int) -> float:
    """Return the score of a cut with these sums on its left, or infinity if its steps go against the `direction`."""
    left, left_step = _clipped_side(node, gradient, weight)
    right, right_step = _clipped_side(node, node.gradient - gradient, node.weight - weight)
    return np.inf if direction * (right_step - left_step) < 0 else left + right


@inline
def _score(node: Scoring, gradient: int, weight: int, direction: int) -> float:
    left_gradient = float(gradient)
    right_gradient = float(node.gradient - gradient)
    left = weight * node.curvature_unit + node.l2
    right = (node.weight - weight) * node.curvature_unit + node.l2
    return -(left_gradient * left_gradient * right + right_gradient * right_gradient * left) / (left * right)


@inline
def _score_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats, direction: int, score_cut: Kernel) -> float:
    node = _scoring(tree.node)
    limits = limits_of(tree)
    omitted_gradient = omitted[GRADIENT]
    omitted_weight = omitted[WEIGHT]
    omitted_count = omitted[COUNT]
    lowest = np.inf
    for cut in range(len(out)):
        weight = cells[4 * cut + WEIGHT] - omitted_weight
        count = cells[4 * cut + COUNT] - omitted_count
        score = score_cut(node, cells[4 * cut + GRADIENT] - omitted_gradient, weight, direction)
        score = score if is_allowed(limits, weight, count) else np.inf
        out[cut] = score
        lowest = minimum(lowest, score)
    return lowest


@inline
def _bound_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats, score_cut: Kernel) -> float:
    """A cut's sums lie within a box that its bin's edges span, and a concave score is lowest at a corner."""
    node = _scoring(tree.node)
    limits = limits_of(tree)
    size_shift = tree.node.scale.size_shift
    n_rows = tree.node.last - tree.node.first
    omitted_gradient = omitted[GRADIENT]
    omitted_weight = omitted[WEIGHT]
    omitted_count = omitted[COUNT]
    after = cells[opaque(4) :]  # or else each lane would be gathered
    lowest = np.inf
    for cut in range(len(out)):
        weight_before = cells[4 * cut + WEIGHT] - omitted_weight
        weight_after = after[4 * cut + WEIGHT] - omitted_weight
        count_before = cells[4 * cut + COUNT] - omitted_count
        count_after = after[4 * cut + COUNT] - omitted_count
        gradient_before = cells[4 * cut + GRADIENT] - omitted_gradient
        change = after[4 * cut + GRADIENT] - cells[4 * cut + GRADIENT]

        # The size lane is rounded down in every row. It is the sum of the rises and the falls, and `change` their gap.
        max_rows = min(count_after - count_before, n_rows)
        size = (after[4 * cut + SIZE] - cells[4 * cut + SIZE] + max_rows) << size_shift
        high_gradient = gradient_before + (size >> 1) + (change >> 1) + 1
        low_gradient = gradient_before - (size >> 1) + (change >> 1) - 1
        low_weight = max(weight_before, limits.min_weight)
        high_weight = min(weight_after, limits.max_weight)
        low = smaller(score_cut(node, low_gradient, low_weight, 0), score_cut(node, high_gradient, low_weight, 0))
        high = smaller(score_cut(node, low_gradient, high_weight, 0), score_cut(node, high_gradient, high_weight, 0))
        has_cut = may_hold_cut(limits, weight_before, weight_after, count_before, count_after)
        bound = smaller(smaller(low, high) if has_cut else np.inf, out[cut])
        out[cut] = bound
        lowest = minimum(lowest, bound)
    return lowest


@kernel
def score_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats, direction: int) -> float:
    """Score the cuts with `cells[i] - omitted` on their left, and return the lowest. One not allowed gets infinity."""
    return _score_cuts(tree, cells, omitted, out, direction, _score)


@kernel
def bound_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats) -> float:
    """Lower `out[i]` to what any cut between cells `i` and `i + 1` could score, and return the lowest."""
    return _bound_cuts(tree, cells, omitted, out, _score)


@kernel
def score_clipped_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats, direction: int) -> float:
    return _score_cuts(tree, cells, omitted, out, direction, _clipped_score)


@kernel
def bound_clipped_cuts(tree: Tree, cells: Int64s, omitted: Int64s, out: Floats) -> float:
    return _bound_cuts(tree, cells, omitted, out, _clipped_score)
