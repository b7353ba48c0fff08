"""One threshold, as `data.sorted.midpoints` gives it, for a kernel that must send rows as the finished model will."""

import math

import numpy as np

from torch_boost.data.sorted import FLOAT32_DIGITS, MAX_DECIMAL_PLACES
from torch_boost.kernels.cpu.runtime.jit import kernel


@kernel
def threshold_between(low: float, high: float) -> float:
    """Return the threshold between two values of a table."""
    low_decimal = _short_decimal(low)
    high_decimal = _short_decimal(high)
    if np.float32(low_decimal) == low and np.float32(high_decimal) == high:
        low = low_decimal
        high = high_decimal

    midpoint = low / 2 + high / 2
    if not low <= midpoint < high:
        midpoint = low

    rounded = np.float32(midpoint)
    if rounded < midpoint:
        rounded = np.nextafter(rounded, np.float32(np.inf))
    return float(rounded) if rounded < np.float32(high) else midpoint


@kernel
def _short_decimal(value: float) -> float:
    places = FLOAT32_DIGITS - 1 - np.floor(math.log10(abs(value)))
    scale = np.rint(10.0 ** min(max(places, 0.0), MAX_DECIMAL_PLACES))
    return np.rint(value * scale) / scale
