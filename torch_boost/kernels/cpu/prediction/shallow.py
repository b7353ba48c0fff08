"""Summing shallow trees. A split compares 64 rows at once, and a node holds one bit for each row that reaches it."""

from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.prediction.predictor import (
    BY_SET,
    LINK,
    MISSING_RIGHT,
    SET_SIZE_BITS,
    TEST,
    PackedTrees,
    UnpackedTrees,
    in_set,
    left_child_of,
)
from torch_boost.kernels.cpu.runtime.instructions import lowest_bit
from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.masks import WORD_BITS, above, fill_where, missing
from torch_boost.kernels.cpu.runtime.threads import for_each, thread_count

# Beyond these, following each row down the tree is faster.
MAX_SHALLOW_SPLITS = 127
MIN_SHALLOW_ROWS = 256

_TILE_WORDS = 4
_TILE_ROWS = WORD_BITS * _TILE_WORDS
_CELLS_AT_ONCE = 2**24  # rows times trees, after which Python gets the chance to see an interrupt
_MAX_MASKED_SET = 64  # for a larger set, searching it for each row is faster than joining its categories' masks
_ONE = np.uint64(1)


class ShallowTrees(NamedTuple):
    trees: PackedTrees
    features: np.ndarray  # those that some split reads
    start: np.ndarray  # [nodes]: where the split's feature begins in `_Tile.values`
    threshold: np.ndarray  # [nodes], of the rows' type
    set_columns: np.ndarray  # the indices in `features` of those that are split by sets
    first_category: np.ndarray  # [nodes]: where the split's feature begins in `_Tile.categories`
    n_categories: int  # of each of those features, up to the last that any set has


class _Tile(NamedTuple):
    """A thread's working space for the rows in hand."""

    values: np.ndarray  # [features * rows]
    missing: np.ndarray  # [features * words]: a bit for each value that is NaN
    categories: np.ndarray  # [set columns * categories, words]: a bit for each row that has the category
    reach: np.ndarray  # [nodes of a tree, words]: a bit for each row that reaches the node
    leaves: np.ndarray  # [rows], uint8: counted from the tree's first
    sums: np.ndarray  # [members * outputs, rows]


def shallow_trees(unpacked: UnpackedTrees) -> ShallowTrees:
    """Return the trees with each split's place in a tile."""
    trees = unpacked.packed
    features, columns = np.unique(unpacked.feature, return_inverse=True)
    set_columns = np.unique(columns[trees.table[:, LINK] & BY_SET != 0])
    n_categories = int(trees.sets.max(initial=0)) + 1
    return ShallowTrees(
        trees=trees,
        features=features,
        start=columns * _TILE_ROWS,
        threshold=unpacked.threshold,
        set_columns=set_columns,
        first_category=set_columns.searchsorted(columns) * n_categories,
        n_categories=n_categories,
    )


