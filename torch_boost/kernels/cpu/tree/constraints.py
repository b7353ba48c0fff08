"""What limits a Newton tree: the L1 penalty, each node's range of values, and the features that may interact."""

from typing import Any

from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree.state import LEFT, MINUS, PLUS, RIGHT, WEIGHT, Tree


@inline
def newton_step(gradient: float, curvature: float, l1: float, low: float, high: float) -> float:
    """Return the value from `low` to `high` of least `newton_score`. The `curvature` is `H + l2`."""
    shrunk = smaller(gradient + l1, 0.0) - smaller(l1 - gradient, 0.0)
    return -smaller(-smaller(-shrunk / curvature, high), -low)


@inline
def newton_score(gradient: float, curvature: float, l1: float, step: float) -> float:
    """Return twice the change in loss that a `step` is expected to make, penalties included."""
    return step * (2 * gradient + curvature * step) + 2 * l1 * abs(step)


@inline
def node_value(tree: Tree, node: Any) -> float:
    """Return an open node's Newton step."""
    gradient, weight = (
        (node.total[PLUS] - node.total[MINUS]) * node.gradient_unit,
        node.total[WEIGHT] * node.weight_unit,
    )
    return newton_step(gradient, weight + tree.params.l2, tree.params.l1, node.low, node.high)


@inline
def direction(tree: Tree, feature: int) -> int:
    """Return 1 if values must not fall as a feature rises, -1 if they must not rise, or else 0."""
    return tree.constraints.directions[feature] if len(tree.constraints.directions) else 0


@kernel
def narrow_children(tree: Tree, feature: int) -> None:
    """After a split on a monotone feature, keep each child's descendants to its side of the middle."""
    left, right, rising = tree.open[LEFT], tree.open[RIGHT], direction(tree, feature)
    middle = node_value(tree, left) / 2 + node_value(tree, right) / 2
    if rising > 0:
        left.high = right.low = middle
    elif rising < 0:
        left.low = right.high = middle


@kernel
def mark_usable(tree: Tree, node: Any) -> None:
    """Mark the features that share a group with all that a node's ancestors split on."""
    own = tree.constraints
    starts, grouped, usable, on_path = own.starts, own.grouped, own.usable, own.on_path
    for feature in range(len(usable)):
        usable[feature] = on_path[feature] = False
    number, n_on_path = node.number, 0
    while number and len(usable):
        number = tree.nodes[number].parent
        n_on_path += not on_path[tree.nodes[number].feature]
        on_path[tree.nodes[number].feature] = True
    for group in range(len(starts) - 1):
        n_shared = 0
        for place in range(starts[group], starts[group + 1]):
            n_shared += on_path[grouped[place]]
        for place in range(starts[group], starts[group + 1] if n_shared == n_on_path else 0):
            usable[grouped[place]] = True


@inline
def is_usable(tree: Tree, feature: int) -> bool:
    """Say whether the node in hand may split on a feature."""
    return not len(tree.constraints.usable) or tree.constraints.usable[feature]
