"""A row's fixed-point weight and class in one 64-bit word, so that a cell costs one gather.

Words are stored [blocks of members, 2, rows, width]: the members of a block share each gather. Weights too large for
their bits are `LARGE` in the word, and stand in full in the block's second half. A member's sum is under 2**62, so
at most 2**18 of its rows go there, and the second half is hardly touched where the table is large.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.launch import INFINITY, Tiling, ceil_div, kernel, launch, unravel

WEIGHT_BITS = tl.constexpr(44)
LARGE = tl.constexpr(2**44 - 1)


class LogScale(NamedTuple):
    """What turns log weights into fixed point."""

    peaks: Tensor  # [members]: the largest log weight
    bounds: Tensor  # [members], int64: on the weights' sum, as in `quantise`


@triton.jit
def gather(words: tl.tensor, half: tl.tensor, wanted: tl.tensor) -> tl.tuple:
    """Return the weights and classes that `words` point at; no weight where not `wanted`."""
    word = tl.load(words, mask=wanted, other=0)
    fixed = word & LARGE
    return tl.load(words + half, mask=fixed == LARGE, other=fixed), (word >> WEIGHT_BITS).to(tl.int32)


@triton.jit
def below_peak(log_weights: tl.tensor, peak: tl.tensor) -> tl.tensor:
    """Subtract a member's largest log weight, unless it has no weight at all."""
    return log_weights - tl.where(peak > -INFINITY, peak, 0.0)


@triton.jit
def _quantise(log_weights: tl.tensor, peak: tl.tensor, bound: tl.tensor) -> tl.tensor:
    """Do the last steps of `quantise_logs`, whose overflow argument holds here too."""
    exponent = (tl.maximum(bound, 1).to(tl.float64).to(tl.int64, bitcast=True) >> 52) - 1022
    scale = ((61 + 30 + 1023 - exponent) << 52).to(tl.float64, bitcast=True)
    scaled = tl.exp(below_peak(log_weights, peak)) * scale
    fixed = scaled.to(tl.int64)
    remainder = scaled - fixed.to(tl.float64)
    fixed += ((remainder > 0.5) | ((remainder == 0.5) & ((fixed & 1) == 1))).to(tl.int64)
    return tl.maximum(fixed, (log_weights > -INFINITY).to(tl.int64))


@kernel
def _pack(
    words: tl.tensor,
    weights: tl.tensor,
    classes: tl.tensor,
    peaks: tl.tensor,
    bounds: tl.tensor,
    class_stride: tl.int64,
    n_members: tl.int64,
    n_rows: tl.int64,
    n_classes: tl.int64,
    LOGS: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    tile, block = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)[:, None]
    lane = tl.arange(0, WIDTH)[None, :]
    member = tl.minimum(block * WIDTH + lane, n_members - 1)  # spare lanes repeat the last member
    inside = tl.broadcast_to(row < n_rows, (ROWS, WIDTH))
    label = tl.load(classes + member * class_stride + row, mask=inside, other=0).to(tl.int64)
    if LOGS:
        log_weights = tl.load(weights + member * n_rows + row, mask=inside, other=-INFINITY)
        fixed = _quantise(log_weights, tl.load(peaks + member), tl.load(bounds + member))
    else:
        fixed = tl.load(weights + member * n_rows + row, mask=inside, other=0)
    fixed = tl.where((label >= 0) & (label < n_classes), fixed, 0)
    target = words + (block * 2 * n_rows + row) * WIDTH + lane
    tl.store(target, (label << WEIGHT_BITS) | tl.where(fixed < LARGE, fixed, LARGE), mask=inside)
    tl.store(target + n_rows * WIDTH, fixed, mask=inside & (fixed >= LARGE))


def as_int32_rows(classes: Tensor) -> Tensor:
    """Return `classes` [members, rows] as int32 with adjacent rows. Members that share them still do."""
    shared = classes[:1] if classes.stride(0) == 0 else classes
    return shared.to(torch.int32).contiguous().expand_as(classes)


def pack(
    weights: Tensor, classes: Tensor, n_classes: int, width: int, tiling: Tiling, scale: LogScale | None = None
) -> Tensor:
    """Return the words of fixed-point `weights` [members, rows]; or of log weights, given their `scale`."""
    n_members, n_rows = weights.shape
    n_blocks = ceil_div(n_members, width)
    words = torch.empty((n_blocks, 2, n_rows, width), dtype=torch.int64, device=weights.device)
    has_logs = scale is not None
    if scale is None:
        scale = LogScale(words, words)  # never read

    rows_at_once = max(1, tiling.block // width)
    launch(
        _pack,
        n_blocks * ceil_div(n_rows, rows_at_once),
        words,
        weights,
        classes,
        scale.peaks,
        scale.bounds,
        class_stride=classes.stride(0),
        n_members=n_members,
        n_rows=n_rows,
        n_classes=n_classes,
        LOGS=has_logs,
        ROWS=rows_at_once,
        WIDTH=width,
        warps=8,
    )
    return words
