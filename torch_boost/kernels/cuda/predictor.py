"""Sending rows down trees, and adding up their leaves' values in the order in which the CPU does."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cpu.prediction import predictor as packed
from torch_boost.kernels.cuda.launch import ceil_div, kernel, launch, unravel

ROWS = 32  # per program: one warp, which waits only for its own deepest row
OUTPUTS = 4  # per program

MISSING_RIGHT = tl.constexpr(packed.MISSING_RIGHT)
BY_SET = tl.constexpr(packed.BY_SET)
FLAG_BITS = tl.constexpr(packed.FLAG_BITS)
SET_SIZE_BITS = tl.constexpr(packed.SET_SIZE_BITS)


@triton.jit
def _in_set(sets: tl.tensor, span: tl.tensor, category: tl.tensor) -> tl.tensor:
    """Say whether each category is in the set that its `span` names. NaN is in none."""
    position = span >> SET_SIZE_BITS
    size = span - (span >> SET_SIZE_BITS << SET_SIZE_BITS)
    while tl.max(size, 0) > 1:
        half = size >> 1
        middle = tl.load(sets + position + half, mask=size > 1, other=0).to(tl.float64)
        position += tl.where(middle <= category, half, 0)
        size -= half
    return (size > 0) & (tl.load(sets + position, mask=size > 0, other=0).to(tl.float64) == category)


@kernel
def _sum_leaves(
    out: tl.tensor,
    X: tl.tensor,
    table: tl.tensor,
    leaf: tl.tensor,
    sets: tl.tensor,
    roots: tl.tensor,
    leaf_values: tl.tensor,
    n_rows: tl.int64,
    row_stride: tl.int64,
    feature_stride: tl.int64,
    n_rounds: tl.int64,
    n_members: tl.int64,
    n_outputs: tl.int64,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    chunk, rest = unravel(tl.program_id(0), (n_outputs + OUTPUTS - 1) // OUTPUTS)
    member, tile = unravel(rest, n_members)
    row = tile * ROWS + tl.arange(0, ROWS)
    output = chunk * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    inside = (row < n_rows)[:, None] & (output < n_outputs)
    X += tl.minimum(row, n_rows - 1) * row_stride
    sums = tl.full((ROWS, OUTPUTS), 0, tl.float64)
    round = tl.full((), 0, tl.int64)
    while round < n_rounds:
        node = tl.full((ROWS,), 0, tl.int64) + tl.load(roots + round * n_members + member)
        link = tl.load(table + 2 * node)
        while tl.max((link >> 32) - node, 0) > 0:  # a leaf sends every row to itself
            test = tl.load(table + 2 * node + 1)
            by_set = (link & BY_SET) != 0
            value = tl.load(X + ((link & 0xFFFFFFFF) >> FLAG_BITS) * feature_stride).to(tl.float64)
            as_missing = ((link & MISSING_RIGHT) != 0) ^ _in_set(sets, tl.where(by_set, test, 0), value)
            right = tl.where(by_set | (value != value), as_missing, value > test.to(tl.float64, bitcast=True))
            node = (link >> 32) + right.to(tl.int64)
            link = tl.load(table + 2 * node)
        own_leaf = tl.load(leaf + node).to(tl.int64)
        sums += tl.load(leaf_values + own_leaf[:, None] * n_outputs + output, mask=inside, other=0)
        round += 1
    tl.store(out + (row[:, None] * n_members + member) * n_outputs + output, sums, mask=inside)


def sum_leaves(trees: Sequence[Tensor], roots: Tensor, X: Tensor, leaf_values: Tensor) -> Tensor:
    """Do as the CPU's `sum_leaves`, for `PackedTrees` whose arrays are tensors on the device of `X`."""
    table, leaf, sets = trees
    if not len(sets):
        sets = leaf  # never read, but an empty tensor has no address
    n_rounds, n_members = roots.shape
    n_outputs = leaf_values.shape[1]
    out = torch.empty((len(X), n_members * n_outputs), dtype=torch.float64, device=X.device)
    launch(
        _sum_leaves,
        ceil_div(len(X), ROWS) * n_members * ceil_div(n_outputs, OUTPUTS),
        out,
        X,
        table,
        leaf,
        sets,
        roots.contiguous(),
        leaf_values.double().contiguous(),
        n_rows=len(X),
        row_stride=X.stride(0),
        feature_stride=X.stride(1),
        n_rounds=n_rounds,
        n_members=n_members,
        n_outputs=n_outputs,
        ROWS=ROWS,
        OUTPUTS=OUTPUTS,
        warps=1,
    )
    return out
