"""SHAP values on the CPU. A tile of rows walks each tree together, so that every inner loop is over rows.

`kernels/paths.py` has the mathematics, and says what `t` and `z` are.
"""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.prediction.predictor import (
    BY_SET,
    LINK,
    MISSING_RIGHT,
    TEST,
    PackedTrees,
    feature_of,
    in_set,
    left_child_of,
)
from torch_boost.kernels.cpu.runtime.instructions import reinterpret
from torch_boost.kernels.cpu.runtime.jit import entry, fused, kernel
from torch_boost.kernels.cpu.runtime.threads import CELLS_AT_ONCE, for_each, stop_if_cancelled, thread_count
from torch_boost.kernels.paths import Paths

_TILE_ROWS = 128  # enough to share a node's divisions among, and few enough for a shallow walk to stay in the cache
_STRAYED_ABOVE, _STRAYS_HERE, _FOLLOWS = range(3)  # what a row does at the splits on one feature, down to a node


class _Walk(NamedTuple):
    """What is known of the nodes from the root down to the present one."""

    goes_right: np.ndarray  # [depths, rows], uint8: where the node's split sends the row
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
    tile_rows = min(_TILE_ROWS, math.ceil(len(values) / n_threads))
    trees_at_once = max(1, len(roots) * CELLS_AT_ONCE // (tile_rows * row_cells))

    def walk_tile(first_row: int) -> None:
        rows = values[first_row : first_row + tile_rows]
        walk = _Walk(
            goes_right=np.zeros((n_depths, len(rows)), np.uint8),
            states=np.full((n_depths, len(rows)), _FOLLOWS, np.uint8),
            products=np.ones((n_depths, n_points, len(rows))),
            sums=np.ones((n_depths, n_outputs, n_points, len(rows))),
        )
        for first in range(0, len(roots), trees_at_once):
            stop_if_cancelled()
            _walk_trees(trees, paths, roots[first : first + trees_at_once], rows, walk, out, first_row)

    for_each(walk_tile, range(0, len(values), tile_rows), n_threads)


@entry
def _walk_trees(
    trees: PackedTrees, paths: Paths, roots: np.ndarray, rows: np.ndarray, walk: _Walk, out: np.ndarray, first_row: int
) -> None:
    """Walk each tree depth first, entering a node on the way down and leaving it on the way up."""
    for root in roots:
        node = root
        descending = True
        while descending or node != root:
            parent = paths.parent[node]
            is_left = left_child_of(trees.table[parent, LINK]) == node
            if not descending:
                _leave(paths, node, walk, out[paths.feature[node], paths.member[node]], first_row)
                node = node + 1 if is_left else parent
                descending = is_left
                continue

            if node != root:
                _enter(paths, node, is_left, walk)
            _begin_sums(paths, node, walk)
            child = left_child_of(trees.table[node, LINK])
            if child == node:
                descending = False
            else:
                _apply_split(trees, node, rows, walk.goes_right[paths.depth[node]])
                node = child


@kernel
def _apply_split(trees: PackedTrees, node: int, rows: np.ndarray, goes_right: np.ndarray) -> None:
    link = trees.table[node, LINK]
    test = trees.table[node, TEST]
    feature = feature_of(link)
    missing_right = link & MISSING_RIGHT != 0
    for row in range(len(rows)):
        value = rows[row, feature]
        if link & BY_SET:
            goes_right[row] = missing_right != in_set(trees.sets, test, value)
        else:
            goes_right[row] = (value > reinterpret(test)) | (missing_right & math.isnan(value))


@kernel
def _enter(paths: Paths, node: int, is_left: bool, walk: _Walk) -> None:
    """Put the node's factor into the product, in place of its feature's earlier one."""
    depth = paths.depth[node]
    earlier = paths.earlier[node]
    states = walk.states[depth]
    earlier_states = walk.states[paths.depth[earlier]]
    goes_right = walk.goes_right[depth - 1]
    for row in range(len(states)):
        # Branchless, to vectorize: a row that has followed so far either strays here, or still follows.
        states[row] = (earlier_states[row] == _FOLLOWS) * (_STRAYS_HERE + (goes_right[row] != is_left))

    cover_fraction = paths.cover_fraction[node]
    for point in range(len(paths.points)):
        t = paths.points[point]
        inverse = 1 / (paths.passing[earlier] * (1 - t) + t)
        if_strays = paths.passing[node] * (1 - t) * inverse
        if_follows = if_strays + t * inverse

        products = walk.products[depth, point]
        parent_products = walk.products[depth - 1, point]
        for row in range(len(states)):
            otherwise = if_strays if states[row] == _STRAYS_HERE else cover_fraction
            products[row] = parent_products[row] * (if_follows if states[row] == _FOLLOWS else otherwise)


@kernel
def _begin_sums(paths: Paths, node: int, walk: _Walk) -> None:
    """Start a node's sums with its own value, which is zero unless it is a leaf."""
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
        if_strays = weight * (-1 / (1 - t) - replaced)
        if_follows = weight * ((1 - z) / (z * (1 - t) + t) - replaced)

        for output in range(len(out)):
            sums = walk.sums[depth, output, point]
            parent_sums = walk.sums[depth - 1, output, point]
            credits = out[output][first_row:]
            for row in range(len(states)):
                otherwise = if_strays if states[row] == _STRAYS_HERE else 0.0
                credits[row] += sums[row] * (if_follows if states[row] == _FOLLOWS else otherwise)
                parent_sums[row] += sums[row]
