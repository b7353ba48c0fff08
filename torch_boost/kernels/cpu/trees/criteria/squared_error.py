"""Targets as lanes. A row's gradient is its weighted distance from the node's mean, as a fraction of the range."""

import math

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import larger, nearest, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s, Int64s
from torch_boost.kernels.cpu.trees.access import chunk_of, node_rows
from torch_boost.kernels.cpu.trees.criteria.gradients import score_as_leaf
from torch_boost.kernels.cpu.trees.criteria.measures import measure_node, scale_weights
from torch_boost.kernels.cpu.trees.records import COUNT, GRADIENT, SIZE, WEIGHT, Measure
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.trees import NODE_TOTAL, TINY

_SHRINK = 2.0**-33  # keeps a sum of targets finite
_MIN_SLACK = 2.0**15  # in fixed point: well above the floating-point error of a score


@kernel
def measure(tree: Tree, chunk: int, thread: int) -> None:
    _measure_rows(tree, chunk_of(node_rows(tree), chunk), tree.measures[chunk])


@kernel
def _measure_rows(tree: Tree, rows: Int32s, out: Measure) -> None:
    targets = tree.member.y
    weights = tree.member.weights
    stride = tree.member.stride
    total_weight = 0.0
    total = 0.0
    min_row_weight = np.inf
    low = np.inf
    high = -np.inf
    for row in rows:
        target = targets[row * stride]
        weight = weights[row * stride]
        total_weight += weight
        min_row_weight = smaller(min_row_weight, weight)
        total += weight * _SHRINK * target
        low = smaller(low, target)
        high = larger(high, target)
    out.weight = total_weight
    out.min_row_weight = min_row_weight
    out.y = total
    out.min_target = low
    out.max_target = high


@inline
def _half_range(low: float, high: float) -> float:
    return high / 2 - low / 2  # high - low overflows near the largest float


@kernel
def prepare(tree: Tree, may_split: bool) -> bool:
    """Every node is measured, since the range of its targets sets its slack."""
    if not may_split:
        return False
    node = tree.node
    measured = measure_node(tree)
    node.half_range = _half_range(measured.min_target, measured.max_target)
    if not node.half_range > 0:
        return False
    rounding_error = 2 * math.sqrt(node.last - node.first)  # gradients are rounded to the nearest, so it mostly cancels
    if node.depth == 0 or _slack(tree) < larger(rounding_error, _MIN_SLACK):
        _choose_scale(tree, measured)
    return True


@inline
def _slack(tree: Tree) -> float:
    """Squared error is half the Gini impurity of the targets, scaled to their range, as fractions of two classes."""
    narrowed = tree.node.half_range / tree.node.scale.half_range
    return tree.params.tolerance * tree.node.total[WEIGHT] * narrowed * narrowed / 2


@inline
def _choose_scale(tree: Tree, measured: Measure) -> None:
    node = tree.node
    scale = node.scale
    scale_weights(node, measured)
    scale.low = measured.min_target
    scale.half_range = node.half_range
    # Around their mean the gradients are small, and so is the box that bounds a bin.
    centre = (measured.y / measured.weight / (2 * _SHRINK) - measured.min_target / 2) / node.half_range
    scale.centre = smaller(centre, 1.0) if centre > 0.0 else 0.0
    scale.curvature_unit = 1.0
    scale.l2 = TINY
    scale.step_unit = 1.0
    scale.min_gain = -np.inf
    relative_range = node.half_range / _half_range(tree.root.min_target, tree.root.max_target)
    scale.gain_scale = relative_range * relative_range * scale.weight_unit


@kernel
def score_node(tree: Tree) -> bool:
    tree.node.slack = _slack(tree)
    tree.node.score = score_as_leaf(tree.node)
    return True


@kernel
def read_lanes(tree: Tree, rows: Int32s, out: Int64s) -> None:
    member = tree.member
    targets = member.y
    weights = member.weights
    counts = member.counts
    stride = member.stride
    count_stride = member.count_stride
    weight_factor = tree.node.scale.weight_factor
    low = tree.node.scale.low
    half_range = tree.node.scale.half_range
    centre = tree.node.scale.centre
    for index in range(len(rows)):
        row = rows[index]
        weight = weights[row * stride] * weight_factor
        gradient = nearest(weight * (_half_range(low, targets[row * stride]) / half_range - centre))
        out[4 * index + GRADIENT] = gradient
        out[4 * index + SIZE] = abs(gradient)
        out[4 * index + WEIGHT] = max(nearest(weight), 1)
        out[4 * index + COUNT] = counts[row * count_stride]


@kernel
def summarise_leaf(tree: Tree, number: int, thread: int) -> None:
    """Write a leaf's weight and mean. A row gives its fraction of the range to one sum, and the rest to another."""
    leaf = tree.nodes[tree.by_level[number]]
    if leaf.child:
        return
    member = tree.member
    rows = tree.rows[leaf.first : leaf.last]
    measured = tree.scratch[thread].measured
    _measure_rows(tree, rows, measured)
    half_range = _half_range(measured.min_target, measured.max_target)
    member.weight[number] = measured.weight
    member.value[number] = measured.min_target
    if not half_range > 0:
        return
    weight_factor = NODE_TOTAL / measured.weight
    lower = 0
    upper = 0
    for row in rows:
        weight = member.weights[row * member.stride] * weight_factor
        fraction = _half_range(measured.min_target, member.y[row * member.stride]) / half_range
        lower += max(nearest(weight * (1 - fraction)), int(fraction < 1))
        upper += max(nearest(weight * fraction), int(fraction > 0))
    half_way = half_range * (upper / (lower + upper))
    member.value[number] = measured.min_target + half_way + half_way
