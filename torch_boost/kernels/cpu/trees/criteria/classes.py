"""Class weights as lanes. They keep 57 bits of a node's weight or more, since AdaBoost's span hundreds of orders."""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import nearest, smaller
from torch_boost.kernels.cpu.runtime.jit import kernel
from torch_boost.kernels.cpu.runtime.spans import Int32s
from torch_boost.kernels.cpu.trees.access import chunk_of, node_rows
from torch_boost.kernels.cpu.trees.criteria.measures import TOTAL_WEIGHT, measure_node, scale_weights
from torch_boost.kernels.cpu.trees.records import WEIGHT, Measure
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.trees import NODE_TOTAL

UNIT = 1 / TOTAL_WEIGHT  # what a lane of 1 counts in a score
_MIN_SLACK = 2.0**17  # in fixed point: rounding then all but never moves a score across the edge of a tie


@kernel
def measure(tree: Tree, chunk: int, thread: int) -> None:
    _measure_rows(tree, chunk_of(node_rows(tree), chunk), tree.measures[chunk])


@kernel
def _measure_rows(tree: Tree, rows: Int32s, out: Measure) -> None:
    weights = tree.member.weights
    stride = tree.member.stride
    total = 0.0
    min_row_weight = np.inf
    for row in rows:
        total += weights[row * stride]
        min_row_weight = smaller(min_row_weight, weights[row * stride])
    out.weight = total
    out.min_row_weight = min_row_weight


@kernel
def prepare(tree: Tree, may_split: bool) -> bool:
    if not may_split:
        return False
    node = tree.node
    scale = node.scale
    slack = tree.params.tolerance * node.total[WEIGHT]
    if node.depth == 0 or slack < 2 * (node.last - node.first) or slack < _MIN_SLACK:
        measured = measure_node(tree)
        scale_weights(node, measured)
        scale.gain_scale = measured.weight
        scale.min_gain = -np.inf
    return True


@kernel
def summarise_leaf(tree: Tree, number: int, thread: int) -> None:
    """Write a leaf's weight and class fractions, on a scale of its own, so that how it was found does not matter."""
    leaf = tree.nodes[tree.by_level[number]]
    if leaf.child:
        return
    member = tree.member
    labels = member.labels
    weights = member.weights
    stride = member.stride
    n_classes = tree.params.n_classes
    rows = tree.rows[leaf.first : leaf.last]
    measured = tree.scratch[thread].measured
    _measure_rows(tree, rows, measured)
    weight_factor = NODE_TOTAL / measured.weight
    sums = tree.scratch[thread].spare[:n_classes]
    for label in range(n_classes):
        sums[label] = 0
    total = 0
    for row in rows:
        weight = max(nearest(weights[row * stride] * weight_factor), 1)
        sums[labels[row]] += weight
        total += weight
    member.weight[number] = measured.weight
    for label in range(n_classes):
        member.value[number * n_classes + label] = sums[label] / total
