"""SHAP values on the CPU. A tile of rows walks each tree together, so that every inner loop is over rows.

`kernels/paths.py` has the mathematics.
"""

from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.prediction.predictor import BY_SET, FLAG_BITS, MISSING_RIGHT, PackedTrees, in_set
from torch_boost.kernels.cpu.runtime.instructions import reinterpret
from torch_boost.kernels.cpu.runtime.jit import entry, fused, kernel
from torch_boost.kernels.cpu.runtime.threads import CELLS_AT_ONCE, for_each, stop_if_cancelled, thread_count
from torch_boost.kernels.paths import Paths

_TILE = 128  # rows: enough to share a node's divisions among, and few enough for a shallow walk to stay in the cache
_STRAYED_ABOVE, _STRAYS_HERE, _FOLLOWS = 0, 1, 2  # what a row does at the splits on one feature, down to a node


class _Walk(NamedTuple):
    """What is known of the nodes from the root down to the present one."""

    right: np.ndarray  # [depths, rows], uint8: where the node's split sends the row
    states: np.ndarray  # [depths, rows], uint8
    products: np.ndarray  # [depths, points, rows]
    sums: np.ndarray  # [depths, outputs, points, rows]: over the node's leaves so far


def add_shap_values(trees: PackedTrees, paths: Paths, values: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` [features, members, outputs, rows] for the coded rows `values`."""
    roots = np.flatnonzero(paths.depth == 0)
    n_depths = int(paths.depth.max()) + 1
    n_points = len(paths.points)
    n_outputs = paths.values.shape[1]
    row_cells = len(paths.depth) * n_points * n_outputs
    n_threads = thread_count(len(values) * row_cells)
    tile = min(_TILE, -(-len(values) // n_threads))
    step = max(1, len(roots) * CELLS_AT_ONCE // (tile * row_cells))

    def work(first_row: int) -> None:
        rows = values[first_row : first_row + tile]
        right, states = np.full((2, n_depths, len(rows)), _FOLLOWS, np.uint8)
        products, sums = (np.ones((n_depths, *inner, n_points, len(rows))) for inner in ((), (n_outputs,)))
        for first in range(0, len(roots), step):
            stop_if_cancelled()
            walk = _Walk(right, states, products, sums)
            _walk_trees(trees, paths, roots[first : first + step], rows, walk, out, first_row)

    for_each(work, range(0, len(values), tile), n_threads)


@entry
def _walk_trees(
    trees: PackedTrees, paths: Paths, roots: np.ndarray, rows: np.ndarray, walk: _Walk, out: np.ndarray, first_row: int
) -> None:
    for root in roots:
        node = root
        descending = True
        while descending or node != root:
            parent = paths.parent[node]
            child = trees.table[node, 0] >> 32
            is_left = trees.table[parent, 0] >> 32 == node
            if descending:
                if node != root:
                    _enter(paths, node, is_left, walk)
                _begin_sums(paths, node, walk)
                if child != node:
                    _send(trees, node, rows, walk.right[paths.depth[node]])
                node, descending = child, child != node
            else:
                _leave(paths, node, walk, out[paths.feature[node], paths.member[node]], first_row)
                node = node + 1 if is_left else parent
                descending = is_left


@kernel
def _send(trees: PackedTrees, node: int, rows: np.ndarray, right: np.ndarray) -> None:
    link = trees.table[node, 0]
    test = trees.table[node, 1]
    feature = np.uint64((link & 0xFFFFFFFF) >> FLAG_BITS)
    missing_right = link & MISSING_RIGHT != 0
    for row in range(len(rows)):
        value = rows[row, feature]
        if link & BY_SET:
            right[row] = missing_right != (value == value and in_set(trees.sets, test, int(value)))
        else:
            right[row] = (value > reinterpret(test)) | (missing_right & (value != value))


@kernel
def _enter(paths: Paths, node: int, is_left: bool, walk: _Walk) -> None:
    """Put the node's factor into the product, in place of its feature's earlier one."""
    depth = paths.depth[node]
    earlier = paths.earlier[node]
    share = paths.share[node]
    states = walk.states[depth]
    above = walk.states[paths.depth[earlier]]
    right = walk.right[depth - 1]
    for row in range(len(states)):
        states[row] = (above[row] == _FOLLOWS) * (_STRAYS_HERE + (right[row] != is_left))
    for point in range(len(paths.points)):
        t = paths.points[point]
        products = walk.products[depth, point]
        parents = walk.products[depth - 1, point]
        inverse = 1 / (paths.passing[earlier] * (1 - t) + t)
        strays = paths.passing[node] * (1 - t) * inverse
        follows = strays + t * inverse
        for row in range(len(states)):
            factor = strays if states[row] == _STRAYS_HERE else share
            products[row] = parents[row] * (follows if states[row] == _FOLLOWS else factor)


@kernel
def _begin_sums(paths: Paths, node: int, walk: _Walk) -> None:
    depth = paths.depth[node]
    for output in range(paths.values.shape[1]):
        for point in range(len(paths.points)):
            value = paths.values[node, output]
            sums = walk.sums[depth, output, point]
            products = walk.products[depth, point]
            for row in range(len(sums)):
                sums[row] = value * products[row]


@fused
def _leave(paths: Paths, node: int, walk: _Walk, out: np.ndarray, first_row: int) -> None:
    """Credit the node's feature in `out` [outputs, all rows], and hand its sums to its parent."""
    depth = paths.depth[node]
    z = paths.passing[node]
    earlier_z = paths.passing[paths.earlier[node]]
    states = walk.states[depth]
    for point in range(len(paths.points)):
        t = paths.points[point]
        weight = paths.weights[point]
        replaced = (1 - earlier_z) / (earlier_z * (1 - t) + t)
        strays = weight * (-1 / (1 - t) - replaced)
        follows = weight * ((1 - z) / (z * (1 - t) + t) - replaced)
        for output in range(len(out)):
            sums = walk.sums[depth, output, point]
            parents = walk.sums[depth - 1, output, point]
            credits = out[output][first_row:]
            for row in range(len(states)):
                slope = strays if states[row] == _STRAYS_HERE else 0.0
                credits[row] += sums[row] * (follows if states[row] == _FOLLOWS else slope)
                parents[row] += sums[row]
