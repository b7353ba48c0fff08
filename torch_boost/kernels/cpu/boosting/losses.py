"""The derivatives of the commonest losses, each in one pass over a tile of rows where torch would take a dozen.

The public kernels are of the type `scores.Differentiate`. Their loops have no branches, so that they are vectorized.
"""

import math

import numpy as np

from torch_boost.kernels.cpu.boosting.scores import TILE, Scores, weighted_sum
from torch_boost.kernels.cpu.runtime.instructions import larger, reinterpret, smaller
from torch_boost.kernels.cpu.runtime.jit import fused, inline, kernel, reordered
from torch_boost.kernels.cpu.runtime.spans import Floats

_ROUNDER = 1.5 * 2.0**52  # adding it rounds a float to a whole number, which its low bits then hold
_LN2_HIGH = 0.6931471803691238  # log(2) in two parts, of which the first times a small integer is exact
_LN2_LOW = 1.9082149292705877e-10
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))  # of exp, highest power first
_EXPONENT_BIAS = 1023  # of a float64
_MANTISSA_BITS = 52
_LOGS = np.log(np.arange(256.0).clip(min=1))
_MAX_FACTORS = 64  # so many sums of fewer than 2^15 classes cannot overflow


@kernel
def logistic(member: Scores, first: int, last: int, scratch: Floats) -> float:
    """The log loss of two classes, from one raw score."""
    raw = member.raw[0][first:last]
    labels = member.labels[first:]
    derivatives = member.derivatives[0][2 * first :]
    min_hessian = member.min_hessian
    sums = scratch[: len(raw)]  # at first the odds of the less likely class, which cannot overflow
    gaps = scratch[TILE:]
    for row in range(len(raw)):
        sums[row] = -abs(raw[row])
    _exponentiate(sums)

    for row in range(len(raw)):
        sign = 2.0 * labels[row] - 1.0
        margin = sign * raw[row]
        odds = sums[row]
        high_probability = 1 / (1 + odds)
        low_probability = odds * high_probability
        derivatives[2 * row] = -sign * (high_probability if margin < 0 else low_probability)
        derivatives[2 * row + 1] = larger(low_probability * high_probability, min_hessian)
        sums[row] = 1 + odds
        gaps[row] = -smaller(margin, 0.0)
    return _log_loss(member, first, sums, gaps)


@kernel
def softmax(member: Scores, first: int, last: int, scratch: Floats) -> float:
    """The log loss of several classes, from a raw score for each."""
    labels = member.labels[first:last]
    min_hessian = member.min_hessian
    sums = scratch[: len(labels)]
    odds = scratch[TILE:][: len(labels)]
    highest = scratch[2 * TILE :]
    for row in range(len(labels)):
        sums[row] = 0.0
        highest[row] = -np.inf
    for output in member.raw:
        raw = output[first:]
        for row in range(len(labels)):
            highest[row] = larger(highest[row], raw[row])

    # Each class's odds against the likeliest wait among its derivatives until their sum is known.
    for label in range(len(member.raw)):
        raw = member.raw[label][first:]
        derivatives = member.derivatives[label][2 * first :]
        for row in range(len(labels)):
            odds[row] = raw[row] - highest[row]
        _exponentiate(odds)
        for row in range(len(labels)):
            sums[row] += odds[row]
            derivatives[2 * row] = odds[row]
            derivatives[2 * row + 1] = odds[row]

    gaps = highest  # both reuse memory that has served its purpose
    inverses = odds
    for row in range(len(labels)):
        gaps[row] -= member.raw[labels[row]][first + row]
        inverses[row] = 1 / sums[row]

    for label in range(len(member.raw)):
        derivatives = member.derivatives[label][2 * first :]
        for row in range(len(labels)):
            probability = derivatives[2 * row] * inverses[row]
            derivatives[2 * row] = probability - (labels[row] == label)
            derivatives[2 * row + 1] = larger(2 * probability * (1 - probability), min_hessian)
    return _log_loss(member, first, sums, gaps)


@kernel
def squared_error(member: Scores, first: int, last: int, scratch: Floats) -> float:
    """The squared error, averaged over the outputs. The derivatives are those of half of it."""
    losses = scratch[: last - first]
    total = 0.0
    for output in range(len(member.raw)):
        raw = member.raw[output][first:]
        targets = member.targets[output][first:]
        derivatives = member.derivatives[output][2 * first :]
        for row in range(len(losses)):
            residual = raw[row] - targets[row]
            derivatives[2 * row] = residual
            derivatives[2 * row + 1] = 1.0
            losses[row] = residual * residual
        total += weighted_sum(member, first, losses)
    return total / len(member.raw)


