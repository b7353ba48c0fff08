"""What all criteria share: measuring a node's floats, so that a scale can be chosen for it, and the rule for ties."""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import larger, nearest, smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.trees.access import count_chunks, run
from torch_boost.kernels.cpu.trees.records import Measure, OpenNode
from torch_boost.kernels.cpu.trees.state import Tree
from torch_boost.kernels.criterion import Criterion
from torch_boost.kernels.trees import NODE_TOTAL

NEWTON = int(Criterion.NEWTON)
TOTAL_WEIGHT = 4 * NODE_TOTAL  # in fixed point, of a node that chooses a scale. It must serve lighter descendants too


@kernel
def measure_node(tree: Tree) -> Measure:
    """Return the measure of all the rows of the node in hand."""
    node = tree.node
    n_chunks = count_chunks(node.first, node.last)
    run(tree, tree.criterion.measure, n_chunks, node.last - node.first)
    tree.measured = tree.measures[0]
    total = tree.measured
    for part in tree.measures[1:n_chunks]:
        total.weight += part.weight
        total.min_row_weight = smaller(total.min_row_weight, part.min_row_weight)
        total.max_row_weight = larger(total.max_row_weight, part.max_row_weight)
        total.y += part.y
        total.size += part.size
        total.max_row_size = larger(total.max_row_size, part.max_row_size)
        total.min_target = smaller(total.min_target, part.min_target)
        total.max_target = larger(total.max_target, part.max_target)
    if node.depth == 0:
        tree.root = total
    return total


@inline
def scale_weights(node: OpenNode, measured: Measure) -> None:
    """Give a node a scale of its own, on which its weights add up to `TOTAL_WEIGHT`."""
    scale = node.scale
    scale.node = node.number
    scale.weight_factor = TOTAL_WEIGHT / measured.weight
    scale.weight_unit = measured.weight / TOTAL_WEIGHT
    scale.min_row_weight = max(nearest(measured.min_row_weight * scale.weight_factor), 1)


@inline
def tie_threshold(tree: Tree, score: float) -> float:
    """Return the highest score that ties with `score`."""
    if tree.params.criterion == NEWTON and score < np.inf:
        return score + tree.node.slack + tree.params.tolerance * abs(score)
    return score + tree.node.slack
