"""Adding up one step function per feature, for every row."""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.ordering import search_edges
from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.threads import for_each, split_range, thread_count

_TILE_ROWS = 256
_MAX_COUNTED_EDGES = 48  # up to this many, comparing a value with all of them is faster than a binary search


class Steps(NamedTuple):
    """Step functions. With `n` of a function's edges below it, a value takes the function's row `n` of `heights`.

    A function's `edges` end with two infinities, so its last row is left for missing values.
    """

    features: np.ndarray  # [functions]
    first: np.ndarray  # [functions + 1]: each function's first edge, and first row of heights
    edges: np.ndarray  # [steps], float64, ascending in each function
    heights: np.ndarray  # [steps, outputs], float64


def sum_steps(steps: Steps, values: np.ndarray) -> np.ndarray:
    """Return the sum of the functions [rows, outputs] on `values` [rows, features]."""
    n_functions = len(steps.features)
    n_outputs = steps.heights.shape[1]
    out = np.zeros((len(values), n_outputs))

    def add_rows(rows: slice) -> None:
        _sum_steps(steps, values[rows], np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.uint64), out[rows])

    n_threads = thread_count(len(values) * n_functions)
    for_each(add_rows, split_range(len(values), n_threads, n_functions * n_outputs), n_threads)
    return out


@entry
def _sum_steps(steps: Steps, values: np.ndarray, column: np.ndarray, n_below: np.ndarray, out: np.ndarray) -> None:
    """Add the functions to `out`. `column` and `n_below` are working space for a tile of rows."""
    for tile in range(0, len(values), _TILE_ROWS):
        rows = values[tile : tile + _TILE_ROWS]
        sums = out[tile : tile + _TILE_ROWS]
        for function in range(len(steps.features)):
            feature = np.uint64(steps.features[function])
            for row in range(len(rows)):
                column[row] = rows[row, feature]
                n_below[row] = 0

            first = steps.first[function]
            last = steps.first[function + 1]
            edges = steps.edges[first:last]
            if len(edges) > _MAX_COUNTED_EDGES:
                search_edges(edges[:-1], column, len(rows), n_below)
            else:
                _count_edges(edges, column, len(rows), n_below)
            _add_heights(steps.heights[first:last], column, n_below, sums)


@inline
def _count_edges(edges: np.ndarray, column: np.ndarray, n_rows: int, n_below: np.ndarray) -> None:
    """Count the edges below each value by adding up comparisons, four edges at a time, which vectorizes."""
    last = len(edges) - 1
    for step in range(0, last - 1, 4):
        a = edges[step]
        b = edges[step + 1]
        c = edges[min(step + 2, last)]
        d = edges[min(step + 3, last)]
        for row in range(n_rows):
            value = column[row]
            n_below[row] += np.uint64((a < value) + (b < value) + (c < value) + (d < value))


@inline
def _add_heights(heights: np.ndarray, column: np.ndarray, n_below: np.ndarray, sums: np.ndarray) -> None:
    n_rows, n_outputs = sums.shape
    missing = np.uint64(len(heights) - 1)
    if n_outputs == 1:  # the usual case, spared the inner loop
        for row in range(n_rows):
            step = missing if math.isnan(column[row]) else n_below[row]
            sums[row, 0] += heights[step, 0]
        return
    for row in range(n_rows):
        step = missing if math.isnan(column[row]) else n_below[row]
        for output in range(n_outputs):
            sums[row, output] += heights[step, output]
