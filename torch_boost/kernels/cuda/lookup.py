"""Adding up one step function per feature, for every row, in the order in which the CPU does."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.launch import ceil_div, kernel, launch, unravel

ROWS = 128  # per program: few enough that they stay in the L1 cache from one feature to the next
OUTPUTS = 8  # per program, where there is more than one


@triton.jit
def count_below(edges: tl.tensor, n_edges: tl.tensor, values: tl.tensor) -> tl.tensor:
    """Return how many of the ascending `edges` lie below each value. The last is never counted."""
    count = tl.full(values.shape, 0, tl.int64)
    width = n_edges.to(tl.int64)
    while width > 1:
        half = width >> 1
        count += tl.where(tl.load(edges + count + half - 1) < values, half, 0)
        width -= half
    return count


@kernel
def _sum_steps(
    out: tl.tensor,
    X: tl.tensor,
    features: tl.tensor,
    first: tl.tensor,
    edges: tl.tensor,
    heights: tl.tensor,
    n_rows: tl.int64,
    n_outputs: tl.int64,
    row_stride: tl.int64,
    feature_stride: tl.int64,
    n_functions: tl.int64,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    chunk, tile = unravel(tl.program_id(0), (n_outputs + OUTPUTS - 1) // OUTPUTS)
    row = tile * ROWS + tl.arange(0, ROWS)
    output = chunk * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    inside = (row < n_rows)[:, None] & (output < n_outputs)
    sums = tl.full((ROWS, OUTPUTS), 0, tl.float64)
    function = tl.full((), 0, tl.int64)
    while function < n_functions:
        start = tl.load(first + function)
        missing = tl.load(first + function + 1) - 1
        cell = X + row * row_stride + tl.load(features + function) * feature_stride
        value = tl.load(cell, mask=row < n_rows, other=0.0).to(tl.float64)
        step = tl.where(value == value, start + count_below(edges + start, missing - start, value), missing)
        sums += tl.load(heights + step[:, None] * n_outputs + output, mask=inside, other=0.0)
        function += 1
    tl.store(out + row[:, None] * n_outputs + output, sums, mask=inside)


def sum_steps(steps: Sequence[Tensor], X: Tensor) -> Tensor:
    """Return the sum [rows, outputs] on `X` [rows, features] of `Steps` whose arrays are tensors on its device."""
    features, first, edges, heights = steps
    n_outputs = heights.shape[1]
    out = torch.empty((len(X), n_outputs), dtype=torch.float64, device=X.device)
    if not len(features):
        return out.zero_()

    outputs_at_once = 1 if n_outputs == 1 else OUTPUTS
    launch(
        _sum_steps,
        ceil_div(len(X), ROWS) * ceil_div(n_outputs, outputs_at_once),
        out,
        X,
        features,
        first,
        edges,
        heights,
        n_rows=len(X),
        n_outputs=n_outputs,
        row_stride=X.stride(0),
        feature_stride=X.stride(1),
        n_functions=len(features),
        ROWS=ROWS,
        OUTPUTS=outputs_at_once,
    )
    return out
