"""`kernels.hashing` inside kernels, and the samples of rows made with it."""

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import entry, inline
from torch_boost.kernels.cpu.runtime.threads import for_each, stop_if_cancelled, thread_count
from torch_boost.kernels.hashing import FIRST_FACTOR, SECOND_FACTOR, STEP

_STEP = np.uint64(STEP)
_FIRST = np.uint64(FIRST_FACTOR)
_SECOND = np.uint64(SECOND_FACTOR)
_DRAWS_AT_ONCE = 2**21  # after which Python gets the chance to see an interrupt


@inline
def hashed(seed: int, number: int) -> np.int64:
    """Return 63 random bits."""
    bits = np.uint64(seed) + np.uint64(number + 1) * _STEP
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    bits ^= bits >> np.uint64(31)
    return np.int64(bits >> np.uint64(1))


def draw_by_hash(key: int, numbers: range, limit: int) -> np.ndarray:
    """Return the indices of those `numbers` whose hash is below the `limit`."""
    is_drawn = np.empty(len(numbers), bool)
    _mark_drawn(key, numbers.start, limit, is_drawn)
    return np.flatnonzero(is_drawn)


@entry
def _mark_drawn(key: int, first: int, limit: int, is_drawn: np.ndarray) -> None:
    for index in range(len(is_drawn)):
        is_drawn[index] = hashed(key, first + index) < limit


def count_draws(
    pool: np.ndarray, n_rows: int, size: int, keys: np.ndarray, ends: np.ndarray | None = None
) -> np.ndarray:
    """Count `size` draws with replacement per key, from the rows listed in `pool`.

    They are drawn uniformly, unless `ends` has the cumulative sums of their integer sampling weights.
    """
    counts = np.zeros((len(keys), n_rows), np.int32)

    def count(member: int) -> None:
        for first in range(0, size, _DRAWS_AT_ONCE):
            stop_if_cancelled()
            last = min(first + _DRAWS_AT_ONCE, size)
            if ends is None:
                _count_uniform(pool, keys[member], first, last, counts[member])
            else:
                _count_weighted(pool, ends, keys[member], first, last, counts[member])

    for_each(count, range(len(keys)), thread_count(size * len(keys)))
    return counts


@entry
def _count_uniform(pool: np.ndarray, key: int, first: int, last: int, counts: np.ndarray) -> None:
    for number in range(first, last):
        index = np.uint64(hashed(key, number)) % np.uint64(len(pool))
        counts[np.uint64(pool[index])] += 1


@entry
def _count_weighted(pool: np.ndarray, ends: np.ndarray, key: int, first: int, last: int, counts: np.ndarray) -> None:
    for number in range(first, last):
        point = hashed(key, number) % ends[-1]
        index = 0
        width = len(ends)
        while width > 1:
            half = width // 2
            index += half * (ends[index + half - 1] <= point)  # a branch would be mispredicted
            width -= half
        counts[pool[index]] += 1
