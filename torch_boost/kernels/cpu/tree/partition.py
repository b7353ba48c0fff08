"""Sending a node's rows to its children, in their order, and finding the rows on either side of the threshold."""

from typing import Any

import numpy as np

from torch_boost.kernels.cpu.jit import kernel, prefetch
from torch_boost.kernels.cpu.tree.ranks import own_feature
from torch_boost.kernels.cpu.tree.state import AHEAD, Tree
from torch_boost.kernels.cpu.tree.statistics import chunk_places, count_chunks

_N_LEFT, _LEFT_START, _RIGHT_START, _LOW, _HIGH = range(5)  # in `Tree.counted`; the last two are `ordinal << 32 | row`


@kernel
def mark_set(tree: Tree, split: Any, mark: int) -> None:
    """Set or clear the flags of a split's categories."""
    for place in range(split.set_start, split.set_start + split.set_size):
        tree.in_set[tree.sets[place]] = mark


@kernel
def divide(tree: Tree, node: Any, chunk: int) -> None:
    """List a chunk's rows of each side."""
    split, rows, lefts, rights, in_set = tree.nodes[node.number], tree.rows, tree.sides[0], tree.sides[1], tree.in_set
    feature, goes_left, found = own_feature(tree, split.feature), tree.goes_left, tree.counted[chunk]
    first, last = chunk_places(node, chunk)
    to_left = first
    if feature < 0:
        for place in range(first, last):
            lefts[to_left] = rights[first + place - to_left] = rows[place]
            to_left += np.uint64(goes_left[place])
        found[_N_LEFT], found[_LOW], found[_HIGH] = to_left - first, 0, 0
        return

    ordinals, missing, by_set = (
        tree.index.ordinals[feature],
        tree.index.missing[feature],
        tree.index.bins.categorical[feature],
    )
    missing_left, last_left, shared = split.missing_left, node.last_left, tree.index.ranks.callback != 0
    low, high, low_row, high_row, also_left = -1, missing, -1, -1, missing if missing_left else -1
    for place in range(first, last):
        prefetch(ordinals, rows[place + np.uint64(2 * AHEAD)])
        row = rows[place]
        ordinal = np.int64(ordinals[np.uint64(row)])
        lefts[to_left] = rights[first + place - to_left] = row
        left = in_set[np.uint64(ordinal)] != missing_left if by_set else (ordinal <= last_left) | (ordinal == also_left)
        to_left += np.uint64(left)
        if shared:
            goes_left[place] = left
        if not by_set and np.uint64(ordinal - low - 1) < np.uint64(high - low - 1):  # seldom: nearer than any before
            if ordinal <= last_left:
                low, low_row = ordinal, row
            else:
                high, high_row = ordinal, row
    found[_N_LEFT], found[_LOW], found[_HIGH] = to_left - first, low << 32 | low_row + 1, high << 32 | high_row + 1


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
    for side in range(2):
        size = np.int64(last - first) - found[_N_LEFT] if side else found[_N_LEFT]
        source, target = tree.sides[side][first:][:size], tree.rows[found[_LEFT_START + side] :]
        for place in range(size):
            target[place] = source[place]
        for place in range(size if (smaller.first != node.first) == side else 0):
            tags[np.uint64(source[place])] = tag
