"""Growing the trees of a batch of members: side by side, one for each thread, and then the rest with all threads."""

from collections.abc import Callable

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Floats, Int64s
from torch_boost.kernels.cpu.runtime.structs import Struct
from torch_boost.kernels.cpu.runtime.team import Board, for_each
from torch_boost.kernels.cpu.trees.state import Member, Step, Tree


class TreeBatch(Struct):
    """A `Sample`, and the workspaces that its trees are grown in."""

    members: list[Member]
    keys: Int64s  # [members], as are the next three. Python may change them between two growths
    min_split: Int64s
    min_leaf: Int64s
    group_cost: Floats
    board: Board
    n_alone: int  # the first so many members are grown by one thread each
    own_trees: list[Tree]  # [threads]
    shared_tree: Tree  # for the others
    in_hand: int  # the member that ranks are growing there
    grow: Step
    write_tree: Step
    grow_alone: Callable[["TreeBatch", int, int], None]


@kernel
def grow_all(batch: TreeBatch, item: int, thread: int) -> None:
    """Grow every member's tree, as the one item of a team's loop."""
    for_each(batch.board, batch.grow_alone, batch, batch.n_alone)
    for number in range(batch.n_alone, len(batch.members)):
        _grow_member(batch, batch.shared_tree, number)


@kernel
def grow_alone(batch: TreeBatch, number: int, thread: int) -> None:
    _grow_member(batch, batch.own_trees[thread], number)


@inline
def _grow_member(batch: TreeBatch, tree: Tree, number: int) -> None:
    take_member(batch, tree, number)
    batch.grow(tree)
    batch.write_tree(tree)


@inline
def take_member(batch: TreeBatch, tree: Tree, number: int) -> None:
    """Make one of the batch's members the tree's, with its latest settings."""
    member = batch.members[number]
    member.key = batch.keys[number]
    member.min_split = batch.min_split[number]
    member.min_leaf = batch.min_leaf[number]
    member.group_cost = batch.group_cost[number]
    tree.member = member
