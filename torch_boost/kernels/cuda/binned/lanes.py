"""What all the binned kernels share: the four lanes as a tuple, the settings, and rounding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels import trees
from torch_boost.kernels.interface import tolerance
from torch_boost.kernels.levels.binned import BinnedProblem

GRADIENT_LANE = tl.constexpr(trees.GRADIENT)
SIZE_LANE = tl.constexpr(trees.SIZE)
WEIGHT_LANE = tl.constexpr(trees.WEIGHT)
COUNT_LANE = tl.constexpr(trees.COUNT)
N_LANES = tl.constexpr(trees.N_LANES)

L1, L2, MIN_GAIN, MIN_WEIGHT, MIN_WEIGHT_FRACTION, SMOOTHING, TOLERANCE, TINY, MIN_SIZE = map(tl.constexpr, range(9))


def float_settings(problem: BinnedProblem) -> Tensor:
    """Return the floats that the constants above index."""
    params = problem.params
    settings = [
        params.l1,
        params.l2,
        params.min_gain,
        params.min_weight,
        params.min_weight_fraction,
        params.category_smoothing,
        tolerance(problem.n_rows),
        trees.TINY,
        trees.MIN_SIZE,
    ]
    return torch.tensor(settings, dtype=torch.float64, device=problem.table.codes.device)


@triton.jit
def load_lanes(cells: tl.tensor) -> tl.tuple:
    return tl.load(cells), tl.load(cells + 1), tl.load(cells + 2), tl.load(cells + 3)


@triton.jit
def store_lanes(cell: tl.tensor, lanes: tl.tuple) -> None:
    for lane in tl.static_range(N_LANES):
        tl.store(cell + lane, lanes[lane])


@triton.jit
def no_lanes(like: tl.tensor) -> tl.tuple:
    zeros = tl.full(like.shape, 0, tl.int64)
    return zeros, zeros, zeros, zeros


@triton.jit
def plus(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@triton.jit
def minus(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]


@triton.jit
def only(is_kept: tl.tensor, lanes: tl.tuple) -> tl.tuple:
    """Return the lanes, with zeros where they are not kept."""
    return (
        tl.where(is_kept, lanes[0], 0),
        tl.where(is_kept, lanes[1], 0),
        tl.where(is_kept, lanes[2], 0),
        tl.where(is_kept, lanes[3], 0),
    )


@triton.jit
def summed(lanes: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    return tl.sum(lanes[0], AXIS), tl.sum(lanes[1], AXIS), tl.sum(lanes[2], AXIS), tl.sum(lanes[3], AXIS)


@triton.jit
def rounded(value: tl.tensor) -> tl.tensor:
    """Return the nearest whole float64; of two, the even one. From 2**52 on, every float is whole."""
    size = tl.abs(value)
    whole = tl.where(size < 2.0**52, (size + 2.0**52) - 2.0**52, size)
    return tl.where(value < 0, -whole, whole)
