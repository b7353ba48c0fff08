"""What the leader tells other ranks, when each has some of the table's columns. All make the same nodes.

A message is a call back into Python. If one fails, the tree is given up.
"""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import smaller
from torch_boost.kernels.cpu.runtime.jit import kernel
from torch_boost.kernels.cpu.runtime.vectors import load, store
from torch_boost.kernels.cpu.trees.access import chunk_of, count_chunks, own_feature, run
from torch_boost.kernels.cpu.trees.partition import divided_rows, write_sides
from torch_boost.kernels.cpu.trees.records import CHUNK_ROWS
from torch_boost.kernels.cpu.trees.search.draws import position_of
from torch_boost.kernels.cpu.trees.state import Tree

SCORES = 0  # the minimum of all ranks' `scores[first:last]`
WORDS = 1  # the `words` of the feature's owner, and its `goes_left[first:last]`
N_WORDS = 5


@kernel
def _send(tree: Tree, kind: int, first: int, last: int, feature: int) -> None:
    if not tree.is_cancelled:
        tree.is_cancelled = True  # which the callback clears
        tree.ranks.send(kind, first, last, feature)


@kernel
def share_scores(tree: Tree) -> float:
    """Give every rank the scores of all drawn features, and return the lowest."""
    draw = tree.draw
    scores = tree.ranks.scores
    for position in range(draw.first, draw.last):
        scores[position] = np.inf
    for candidate in tree.candidates[0][: tree.n_candidates]:
        scores[position_of(tree, candidate.feature)] = candidate.score
    _send(tree, SCORES, draw.first, draw.last, 0)
    lowest = np.inf
    for score in scores[draw.first : draw.last]:
        lowest = smaller(lowest, score)
    return lowest


@kernel
def choose(tree: Tree, threshold: float) -> int:
    """Return the first position in the draw whose shared score is the `threshold` or less."""
    position = tree.draw.first
    while tree.ranks.scores[position] > threshold:
        position += 1
    return position


@kernel
def share_set(tree: Tree) -> None:
    """Let every rank keep room for the set of categories that a split's owner has written."""
    split = tree.nodes[tree.node.number]
    if not tree.ranks.is_categorical[split.feature]:
        return
    words = tree.ranks.words
    words[0] = split.set_start
    words[1] = split.set_size
    _send(tree, WORDS, 0, 0, split.feature)
    split.set_start = words[0]
    split.set_size = words[1]
    tree.n_in_sets[0] = split.set_start + split.set_size


@kernel
def share_sides(tree: Tree) -> None:
    """Let the other ranks divide the node's rows as the split's owner has, and give them the sums of its left side."""
    node = tree.node
    split = tree.nodes[node.number]
    words = tree.ranks.words
    n_chunks = count_chunks(node.first, node.last)
    is_owner = own_feature(tree, split.feature) >= 0
    if is_owner:
        for chunk in range(n_chunks):
            _note_sides(tree, chunk)
    store(words, 0, node.left)
    words[4] = split.missing_left
    _send(tree, WORDS, node.first, node.last, split.feature)
    node.left = load(words, 0)
    split.missing_left = words[4]
    if not is_owner:
        run(tree, tree.ranks.divide_chunk, n_chunks, node.last - node.first)


@kernel
def _note_sides(tree: Tree, chunk: int) -> None:
    """A chunk's left rows are in their order, so one pass finds them among all its rows."""
    rows = divided_rows(tree, chunk)
    left = chunk_of(tree.sides[tree.node.first : tree.node.last], chunk)
    goes_left = tree.ranks.goes_left[tree.node.first + chunk * CHUNK_ROWS :]
    n_left = tree.chunks[chunk].n_left
    n_found = 0
    for index in range(len(rows)):
        goes_left[index] = (n_found < n_left) & (rows[index] == left[n_found])
        n_found += goes_left[index]


@kernel
def divide_chunk(tree: Tree, chunk: int, thread: int) -> None:
    goes_left = tree.ranks.goes_left[tree.node.first + chunk * CHUNK_ROWS :]
    marks = tree.scratch[thread].ordinals
    for index in range(len(divided_rows(tree, chunk))):
        marks[index] = -int(goes_left[index])
    write_sides(tree, chunk, marks)
