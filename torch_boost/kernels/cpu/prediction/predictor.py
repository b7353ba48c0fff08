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
SET_SIZE_BITS = 16
LINK, TEST = range(2)  # the columns of `PackedTrees.table`

_TILE_BYTES = 2**23  # many rows for each tree that is brought into the cache
_SHARED_ROWS = 4096  # of a tile of small trees: so few that a thread which falls behind just takes fewer tiles
_GROUP_ROWS = 256  # few enough to stay in the first cache from root to leaf
_SPAN_ROWS_PER_NODE = 2  # of a mean tree. Fewer rows would not repay bringing it into the cache
_STEPS_PER_DROP = 4
_MAX_STEPS_TOGETHER = 24  # in a deeper tree, most rows would be waiting for a few
_DESCENTS_AT_ONCE = 2**20  # rows times trees, after which Python gets the chance to see an interrupt
_MAX_CHECKS_PER_TREE = 8  # features a tree, beyond which looking for missing values costs more than it saves


class PackedTrees(NamedTuple):
    """Nodes, numbered through all trees. A leaf sends every row left, to itself.

    A node's *link* is `left child << 32 | feature << FLAG_BITS | flags`. Its *test* is the threshold's bits or, with
    the flag `BY_SET`, its set's `start << SET_SIZE_BITS | size`.
    """

    table: np.ndarray  # [nodes, 2], int64: the link and the test
    leaf: np.ndarray  # [nodes], int32: a leaf's number
    sets: np.ndarray


class UnpackedTrees(NamedTuple):
    """`PackedTrees`, with an array [nodes] for each field of a split by threshold, so that a step only loads them."""

    packed: PackedTrees
    feature: np.ndarray  # uint32
    left_child: np.ndarray  # uint32
    threshold: np.ndarray  # of the rows' type
    missing_right: np.ndarray  # bool


def unpack(trees: PackedTrees, dtype: np.dtype) -> UnpackedTrees:
    """Return the trees for rows of a float `dtype`."""
    links = trees.table[:, LINK]
    return UnpackedTrees(
        packed=trees,
        feature=links.astype(np.uint32) >> FLAG_BITS,
        left_child=(links >> 32).astype(np.uint32),
        threshold=_round_down(trees.table[:, TEST].view(np.float64), dtype),
        missing_right=links & MISSING_RIGHT != 0,
    )


