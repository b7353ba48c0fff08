"""Halving the steps that would raise a log loss, as `ensembles.backtracking` does, in a fixed number of launches.

In most rounds no step is large, and every program returns at once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.binned.rows import NO_NODE, add_to
from torch_boost.kernels.cuda.boosting.scores import Scores, log_losses
from torch_boost.kernels.cuda.launch import NO_SPILLS, Scratch, Tiling, kernel, launch, unravel

SAFE_STEP, TOLERANCE = map(tl.constexpr, range(2))  # in `settings`


@triton.jit
def _needs_check(
    steps: tl.tensor, size: tl.tensor, settings: tl.tensor, is_settled: tl.tensor, BLOCK: tl.constexpr
) -> tl.tensor:
    """Say whether a member has a large step, and had one halved in any last pass."""
    largest = tl.full((), 0, tl.float64)
    start = tl.where(is_settled, size, 0)
    while start < size:
        index = start + tl.arange(0, BLOCK)
        largest = tl.maximum(largest, tl.max(tl.abs(tl.load(steps + index, mask=index < size, other=0)), 0))
        start += BLOCK
    return largest > tl.load(settings + SAFE_STEP)


@kernel
def _sum_leaf_losses(
    sums: tl.tensor,
    steps: tl.tensor,
    settings: tl.tensor,
    settled: tl.tensor,
    n_passed: tl.int64,
    n_parts: tl.int64,
    n_nodes: tl.int64,
    leaves: tl.tensor,
    counts: tl.tensor,
    count_tree_stride: tl.int64,
    count_row_stride: tl.int64,
    scores: tl.tuple,
    y_stride: tl.int64,
    weight_member_stride: tl.int64,
    weight_row_stride: tl.int64,
    n_outputs: tl.int64,
    n_rows: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Sum each leaf's loss before and after the steps [members, parts, outputs, nodes, 2]. A program has one part."""
    part, member = unravel(tl.program_id(0), n_parts)
    size = n_outputs * n_nodes
    first_tree = member * n_outputs
    is_settled = tl.load(settled + member, mask=n_passed > 0, other=0) != 0
    if _needs_check(steps + member * size, size, settings, is_settled, BLOCK):
        sums += (member * n_parts + part) * size * 2
        start = tl.full((), 0, tl.int64)
        while start < 2 * size:
            index = start + tl.arange(0, BLOCK)
            tl.store(sums + index, tl.full((BLOCK,), 0, tl.float64), mask=index < 2 * size)
            start += BLOCK
        tl.debug_barrier()

        counts += first_tree * count_tree_stride
        weights = scores.weights + member * weight_member_stride
        without_steps = (scores.raw, steps, leaves, n_nodes * 0)
        with_steps = (scores.raw, steps, leaves, n_nodes)
        start = part * BLOCK
        while start < n_rows:
            row = start + tl.arange(0, BLOCK)
            count = tl.load(counts + row * count_row_stride, mask=row < n_rows, other=0)
            weight = tl.load(weights + row * weight_row_stride, mask=count > 0, other=0)
            label = tl.load(scores.y + member * y_stride + row, mask=count > 0, other=0).to(tl.int64)
            before = weight * log_losses(without_steps, first_tree, n_outputs, row, n_rows, label)[0]
            after = weight * log_losses(with_steps, first_tree, n_outputs, row, n_rows, label)[0]

            output = tl.full((), 0, tl.int64)
            while output < n_outputs:
                leaf = tl.load(leaves + (first_tree + output) * n_rows + row, mask=count > 0, other=0)
                waiting = tl.where(count > 0, leaf.to(tl.int64), NO_NODE)
                chosen = tl.min(waiting, 0)
                while chosen < NO_NODE:
                    add_to(sums + (output * n_nodes + chosen) * 2, tl.where(waiting == chosen, before, 0))
                    add_to(sums + (output * n_nodes + chosen) * 2 + 1, tl.where(waiting == chosen, after, 0))
                    waiting = tl.where(waiting == chosen, NO_NODE, waiting)
                    chosen = tl.min(waiting, 0)
                output += 1
            start += n_parts * BLOCK


