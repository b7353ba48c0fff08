"""Adding up one step function per feature, for every row."""

from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import entry
from torch_boost.kernels.cpu.runtime.threads import for_each, spans, thread_count

_TILE_ROWS = 256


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
    out = np.zeros((len(values), steps.heights.shape[1]))
    n_threads = thread_count(len(values) * len(steps.features))

    def work(rows: slice) -> None:
        _sum_steps(steps, values[rows], np.empty(_TILE_ROWS), np.empty(_TILE_ROWS, np.uint64), out[rows])

    for_each(work, spans(len(values), n_threads, len(steps.features) * out.shape[1]), n_threads)
    return out


@entry
def _sum_steps(steps: Steps, values: np.ndarray, column: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    n_outputs = out.shape[1]
    for tile in range(0, len(values), _TILE_ROWS):
        rows = values[tile : tile + _TILE_ROWS]
        sums = out[tile : tile + _TILE_ROWS]
        for function in range(len(steps.features)):
            feature = np.uint64(steps.features[function])
            first = steps.first[function]
            last = steps.first[function + 1]
            edges = steps.edges[first:last]
            heights = steps.heights[first:last]
            for row in range(len(rows)):
                column[row] = rows[row, feature]
                places[row] = 0
            # Many edges are searched by halving, all rows in step. Few are counted, which vectorizes.
            width = len(edges) - 1
            while width > 1 and len(edges) > 48:
                half = np.uint64(width // 2)
                for row in range(len(rows)):
                    places[row] += half * np.uint64(edges[places[row] + half - np.uint64(1)] < column[row])
                width -= width // 2
            for step in range(0, width - 1, 4):
                a = edges[step]
                b = edges[step + 1]
                c = edges[min(step + 2, width)]
                d = edges[min(step + 3, width)]
                for row in range(len(rows)):
                    value = column[row]
                    places[row] += np.uint64((a < value) + (b < value) + (c < value) + (d < value))
            missing = np.uint64(len(edges) - 1)
            if n_outputs == 1:
                for row in range(len(rows)):
                    sums[row, 0] += heights[places[row] if column[row] == column[row] else missing, 0]
            else:
                for row in range(len(rows)):
                    place = places[row] if column[row] == column[row] else missing
                    for output in range(n_outputs):
                        sums[row, output] += heights[place, output]