def sum_shallow(nodes: ShallowTrees, roots: np.ndarray, values: np.ndarray, leaf_values: np.ndarray) -> np.ndarray:
    """Return what `sum_leaves` does, bit for bit, for trees of at most `MAX_SHALLOW_SPLITS`."""
    out = np.empty((len(values), roots.shape[1] * leaf_values.shape[1]))

    n_threads = thread_count(len(values) * roots.size)
    wanted_rows = min(_CELLS_AT_ONCE // roots.size, len(values) // (4 * n_threads))
    rows_at_once = _TILE_ROWS * max(1, wanted_rows // _TILE_ROWS)

    def sum_rows(first_row: int) -> None:
        rows = slice(first_row, first_row + rows_at_once)
        tile = _Tile(
            values=np.zeros(len(nodes.features) * _TILE_ROWS, values.dtype),
            missing=np.zeros(len(nodes.features) * _TILE_WORDS, np.uint64),
            categories=np.zeros((len(nodes.set_columns) * nodes.n_categories, _TILE_WORDS), np.uint64),
            reach=np.empty((2 * MAX_SHALLOW_SPLITS + 1, _TILE_WORDS), np.uint64),
            leaves=np.zeros(_TILE_ROWS, np.uint8),
            sums=np.empty((out.shape[1], _TILE_ROWS)),
        )
        _sum_tiles(nodes, roots.ravel(), leaf_values, values[rows], tile, out[rows])

    for_each(sum_rows, range(0, len(values), rows_at_once), n_threads)
    return out


@entry
def _sum_tiles(
    nodes: ShallowTrees, roots: np.ndarray, leaf_values: np.ndarray, values: np.ndarray, tile: _Tile, out: np.ndarray
) -> None:
    sums = tile.sums
    n_outputs = leaf_values.shape[1]
    for first_row in range(0, len(values), _TILE_ROWS):
        rows = values[first_row : first_row + _TILE_ROWS]
        for column in range(len(nodes.features)):
            for row in range(len(rows)):
                tile.values[np.uint64(column * _TILE_ROWS + row)] = rows[row, np.uint64(nodes.features[column])]
        for word in range(len(tile.missing)):
            tile.missing[word] = missing(tile.values, word * WORD_BITS)
        _toggle_categories(nodes, tile)
        for output in range(len(sums)):
            for row in range(_TILE_ROWS):
                sums[output, row] = 0.0

        for tree in range(len(roots)):
            first_leaf = _find_leaves(nodes, roots[tree], tile)
            own_values = leaf_values[first_leaf:]
            for output in range(n_outputs):
                total = sums[tree * n_outputs % len(sums) + output]
                for row in range(_TILE_ROWS):
                    total[row] += own_values[tile.leaves[row], output]

        for row in range(len(rows)):
            for output in range(len(sums)):
                out[first_row + row, output] = sums[output, row]
        _toggle_categories(nodes, tile)


@inline
def _toggle_categories(nodes: ShallowTrees, tile: _Tile) -> None:
    """Flip each row's bit in the mask of its category. Doing so again clears the masks, however many they are."""
    for index in range(len(nodes.set_columns)):
        for row in range(_TILE_ROWS):
            value = tile.values[nodes.set_columns[index] * _TILE_ROWS + row]
            if 0 <= value < nodes.n_categories:  # which NaN is not
                category = index * nodes.n_categories + int(value)
                tile.categories[category, row // WORD_BITS] ^= _ONE << np.uint64(row % WORD_BITS)


@inline
def _find_leaves(nodes: ShallowTrees, root: int, tile: _Tile) -> int:
    """Write each row's leaf, counted from the tree's first, and return the number of that one.

    Nodes are visited in their stored order, in which a tree's split number `n` has its children at `2 * n + 1` and
    `2 * n + 2`.
    """
    reach = tile.reach
    for word in range(_TILE_WORDS):
        reach[0, word] = ~np.uint64(0)

    index = np.uint64(0)
    n_splits = np.uint64(0)
    node = np.uint64(root)
    while index <= n_splits + n_splits:
        node = np.uint64(root) + index
        link = nodes.trees.table[node, LINK]
        is_leaf = left_child_of(link) == np.int64(node)
        if is_leaf:
            for word in range(_TILE_WORDS):
                fill_where(tile.leaves, word * WORD_BITS, reach[index, word], np.uint8(index - n_splits))
        else:
            left = n_splits + n_splits + _ONE
            start = nodes.start[node]
            missing_right = np.uint64(-(link & MISSING_RIGHT))  # all bits or none, since a branch would be mispredicted
            for word in range(_TILE_WORDS):
                rows = reach[index, word]
                first_value = start + word * WORD_BITS
                if link & BY_SET:
                    goes_right = _right_by_set(nodes, node, tile, word, rows)
                else:
                    # LLVM would merge the results of two kinds of comparison lane by lane, which is slow on AVX2.
                    goes_right = above(tile.values, first_value, nodes.threshold[node])
                    goes_right |= tile.missing[np.uint64(first_value) // np.uint64(WORD_BITS)] & missing_right
                reach[left, word] = rows & ~goes_right
                reach[left + _ONE, word] = rows & goes_right
            n_splits += _ONE
        index += _ONE
    return nodes.trees.leaf[node] - np.int64(n_splits)  # the last node is the last of `n_splits + 1` leaves


@inline
def _right_by_set(nodes: ShallowTrees, node: np.uint64, tile: _Tile, word: int, rows: np.uint64) -> np.uint64:
    """Return a bit for each of a word's `rows` that goes right. The other rows' bits mean nothing."""
    trees = nodes.trees
    test = trees.table[node, TEST]
    first_entry = test >> SET_SIZE_BITS
    size = test & (2**SET_SIZE_BITS - 1)
    listed = np.uint64(0)
    if size <= _MAX_MASKED_SET:
        masks = tile.categories[nodes.first_category[node] :]
        for set_entry in range(first_entry, first_entry + size):
            listed |= masks[np.uint64(trees.sets[np.uint64(set_entry)]), word]
    else:
        values = tile.values[nodes.start[node] + word * WORD_BITS :]
        while rows:
            row = np.uint64(lowest_bit(rows))
            listed |= np.uint64(in_set(trees.sets, test, values[row])) << row
            rows &= rows - _ONE
    return ~listed if trees.table[node, LINK] & MISSING_RIGHT else listed
