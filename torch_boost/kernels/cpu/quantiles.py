"""Each leaf's weighted quantile, by selection instead of a sort. `kernels.reference.quantiles` has the rule."""

import numpy as np

from torch_boost.kernels.cpu.jit import entry, kernel, reordered
from torch_boost.kernels.cpu.threads import for_each, spans, thread_count


def leaf_quantiles(
    values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, n_nodes: int, level: float, tie: float
) -> np.ndarray:
    """Return the quantile of each node's rows [nodes], and 0 for a node without weight."""
    ends, grouped, found = np.zeros(n_nodes, np.int64), np.empty((2, len(values))), np.zeros(n_nodes)
    _group(values, weights, leaves, ends, grouped)
    starts, n_threads = np.append(0, ends[:-1]), thread_count(len(values))

    def select(nodes: slice) -> None:
        _select_each(grouped, starts[nodes], ends[nodes], level, tie, found[nodes])

    for_each(select, spans(n_nodes, 2 * n_threads), n_threads)
    return found


@entry
def _group(values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, ends: np.ndarray, grouped: np.ndarray) -> None:
    """Write the values and the weights leaf by leaf, and where each leaf ends."""
    for row in range(len(leaves)):
        ends[np.uint32(leaves[row])] += 1
    start = 0
    for node in range(len(ends)):
        ends[node], start = start, start + ends[node]
    for row in range(len(leaves)):
        leaf = np.uint32(leaves[row])
        place = np.uint64(ends[leaf])
        grouped[0, place], grouped[1, place] = values[row], weights[row]
        ends[leaf] += 1


@entry
def _select_each(
    grouped: np.ndarray, starts: np.ndarray, ends: np.ndarray, level: float, tie: float, found: np.ndarray
) -> None:
    for node in range(len(ends)):
        own = slice(starts[node], ends[node])
        values, weights = grouped[0][own], grouped[1][own]
        below, at, above = _weigh(values, weights, 0.0)
        total = below + at + above
        # From zero outwards, the quantile is the first value that leaves no more than its share beyond it.
        for sign, beyond, share in ((-1.0, below, level), (1.0, above, 1 - level)):
            if beyond > (share + tie) * total:
                n_kept = _keep_above(values, weights, sign, 0.0)
                found[node] = sign * _select(values[:n_kept], weights[:n_kept], beyond - (share + tie) * total)
                break


@kernel
def _select(values: np.ndarray, weights: np.ndarray, wanted: float) -> float:
    """Return the least value at or below which the `wanted` weight lies. Both arrays are overwritten."""
    n_kept, draw = len(values), 1
    while True:
        draw = draw * 48271 % 2147483647  # a pivot from a fixed place would be slow on ordered rows
        pivot = values[draw % n_kept]
        below, at, above = _weigh(values[:n_kept], weights[:n_kept], pivot)
        if below >= wanted and below > 0:
            n_kept = _keep_below(values[:n_kept], weights[:n_kept], pivot)
        elif below + at < wanted and above > 0:
            n_kept, wanted = _keep_above(values[:n_kept], weights[:n_kept], 1.0, pivot), wanted - (below + at)
        else:
            return pivot


@reordered
def _weigh(values: np.ndarray, weights: np.ndarray, pivot: float) -> tuple[float, float, float]:
    below, at, above = 0.0, 0.0, 0.0
    for place in range(len(values)):
        value, weight = values[place], weights[place]
        below += weight if value < pivot else 0.0
        at += weight if value == pivot else 0.0
        above += weight if value > pivot else 0.0
    return below, at, above


@kernel
def _keep_above(values: np.ndarray, weights: np.ndarray, sign: float, pivot: float) -> int:
    """Multiply the values by `sign`, move those above `pivot` that have weight to the front, and count them."""
    n_kept = np.uint64(0)
    for place in range(len(values)):
        value, weight = sign * values[place], weights[place]
        values[n_kept], weights[n_kept] = value, weight
        n_kept += np.uint64((value > pivot) & (weight > 0))
    return int(np.int64(n_kept))


@kernel
def _keep_below(values: np.ndarray, weights: np.ndarray, pivot: float) -> int:
    n_kept = np.uint64(0)
    for place in range(len(values)):
        value = values[place]
        values[n_kept], weights[n_kept] = value, weights[place]
        n_kept += np.uint64(value < pivot)
    return int(np.int64(n_kept))
