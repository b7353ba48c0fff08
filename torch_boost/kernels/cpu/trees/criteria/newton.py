"""Gradients and second derivatives as lanes, which are narrow enough for a cell to be packed into two words.

    first word:   gradient << count_bits | count
    second word:  weight << (count_bits + SIZE_BITS) | size

A packed cell holds the sums of any `2**count_bits - 1` rows. So the scale follows the smaller of the node's total and
that many times its largest row, and one outlier does not erase the rest. In the largest tables a gradient keeps 30
bits and a weight 22; each halving of the rows below 65,536 adds two.
"""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import larger, nearest, reinterpret, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s, Int64s
from torch_boost.kernels.cpu.trees.access import chunk_of, node_rows
from torch_boost.kernels.cpu.trees.criteria.gradients import score_as_leaf
from torch_boost.kernels.cpu.trees.criteria.measures import measure_node
from torch_boost.kernels.cpu.trees.records import COUNT, GRADIENT, SIZE, WEIGHT, OpenNode
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.trees import HEADROOM, LIGHT, MANTISSA, MAX_COUNT_BITS, MIN_SIZE, SIZE_BITS, TINY


@kernel
def measure(tree: Tree, chunk: int, thread: int) -> None:
    gradients = tree.member.y
    weights = tree.member.weights
    stride = tree.member.stride
    total_weight = 0.0
    max_row_weight = 0.0
    total_gradient = 0.0
    total_size = 0.0
    max_row_size = 0.0
    min_row_weight = np.inf
    for row in chunk_of(node_rows(tree), chunk):
        gradient = gradients[row * stride]
        weight = weights[row * stride]
        total_weight += weight
        min_row_weight = smaller(min_row_weight, weight)
        max_row_weight = larger(max_row_weight, weight)
        total_gradient += gradient
        total_size += abs(gradient)
        max_row_size = larger(max_row_size, abs(gradient))
    out = tree.measures[chunk]
    out.weight = total_weight
    out.min_row_weight = min_row_weight
    out.max_row_weight = max_row_weight
    out.y = total_gradient
    out.size = total_size
    out.max_row_size = max_row_size


@kernel
def prepare(tree: Tree, may_split: bool) -> bool:
    """A leaf that is too light is measured too, for the sake of its value."""
    if tree.node.depth == 0 or _is_too_light(tree.node):
        _choose_scale(tree)
    return may_split and tree.node.scale.gradient_factor > 0


@inline
def _is_too_light(node: OpenNode) -> bool:
    count = node.total[COUNT]
    has_light_weights = node.total[WEIGHT] < node.scale.min_mean_weight * count
    return has_light_weights or node.total[SIZE] < node.scale.min_mean_size * count


@inline
def _choose_scale(tree: Tree) -> None:
    node = tree.node
    scale = node.scale
    measured = measure_node(tree)
    count = node.total[COUNT]
    node.gradient = measured.y
    node.weight = measured.weight

    bits = 1
    while count >> bits and bits < MAX_COUNT_BITS:
        bits += 1
    scale.node = node.number
    scale.count_bits = bits
    scale.size_shift = 63 - 2 * bits - SIZE_BITS
    max_weight = smaller(measured.weight, measured.max_row_weight * (1 << bits))
    scale.weight_unit = _power_of_two_above(max_weight) / (1 << (63 - bits - SIZE_BITS))
    scale.weight_factor = 1 / scale.weight_unit
    scale.gradient_unit = 1.0
    scale.gradient_factor = 0.0
    if measured.size > MIN_SIZE:
        max_size = smaller(measured.size, measured.max_row_size * (1 << bits))
        scale.gradient_unit = _power_of_two_above(max_size) / (1 << (63 - bits))
        scale.gradient_factor = 1 / scale.gradient_unit
    scale.min_row_weight = max(nearest(measured.min_row_weight * scale.weight_factor), 1)
    scale.min_mean_weight = LIGHT * measured.weight * scale.weight_factor / count
    scale.min_mean_size = LIGHT * measured.size * scale.gradient_factor / (1 << scale.size_shift) / count
    set_score_units(tree, measured.weight + tree.params.l2)


@inline
def set_score_units(tree: Tree, curvature: float) -> None:
    """Curvatures are relative to that of the node that chose the scale, so that no score overflows."""
    scale = tree.node.scale
    params = tree.params
    relative_unit = scale.gradient_unit / tree.root.size
    scale.curvature_unit = scale.weight_unit / curvature
    scale.l2 = params.l2 / curvature + TINY
    scale.l1 = smaller(params.l1 / scale.gradient_unit, 2.0**64)
    scale.step_unit = scale.gradient_unit / curvature
    scale.gain_scale = relative_unit * relative_unit / curvature
    scale.min_gain = params.min_gain / scale.gradient_unit * curvature / scale.gradient_unit
    scale.group_cost = tree.member.group_cost / scale.gradient_unit * curvature / scale.gradient_unit


@inline
def _power_of_two_above(amount: float) -> float:
    """A power of two scales without rounding, so rows whose floats are in a simple ratio keep it."""
    return reinterpret((reinterpret(amount * HEADROOM) | MANTISSA) + 1)


@kernel
def score_node(tree: Tree) -> bool:
    node = tree.node
    scale = node.scale
    size = float(node.total[SIZE] << scale.size_shift)
    node.slack = tree.params.tolerance * size * size / (node.total[WEIGHT] * scale.curvature_unit + scale.l2)
    node.score = score_as_leaf(node)
    return size > 0


@kernel
def read_lanes(tree: Tree, rows: Int32s, out: Int64s) -> None:
    member = tree.member
    gradients = member.y
    weights = member.weights
    counts = member.counts
    stride = member.stride
    count_stride = member.count_stride
    gradient_factor = tree.node.scale.gradient_factor
    weight_factor = tree.node.scale.weight_factor
    size_shift = tree.node.scale.size_shift
    for index in range(len(rows)):
        row = rows[index]
        gradient = nearest(gradients[row * stride] * gradient_factor)
        out[4 * index + GRADIENT] = gradient
        out[4 * index + SIZE] = abs(gradient) >> size_shift
        out[4 * index + WEIGHT] = max(nearest(weights[row * stride] * weight_factor), 1)
        out[4 * index + COUNT] = counts[row * count_stride]


@kernel
def pack(tree: Tree, rows: Int32s, out: Int64s) -> None:
    """Every row must have the count 1."""
    gradients = tree.member.y
    weights = tree.member.weights
    stride = tree.member.stride
    gradient_factor = tree.node.scale.gradient_factor
    weight_factor = tree.node.scale.weight_factor
    size_shift = tree.node.scale.size_shift
    count_bits = tree.node.scale.count_bits
    for index in range(len(rows)):
        row = rows[index]
        gradient = nearest(gradients[row * stride] * gradient_factor)
        weight = max(nearest(weights[row * stride] * weight_factor), 1)
        out[2 * index] = (gradient << count_bits) + 1
        out[2 * index + 1] = (weight << (count_bits + SIZE_BITS)) + (abs(gradient) >> size_shift)
