"""Each leaf's weighted quantile, by selection instead of a sort. `kernels.reference.quantiles` has the rule.

One pass weighs each leaf's rows by sign and magnitude, which shows the bin that its quantile is in. A second lists the
few rows of those bins, and only they are grouped by leaf and selected from.
"""

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import reinterpret
from torch_boost.kernels.cpu.runtime.jit import entry, inline, kernel, reordered
from torch_boost.kernels.cpu.runtime.threads import for_each, thread_count

PART_ROWS = 2**17  # at least, whose weights are summed together, whatever the number of threads
MAX_BINS = 64  # on either side of zero
_ROWS_PER_BIN = 8  # of a part, at least, so that the bins cost less than the rows
_BIN_SHIFT = 50  # leaves a float's exponent and two more bits, so that four bins span a factor of two
_MAGNITUDE = 2**63 - 1
_NO_BIN = -1

# A Lehmer generator picks the pivots, since one from a fixed index would be slow on ordered rows.
_MULTIPLIER = 48271
_MODULUS = 2**31 - 1


def leaf_quantiles(
    values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, n_nodes: int, level: float, tie: float
) -> np.ndarray:
    """Return the quantile of each node's rows [nodes], and 0 for a node without weight."""
    n_rows = len(values)
    n_threads = thread_count(n_rows)
    part_rows = max(PART_ROWS, _ROWS_PER_BIN * n_nodes)
    parts = [slice(first, first + part_rows) for first in range(0, max(n_rows, 1), part_rows)]
    n_bins = max(1, min(MAX_BINS, min(n_rows, part_rows) // (_ROWS_PER_BIN * n_nodes)))
    largest = _largest_magnitude(values[:PART_ROWS])  # any larger value joins the outermost bin
    sums = np.zeros((len(parts), n_nodes, 2 * n_bins + 1))

    def weigh(part: int) -> None:
        rows = parts[part]
        _weigh_bins(values[rows], weights[rows], leaves[rows], largest, sums[part])

    for_each(weigh, range(len(parts)), n_threads)
    chosen = np.empty(n_nodes, np.int64)
    wanted = np.empty(n_nodes)
    _choose_bins(sums.sum(0), level, tie, chosen, wanted)

    listed = [np.empty(0, np.int64)] * len(parts)

    def list_rows(part: int) -> None:
        rows = parts[part]
        is_chosen = np.empty(len(values[rows]), bool)
        _mark_rows(values[rows], leaves[rows], largest, n_bins, chosen, is_chosen)
        listed[part] = rows.start + np.flatnonzero(is_chosen)

    for_each(list_rows, range(len(parts)), n_threads)
    rows = np.concatenate(listed)
    quantiles = np.zeros(n_nodes)
    room = (np.zeros(n_nodes + 1, np.int64), np.empty((2, len(rows))))
    _select_each(values[rows], weights[rows], leaves[rows], wanted, *room, quantiles)
    return quantiles


@entry
def _largest_magnitude(values: np.ndarray) -> int:
    largest = 0
    for row in range(len(values)):
        largest = max(largest, _magnitude(values[row]))
    return largest


@inline
def _magnitude(value: float) -> int:
    return (reinterpret(value) & _MAGNITUDE) >> _BIN_SHIFT


@inline
def _bin(value: float, largest: int, n_bins: int) -> int:
    """Return a value's bin. They ascend, and the one in the middle, number `n_bins`, is that of zero."""
    distance = min(max(n_bins + _magnitude(value) - largest, 1), n_bins)
    sign = int(value > 0) - int(value < 0)
    return n_bins + sign * distance


@entry
def _weigh_bins(values: np.ndarray, weights: np.ndarray, leaves: np.ndarray, largest: int, sums: np.ndarray) -> None:
    n_bins = sums.shape[1] // 2
    for row in range(len(values)):
        sums[np.uint32(leaves[row]), np.uint64(_bin(values[row], largest, n_bins))] += weights[row]


@entry
def _choose_bins(sums: np.ndarray, level: float, tie: float, chosen: np.ndarray, wanted: np.ndarray) -> None:
    """Write the bin of each node's quantile, and how much of that bin's weight lies between zero and it."""
    zero = sums.shape[1] // 2
    for node in range(len(sums)):
        bins = sums[node]
        below = bins[:zero].sum()
        above = bins[zero + 1 :].sum()
        total = below + bins[zero] + above
        chosen[node] = _NO_BIN

        # From zero outwards, the quantile is the first value that leaves no more than its fraction beyond it.
        for step, beyond, fraction in ((-1, below, level), (1, above, 1 - level)):
            excess = beyond - (fraction + tie) * total
            for distance in range(1, zero + 1):
                number = zero + step * distance
                if excess > 0 and bins[number] > 0:
                    chosen[node] = number
                    wanted[node] = excess
                    excess -= bins[number]


@entry
def _mark_rows(
    values: np.ndarray, leaves: np.ndarray, largest: int, n_bins: int, chosen: np.ndarray, is_chosen: np.ndarray
) -> None:
    for row in range(len(values)):
        is_chosen[row] = _bin(values[row], largest, n_bins) == chosen[np.uint32(leaves[row])]


@entry
def _select_each(
    values: np.ndarray,
    weights: np.ndarray,
    leaves: np.ndarray,
    wanted: np.ndarray,
    cursors: np.ndarray,
    grouped: np.ndarray,
    quantiles: np.ndarray,
) -> None:
    """Group the rows by leaf, and select from each. A leaf's values all have one sign."""
    for leaf in leaves:
        cursors[leaf + 1] += 1
    for node in range(len(wanted)):
        cursors[node + 1] += cursors[node]
    for row, leaf in enumerate(leaves):
        grouped[0, cursors[leaf]] = values[row]
        grouped[1, cursors[leaf]] = weights[row]
        cursors[leaf] += 1

    start = 0
    for node in range(len(wanted)):
        own_values = grouped[0][start : cursors[node]]
        own_weights = grouped[1][start : cursors[node]]
        start = cursors[node]
        if len(own_values):
            sign = np.sign(own_values[0])
            n_kept = _keep_above(own_values, own_weights, sign, 0.0)
            quantiles[node] = sign * _select(own_values[:n_kept], own_weights[:n_kept], wanted[node])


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
