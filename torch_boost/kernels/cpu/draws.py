"""`kernels.hashing` inside kernels, and the bootstrap made with it."""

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
    bits = (bits ^ bits >> np.uint64(30)) * _FIRST
    bits = (bits ^ bits >> np.uint64(27)) * _SECOND
    return np.int64((bits ^ bits >> np.uint64(31)) >> np.uint64(1))


def count_draws(
    pool: np.ndarray, n_rows: int, size: int, keys: np.ndarray, ends: np.ndarray | None = None
) -> np.ndarray:
    """Count `size` draws with replacement per key, from the rows listed in `pool`.

    They are drawn evenly, unless `ends` has the running sums of their whole-number chances.
    """
    counts = np.zeros((len(keys), n_rows), np.int32)
    ends = np.empty(0, np.int64) if ends is None else ends

    def count(member: int) -> None:
        for first in range(0, size, _DRAWS_AT_ONCE):
            stop_if_cancelled()
            _count(pool, ends, (first, min(first + _DRAWS_AT_ONCE, size)), keys[member], counts[member])

    for_each(count, range(len(keys)), thread_count(size * len(keys)))
    return counts


@entry
def _count(pool: np.ndarray, ends: np.ndarray, numbers: tuple[int, int], key: int, counts: np.ndarray) -> None:
    if not len(ends):
        for number in range(numbers[0], numbers[1]):
            counts[np.uint64(pool[np.uint64(hashed(key, number)) % np.uint64(len(pool))])] += 1
        return
    for number in range(numbers[0], numbers[1]):
        point = hashed(key, number) % ends[-1]
        place = 0
        width = len(ends)
        while width > 1:
            place += width // 2 * (ends[place + width // 2 - 1] <= point)
            width -= width // 2
        counts[pool[place]] += 1
