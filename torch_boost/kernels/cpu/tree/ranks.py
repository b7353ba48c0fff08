"""What the leader tells other ranks, when each has some of the table's columns. All make the same nodes.

A message is a call back into Python. If one fails, the tree is given up.
"""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import reinterpret
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree.criteria import ordered
from torch_boost.kernels.cpu.tree.intrinsics import call, load, store
from torch_boost.kernels.cpu.tree.state import Tree

LOWEST = 0  # the least of all ranks' `message[first:last]`
SIDES, SIDES_WORDS = 1, 5  # the owner's `goes_left[first:last]`, and so many words of its `message`
_NOT_MINE = 2**63 - 1


@inline
def own_feature(tree: Tree, feature: int) -> int:
    """Return a feature's number in this rank's index, or -1 if it is another rank's."""
    own = feature - tree.index.ranks.first_feature
    return own if 0 <= own < tree.index.ranks.n_own else -1


@inline
def _send(tree: Tree, kind: int, first: int, last: int, feature: int) -> None:
    job = tree.job[0]
    if not job.failed:
        job.failed = 1  # which the callback clears
        call(tree.index.ranks.callback, kind, first, last, feature)


@kernel
def share_scores(tree: Tree) -> float:
    """Give every rank the scores of all drawn features, in the order of the draw, and return the lowest."""
    job, message, lowest = tree.job[0], tree.message, np.inf
    for step in range(job.first_drawn, job.last_drawn):
        message[step] = ordered(reinterpret(np.float64(np.inf)))
    for place in range(job.n_tried):
        step = tree.member.steps[tree.tried[place] + tree.index.ranks.first_feature]
        message[step] = ordered(reinterpret(tree.candidates[0, place].score))
    _send(tree, LOWEST, job.first_drawn, job.last_drawn, 0)
    for step in range(job.first_drawn, 0 if job.failed else job.last_drawn):
        lowest = min(lowest, reinterpret(ordered(message[step])))
    return lowest


@kernel
def first_shared(tree: Tree, enough: float) -> int:
    """Return the first step of the draw whose shared score is `enough` or less."""
    step = tree.job[0].first_drawn
    while step + 1 < tree.job[0].last_drawn and reinterpret(ordered(tree.message[step])) > enough:
        step += 1
    return step


@kernel
def share_set(tree: Tree, split: Any) -> None:
    """Let every rank keep room for the set of categories that a split's owner has written."""
    job, message = tree.job[0], tree.message
    message[0], message[1], message[2] = split.set_start, split.set_size, job.sets_used
    for place in range(3 if own_feature(tree, split.feature) < 0 else 0):
        message[place] = _NOT_MINE
    _send(tree, LOWEST, 0, 3, 0)
    split.set_start, split.set_size, job.sets_used = message[0], message[1], message[2]


@kernel
def share_sides(tree: Tree, node: Any) -> None:
    """Give every rank the sides of a node's rows, the sums of the left one, and the side of missing values."""
    split, message = tree.nodes[node.number], tree.message
    store(message, 0, load(node.left, 0))
    message[4] = split.missing_left
    _send(tree, SIDES, node.first, node.last, split.feature)
    store(node.left, 0, load(message, 0))
    split.missing_left = message[4]
