"""Each leaf's weighted quantile, by selection instead of a sort. `kernels.reference.quantiles` has the rule."""

import math

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import entry, kernel, reordered
from torch_boost.kernels.cpu.runtime.threads import for_each, split_range, thread_count

# A Lehmer generator picks the pivots, since one from a fixed index would be slow on ordered rows.
_MULTIPLIER = 48271
_MODULUS = 2**31 - 1


def leaf_quantiles(
    values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, n_nodes: int, level: float, tie: float
) -> np.ndarray:
    """Return the quantile of each node's rows [nodes], and 0 for a node without weight."""
    n_threads = thread_count(len(values))
    grouped, starts, ends = _group_by_leaf(values, weights, leaves, n_nodes, n_threads)
    quantiles = np.zeros(n_nodes)

    def select(nodes: slice) -> None:
        _select_each(grouped, starts[nodes], ends[nodes], level, tie, quantiles[nodes])

    for_each(select, split_range(n_nodes, 2 * n_threads), n_threads)
    return quantiles


def _group_by_leaf(
    values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, n_nodes: int, n_threads: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values and the weights leaf by leaf [2, rows], and where each node's rows start and end."""
    part_rows = max(1, math.ceil(len(values) / n_threads))
    parts = [slice(part_rows * part, part_rows * (part + 1)) for part in range(n_threads)]
    counts = np.zeros((n_threads, n_nodes), np.int64)

    def count(part: int) -> None:
        _count(leaves[parts[part]], counts[part])

    for_each(count, range(n_threads), n_threads)
    sizes = counts.sum(0)
    ends = sizes.cumsum()
    starts = ends - sizes
    grouped = np.empty((2, len(values)))

    def group(part: int) -> None:
        rows = parts[part]
        cursors = starts + counts[:part].sum(0)
        _group(values[rows], weights[rows], leaves[rows], cursors, grouped)

    for_each(group, range(n_threads), n_threads)
    return grouped, starts, ends


@entry
def _count(leaves: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(leaves)):
        counts[np.uint32(leaves[row])] += 1


@entry
def _group(values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, cursors: np.ndarray, out: np.ndarray) -> None:
    """Write the values and the weights leaf by leaf, from each leaf's entry of `cursors` on."""
    for row in range(len(leaves)):
        leaf = np.uint32(leaves[row])
        index = np.uint64(cursors[leaf])
        out[0, index] = values[row]
        out[1, index] = weights[row]
        cursors[leaf] += 1


@entry
def _select_each(
    grouped: np.ndarray, starts: np.ndarray, ends: np.ndarray, level: float, tie: float, out: np.ndarray
) -> None:
    for node in range(len(ends)):
        rows = slice(starts[node], ends[node])
        values = grouped[0][rows]
        weights = grouped[1][rows]
        below, at, above = _weigh(values, weights, 0.0)
        total = below + at + above

        # From zero outwards, the quantile is the first value that leaves no more than its fraction beyond it.
        for sign, beyond, fraction in ((-1.0, below, level), (1.0, above, 1 - level)):
            max_beyond = (fraction + tie) * total
            if beyond > max_beyond:
                n_kept = _keep_above(values, weights, sign, 0.0)
                out[node] = sign * _select(values[:n_kept], weights[:n_kept], beyond - max_beyond)
                break


@kernel
def _select(values: np.ndarray, weights: np.ndarray, wanted: float) -> float:
    """Return the smallest value at or below which the `wanted` weight lies. Both arrays are overwritten."""
    n_kept = len(values)
    draw = 1
    while True:
        draw = draw * _MULTIPLIER % _MODULUS
        pivot = values[draw % n_kept]
        below, at, above = _weigh(values[:n_kept], weights[:n_kept], pivot)
        if below >= wanted and below > 0:
            n_kept = _keep_below(values[:n_kept], weights[:n_kept], pivot)
        elif below + at < wanted and above > 0:
            n_kept = _keep_above(values[:n_kept], weights[:n_kept], 1.0, pivot)
            wanted -= below + at
        else:
            return pivot


@reordered
def _weigh(values: np.ndarray, weights: np.ndarray, pivot: float) -> tuple[float, float, float]:
    """Return the weight of the values below, at and above `pivot`."""
    below = 0.0
    at = 0.0
    above = 0.0
    for index in range(len(values)):
        value = values[index]
        weight = weights[index]
        below += weight if value < pivot else 0.0
        at += weight if value == pivot else 0.0
        above += weight if value > pivot else 0.0
    return below, at, above


@kernel
def _keep_above(values: np.ndarray, weights: np.ndarray, sign: float, pivot: float) -> int:
    """Multiply the values by `sign`, move those above `pivot` that have weight to the front, and count them."""
    n_kept = np.uint64(0)
    for index in range(len(values)):
        value = sign * values[index]
        weight = weights[index]
        values[n_kept] = value
        weights[n_kept] = weight
        n_kept += np.uint64((value > pivot) & (weight > 0))  # branchless: the next row overwrites a dropped one
    return int(np.int64(n_kept))


@kernel
def _keep_below(values: np.ndarray, weights: np.ndarray, pivot: float) -> int:
    """Move the values below `pivot` to the front, and count them."""
    n_kept = np.uint64(0)
    for index in range(len(values)):
        value = values[index]
        values[n_kept] = value
        weights[n_kept] = weights[index]
        n_kept += np.uint64(value < pivot)  # branchless, as above
    return int(np.int64(n_kept))
