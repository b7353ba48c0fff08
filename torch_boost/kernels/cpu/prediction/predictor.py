"""Sending rows down trees. The rows of a group go down together, without branches, so that their loads overlap."""

from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import reinterpret
from torch_boost.kernels.cpu.runtime.jit import entry, inline, splice
from torch_boost.kernels.cpu.runtime.threads import for_each, stop_if_cancelled, thread_count

MISSING_RIGHT = 1
BY_SET = 2
FLAG_BITS = 2
SIZE_BITS = 16
_TILE_BYTES = 2**23  # many rows for each tree that is brought into the cache
_GROUP_ROWS = 256  # few enough to stay in the first cache from root to leaf
_STEPS_PER_DROP = 4
_DESCENTS_AT_ONCE = 2**20  # rows times trees, after which Python gets the chance to see an interrupt


class PackedTrees(NamedTuple):
    """Nodes, numbered through all trees. A leaf sends every row left, to itself."""

    # [nodes, 2], int64: `left child << 32 | feature << FLAG_BITS | flags`; the threshold's bits, or the set's
    # `start << SIZE_BITS | size`
    table: np.ndarray
    leaf: np.ndarray  # [nodes], int32: a leaf's number
    sets: np.ndarray


def find_leaves(trees: PackedTrees, roots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the leaf that each row of `values` reaches from each root [rows, trees]."""
    out = np.empty((len(values), len(roots)), np.int64)
    _run(trees, roots, values, np.empty((0, 0)), np.empty((len(values), 0)), out)
    return out


def sum_leaves(trees: PackedTrees, roots: np.ndarray, values: np.ndarray, leaf_values: np.ndarray) -> np.ndarray:
    """Return `leaf_values` [leaves, outputs] summed over `roots` [rounds, members], as [rows, members * outputs]."""
    out = np.zeros((len(values), roots.shape[1] * leaf_values.shape[1]))
    _run(trees, roots.ravel(), values, leaf_values, out, np.empty((len(values), 0), np.int64))
    return out


def _run(
    trees: PackedTrees,
    roots: np.ndarray,
    values: np.ndarray,
    leaf_values: np.ndarray,
    sums: np.ndarray,
    leaves: np.ndarray,
) -> None:
    n_threads = thread_count(10 * len(values) * len(roots))
    n_tiles = n_threads * (1 + values.nbytes // (n_threads * _TILE_BYTES))
    tile = max(_GROUP_ROWS, -(-len(values) // n_tiles))
    step = max(1, _DESCENTS_AT_ONCE // (tile * (1 + leaf_values.shape[1] // 64)))

    def work(rows: slice) -> None:
        space = np.empty((4, _GROUP_ROWS), np.uint64)
        for first in range(0, len(roots), step):
            stop_if_cancelled()
            _descend(
                trees, (roots[: first + step], first), values[rows], space, leaf_values, (sums[rows], leaves[rows])
            )

    for_each(work, (slice(first, first + tile) for first in range(0, len(values), tile)), n_threads)


@entry
def _descend(
    trees: PackedTrees, chosen: tuple, values: np.ndarray, space: np.ndarray, leaf_values: np.ndarray, out: tuple
) -> None:
    (roots, first_tree) = chosen
    (sums, leaves) = out
    n_outputs = leaf_values.shape[1]
    reached = space[0]
    plain = not len(trees.sets) and values.shape[1] <= 8 * (len(roots) - first_tree)  # or looking costs too much
    for row in range(len(values) if plain else 0):
        for feature in range(values.shape[1]):
            plain &= values[row, feature] == values[row, feature]
    for tree in range(first_tree, len(roots)):
        column = tree * n_outputs % max(1, sums.shape[1])
        for first in range(0, len(values), len(reached)):
            group = values[first : first + len(reached)]
            _reach_leaves(trees, roots[tree], group, space, plain)
            for place in range(len(group)):
                leaf = np.uint64(trees.leaf[reached[place]])
                if leaves.shape[1]:
                    leaves[first + place, tree] = leaf
                for output in range(n_outputs):
                    sums[np.uint64(first + place), np.uint64(column + output)] += leaf_values[leaf, output]


@inline
def in_set(sets: np.ndarray, span: int, category: int) -> bool:
    """Say whether a category is in the set that `span` names."""
    place = span >> SIZE_BITS
    size = span & (2**SIZE_BITS - 1)
    while size > 1:
        place += size // 2 * (sets[place + size // 2] <= category)
        size -= size // 2
    return size > 0 and sets[place] == category


@splice
def _reach_leaves(trees: PackedTrees, root: int, group: np.ndarray, space: np.ndarray, plain: bool) -> None:
    """Write the node at which each row of `group` ends to `space[0]`. It is `plain` without sets or missing values."""
    table = trees.table
    n_moving = len(group)
    reached = space[0]
    moving = space[1]
    at = space[2]
    moved = space[3]
    for place in range(n_moving):
        moving[place] = place
        at[place] = root
    while n_moving:
        # Rows that have arrived are dropped in a pass of their own. A store whose address waits for a comparison
        # would hold up the loads of the rows after it.
        for _ in range(_STEPS_PER_DROP - 1 if plain else 0):
            for place in range(n_moving):
                link = table[at[place], 0]
                test = table[at[place], 1]
                value = group[moving[place], np.uint64((link & 0xFFFFFFFF) >> FLAG_BITS)]
                at[place] = (link >> 32) + (value > reinterpret(test))
        for _ in range(1 if plain else _STEPS_PER_DROP):
            for place in range(n_moving):
                node = at[place]
                link = table[node, 0]
                test = table[node, 1]
                value = group[moving[place], np.uint64((link & 0xFFFFFFFF) >> FLAG_BITS)]
                right = np.int64(value > reinterpret(test))
                if (link & BY_SET != 0) | (value != value):
                    right = (link & MISSING_RIGHT) ^ (value == value and in_set(trees.sets, test, int(value)))
                child = np.uint64((link >> 32) + right)
                at[place] = child
                moved[place] = child != node
        n_stepped = n_moving
        n_moving = 0
        for place in range(n_stepped):
            row = moving[place]
            node = at[place]
            moving[np.uint64(n_moving)] = row
            at[np.uint64(n_moving)] = node
            reached[row] = node
            n_moving += int(moved[place] != 0)
