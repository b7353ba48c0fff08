"""What limits a Newton tree: each node's range of values, and the features that may interact."""

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.trees.criteria.gradients import newton_step
from torch_boost.kernels.cpu.trees.records import OpenNode
from torch_boost.kernels.cpu.trees.state import Tree


@inline
def node_value(tree: Tree, node: OpenNode) -> float:
    """Return a node's Newton step."""
    return newton_step(node.gradient, node.weight + tree.params.l2, tree.params.l1, node.lower_bound, node.upper_bound)


@inline
def direction(tree: Tree, feature: int) -> int:
    """Return 1 if values must not fall as a feature rises, -1 if they must not rise, or else 0."""
    directions = tree.constraints.directions
    return directions[feature] if len(directions) else 0


@inline
def narrow_children(tree: Tree, feature: int) -> None:
    """After a split on a monotone feature, keep each child's descendants to its side of the middle."""
    rising = direction(tree, feature)
    if not rising:
        return
    middle = node_value(tree, tree.left) / 2 + node_value(tree, tree.right) / 2
    lower = tree.left if rising > 0 else tree.right
    upper = tree.right if rising > 0 else tree.left
    lower.upper_bound = middle
    upper.lower_bound = middle


@kernel
def mark_usable(tree: Tree) -> None:
    """Mark the features that share a group with all that the node's ancestors split on."""
    is_usable = tree.constraints.is_usable
    is_on_path = tree.constraints.is_on_path
    for feature in range(len(is_usable)):
        is_usable[feature] = False
        is_on_path[feature] = False
    number = tree.node.number
    n_on_path = 0
    while number:
        number = tree.nodes[number].parent
        feature = tree.nodes[number].feature
        n_on_path += not is_on_path[feature]
        is_on_path[feature] = True
    starts = tree.constraints.group_starts
    for index in range(len(starts) - 1):
        group = tree.constraints.grouped[starts[index] : starts[index + 1]]
        n_shared = 0
        for feature in group:
            n_shared += is_on_path[feature]
        if n_shared == n_on_path:
            for feature in group:
                is_usable[feature] = True


@inline
def is_usable(tree: Tree, feature: int) -> bool:
    """Say whether the node in hand may split on a feature."""
    return not tree.constraints.mark_usable or tree.constraints.is_usable[feature]
