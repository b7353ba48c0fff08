"""Summing shallow trees. A split compares 64 rows at once, and a node holds one bit for each row that reaches it."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from torch_boost.kernels.cpu.prediction.predictor import BY_SET, FLAG_BITS, MISSING_RIGHT, PackedTrees, in_set
from torch_boost.kernels.cpu.runtime.instructions import lowest_bit, vector_at
from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.threads import for_each, thread_count

MOST_SPLITS, FEWEST_ROWS = 127, 256  # beyond these, following each row down the tree is faster
_WORD = 64
_WORDS = 4
_TILE = _WORD * _WORDS
_CELLS_AT_ONCE = 2**24  # rows times trees, after which Python gets the chance to see an interrupt


class _Nodes(NamedTuple):
    trees: PackedTrees
    roots: np.ndarray
    features: np.ndarray  # those that some split reads
    start: np.ndarray  # [nodes]: where the split's feature begins in a tile
    threshold: np.ndarray  # [nodes], of the rows' type
    leaf_values: np.ndarray


def sum_shallow(trees: PackedTrees, roots: np.ndarray, values: np.ndarray, leaf_values: np.ndarray) -> np.ndarray:
    """Return what `sum_leaves` does, bit for bit, for trees of at most `MOST_SPLITS`."""
    features, column = np.unique((trees.table[:, 0] & 0xFFFFFFFF) >> FLAG_BITS, return_inverse=True)
    exact = trees.table[:, 1].view(np.float64)
    with np.errstate(all="ignore"):
        near = exact.astype(values.dtype)
        threshold = np.where(near > exact, np.nextafter(near, -np.inf), near)
    nodes = _Nodes(trees, roots.ravel(), features, column * _TILE, threshold, leaf_values)
    out = np.empty((len(values), roots.shape[1] * leaf_values.shape[1]))
    n_threads = thread_count(len(values) * roots.size)
    step = _TILE * max(1, min(_CELLS_AT_ONCE // roots.size, len(values) // (4 * n_threads)) // _TILE)

    def work(first: int) -> None:
        tile = np.zeros(len(features) * _TILE, values.dtype)
        reach = np.empty((2 * MOST_SPLITS + 1, _WORDS), np.uint64)
        space = (tile, reach, np.zeros(_TILE, np.uint8), np.empty((out.shape[1], _TILE)))
        _sum_tiles(nodes, values[first : first + step], space, out[first : first + step])

    for_each(work, range(0, len(values), step), n_threads)
    return out


@entry
def _sum_tiles(nodes: _Nodes, values: np.ndarray, space: tuple, out: np.ndarray) -> None:
    (tile, reach, leaves, sums) = space
    n_outputs = nodes.leaf_values.shape[1]
    for first in range(0, len(values), _TILE):
        rows = values[first : first + _TILE]
        for column in range(len(nodes.features)):
            for row in range(len(rows)):
                tile[np.uint64(column * _TILE + row)] = rows[row, np.uint64(nodes.features[column])]
        for output in range(len(sums)):
            for row in range(_TILE):
                sums[output, row] = 0.0
        for tree in range(len(nodes.roots)):
            own = nodes.leaf_values[_find_leaves(nodes, nodes.roots[tree], tile, reach, leaves) :]
            for output in range(n_outputs):
                total = sums[tree * n_outputs % len(sums) + output]
                for row in range(_TILE):
                    total[row] += own[leaves[row], output]
        for row in range(len(rows)):
            for output in range(len(sums)):
                out[first + row, output] = sums[output, row]


@inline
def _find_leaves(nodes: _Nodes, root: int, tile: np.ndarray, reach: np.ndarray, leaves: np.ndarray) -> int:
    """Write each row's leaf, counted from the tree's first, and return the number of that one."""
    table = nodes.trees.table
    place = np.uint64(0)
    n_splits = np.uint64(0)
    node = np.uint64(root)
    for word in range(_WORDS):
        reach[0, word] = ~np.uint64(0)
    while place <= n_splits + n_splits:
        link = table[np.uint64(root) + place, 0]
        node = np.uint64(root) + place
        if link >> 32 == np.int64(node):
            for word in range(_WORDS):
                _fill(leaves, word * _WORD, reach[place, word], np.uint8(place - n_splits))
        else:
            left = n_splits + n_splits + np.uint64(1)
            start = nodes.start[node]
            for word in range(_WORDS):
                here = reach[place, word]
                at = start + word * _WORD
                if link & BY_SET:
                    right = _by_set(nodes.trees, node, tile[at:], here)
                elif link & MISSING_RIGHT:
                    right = _above_or_missing(tile, at, nodes.threshold[node])
                else:
                    right = _above(tile, at, nodes.threshold[node])
                reach[left, word] = here & ~right
                reach[left + np.uint64(1), word] = here & right
            n_splits += np.uint64(1)
        place += np.uint64(1)
    return nodes.trees.leaf[node] - np.int64(n_splits)


@inline
def _by_set(trees: PackedTrees, node: np.uint64, values: np.ndarray, rows: np.uint64) -> np.uint64:
    listed = np.uint64(0)
    span = trees.table[node, 1]
    while rows:
        row = np.uint64(lowest_bit(rows))
        listed |= np.uint64(values[row] == values[row] and in_set(trees.sets, span, int(values[row]))) << row
        rows &= rows - np.uint64(1)
    return ~listed if trees.table[node, 0] & MISSING_RIGHT else listed


def _spread(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, _WORD)(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), _WORD)(None))


def _comparison(method: str) -> Any:
    @intrinsic
    def compare(_: Any, array: Any, index: Any, threshold: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            limit = _spread(builder, arguments[2])
            values = builder.load(vector_at(context, builder, signature.args, arguments, limit.type), align=4)
            return builder.bitcast(getattr(builder, method)(">", values, limit), ir.IntType(_WORD))

        return types.uint64(array, index, array.dtype), build

    return compare


# Each returns a bit for each of the 64 floats from `array[index]` on.
_above = _comparison("fcmp_ordered")
_above_or_missing = _comparison("fcmp_unordered")


@intrinsic
def _fill(_: Any, array: Any, index: Any, bits: Any, value: Any) -> Any:
    """Write `value` to those of the 64 bytes from `array[index]` on whose `bits` are set."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = _spread(builder, arguments[3])
        chosen = builder.bitcast(arguments[2], ir.VectorType(ir.IntType(1), _WORD))
        target = vector_at(context, builder, signature.args, arguments, values.type)
        builder.store(builder.select(chosen, values, builder.load(target, align=1)), target, align=1)

    return types.void(array, index, types.uint64, types.uint8), build
