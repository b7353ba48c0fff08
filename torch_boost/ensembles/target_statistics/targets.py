"""What a target statistic is the mean of, under any loss."""

import torch
from torch import Tensor

from torch_boost.ensembles.line_search import nonzero_medians, quantiles
from torch_boost.ensembles.objective import Objective
from torch_boost.learners.batch import Batch

MAX_DEVIATIONS = 10.0  # from the median, in median deviations: beyond this, a robust loss's targets are clipped


def centred_targets(objective: Objective, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the centred targets times their weights [members, outputs, rows], and those weights.

    They are the negative gradients at the best constant: for squared error and log loss, the target less its mean.
    This moves the objective's raw scores to that constant.
    """
    objective.restart(objective.baseline()[..., None])
    objective.advance()

    # With an offset, rows differ in what is expected of them. A category then has its Newton step: under a log link,
    # its observed over its expected total, less 1.
    weights = objective.weights if batch.offset is None else objective.hessians.clone()
    targets = -objective.gradients

    # A gradient that is a mere sign would not tell apart two categories on one side of the constant.
    is_robust = objective.needs_line_search
    if is_robust is not None and not batch.n_classes and batch.n_targets in (1, objective.n_outputs):
        targets = torch.where(is_robust[..., None], _clipped_targets(batch, objective.weights), targets)
    return targets, weights.expand_as(targets)


def _clipped_targets(batch: Batch, weights: Tensor) -> Tensor:
    """Return the targets less any offset, with outliers pulled in, and then centred and weighted."""
    y = batch.y if batch.y.ndim == 3 else batch.y[:, None]
    if batch.offset is not None:
        y = y - batch.offset.T
    y = y.where(weights > 0, 0.0)

    ranks = batch.ranks
    deviations = y - quantiles(y, weights, [0.5], ranks)[..., None]
    limit = MAX_DEVIATIONS * nonzero_medians(deviations.abs(), weights, ranks)[..., None]
    clipped = deviations.clamp(-limit, limit)
    mean = ranks.sum((clipped * weights).sum(2, keepdim=True)) / ranks.sum(weights.sum(2, keepdim=True))
    return (clipped - mean) * weights
