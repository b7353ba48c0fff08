"""The one pass that a round makes over the rows: add the trees' steps to the raw scores, and write the derivatives."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.launch import INFINITY, Argument, ceil_div, kernel, launch, unravel

ROWS = 512  # per program


class Scores(NamedTuple):
    """The rows of all members. The first three are contiguous [members, outputs, rows]."""

    raw: Tensor
    gradients: Tensor
    hessians: Tensor
    y: Tensor  # [members, 1, rows] of int16 classes, or targets in the shape of `raw`. Rows lie side by side
    weights: Tensor  # [members, 1, rows]

    def arguments(self) -> tuple[Argument, ...]:
        """Return what both the kernels here and those in `halving.py` take."""
        strides = (self.y.stride(0), self.weights.stride(0), self.weights.stride(2))
        return self, *strides, *self.raw.shape[1:]


@triton.jit
def stepped(trees: tl.tuple, tree: tl.tensor, row: tl.tensor, n_rows: tl.tensor) -> tl.tensor:
    """Return some rows' raw scores after a tree's steps. With no nodes, there are none."""
    raw, steps, leaves, n_nodes = trees
    has_step = row < tl.where(n_nodes > 0, n_rows, 0)
    leaf = tl.load(leaves + tree * n_rows + row, mask=has_step, other=0)
    step = tl.load(steps + tree * n_nodes + leaf, mask=has_step, other=0)
    return tl.load(raw + tree * n_rows + row, mask=row < n_rows, other=0) + step


@triton.jit
def log_losses(
    trees: tl.tuple, first_tree: tl.tensor, n_outputs: tl.tensor, row: tl.tensor, n_rows: tl.tensor, label: tl.tensor
) -> tl.tuple:
    """Return the rows' losses after their steps, their highest logits, and the sums of their odds against those.

    One raw score stands for two logits, of which the first is 0.
    """
    zeros = tl.full(row.shape, 0, tl.float64)
    highest = tl.where(n_outputs == 1, zeros, -INFINITY)
    of_label = zeros
    output = tl.full((), 0, tl.int64)
    while output < n_outputs:
        logit = stepped(trees, first_tree + output, row, n_rows)
        highest = tl.maximum(highest, logit)
        of_label = tl.where(label == tl.where(n_outputs == 1, 1, output), logit, of_label)
        output += 1

    sums = tl.where(n_outputs == 1, tl.exp(-tl.abs(highest)), 0)
    output = tl.full((), 0, tl.int64)
    while output < n_outputs:
        sums += tl.exp(stepped(trees, first_tree + output, row, n_rows) - highest)
        output += 1
    return tl.log(sums) + (highest - of_label), highest, sums


@kernel
def _advance(
    losses: tl.tensor,
    settings: tl.tensor,
    steps: tl.tensor,
    leaves: tl.tensor,
    n_nodes: tl.int64,
    scores: tl.tuple,
    y_stride: tl.int64,
    weight_member_stride: tl.int64,
    weight_row_stride: tl.int64,
    n_outputs: tl.int64,
    n_rows: tl.int64,
    HAS_CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    raw, gradients, hessians, y, weights = scores
    tile, member = unravel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)
    inside = row < n_rows
    trees = (raw, steps, leaves, n_nodes)
    weight = tl.load(weights + member * weight_member_stride + row * weight_row_stride, mask=inside, other=0)
    y += member * y_stride + row
    if HAS_CLASSES:
        label = tl.load(y, mask=inside, other=0).to(tl.int64)
        loss, highest, sums = log_losses(trees, member * n_outputs, n_outputs, row, n_rows, label)
    else:
        loss = tl.full((ROWS,), 0, tl.float64)

    output = tl.full((), 0, tl.int64)
    while output < n_outputs:
        tree = member * n_outputs + output
        score = stepped(trees, tree, row, n_rows)
        if HAS_CLASSES:
            probability = tl.exp(score - highest) / sums
            if n_outputs == 1:
                of_first = tl.exp(-highest) / sums  # since 1 - probability would lose a small one
                gradient = tl.where(label == 1, -of_first, probability)
                hessian = probability * of_first
            else:
                gradient = probability - (label == output).to(tl.float64)
                hessian = 2 * probability * (1 - probability)
        else:
            gradient = score - tl.load(y + output * n_rows, mask=inside, other=0)
            hessian = tl.full((ROWS,), 1, tl.float64)
            loss += gradient * gradient / n_outputs.to(tl.float64)
        tl.debug_barrier()  # the compiler may have several threads load one row's score
        tl.store(raw + tree * n_rows + row, score, mask=inside)
        tl.store(gradients + tree * n_rows + row, gradient * weight, mask=inside)
        tl.store(hessians + tree * n_rows + row, tl.maximum(hessian, tl.load(settings)) * weight, mask=inside)
        output += 1
    tl.store(losses + tl.program_id(0), tl.sum(loss * weight, 0) / tl.load(settings + 1 + member))


class RoundPass:
    """Log loss for classes, and otherwise squared error."""

    def __init__(self, scores: Scores, min_hessian: float, n_counted: Tensor) -> None:
        """A member's mean loss is over its `n_counted` rows [members]."""
        n_members, _, n_rows = scores.raw.shape
        self._has_classes = not scores.y.is_floating_point()
        self._arguments = scores.arguments()
        self._losses = scores.raw.new_empty((n_members, ceil_div(n_rows, ROWS)))
        self._settings = scores.raw.new_full((1 + n_members,), min_hessian)
        self._settings[1:] = n_counted

    def advance(self, steps: Tensor, leaves: Tensor) -> Tensor:
        """Add the `steps` [trees, nodes] of the `leaves` [trees, rows], differentiate, and return the mean losses."""
        tables = (self._settings, steps, leaves, steps.shape[1], *self._arguments)
        launch(_advance, self._losses.numel(), self._losses, *tables, warps=8, HAS_CLASSES=self._has_classes, ROWS=ROWS)
        return self._losses.sum(1)
