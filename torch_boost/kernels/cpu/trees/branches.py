"""Giving whole subtrees to single threads.

Threads share each pass over a large node. On a small one they would mostly wait for each other's cache lines, so it is
left waiting, and a thread then grows all that lies below it in a workspace of its own: a *branch*. Branches share
their trunk's rows, nodes and sets. Nothing in a subtree depends on another, so the tree is the same either way.
"""

from torch_boost.kernels.cpu.runtime.instructions import atomic_add
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.team import for_each
from torch_boost.kernels.cpu.trees.records import OpenNode
from torch_boost.kernels.cpu.trees.state import Tree

SUBTREES_PER_THREAD = 2  # at the least, so that the threads end at about the same time
_N_TAKEN, _N_NODES = range(2)  # in `Branches.counters`


@inline
def is_large(tree: Tree, node: OpenNode) -> bool:
    """Say whether all threads are to split a node together."""
    return (node.last - node.first) * SUBTREES_PER_THREAD * tree.board.n_threads > tree.nodes[0].last


@kernel
def share_out(tree: Tree) -> None:
    """Have the subtrees of all the waiting nodes that are not large grown, the largest first."""
    branches = tree.branches
    n_large = 0
    branches.n_small = 0
    for node in tree.waiting[: tree.n_waiting]:
        if is_large(tree, node):
            tree.left = node  # since it may be copied onto itself
            tree.waiting[n_large] = tree.left
            n_large += 1
            continue
        index = branches.n_small
        while index and branches.small[index - 1].last - branches.small[index - 1].first < node.last - node.first:
            branches.small[index] = branches.small[index - 1]
            index -= 1
        branches.small[index] = node
        branches.n_small += 1
    tree.n_waiting = n_large

    branches.counters[_N_TAKEN] = 0
    branches.counters[_N_NODES] = tree.n_nodes
    for_each(tree.board, branches.grow_subtrees, tree, min(branches.n_small, tree.board.n_threads))
    tree.n_nodes = branches.counters[_N_NODES]
    for node in branches.small[: branches.n_small]:
        if node.slot >= 0:
            tree.histograms.free[tree.histograms.n_free] = node.slot
            tree.histograms.n_free += 1


@kernel
def grow_subtrees(tree: Tree, item: int, thread: int) -> None:
    """Take subtrees for as long as any are left."""
    branches = tree.branches
    branch = branches.workspaces[thread]
    while True:
        index = atomic_add(branches.counters, _N_TAKEN, 1)
        if index >= branches.n_small:
            return
        _take_over(tree, branch, branches.small[index])
        branches.grow(branch)


@inline
def _take_over(tree: Tree, branch: Tree, root: OpenNode) -> None:
    """Make a node the only one that waits in a branch, and set numbers aside for all that can lie below it."""
    max_leaves = min(root.last - root.first, 1 << min(tree.params.max_depth - root.depth, 31))
    branch.n_nodes = atomic_add(tree.branches.counters, _N_NODES, 2 * (max_leaves - 1))
    branch.member = tree.member
    branch.root = tree.root
    branch.waiting[0] = root
    branch.n_waiting = 1
    node = branch.waiting[0]

    if node.slot >= 0:
        source = tree.histograms.slots[node.slot]
        node.slot = len(branch.histograms.free) - 1
        target = branch.histograms.slots[node.slot]
        for index in range(len(source)):
            target[index] = source[index]

    tags = branch.tags
    for row in range(len(tags)):
        tags[row] = 0
    if node.tag:
        node.tag = 1
        for row in tree.rows[node.first : node.last]:
            tags[row] = 1
