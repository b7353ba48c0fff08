"""The split criteria on fixed-point class sums, and the best set of categories under them.

Categories are ordered by their fraction of one class, and every prefix is scored. For two classes the best of all
sets is such a prefix. For more, each class gives one order, which is a heuristic. Missing is one more category.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.kernels.interface import FRACTION_STEPS, Criterion


def impurity(criterion: Criterion, sums: Tensor) -> Tensor:
    """Return the weighted impurity of sides whose class weights lie along the second last axis."""
    weights = sums.double()
    if criterion == Criterion.EXPONENTIAL:
        return 2 * weights.prod(-2).sqrt()
    total = sums.sum(-2).double()
    if criterion == Criterion.ERROR:
        return total - weights.amax(-2)
    if criterion == Criterion.GINI:
        return total - weights.square().sum(-2) / total.clamp(min=1)
    return -torch.xlogy(weights, weights / total.clamp(min=1).unsqueeze(-2)).sum(-2)


class SplitEvaluator(NamedTuple):
    """How splits are scored."""

    criterion: Criterion
    min_fraction: float  # of the node's weight, on each side

    def scores(self, left: Tensor, total: Tensor) -> Tensor:
        """Score splits from their `left` sums [..., classes, splits] and the node's `total` [..., classes, 1].

        A split with an empty or too light side scores infinity.
        """
        left_weight = left.sum(-2)
        node_weight = total.sum(-2)
        min_weight = (node_weight.double() * self.min_fraction).long().clamp(min=1)
        allowed = torch.minimum(left_weight, node_weight - left_weight) >= min_weight
        scores = impurity(self.criterion, left) + impurity(self.criterion, total - left)
        return scores.where(allowed, torch.inf)


def ordering_lanes(n_classes: int) -> range:
    """Return the lanes whose means each give an order of the categories: the classes', or else the gradient's.

    Two classes need only one order.
    """
    return range(1, 2) if n_classes == 2 else range(n_classes or 1)


def first_true(mask: Tensor) -> Tensor:
    """Return the index of the first true entry along the last axis, or 0 where there is none."""
    return mask.to(torch.uint8).argmax(-1)


def running_sums(amounts: Tensor) -> Tensor:
    """Turn contiguous integers, which begin with 0 along the last axis, into their running sums along it.

    A GPU gives each of several rows to one multiprocessor, but shares a flat sum among all. That may wrap around.
    """
    running = amounts.view(-1).cumsum_(0).view_as(amounts)
    return running.sub_(running[..., :1].clone())


def missing_goes_left(left: Tensor, total: Tensor, slack: Tensor) -> Tensor:
    """Say whether left is the heavier side, which takes missing values that training did not see."""
    return (2 * left.sum(-1) - total.sum(-1)).double() >= -slack


def _orders(evaluator: SplitEvaluator, sums: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each order of the categories [..., categories], and the scores of its prefixes."""
    n_classes = sums.shape[-2]
    weight = sums.sum(-2)
    total = sums.sum(-1, keepdim=True)
    for by_class in ordering_lanes(n_classes):
        fraction = sums[..., by_class, :].double() / weight.double()
        if n_classes > 2:  # equal fractions must stay equal under rounding error, since their order matters here
            fraction = (fraction * FRACTION_STEPS).round()
        order = fraction.masked_fill(weight == 0, torch.inf).argsort(dim=-1, stable=True)
        left = sums.gather(-1, order.unsqueeze(-2).expand_as(sums)).cumsum(-1)
        yield order, evaluator.scores(left, total)


def best_set_score(evaluator: SplitEvaluator, sums: Tensor) -> Tensor:
    """Return the lowest score [...], given `sums` [..., classes, categories and then missing]."""
    return torch.stack([scores.amin(-1) for _, scores in _orders(evaluator, sums)]).amin(0)


def first_set(evaluator: SplitEvaluator, sums: Tensor, cutoff: Tensor, slack: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first set [..., categories and then missing] that scores `cutoff` or less, and its sums.

    Categories without weight go where missing values go.
    """
    weightless = sums.sum(-2) == 0
    chosen = torch.zeros_like(weightless)
    ranks = torch.arange(sums.shape[-1], device=sums.device)
    for order, scores in _orders(evaluator, sums):
        reaches_cutoff = scores <= cutoff.unsqueeze(-1)
        prefix = torch.zeros_like(chosen).scatter(-1, order, ranks <= first_true(reaches_cutoff).unsqueeze(-1))
        is_first_order = reaches_cutoff.any(-1, keepdim=True) & ~chosen.any(-1, keepdim=True)
        chosen |= prefix & is_first_order

    left = sums.where(chosen.unsqueeze(-2), 0).sum(-1)
    missing_left = torch.where(weightless[..., -1], missing_goes_left(left, sums.sum(-1), slack), chosen[..., -1])
    return torch.where(weightless, missing_left.unsqueeze(-1), chosen), left
