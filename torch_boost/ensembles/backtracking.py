"""Halving the leaves' steps that would raise the loss. A Newton step can run away where the curvature is small.

Where the raw score is a logit or a logarithm, a leaf adds at most 30, and a step beyond 1 is checked. At a learning
rate above 1, every step of any loss is.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from torch_boost.ensembles.constraints import made_monotone
from torch_boost.ensembles.objective import Leaves, Objective, clearly_above
from torch_boost.kernels.interface import Array
from torch_boost.kernels.trees import TreeArrays

MAX_HALVINGS = 60  # of single leaves, and then of whole trees

Reorder = Callable[[Tensor], Tensor]  # puts changed steps back in the order that monotone constraints require


def backtrack(
    objective: Objective,
    steps: Tensor,
    trees: list[TreeArrays],
    leaves: Leaves,
    monotone: tuple[int, ...],
    learning_rate: float,
) -> Tensor:
    """Return `steps` [trees, nodes], with those halved that would raise the loss."""
    reorder = partial(made_monotone, trees=trees, signs=monotone) if monotone else None
    if learning_rate > 1:  # a step of any size can then overshoot
        return halve_any_steps(objective, steps, leaves, 0.0, reorder)
    if objective.loss.is_custom:
        return halve_any_steps(objective, steps, leaves, objective.safe_step, reorder)
    if objective.loss.safe_step < torch.inf:
        return halve_large_steps(objective, steps, leaves, reorder)
    return steps


def halve_large_steps(objective: Objective, steps: Tensor, leaves: Leaves, reorder: Reorder | None) -> Tensor:
    """For a loss that no small step can raise by much. Only a member that has a large step is looked at.

    Steps are clipped to the loss's `max_step`, so a few halvings make any of them small. The last also clips to that.
    """
    safe_step = objective.loss.safe_step
    n_passes = math.ceil(math.log2(objective.loss.max_step / safe_step))
    if reorder is None and objective.halve_in_place(steps, leaves, n_passes):
        return steps

    current_losses = None
    for n_passed in range(n_passes):
        values: Array = steps.numpy() if steps.is_cpu else steps  # NumPy answers ten times sooner
        if not (abs(values) > safe_step).any():
            break
        if current_losses is None:
            current_losses = objective.leaf_losses(torch.zeros_like(steps), leaves)
        is_large = steps.abs() > safe_step
        has_large = is_large.view(-1, objective.n_outputs * steps.shape[1]).any(1)
        leaf_rises, tree_rises = _rises(objective.leaf_losses(steps, leaves), current_losses)
        overshoots = leaf_rises & (is_large | tree_rises) & has_large.repeat_interleave(objective.n_outputs)[:, None]
        if not overshoots.any():
            break

        halved = (steps / 2).clamp(-safe_step, safe_step) if n_passed + 1 == n_passes else steps / 2
        steps = torch.where(overshoots, halved, steps)
        steps = steps if reorder is None else reorder(steps)
    return steps


def halve_any_steps(
    objective: Objective, steps: Tensor, leaves: Leaves, safe_step: Tensor | float, reorder: Reorder | None
) -> Tensor:
    """Halve each step for as long as its rows' loss would rise, if it is large or its whole tree's loss would."""
    current_losses = objective.leaf_losses(torch.zeros_like(steps), leaves)
    for n_halvings in range(2 * MAX_HALVINGS):
        leaf_rises, tree_rises = _rises(objective.leaf_losses(steps, leaves), current_losses)
        overshoots = leaf_rises & ((steps.abs() > safe_step) | tree_rises)
        if n_halvings >= MAX_HALVINGS:  # a leaf's loss may rise through the steps of other outputs
            overshoots = tree_rises
        if not overshoots.any():
            return steps

        steps = torch.where(overshoots, steps / 2, steps)
        steps = steps if reorder is None else reorder(steps)
    return steps.masked_fill(overshoots, 0.0)


def _rises(losses: Tensor, current: Tensor) -> tuple[Tensor, Tensor]:
    """Say which leaves' losses rise [trees, nodes], and which trees' [trees, 1]."""
    return clearly_above(losses, current), clearly_above(losses.sum(1, keepdim=True), current.sum(1, keepdim=True))
