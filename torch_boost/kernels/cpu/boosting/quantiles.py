"""Each leaf's weighted quantile, by selection instead of a sort. `kernels.reference.quantiles` has the rule."""

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import entry, kernel, reordered
from torch_boost.kernels.cpu.runtime.threads import for_each, spans, thread_count


def leaf_quantiles(
    values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, n_nodes: int, level: float, tie: float
) -> np.ndarray:
    """Return the quantile of each node's rows [nodes], and 0 for a node without weight."""
    n_threads = thread_count(len(values))
    grouped = np.empty((2, len(values)))
    found = np.zeros(n_nodes)
    step = max(1, -(-len(values) // n_threads))
    parts = [slice(step * n, step * (n + 1)) for n in range(n_threads)]
    counts = np.zeros((n_threads, n_nodes), np.int64)
    for_each(lambda n: _count(leaves[parts[n]], counts[n]), range(n_threads), n_threads)
    ends = counts.sum(0).cumsum()
    starts = ends - counts.sum(0)

    def group(n: int) -> None:
        _group(values[parts[n]], weights[parts[n]], leaves[parts[n]], starts + counts[:n].sum(0), grouped)

    def select(nodes: slice) -> None:
        _select_each(grouped, starts[nodes], ends[nodes], level, tie, found[nodes])

    for_each(group, range(n_threads), n_threads)
    for_each(select, spans(n_nodes, 2 * n_threads), n_threads)
    return found


@entry
def _count(leaves: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(leaves)):
        counts[np.uint32(leaves[row])] += 1


@entry
def _group(values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Write the values and the weights leaf by leaf, from each leaf's entry of `places` on."""
    for row in range(len(leaves)):
        leaf = np.uint32(leaves[row])
        place = np.uint64(places[leaf])
        out[0, place] = values[row]
        out[1, place] = weights[row]
        places[leaf] += 1


@entry
def _select_each(
    grouped: np.ndarray, starts: np.ndarray, ends: np.ndarray, level: float, tie: float, found: np.ndarray
) -> None:
    for node in range(len(ends)):
        own = slice(starts[node], ends[node])
        values = grouped[0][own]
        weights = grouped[1][own]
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
    n_kept = len(values)
    draw = 1
    while True:
        draw = draw * 48271 % 2147483647  # a pivot from a fixed place would be slow on ordered rows
        pivot = values[draw % n_kept]
        below, at, above = _weigh(values[:n_kept], weights[:n_kept], pivot)
        if below >= wanted and below > 0:
            n_kept = _keep_below(values[:n_kept], weights[:n_kept], pivot)
        elif below + at < wanted and above > 0:
            n_kept = _keep_above(values[:n_kept], weights[:n_kept], 1.0, pivot)
            wanted = wanted - (below + at)
        else:
            return pivot


@reordered
def _weigh(values: np.ndarray, weights: np.ndarray, pivot: float) -> tuple[float, float, float]:
    below = 0.0
    at = 0.0
    above = 0.0
    for place in range(len(values)):
        value = values[place]
        weight = weights[place]
        below += weight if value < pivot else 0.0
        at += weight if value == pivot else 0.0
        above += weight if value > pivot else 0.0
    return below, at, above


@kernel
def _keep_above(values: np.ndarray, weights: np.ndarray, sign: float, pivot: float) -> int:
    """Multiply the values by `sign`, move those above `pivot` that have weight to the front, and count them."""
    n_kept = np.uint64(0)
    for place in range(len(values)):
        value = sign * values[place]
        weight = weights[place]
        values[n_kept] = value
        weights[n_kept] = weight
        n_kept += np.uint64((value > pivot) & (weight > 0))
    return int(np.int64(n_kept))


@kernel
def _keep_below(values: np.ndarray, weights: np.ndarray, pivot: float) -> int:
    n_kept = np.uint64(0)
    for place in range(len(values)):
        value = values[place]
        values[n_kept] = value
        weights[n_kept] = weights[place]
        n_kept += np.uint64(value < pivot)
    return int(np.int64(n_kept))
