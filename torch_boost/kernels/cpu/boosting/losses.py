"""The derivatives of the commonest losses, each in one pass over the rows where torch would take a dozen."""

import math
from typing import NamedTuple

import numpy as np

from torch_boost.kernels.cpu.runtime.instructions import reinterpret, smaller
from torch_boost.kernels.cpu.runtime.jit import Kernel, entry, fused, inline, reordered
from torch_boost.kernels.cpu.runtime.threads import for_each, thread_count

TILE = 256
_ROUNDER = 1.5 * 2.0**52  # adding it rounds a float to a whole number, which its low bits then hold
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_LOGS = np.log(np.arange(256.0).clip(min=1))


class Chunk(NamedTuple):
    """One member's rows."""

    raw: np.ndarray  # [outputs, rows]
    y: np.ndarray  # [rows]
    weights: np.ndarray  # [rows] or, if all are 1, empty
    gradients: np.ndarray  # as `raw`
    hessians: np.ndarray
    least_hessian: float
    first: int
    last: int


def differentiate(
    kernel: Kernel, members: list[Chunk], chunks: list[slice], steps: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Take any `steps`, each output's leaf values and rows' leaves, then run `kernel`. Return each member's loss."""
    losses, outputs = np.empty((len(chunks), len(members))), [raw for member in members for raw in member.raw]

    def work(number: int) -> None:
        rows, space = chunks[number], np.empty((3, TILE))
        for raw, (values, leaves) in zip(outputs, steps, strict=False):
            _add_steps(raw[rows], values, leaves[rows])
        losses[number] = [kernel(member._replace(first=rows.start, last=rows.stop), space) for member in members]

    for_each(work, range(len(chunks)), thread_count(len(outputs) * len(outputs[0])))
    return losses.sum(0)


@entry
def _add_steps(raw: np.ndarray, steps: np.ndarray, leaves: np.ndarray) -> None:
    for row in range(len(raw)):
        raw[row] += steps[np.uint32(leaves[row])]


@entry
def logistic(chunk: Chunk, space: np.ndarray) -> float:
    """Write the weighted derivatives of two classes' log loss, and return its sum. `space` is [3, TILE]."""
    loss = 0.0
    for first in range(chunk.first, chunk.last, TILE):
        tile = slice(first, min(first + TILE, chunk.last))
        raw, y = chunk.raw[0][tile], chunk.y[tile]
        gradients, hessians = chunk.gradients[0][tile], chunk.hessians[0][tile]
        sums, gaps, least = space[0][: len(raw)], space[1], chunk.least_hessian
        for row in range(len(raw)):
            sums[row] = -abs(raw[row])
        _exponentiate(sums)
        for row in range(len(raw)):
            sign, larger = 2.0 * y[row] - 1.0, 1 / (1 + sums[row])
            margin, less = sign * raw[row], sums[row] * larger
            gradients[row], hessians[row] = -sign * (larger if margin < 0 else less), -smaller(-less * larger, -least)
            sums[row], gaps[row] = 1 + sums[row], -smaller(margin, 0.0)
        loss += _finish(chunk, first, sums, gaps)
    return loss


@entry
def softmax(chunk: Chunk, space: np.ndarray) -> float:
    """As `logistic`, for more classes."""
    loss, least = 0.0, chunk.least_hessian
    for first in range(chunk.first, chunk.last, TILE):
        tile = slice(first, min(first + TILE, chunk.last))
        y = chunk.y[tile]
        sums, gaps, highest = space[0][: len(y)], space[1], space[2]
        for row in range(len(y)):
            sums[row], gaps[row] = 0.0, chunk.raw[np.uint64(y[row]), np.uint64(first + row)]
            highest[row] = gaps[row]
        for output in range(len(chunk.raw)):
            raw = chunk.raw[output][tile]
            for row in range(len(y)):
                highest[row] = -smaller(-highest[row], -raw[row])
        for output in range(len(chunk.raw)):
            raw, odds = chunk.raw[output][tile], chunk.gradients[output][tile]
            for row in range(len(y)):
                odds[row] = raw[row] - highest[row]
            _exponentiate(odds)
            for row in range(len(y)):
                sums[row] += odds[row]
        for row in range(len(y)):
            gaps[row], highest[row] = highest[row] - gaps[row], 1 / sums[row]
        for output in range(len(chunk.raw)):
            gradients, hessians = chunk.gradients[output][tile], chunk.hessians[output][tile]
            for row in range(len(y)):
                share = gradients[row] * highest[row]
                gradients[row], hessians[row] = share - (y[row] == output), -smaller(2 * share * (share - 1), -least)
        loss += _finish(chunk, first, sums, gaps)
    return loss


@entry
def poisson(chunk: Chunk, space: np.ndarray) -> float:
    """As `logistic`, for the Poisson deviance."""
    loss, least = 0.0, chunk.least_hessian
    for first in range(chunk.first, chunk.last, TILE):
        tile = slice(first, min(first + TILE, chunk.last))
        raw, y = chunk.raw[0][tile], chunk.y[tile]
        gradients, hessians = chunk.gradients[0][tile], chunk.hessians[0][tile]
        means, losses = space[0][: len(raw)], space[1][: len(raw)]
        for row in range(len(raw)):
            means[row], losses[row] = raw[row], _log_count(y[row])
        _exponentiate(means)
        for row in range(len(raw)):
            gradients[row], hessians[row] = means[row] - y[row], -smaller(-means[row], -least)
            losses[row] = 2 * (gradients[row] + y[row] * (losses[row] - raw[row]))
        loss += _weigh(chunk, first, losses)
    return loss


@entry
def pinball(level: float, scale: float, chunk: Chunk, space: np.ndarray) -> float:
    """As `logistic`, for `scale` times the pinball loss. It has no curvature, so a row's Hessian is its weight."""
    loss = 0.0
    for first in range(chunk.first, chunk.last, TILE):
        tile = slice(first, min(first + TILE, chunk.last))
        raw, y, losses = chunk.raw[0][tile], chunk.y[tile], space[0][: tile.stop - first]
        gradients, hessians = chunk.gradients[0][tile], chunk.hessians[0][tile]
        for row in range(len(raw)):
            miss = raw[row] - y[row]
            gradients[row] = slope = scale * ((1 - level) * (miss > 0) - level * (miss < 0))
            hessians[row], losses[row] = 1.0, miss * slope
        loss += _weigh(chunk, first, losses)
    return loss


@inline
def _log_count(count: float) -> float:
    """Return the logarithm, or 0 for 0. Most counts are small and whole, and looking those up is much faster."""
    whole = np.uint64(smaller(count, len(_LOGS) - 1.0))
    return _LOGS[whole] if whole == count else math.log(count)


@fused
def _exponentiate(values: np.ndarray) -> None:
    """Replace numbers by their exponentials. Unlike `math.exp`, this vectorizes."""
    for place in range(len(values)):
        value = values[place]
        rounded = value * (1 / math.log(2)) + _ROUNDER
        rest, even, odd = value - (rounded - _ROUNDER) * _LN2_HIGH - (rounded - _ROUNDER) * _LN2_LOW, 0.0, 0.0
        for term in range(0, len(_SERIES), 2):
            odd, even = odd * (rest * rest) + _SERIES[term], even * (rest * rest) + _SERIES[term + 1]
        series = odd * rest + even
        power = series * reinterpret(reinterpret(rounded) + 1023 << 52) if value < 709.0 else np.inf
        values[place] = power if value > -708.0 else 0.0


@inline
def _finish(chunk: Chunk, first: int, sums: np.ndarray, gaps: np.ndarray) -> float:
    """Weigh a tile's derivatives, and return its loss, of which a row has `log(sums) + gaps`."""
    if len(chunk.weights):
        for row in range(len(sums)):
            sums[row] = math.log(sums[row]) + gaps[row]
        return _weigh(chunk, first, sums)
    loss = 0.0
    for at in range(0, len(sums), 64):  # 64 sums of fewer than 2^15 classes cannot overflow
        loss += _loss(sums[at : at + 64], gaps[at:])
    return loss


@reordered
def _weigh(chunk: Chunk, first: int, losses: np.ndarray) -> float:
    """Weigh a tile's derivatives, and return the weighted sum of its `losses`."""
    loss, weights = 0.0, chunk.weights[first : first + len(losses)]
    for row in range(len(losses)):
        loss += losses[row] * (weights[row] if len(weights) else 1.0)
    for output in range(len(chunk.raw)):
        gradients, hessians = chunk.gradients[output][first:], chunk.hessians[output][first:]
        for row in range(len(weights)):
            gradients[row], hessians[row] = gradients[row] * weights[row], hessians[row] * weights[row]
    return loss


@reordered
def _loss(sums: np.ndarray, gaps: np.ndarray) -> float:
    product, gap = 1.0, 0.0
    for row in range(len(sums)):
        product, gap = product * sums[row], gap + gaps[row]
    return math.log(product) + gap