@triton.jit
def _join_parts(
    sums: tl.tensor, node: tl.tensor, n_nodes: tl.tensor, n_parts: tl.tensor, stride: tl.tensor
) -> tl.tuple:
    before = tl.full(node.shape, 0, tl.float64)
    after = tl.full(node.shape, 0, tl.float64)
    part = tl.full((), 0, tl.int64)
    while part < n_parts:
        before += tl.load(sums + part * stride + 2 * node, mask=node < n_nodes, other=0)
        after += tl.load(sums + part * stride + 2 * node + 1, mask=node < n_nodes, other=0)
        part += 1
    return before, after


@kernel
def _halve(
    sums: tl.tensor,
    steps: tl.tensor,
    settings: tl.tensor,
    settled: tl.tensor,
    n_passed: tl.int64,
    n_parts: tl.int64,
    n_nodes: tl.int64,
    n_outputs: tl.int64,
    is_last: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """A program has one member."""
    member = tl.program_id(0).to(tl.int64)
    size = n_outputs * n_nodes
    steps += member * size
    sums += member * n_parts * size * 2
    is_settled = tl.load(settled + member, mask=n_passed > 0, other=0) != 0
    output = tl.where(_needs_check(steps, size, settings, is_settled, BLOCK), 0, n_outputs)
    safe_step = tl.load(settings + SAFE_STEP)
    tolerance = tl.load(settings + TOLERANCE)
    n_halved = tl.full((), 0, tl.int64)
    while output < n_outputs:
        tree_sums = sums + output * n_nodes * 2
        tree_before = tl.full((), 0, tl.float64)
        tree_after = tl.full((), 0, tl.float64)
        start = tl.full((), 0, tl.int64)
        while start < n_nodes:
            before, after = _join_parts(tree_sums, start + tl.arange(0, BLOCK), n_nodes, n_parts, 2 * size)
            tree_before += tl.sum(before, 0)
            tree_after += tl.sum(after, 0)
            start += BLOCK
        unchecked = tl.where(tree_after > tree_before + tolerance * tree_before, -1, safe_step)  # steps up to this

        start = tl.full((), 0, tl.int64)
        while start < n_nodes:
            node = start + tl.arange(0, BLOCK)
            leaf_before, leaf_after = _join_parts(tree_sums, node, n_nodes, n_parts, 2 * size)
            step = tl.load(steps + output * n_nodes + node, mask=node < n_nodes, other=0)
            overshoots = (leaf_after > leaf_before + tolerance * leaf_before) & (tl.abs(step) > unchecked)
            halved = tl.where(is_last != 0, tl.minimum(tl.maximum(step / 2, -safe_step), safe_step), step / 2)
            tl.debug_barrier()
            tl.store(steps + output * n_nodes + node, halved, mask=overshoots)
            n_halved += tl.sum(overshoots.to(tl.int64), 0)
            start += BLOCK
        output += 1
    tl.debug_barrier()
    tl.store(settled + member, (n_halved == 0).to(tl.int64))


class Halving:
    """Some members' rows, bound to the kernels once."""

    def __init__(self, scores: Scores, safe_step: float, tolerance: float, tiling: Tiling) -> None:
        self._n_members, self._n_outputs, self._n_rows = scores.raw.shape
        self._arguments = scores.arguments()
        self._tiling = tiling
        self._settings = scores.raw.new_tensor([safe_step, tolerance])
        self._settled = scores.raw.new_zeros(self._n_members, dtype=torch.int64)
        self._sums = Scratch(torch.float64, scores.raw.device)

    def __call__(self, steps: Tensor, leaves: Tensor, counts: Tensor, n_passes: int) -> None:
        """Change `steps` [trees, nodes] in place, given each row's leaf and count [trees, rows]."""
        block = self._tiling.block
        n_parts = self._tiling.count_parts(self._n_rows, steps.numel())
        sums = self._sums(n_parts * steps.numel() * 2)
        rows = (leaves, counts, *counts.stride(), *self._arguments)
        for n_passed in range(n_passes):
            shared = (sums, steps, self._settings, self._settled, n_passed, n_parts, steps.shape[1])
            launch(_sum_leaf_losses, self._n_members * n_parts, *shared, *rows, warps=8, **NO_SPILLS, BLOCK=block)
            is_last = int(n_passed + 1 == n_passes)
            launch(_halve, self._n_members, *shared, self._n_outputs, is_last, BLOCK=block // 4)