@kernel
def poisson(member: Scores, first: int, last: int, scratch: Floats) -> float:
    """The Poisson deviance, for raw scores that are the logarithms of means."""
    min_hessian = member.min_hessian
    means = scratch[: last - first]
    losses = scratch[TILE:][: last - first]
    total = 0.0
    for output in range(len(member.raw)):
        raw = member.raw[output][first:]
        targets = member.targets[output][first:]
        derivatives = member.derivatives[output][2 * first :]
        for row in range(len(means)):
            means[row] = raw[row]
            losses[row] = _log_count(targets[row])
        _exponentiate(means)

        for row in range(len(means)):
            residual = means[row] - targets[row]
            derivatives[2 * row] = residual
            derivatives[2 * row + 1] = larger(min_hessian, means[row])
            losses[row] = 2 * (residual + targets[row] * (losses[row] - raw[row]))
        total += weighted_sum(member, first, losses)
    return total / len(member.raw)


@kernel
def pinball(member: Scores, first: int, last: int, scratch: Floats) -> float:
    """The quantile loss. It has no curvature, so a row's second derivative is taken to be 1."""
    losses = scratch[: last - first]
    total = 0.0
    for output in range(len(member.raw)):
        raw = member.raw[output][first:]
        targets = member.targets[output][first:]
        derivatives = member.derivatives[output][2 * first :]
        slope_above = member.scale * (1 - member.levels[output])
        slope_below = -member.scale * member.levels[output]
        for row in range(len(losses)):
            residual = raw[row] - targets[row]
            slope = slope_above * (residual > 0) + slope_below * (residual < 0)  # branchless, and 0 at the kink
            derivatives[2 * row] = slope
            derivatives[2 * row + 1] = 1.0
            losses[row] = residual * slope
        total += weighted_sum(member, first, losses)
    return total / len(member.raw)


@inline
def _log_count(count: float) -> float:
    """Return the logarithm, or 0 for 0. Most counts are small and whole, and looking those up is much faster."""
    whole = np.uint64(smaller(count, len(_LOGS) - 1.0))
    return _LOGS[whole] if whole == count else math.log(count)


@fused
def _exponentiate(values: Floats) -> None:
    """Replace numbers by their exponentials. Unlike `math.exp`, this vectorizes.

    With `value = doublings * log(2) + rest`, the result is a power of two times a short series in `rest`.
    """
    for index in range(len(values)):
        value = values[index]
        rounded = value * (1 / math.log(2)) + _ROUNDER
        doublings = rounded - _ROUNDER
        rest = value - doublings * _LN2_HIGH - doublings * _LN2_LOW

        odd = even = 0.0  # two short chains of the series' terms finish sooner than one long one
        for term in range(0, len(_SERIES), 2):
            odd = odd * (rest * rest) + _SERIES[term]
            even = even * (rest * rest) + _SERIES[term + 1]

        power_of_two = reinterpret((reinterpret(rounded) + _EXPONENT_BIAS) << _MANTISSA_BITS)
        result = (odd * rest + even) * power_of_two
        result = result if value < 709.0 else np.inf
        values[index] = result if value > -708.0 else 0.0


@inline
def _log_loss(member: Scores, first: int, sums: Floats, gaps: Floats) -> float:
    """Return a tile's weighted loss, of which a row has `log(sums) + gaps`. Without weights, few logarithms serve."""
    if len(member.weights):
        for row in range(len(sums)):
            sums[row] = math.log(sums[row]) + gaps[row]
        return weighted_sum(member, first, sums)

    total = 0.0
    for start in range(0, len(sums), _MAX_FACTORS):
        total += _log_of_product(sums[start : start + _MAX_FACTORS], gaps[start:])
    return total


@reordered
def _log_of_product(sums: Floats, gaps: Floats) -> float:
    """Return the sum of `log(sums) + gaps`, with one logarithm."""
    product = 1.0
    gap = 0.0
    for row in range(len(sums)):
        product *= sums[row]
        gap += gaps[row]
    return math.log(product) + gap
