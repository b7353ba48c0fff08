"""What kind of function a user's loss is, found once per fit by differentiating it at a few trial points.

The answers choose the method, and none depends on the target's unit. A wrong one can only slow the descent, since
every round of a torch loss is checked.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.ensembles.losses import Derivatives
from torch_boost.learners.ranks import Ranks

TRIAL_ROWS = 32
TRIAL_RESIDUALS = [10.0**power for power in range(-30, 31, 3)]
MIN_RESIDUAL = 1e-12  # relative to its target, so that it survives rounding

# Given raw scores, targets and blocks: the derivatives, with Hessians for those blocks only, and NaN where undefined.
Trial = Callable[[Tensor, Tensor, list[slice]], Derivatives]


class LossShape(NamedTuple):
    """How a regression loss depends on each output [outputs], while the others stay as they are."""

    is_residual: Tensor  # each row's loss is lowest where the raw score is its target, so there is no link
    is_quadratic: Tensor  # on each side of the target, so Newton's step is right at any distance
    redescends: Tensor  # it is a loss of the residual whose gradient fades with the distance, so it is not convex

    @property
    def refits_leaves(self) -> Tensor:
        """Whether the output is boosted as the built-in absolute, quantile and Huber losses are."""
        return self.is_residual & ~self.is_quadratic


def trial_targets(y: Tensor, ranks: Ranks) -> Tensor:
    """Return some of the first member's targets [1, targets, rows], from the lowest to the highest."""
    by_rank = ranks.stacked(_evenly_spaced(y))
    return _evenly_spaced(torch.cat(list(by_rank), 2))


def _evenly_spaced(y: Tensor) -> Tensor:
    order = y[0, 0].argsort(stable=True)
    indices = torch.linspace(0, len(order) - 1, TRIAL_ROWS, dtype=torch.float64, device=y.device).long()
    return y[:1, :, order[indices]]


def paired_targets(y: Tensor, n_outputs: int) -> Tensor:
    """Return the target that each output may be an estimate of [members, outputs, rows]: each target in turn."""
    n_targets = y.shape[1]
    if n_targets in (1, n_outputs):
        return y.expand(-1, n_outputs, -1)
    return y[:, torch.arange(n_outputs, device=y.device) % n_targets]


def independent_blocks(trial: Trial, y: Tensor, n_outputs: int) -> list[slice]:
    """Return groups of outputs that do not affect each other's gradients: all in one group, or else each alone."""
    if n_outputs == 1 or not _is_coupled(trial, y, n_outputs):
        return [slice(None)]
    return [slice(output, output + 1) for output in range(n_outputs)]


def _is_coupled(trial: Trial, y: Tensor, n_outputs: int) -> bool:
    """Move half of the outputs at a time, and watch the others. Any two differ in some bit of their numbers."""
    ones = y.new_ones((1, n_outputs, y.shape[2]), dtype=torch.float64)  # unlike 0, valid as a scale or a rate too
    gradients = trial(ones, y, []).gradients
    outputs = torch.arange(n_outputs, device=y.device)
    for bit in range((n_outputs - 1).bit_length()):
        has_bit = (outputs >> bit) % 2 == 1
        for stays in (has_bit, ~has_bit):
            moved = trial(ones.where(stays[:, None], paired_targets(y, n_outputs)), y, []).gradients
            if not torch.equal(moved[:, stays], gradients[:, stays]):
                return True
    return False


def find_shape(trial: Trial, y: Tensor, n_outputs: int, blocks: list[slice]) -> LossShape:
    """Return the shape of a loss, given its derivatives at residuals of all sizes on both sides of the targets `y`."""
    targets = paired_targets(y, n_outputs)[0, :, :, None, None]
    signs = y.new_tensor([-1.0, 1.0])[:, None]
    sizes = torch.maximum(y.new_tensor(TRIAL_RESIDUALS), MIN_RESIDUAL * targets.abs())
    points = targets + signs * sizes  # [outputs, rows, sides, sizes]
    repeated_y = y.repeat_interleave(points[0, 0].numel(), 2)

    uphill_slopes = torch.empty_like(points)
    hessians = torch.empty_like(points)
    for block in blocks:
        raw = torch.ones_like(points).flatten(1)[None]
        raw[0, block] = points[block].flatten(1)
        found = trial(raw, repeated_y, [block])
        is_defined = found.losses.isfinite() & found.gradients.isfinite()
        uphill_slopes[block] = found.gradients.where(is_defined, torch.nan).view_as(points)[block] * signs
        hessians[block] = found.hessians.view_as(points)[block]

    def anywhere(holds: Tensor) -> Tensor:
        return holds.flatten(1).any(1)

    is_defined = ~uphill_slopes.isnan()
    rises_on_both_sides = anywhere(uphill_slopes[:, :, 0] > 0) & anywhere(uphill_slopes[:, :, 1] > 0)
    is_residual = rises_on_both_sides & ~anywhere(uphill_slopes < 0)
    keeps_curvature = (hessians > 0) & torch.isclose(hessians, hessians[..., :1], rtol=1e-6, atol=0)
    is_quadratic = anywhere(is_defined) & ~anywhere(is_defined & ~keeps_curvature)
    fades = uphill_slopes < uphill_slopes.nan_to_num().cummax(3).values / 2
    return LossShape(is_residual, is_quadratic, is_residual & anywhere(fades))
