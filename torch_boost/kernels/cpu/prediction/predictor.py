"""Sending rows down trees. The rows of a group go down together, without branches, so that their loads overlap."""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import reinterpret
from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.threads import for_each, stop_if_cancelled, thread_count

MISSING_RIGHT = 1
BY_SET = 2
FLAG_BITS = 2
SIZE_BITS = 16
LINK, TEST = range(2)  # the columns of `PackedTrees.table`

_TILE_BYTES = 2**23  # many rows for each tree that is brought into the cache
_GROUP_ROWS = 256  # few enough to stay in the first cache from root to leaf
_STEPS_PER_DROP = 4
_DESCENTS_AT_ONCE = 2**20  # rows times trees, after which Python gets the chance to see an interrupt
_MAX_CHECKS_PER_TREE = 8  # features a tree, beyond which looking for missing values costs more than it saves


class PackedTrees(NamedTuple):
    """Nodes, numbered through all trees. A leaf sends every row left, to itself.

    A node's *link* is `left child << 32 | feature << FLAG_BITS | flags`. Its *test* is the threshold's bits or, with
    the flag `BY_SET`, its set's `start << SIZE_BITS | size`.
    """

    table: np.ndarray  # [nodes, 2], int64: the link and the test
    leaf: np.ndarray  # [nodes], int32: a leaf's number
    sets: np.ndarray


class _Outputs(NamedTuple):
    """What is done with the leaves that rows reach. An array without columns is not written."""

    leaf_values: np.ndarray  # [leaves, outputs]
    sums: np.ndarray  # [rows, members * outputs]
    leaves: np.ndarray  # [rows, trees]


class _Descent(NamedTuple):
    """A group of rows on its way down a tree. The last three have an entry for each row that is still moving."""

    reached: np.ndarray  # each row's last node
    rows: np.ndarray
    nodes: np.ndarray
    has_moved: np.ndarray  # in the last step


