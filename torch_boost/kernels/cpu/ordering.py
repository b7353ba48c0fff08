"""Sorting and searching short lists inside a kernel, which cannot allocate."""

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import inline
from torch_boost.kernels.cpu.runtime.spans import Int32s


@inline
def sort_by(ranked: np.ndarray, keys: np.ndarray) -> None:
    """Order `ranked` by their `keys`, and equals by their number. Shell sort needs no memory."""
    gap = len(ranked)
    while gap > 1:
        gap = max(1, gap * 4 // 9)
        for end in range(gap, len(ranked)):
            item = ranked[end]
            index = end
            while index >= gap and _comes_after(keys, ranked[index - gap], item):
                ranked[index] = ranked[index - gap]
                index -= gap
            ranked[index] = item


@inline
def _comes_after(keys: np.ndarray, first: int, second: int) -> bool:
    return keys[first] > keys[second] or (keys[first] == keys[second] and first > second)


@inline
def count_below(ascending: Int32s, limit: int) -> int:
    """Return how many items are less than `limit`, by binary search."""
    n_below = 0
    size = len(ascending)
    while size:
        half = size >> 1
        n_below += (size - half) * (ascending[n_below + half] < limit)  # a branch would be mispredicted
        size = half
    return n_below


@inline
def search_edges(edges: np.ndarray, values: np.ndarray, n_values: int, n_below: np.ndarray) -> None:
    """Count the `edges`, which ascend to infinity, below each of the first `n_values`. `n_below` starts as zeros.

    Unlike calls of `count_below`, the binary searches take each step together, so that none waits for the step before.
    """
    width = len(edges)
    while width > 1:
        half = width // 2
        probed = edges[half - 1 :]
        for index in range(n_values):
            is_below = probed[n_below[index]] < values[index]
            n_below[index] += np.uint64(half * is_below)  # a branch would be mispredicted
        width -= half
