"""The engine's steps, a level at a time, for ranks that each have some of the columns. All make the same nodes.

Each is the one item of a team's loop. Between two of them, the ranks agree on the splits or on the rows' sides.
"""

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.trees import grow, output, partition
from torch_boost.kernels.cpu.trees.access import chunk_of, count_chunks, own_feature
from torch_boost.kernels.cpu.trees.batch import TreeBatch, take_member
from torch_boost.kernels.cpu.trees.records import CHUNK_ROWS
from torch_boost.kernels.cpu.trees.state import Tree


@kernel
def plant(batch: TreeBatch, item: int, thread: int) -> None:
    """Make the root of the batch's member `in_hand`, and search it."""
    tree = batch.shared_tree
    take_member(batch, tree, batch.in_hand)
    grow.reset(tree)
    grow.plant(tree)
    _consider(tree)


@inline
def _consider(tree: Tree) -> None:
    """Search this rank's features for the node in hand, and keep the node whatever they give."""
    tree.node.best_score = np.inf
    tree.n_waiting = 0
    grow.consider(tree)
    if not tree.n_waiting:
        tree.node.gain = -1.0
    tree.ranks.open[tree.node.number] = tree.node


@kernel
def search_again(tree: Tree, item: int, thread: int) -> None:
    """Choose a node's split among those that tie with `Ranks.best_score`."""
    tree.node = tree.ranks.open[tree.ranks.in_hand[0]]
    _consider(tree)
    tree.ranks.best_score = np.inf


@kernel
def note_sides(tree: Tree, item: int, thread: int) -> None:
    """Write `goes_left` for the rows of the parents whose splits are this rank's."""
    for number in tree.ranks.in_hand:
        split = tree.nodes[number]
        if own_feature(tree, split.feature) >= 0:
            tree.node = tree.ranks.open[number]
            grow.divide_by_split(tree, split)
            partition.mark_set(tree, split, 0)
            for chunk in range(count_chunks(split.first, split.last)):
                _note_chunk(tree, chunk)


@kernel
def _note_chunk(tree: Tree, chunk: int) -> None:
    """A chunk's left rows are in their order, so one pass finds them among all its rows."""
    rows = partition.divided_rows(tree, chunk)
    left = chunk_of(tree.sides[tree.node.first : tree.node.last], chunk)
    goes_left = tree.ranks.goes_left[tree.node.first + chunk * CHUNK_ROWS :]
    n_left = tree.chunks[chunk].n_left
    n_found = 0
    for index in range(len(rows)):
        goes_left[index] = (n_found < n_left) & (rows[index] == left[n_found])
        n_found += goes_left[index]


@kernel
def split_parents(tree: Tree, item: int, thread: int) -> None:
    """Split the parents by `goes_left`, and search their children."""
    for number in tree.ranks.in_hand:
        tree.node = tree.ranks.open[number]
        larger_child, smaller_child = grow.split_node(tree)
        tree.node = larger_child
        _consider(tree)
        tree.node = smaller_child
        _consider(tree)


@kernel
def divide_chunk(tree: Tree, chunk: int, thread: int) -> None:
    goes_left = tree.ranks.goes_left[tree.node.first + chunk * CHUNK_ROWS :]
    marks = tree.scratch[thread].ordinals
    for index in range(len(partition.divided_rows(tree, chunk))):
        marks[index] = -int(goes_left[index])
    partition.write_sides(tree, chunk, marks)


@kernel
def write_tree(tree: Tree, item: int, thread: int) -> None:
    output.write_tree(tree)