def find_leaves(trees: PackedTrees, roots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the leaf that each row of `values` reaches from each root [rows, trees]."""
    leaves = np.empty((len(values), len(roots)), np.int64)
    no_sums = np.empty((len(values), 0))
    _descend_in_tiles(trees, roots, values, _Outputs(np.empty((0, 0)), no_sums, leaves))
    return leaves


def sum_leaves(trees: PackedTrees, roots: np.ndarray, values: np.ndarray, leaf_values: np.ndarray) -> np.ndarray:
    """Return `leaf_values` [leaves, outputs] summed over `roots` [rounds, members], as [rows, members * outputs]."""
    sums = np.zeros((len(values), roots.shape[1] * leaf_values.shape[1]))
    no_leaves = np.empty((len(values), 0), np.int64)
    _descend_in_tiles(trees, roots.ravel(), values, _Outputs(leaf_values, sums, no_leaves))
    return sums


def _descend_in_tiles(trees: PackedTrees, roots: np.ndarray, values: np.ndarray, outputs: _Outputs) -> None:
    n_threads = thread_count(10 * len(values) * len(roots))
    n_tiles = n_threads * (1 + values.nbytes // (n_threads * _TILE_BYTES))
    tile_rows = max(_GROUP_ROWS, math.ceil(len(values) / n_tiles))
    descent_cost = 1 + outputs.leaf_values.shape[1] // 64
    trees_at_once = max(1, _DESCENTS_AT_ONCE // (tile_rows * descent_cost))

    def descend_tile(first_row: int) -> None:
        rows = slice(first_row, first_row + tile_rows)
        tile_outputs = _Outputs(outputs.leaf_values, outputs.sums[rows], outputs.leaves[rows])
        scratch = np.empty((len(_Descent._fields), _GROUP_ROWS), np.uint64)
        for first_tree in range(0, len(roots), trees_at_once):
            stop_if_cancelled()
            _descend(trees, roots[: first_tree + trees_at_once], first_tree, values[rows], scratch, tile_outputs)

    for_each(descend_tile, range(0, len(values), tile_rows), n_threads)


@inline
def left_child_of(link: int) -> int:
    """Return a node's left child. The right one comes next."""
    return link >> 32


@inline
def feature_of(link: int) -> np.uint64:
    """Return the feature that a node splits on."""
    return np.uint64((link & 0xFFFFFFFF) >> FLAG_BITS)


@inline
def in_set(sets: np.ndarray, test: int, value: float) -> bool:
    """Say whether a value is a category of the set that a node's `test` names. A missing value is in no set."""
    if math.isnan(value):
        return False
    category = int(value)
    index = test >> SIZE_BITS
    size = test & (2**SIZE_BITS - 1)
    while size > 1:
        index += size // 2 * (sets[index + size // 2] <= category)  # a branch would be mispredicted
        size -= size // 2
    return size > 0 and sets[index] == category


@entry
def _descend(
    trees: PackedTrees, roots: np.ndarray, first_tree: int, values: np.ndarray, scratch: np.ndarray, outputs: _Outputs
) -> None:
    """Send all rows of `values` down the trees from `first_tree` on."""
    n_outputs = outputs.leaf_values.shape[1]
    descent = _Descent(scratch[0], scratch[1], scratch[2], scratch[3])
    is_worth_checking = values.shape[1] <= _MAX_CHECKS_PER_TREE * (len(roots) - first_tree)
    is_plain = len(trees.sets) == 0 and is_worth_checking and _is_complete(values)

    for tree in range(first_tree, len(roots)):
        first_column = tree * n_outputs % max(1, outputs.sums.shape[1])
        for first_row in range(0, len(values), _GROUP_ROWS):
            group = values[first_row : first_row + _GROUP_ROWS]
            n_arrived = _reach_by_thresholds(trees.table, roots[tree], group, descent.reached) if is_plain else 0
            _reach_leaves(trees, roots[tree], group, n_arrived, descent)
            _write_outputs(trees.leaf, descent.reached[: len(group)], first_row, tree, first_column, outputs)


@inline
def _write_outputs(
    leaf_of_node: np.ndarray, reached: np.ndarray, first_row: int, tree: int, first_column: int, outputs: _Outputs
) -> None:
    leaf_values, sums, leaves = outputs
    if leaves.shape[1]:
        for index in range(len(reached)):
            leaves[np.uint64(first_row + index), tree] = leaf_of_node[reached[index]]
    elif leaf_values.shape[1] == 1:  # the usual case, spared the inner loop
        for index in range(len(reached)):
            leaf = np.uint64(leaf_of_node[reached[index]])
            sums[np.uint64(first_row + index), np.uint64(first_column)] += leaf_values[leaf, 0]
    else:
        for index in range(len(reached)):
            leaf = np.uint64(leaf_of_node[reached[index]])
            for output in range(leaf_values.shape[1]):
                sums[np.uint64(first_row + index), np.uint64(first_column + output)] += leaf_values[leaf, output]


@inline
def _is_complete(values: np.ndarray) -> bool:
    """Say whether no value is missing. Without an early return, the loop vectorizes."""
    is_complete = True
    for row in range(len(values)):
        for feature in range(values.shape[1]):
            is_complete &= values[row, feature] == values[row, feature]
    return is_complete


@inline
def _reach_by_thresholds(table: np.ndarray, root: int, group: np.ndarray, reached: np.ndarray) -> int:
    """Write where the first rows of `group` end, and return their number. There must be no sets or missing values.

    Eight rows go down at a time, since so many nodes stay in registers.
    """
    n_rows = len(group) - len(group) % 8
    start = np.uint64(root)
    for first in range(0, n_rows, 8):
        nodes = (start, start, start, start, start, start, start, start)
        while not _are_leaves(table, nodes):
            nodes = (
                _child(table, nodes[0], group, first),
                _child(table, nodes[1], group, first + 1),
                _child(table, nodes[2], group, first + 2),
                _child(table, nodes[3], group, first + 3),
                _child(table, nodes[4], group, first + 4),
                _child(table, nodes[5], group, first + 5),
                _child(table, nodes[6], group, first + 6),
                _child(table, nodes[7], group, first + 7),
            )
        for index in range(8):
            reached[np.uint64(first + index)] = nodes[index]
    return n_rows


@inline
def _child(table: np.ndarray, node: np.uint64, group: np.ndarray, row: int) -> np.uint64:
    link = table[node, LINK]
    goes_right = group[np.uint64(row), feature_of(link)] > reinterpret(table[node, TEST])
    return np.uint64(left_child_of(link) + goes_right)  # a branch would be mispredicted


@inline
def _are_leaves(table: np.ndarray, nodes: tuple[np.uint64, ...]) -> bool:
    to_children = 0
    for node in nodes:
        to_children |= left_child_of(table[node, LINK]) - np.int64(node)
    return to_children == 0


@inline
def _reach_leaves(trees: PackedTrees, root: int, group: np.ndarray, first_row: int, descent: _Descent) -> None:
    """Write the node at which each row of `group` ends, from `first_row` on.

    Rows that have arrived are dropped in a pass of their own. A store whose address waits for a comparison would hold
    up the loads of the rows after it.
    """
    n_moving = len(group) - first_row
    for index in range(n_moving):
        descent.rows[index] = first_row + index
        descent.nodes[index] = root

    while n_moving:
        for _ in range(_STEPS_PER_DROP):
            _step(trees, group, descent, n_moving)
        n_moving = _drop_arrived(descent, n_moving)


@inline
def _step(trees: PackedTrees, group: np.ndarray, descent: _Descent, n_moving: int) -> None:
    for index in range(n_moving):
        node = descent.nodes[index]
        link = trees.table[node, LINK]
        test = trees.table[node, TEST]
        value = group[descent.rows[index], feature_of(link)]

        goes_right = np.int64(value > reinterpret(test))
        if (link & BY_SET != 0) | math.isnan(value):  # one branch, where `or` would make two
            goes_right = (link & MISSING_RIGHT) ^ in_set(trees.sets, test, value)
        child = np.uint64(left_child_of(link) + goes_right)
        descent.nodes[index] = child
        descent.has_moved[index] = child != node


@inline
def _drop_arrived(descent: _Descent, n_stepped: int) -> int:
    """Note each row's node, move the rows that have not arrived to the front, and return their number."""
    n_moving = 0
    for index in range(n_stepped):
        row = descent.rows[index]
        node = descent.nodes[index]
        descent.rows[np.uint64(n_moving)] = row
        descent.nodes[np.uint64(n_moving)] = node
        descent.reached[row] = node
        n_moving += int(descent.has_moved[index] != 0)  # branchless: the next row overwrites one that has arrived
    return n_moving
