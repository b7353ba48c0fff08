"""The rows' weights in fixed point, and the plan that multiplies them by touching as few rows as possible.

The larger side's factors are folded into each class's scale, so that only the smaller side's rows change.

Overflow: a class's fixed-point sum is brought back to `TARGET_SUM` whenever it is expected to leave `MIN_FIXED_SUM`
to `MAX_FIXED_SUM`. Rounding a level loses at most a third of it, so a true total exceeds the expected one by
at most half, plus 1 a row, and stays below 2**63. Sums over classes are only ever taken in floating point.
"""

import math

import numpy as np

from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.stumps.state import FROM_LOGS, SCALE, Changes, RowWeights
from torch_boost.kernels.interface import MIN_FIXED_SUM

TARGET_SUM = 2.0**60
MAX_FIXED_SUM = 2.0**62
_MIN_SCALE = 1e-200  # a class that has rows never weighs 0


@inline
def to_fixed(level: float) -> np.int64:
    """Return a level in fixed point: at least 1, unless the weight is zero."""
    return np.int64(level + 0.5) if level >= 1.0 else np.int64(level > -np.inf)


@inline
def level_of(log_fixed: float) -> float:
    """Return the level of the fixed-point weight that has this logarithm."""
    return math.exp(log_fixed) if log_fixed >= 0.0 else log_fixed


@inline
def log_of(level: float) -> float:
    """Return the logarithm of a level's fixed-point weight."""
    return math.log(level) if level >= 1.0 else level


@kernel
def plan_scaling(weights: RowWeights, changes: Changes, side_sums: np.ndarray, member: int) -> None:
    """Update a member's class scales, and decide what its rows are multiplied by. `side_sums` is [2, classes]."""
    log_scale = weights.log_scale[member]
    scale = weights.scale[member]
    if weights.task[member] == SCALE:
        _divide_factors(weights.log_factors[member], side_sums, log_scale, changes, member)
    elif weights.task[member] == FROM_LOGS:
        _levels_from_logs(weights.level[member], weights.labels[member], log_scale, scale)

    max_log_scale = -np.inf
    for k in range(len(scale)):
        max_log_scale = max(max_log_scale, log_scale[k])
    for k in range(len(scale)):
        log_scale[k] -= max_log_scale
        scale[k] = max(math.exp(log_scale[k]), _MIN_SCALE) / TARGET_SUM


@inline
def _divide_factors(
    log_factors: np.ndarray, side_sums: np.ndarray, log_scale: np.ndarray, changes: Changes, member: int
) -> None:
    """Divide each class's `log_factors` [2, classes] into a part for its scale and a part for its rows."""
    marked_side = changes.marked_side[member]
    other_side = 1 - marked_side
    changes.every_row[member] = False
    for k in range(len(log_scale)):
        marked_sum = side_sums[marked_side, k]
        other_sum = side_sums[other_side, k]
        common = log_factors[other_side, k] if other_sum else log_factors[marked_side, k]
        step = log_factors[marked_side, k] - common if marked_sum else 0.0

        rescale = 0.0
        if other_sum and marked_sum:
            expected_sum = other_sum + marked_sum * math.exp(step)
            if not MIN_FIXED_SUM <= expected_sum <= MAX_FIXED_SUM:
                rescale = math.log(TARGET_SUM) - _log_add_exp(math.log(other_sum), math.log(marked_sum) + step)
                changes.every_row[member] = True

        log_scale[k] += common - rescale
        changes.log_factors[member, 0, k] = rescale
        changes.log_factors[member, 1, k] = rescale + step
        changes.factors[member, 0, k] = math.exp(rescale)
        changes.factors[member, 1, k] = math.exp(rescale + step)


@inline
def _log_add_exp(first: float, second: float) -> float:
    return max(first, second) + math.log1p(math.exp(-abs(first - second)))


@inline
def _levels_from_logs(level: np.ndarray, labels: np.ndarray, log_scale: np.ndarray, scratch: np.ndarray) -> None:
    """Replace the logarithms in `level` by levels that add up to `TARGET_SUM` in each class.

    A fit starts from equal weights more often than not, so a logarithm of 0 is spared the call of `exp`.
    """
    total = scratch
    for k in range(len(total)):
        log_scale[k] = -np.inf
        total[k] = 0.0
    for row in range(len(level)):
        log_scale[labels[row]] = max(log_scale[labels[row]], level[row])
    for row in range(len(level)):
        if level[row] > -np.inf:
            level[row] -= log_scale[labels[row]]
            total[labels[row]] += math.exp(level[row]) if level[row] else 1.0

    factor = scratch
    for k in range(len(total)):
        if total[k]:
            factor[k] = TARGET_SUM / total[k]
            log_scale[k] -= math.log(factor[k])
    for row in range(len(level)):
        if level[row] == 0.0:
            level[row] = factor[labels[row]]
        elif level[row] > -np.inf:
            level[row] = level_of(level[row] + math.log(factor[labels[row]]))


@kernel
def restart_if_coarse(weights: RowWeights, total: np.ndarray, member: int) -> bool:
    """Turn the levels back into logarithms if a class's fixed-point sum is too small, and say whether that was so.

    It happens when a huge factor meets levels below 1, whose weight `plan_scaling` can only overestimate.
    """
    is_coarse = False
    for k in range(len(total)):
        is_coarse |= 0 < total[k] < MIN_FIXED_SUM / 1.01
    if not is_coarse:
        return False

    level = weights.level[member]
    for row in range(len(level)):
        level[row] = log_of(level[row]) + weights.log_scale[member, weights.labels[member, row]]
    return True
