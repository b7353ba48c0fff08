"""Sending a node's rows to its children, in their order, and finding the rows on either side of the threshold."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.index.bins import is_sparse
from torch_boost.kernels.cpu.runtime.instructions import prefetch
from torch_boost.kernels.cpu.runtime.jit import kernel
from torch_boost.kernels.cpu.tree.ranks import own_feature
from torch_boost.kernels.cpu.tree.state import AHEAD, CHUNK_ROWS, LEFT, RIGHT, Tree
from torch_boost.kernels.cpu.tree.statistics import chunk_places, count_chunks

_N_LEFT, _LEFT_START, _RIGHT_START, _LOW, _HIGH = range(5)  # in `Tree.counted`; the last two are `ordinal << 32 | row`


@kernel
def mark_set(tree: Tree, split: Any, mark: int) -> None:
    """Set or clear the flags of a split's categories."""
    for place in range(split.set_start, split.set_start + split.set_size * (own_feature(tree, split.feature) >= 0)):
        tree.in_set[tree.sets[place]] = mark


@kernel
def decide(tree: Tree, node: Any, chunk: int, thread: int) -> None:
    """Write which of a chunk's rows go left, and find its rows on either side of a threshold."""
    split, (first, last), found = tree.nodes[node.number], chunk_places(node, chunk), tree.counted[chunk]
    feature = own_feature(tree, split.feature)
    found[_LOW], found[_HIGH] = -(2**32), 0
    if feature < 0:
        return
    rows, goes_left, own = tree.rows[first:], tree.goes_left[first:last], tree.scratch.ordinals[thread]
    ordinals = tree.column if is_sparse(tree.index.bins) else tree.index.ordinals[feature]
    missing, missing_left = tree.index.missing[feature], split.missing_left
    for place in range(len(goes_left)):
        prefetch(ordinals, rows[np.uint64(place + 2 * AHEAD)])
        own[place] = ordinals[np.uint64(rows[place])]
    if tree.index.bins.categorical[feature]:
        for place in range(len(goes_left)):
            goes_left[place] = tree.in_set[np.uint64(own[place])] != missing_left
        return
    last_left, also_left = np.int32(node.last_left), np.int32(missing if missing_left else -1)
    low, high = np.int32(-1), np.int32(missing)
    for place in range(len(goes_left)):
        ordinal = own[place]
        goes_left[place] = (ordinal <= last_left) | (ordinal == also_left)
        low = max(low, ordinal if ordinal <= last_left else np.int32(-1))
        high = min(high, ordinal if ordinal > last_left else np.int32(missing))
    low_place = high_place = np.int32(len(goes_left) - 1)
    for place in range(len(goes_left)):
        low_place = min(low_place, np.int32(place if own[place] == low else CHUNK_ROWS))
        high_place = min(high_place, np.int32(place if own[place] == high else CHUNK_ROWS))
    found[_LOW] = np.int64(low) << 32 | (rows[low_place] + 1 if low >= 0 else 0)
    found[_HIGH] = np.int64(high) << 32 | (rows[high_place] + 1 if high < missing else 0)


@kernel
def divide(tree: Tree, node: Any, chunk: int) -> None:
    """List a chunk's rows of each side."""
    (first, last), rows, goes_left = chunk_places(node, chunk), tree.rows, tree.goes_left
    lefts, rights, to_left, to_right = tree.sides[0], tree.sides[1], first, first
    for place in range(first, last):
        left = np.uint64(goes_left[place])
        lefts[to_left] = rights[to_right] = rows[place]
        to_left, to_right = to_left + left, to_right + np.uint64(1) - left
    tree.counted[chunk, _N_LEFT] = to_left - first


@kernel
def place_chunks(tree: Tree, node: Any) -> int:
    """Say where each chunk's sides go, note the rows beside the threshold, and return where the right child begins."""
    counted, split, middle, low, high = tree.counted, tree.nodes[node.number], node.first, -(2**32), 2**63 - 1
    for chunk in range(count_chunks(node)):
        counted[chunk, _LEFT_START] = middle
        middle += counted[chunk, _N_LEFT]
        low, high = max(low, counted[chunk, _LOW]), min(high, counted[chunk, _HIGH])
    for chunk in range(count_chunks(node)):
        counted[chunk, _RIGHT_START] = middle + np.int64(chunk_places(node, chunk)[0]) - counted[chunk, _LEFT_START]
    split.low_row, split.high_row = (low & 0xFFFFFFFF) - 1, (high & 0xFFFFFFFF) - 1
    return middle


@kernel
def merge(tree: Tree, node: Any, smaller: Any, chunk: int) -> None:
    """Copy a chunk's sides to the children, and tag the rows of the `smaller` one."""
    found, (first, last), tags, tag = tree.counted[chunk], chunk_places(node, chunk), tree.tags, smaller.tag
    tagged = tree.open[LEFT].tag or tree.open[RIGHT].tag
    for side in range(2):
        size = np.int64(last - first) - found[_N_LEFT] if side else found[_N_LEFT]
        source, target = tree.sides[side][first:][:size], tree.rows[found[_LEFT_START + side] :]
        for place in range(size):
            target[place] = source[place]
        for place in range(size if tagged and (smaller.first != node.first) == side else 0):
            tags[np.uint64(source[place])] = tag
