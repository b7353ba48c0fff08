"""Sorting a few rows by their ordinals in one feature. A key is `ordinal << 32 | place`."""

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.tree.state import DIGIT_BITS

FEW_ROWS = 40  # up to here, comparing every pair in vector registers beats counting passes
PLACE_BITS = 2**32 - 1


@kernel
def sort_keys(spare: np.ndarray, keys: np.ndarray, counts: np.ndarray) -> None:
    """Write the keys in `spare`, whose places ascend, to `keys` in ascending order."""
    n_keys, lowest, highest = len(spare), 2**62, 0
    if n_keys <= FEW_ROWS:
        for place in range(n_keys):
            key, below = spare[place], 0
            for other in range(n_keys):
                below += spare[other] < key
            keys[np.uint64(below)] = key
        return
    for place in range(n_keys):
        lowest, highest = min(lowest, spare[place] >> 32), max(highest, spare[place] >> 32)
    n_bits = most_bits = 1
    while (highest - lowest) >> n_bits:
        n_bits += 1
    while most_bits < DIGIT_BITS and n_keys >> most_bits:
        most_bits += 1
    n_passes = (n_bits + most_bits - 1) // most_bits
    digit_bits = (n_bits + n_passes - 1) // n_passes
    source, target = spare, keys[:n_keys]
    for digit in range(n_passes):
        _count_pass(source, target, counts[: 1 << digit_bits], lowest << 32, 32 + digit * digit_bits)
        source, target = target, source
    for place in range(0 if n_passes % 2 else n_keys):
        keys[place] = spare[place]


@inline
def _count_pass(source: np.ndarray, target: np.ndarray, counts: np.ndarray, base: int, shift: int) -> None:
    mask, before = len(counts) - 1, 0
    for value in range(len(counts)):
        counts[value] = 0
    for place in range(len(source)):
        counts[np.uint64((source[place] - base) >> shift & mask)] += 1
    for value in range(len(counts)):
        before, counts[value] = before + counts[value], before
    for place in range(len(source)):
        key = source[place]
        digit = np.uint64((key - base) >> shift & mask)
        to = counts[digit]
        counts[digit], target[np.uint64(to)] = to + 1, key
