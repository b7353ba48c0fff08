"""The split criteria, on integer class weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.kernels.interface import Criterion


def impurity(criterion: Criterion, units: Tensor) -> Tensor:
    """Return the weighted impurity of sides whose class weights lie along the second last axis."""
    weights = units.double()
    if criterion == Criterion.EXPONENTIAL:
        return 2 * weights.prod(-2).sqrt()
    total = units.sum(-2).double()
    if criterion == Criterion.ERROR:
        return total - weights.amax(-2)
    if criterion == Criterion.GINI:
        return total - weights.square().sum(-2) / total.clamp(min=1)
    return -torch.xlogy(weights, weights / total.clamp(min=1).unsqueeze(-2)).sum(-2)


class SplitEvaluator(NamedTuple):
    """How splits are scored."""

    criterion: Criterion
    least_share: float | Tensor  # of the node's weight, on each side

    def scores(self, left: Tensor, total: Tensor) -> Tensor:
        """Score splits from their `left` units [..., classes, splits] and the node's `total` [..., classes, 1].

        A split with an empty or too light side scores infinity.
        """
        weight, whole = left.sum(-2), total.sum(-2)
        allowed = torch.minimum(weight, whole - weight) >= (whole.double() * self.least_share).long().clamp(min=1)
        return (impurity(self.criterion, left) + impurity(self.criterion, total - left)).where(allowed, torch.inf)


def first_true(mask: Tensor) -> Tensor:
    """Return the place of the first true entry along the last axis, or 0 where there is none."""
    return mask.to(torch.uint8).argmax(-1)


def missing_goes_left(left: Tensor, total: Tensor, slack: Tensor) -> Tensor:
    """Say whether left is the heavier side, which takes missing values that training did not see."""
    return (2 * left.sum(-1) - total.sum(-1)).double() >= -slack