def _round_down(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return thresholds of `dtype` that split values of that type as the float64 ones do."""
    with np.errstate(all="ignore"):
        nearest = thresholds.astype(dtype)
        return np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)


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


def find_leaves(trees: UnpackedTrees, roots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the leaf that each row of `values` reaches from each root [rows, trees]."""
    leaves = np.empty((len(values), len(roots)), np.int64)
    no_sums = np.empty((len(values), 0))
    _descend_in_tiles(trees, roots, values, _Outputs(np.empty((0, 0)), no_sums, leaves))
    return leaves


def sum_leaves(trees: UnpackedTrees, roots: np.ndarray, values: np.ndarray, leaf_values: np.ndarray) -> np.ndarray:
    """Return `leaf_values` [leaves, outputs] summed over `roots` [rounds, members], as [rows, members * outputs]."""
    sums = np.zeros((len(values), roots.shape[1] * leaf_values.shape[1]))
    no_leaves = np.empty((len(values), 0), np.int64)
    _descend_in_tiles(trees, roots.ravel(), values, _Outputs(leaf_values, sums, no_leaves))
    return sums


def _descend_in_tiles(trees: UnpackedTrees, roots: np.ndarray, values: np.ndarray, outputs: _Outputs) -> None:
    n_threads = thread_count(10 * len(values) * len(roots))
    n_tiles = n_threads * (1 + values.nbytes // (n_threads * _TILE_BYTES))
    span_rows = _GROUP_ROWS * (1 + _SPAN_ROWS_PER_NODE * len(trees.feature) // max(1, len(roots)) // _GROUP_ROWS)
    tile_rows = max(_GROUP_ROWS, math.ceil(len(values) / n_tiles))
    tile_rows = min(tile_rows, max(_SHARED_ROWS, span_rows))
    descent_cost = 1 + outputs.leaf_values.shape[1] // 64
    trees_at_once = max(1, _DESCENTS_AT_ONCE // (tile_rows * descent_cost))

    def descend_tile(first_row: int) -> None:
        rows = slice(first_row, first_row + tile_rows)
        tile_outputs = _Outputs(outputs.leaf_values, outputs.sums[rows], outputs.leaves[rows])
        scratch = np.empty((len(_Descent._fields), _GROUP_ROWS), np.uint64)
        for first_tree in range(0, len(roots), trees_at_once):
            stop_if_cancelled()
            last_tree = min(first_tree + trees_at_once, len(roots))
            _descend(trees, roots, first_tree, last_tree, values[rows], span_rows, scratch, tile_outputs)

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
    index = test >> SET_SIZE_BITS
    size = test & (2**SET_SIZE_BITS - 1)
    while size > 1:
        index += size // 2 * (sets[index + size // 2] <= category)  # a branch would be mispredicted
        size -= size // 2
    return size > 0 and sets[index] == category


@entry
def _descend(
    trees: UnpackedTrees,
    roots: np.ndarray,
    first_tree: int,
    last_tree: int,
    values: np.ndarray,
    span_rows: int,
    scratch: np.ndarray,
    outputs: _Outputs,
) -> None:
    """Send all rows of `values` down the trees of `roots[first_tree:last_tree]`."""
    n_outputs = outputs.leaf_values.shape[1]
    descent = _Descent(scratch[0], scratch[1], scratch[2], scratch[3])
    is_worth_checking = values.shape[1] <= _MAX_CHECKS_PER_TREE * (last_tree - first_tree)
    is_complete = len(trees.packed.sets) == 0 and is_worth_checking and _is_complete(values)

    # A span of rows stays in the cache while it goes down all the trees.
    for span in range(0, len(values), span_rows):
        for tree in range(first_tree, last_tree):
            first_column = tree * n_outputs % max(1, outputs.sums.shape[1])
            for first_row in range(span, min(span + span_rows, len(values)), _GROUP_ROWS):
                group = values[first_row : first_row + _GROUP_ROWS]
                _descend_group(trees, roots[tree], group, is_complete, descent)
                reached = descent.reached[: len(group)]
                _write_outputs(trees.packed.leaf, reached, first_row, tree, first_column, outputs)


@inline
def _descend_group(trees: UnpackedTrees, root: int, group: np.ndarray, is_complete: bool, descent: _Descent) -> None:
    """Write the node at which each row of `group` ends."""
    for row in range(len(group)):
        descent.reached[row] = root
    n_arrived = 0
    if is_complete:
        n_arrived = _step_together(trees, group, descent.reached, False)
    elif len(trees.packed.sets) == 0:
        n_arrived = _step_together(trees, group, descent.reached, True)
    _reach_leaves(trees.packed, group, n_arrived, descent)


@inline
def _write_outputs(
    leaf_of_node: np.ndarray, reached: np.ndarray, first_row: int, tree: int, first_column: int, outputs: _Outputs
) -> None:
    leaf_values, sums, leaves = outputs
    if leaves.shape[1]:
        for index in range(len(reached)):
            leaves[np.uint64(first_row + index), tree] = leaf_of_node[reached[index]]
    elif leaf_values.shape[1] == 1:  # the usual case, spared the inner loop
        column = sums[first_row:, first_column]
        for index in range(len(reached)):
            column[index] += leaf_values.flat[np.uint64(leaf_of_node[reached[index]])]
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
def _step_together(trees: UnpackedTrees, group: np.ndarray, reached: np.ndarray, may_be_missing: bool) -> int:
    """Move the rows down a tree without sets, level by level. Return how many, from the first on, are at a leaf."""
    n_rows = np.uint64(len(group))
    n_arrived = np.uint64(0)
    for _ in range(_MAX_STEPS_TOGETHER):
        for row in range(n_arrived, n_rows):
            node = reached[row]
            value = group[row, trees.feature[node]]
            goes_right = value > trees.threshold[node]
            if may_be_missing:
                goes_right |= math.isnan(value) & trees.missing_right[node]
            reached[row] = np.uint64(trees.left_child[node]) + np.uint64(goes_right)  # a branch would be mispredicted

        while n_arrived < n_rows and trees.left_child[reached[n_arrived]] == reached[n_arrived]:
            n_arrived += np.uint64(1)
        if n_arrived == n_rows:
            break
    return int(np.int64(n_arrived))


@inline
def _reach_leaves(trees: PackedTrees, group: np.ndarray, first_row: int, descent: _Descent) -> None:
    """Take the rows of `group`, from `first_row` on, from the nodes that they have reached to their leaves.

    Rows that have arrived are dropped in a pass of their own. A store whose address waits for a comparison would hold
    up the loads of the rows after it.
    """
    n_moving = len(group) - first_row
    for index in range(n_moving):
        descent.rows[index] = first_row + index
        descent.nodes[index] = descent.reached[first_row + index]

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
