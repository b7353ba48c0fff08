"""The step of minimum loss for many leaves at once: a quantile where that is the answer, and otherwise a search."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.ensembles import rank_quantiles
from torch_boost.kernels.cpu.boosting import quantiles as by_selection
from torch_boost.kernels.reference import quantiles as by_sorting
from torch_boost.kernels.reference.tree.statistics import repeatable_sums
from torch_boost.learners.ranks import ONE_RANK, Ranks

MAX_ITERATIONS = 200
NEWTON_REACH = 64.0  # in multiples of a search's scale. Where the curvature nearly vanishes, Newton would go to 1e200
GRADIENT_TOLERANCE = 1e-12  # relative to the gradients' absolute values: a sum below this is rounding error
TIE = 1e-10  # relative to a leaf's weight

Slopes = Sequence[Tensor] | Tensor  # the sums of the gradients, of the Hessians, and of the gradients' absolute values


def leaf_quantiles(
    values: Tensor, weights: Tensor, leaves: Tensor, n_nodes: int, level: float, ranks: Ranks = ONE_RANK
) -> Tensor:
    """Return the weighted quantile of each node's `values` [nodes], given the node that each row ends in."""
    if ranks.are_several:
        return rank_quantiles.leaf_quantiles(values, weights, leaves, n_nodes, level, TIE, ranks)
    if values.device.type != "cpu":
        return by_sorting.leaf_quantiles(values, weights, leaves, n_nodes, level, TIE)
    by_node = by_selection.leaf_quantiles(
        values.contiguous().numpy(),
        weights.numpy(),  # a single weight for all rows is not copied
        leaves.int().contiguous().numpy(),
        n_nodes,
        float(level),
        TIE,
    )
    return torch.from_numpy(by_node)


class LeafResiduals(NamedTuple):
    """One tree's rows. Each method gives a number for each node [nodes]."""

    values: Tensor  # [rows]
    weights: Tensor  # [rows]
    leaves: Tensor  # [rows]: the node that each ends in
    n_nodes: int
    ranks: Ranks

    def quantiles(self, level: float) -> Tensor:
        return leaf_quantiles(self.values, self.weights, self.leaves, self.n_nodes, level, self.ranks)

    def typical_distances(self, points: Tensor) -> Tensor:
        """Return the median distance of the residuals from their node's point, among those that differ; else 1."""
        distances = (self.values - points[self.leaves]).abs_()
        medians = leaf_quantiles(distances, self.weights * (distances > 0), self.leaves, self.n_nodes, 0.5, self.ranks)
        return medians.where(medians > 0, 1.0)

    def snapped(self, points: Tensor, tolerances: Tensor) -> Tensor:
        """Return the residual that is nearest to each node's point if it is within the tolerance, or else the point."""
        leaves = self.leaves.long()
        distances = (self.values - points[leaves]).abs_().masked_fill_(self.weights == 0, torch.inf)
        is_nearest = distances == self.ranks.min(tolerances.scatter_reduce(0, leaves, distances, "amin"))[leaves]
        nearest = torch.full_like(points, torch.inf)
        nearest = self.ranks.min(nearest.scatter_reduce_(0, leaves[is_nearest], self.values[is_nearest], "amin"))
        return nearest.where(nearest < torch.inf, points)


def leaf_sums(terms: Tensor, leaves: Tensor, n_nodes: int) -> Tensor:
    """Return the sum of each node's `terms` [trees, nodes], given the node that each row ends in [trees, rows]."""
    n_trees = len(terms)
    if terms.device.type == "cpu":
        return terms.new_zeros((n_trees, n_nodes)).scatter_add_(1, leaves, terms)
    nodes = leaves + n_nodes * torch.arange(n_trees, device=terms.device)[:, None]  # numbered through all the trees
    return repeatable_sums(terms.flatten(), nodes.flatten(), n_trees * n_nodes).view(-1, n_nodes)


def quantiles(values: Tensor, weights: Tensor, levels: Sequence[float], ranks: Ranks) -> Tensor:
    """Return the quantiles [members, outputs] of `values` [members, outputs, rows], at one level or each output's."""
    n_members, n_outputs, n_rows = values.shape
    all_in_root = values.new_zeros(n_rows, dtype=torch.int32)
    results = []
    for member_values, member_weights in zip(values, weights.expand_as(values), strict=True):
        for output, output_values in enumerate(member_values):
            level = levels[output % len(levels)]
            results.append(leaf_quantiles(output_values, member_weights[output], all_in_root, 1, level, ranks))
    return torch.cat(results).view(n_members, n_outputs)


def nonzero_medians(values: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
    """Return the medians [members, outputs] of those `values` that are not 0, or 1 if all are."""
    medians = quantiles(values, weights * (values != 0), [0.5], ranks)
    return medians.where(medians != 0, 1.0)


def find_minima(slopes: Callable[[Tensor], Slopes], start: Tensor, scale: Tensor, precision: float) -> Tensor:
    """Go downhill from each entry of `start` to the minimum of its own loss, which may be about `scale` away.

    Newton's steps are taken while they converge. Otherwise the search widens until it has passed the minimum, and
    then bisects, so it needs no curvature. Of a range of minima it finds the one nearest to 0. Where the loss falls
    for ever or levels off, it goes downhill by `scale`. The `precision` is relative to the result or the first move.
    """
    point = start
    low = torch.full_like(start, -torch.inf)  # the minimum lies between `low` and `high`
    high = torch.full_like(start, torch.inf)
    last_move = torch.full_like(start, torch.inf)
    first_move = torch.zeros_like(start)
    done = torch.zeros_like(start, dtype=torch.bool)
    levels_off = torch.zeros_like(done)

    for iteration in range(MAX_ITERATIONS):
        gradient, hessian, gradient_scale = slopes(point)
        is_stationary = gradient.isfinite() & (gradient.abs() <= GRADIENT_TOLERANCE * gradient_scale)
        is_flat = is_stationary & (hessian == 0) & (point != 0)
        levels_off |= ~done & is_flat & (gradient_scale == 0) & (high - low).isinf()
        done |= levels_off | (is_stationary & ~is_flat)

        above_minimum = torch.where(is_flat, point > 0, gradient > 0)
        # A NaN means that the search has gone too far, in whichever direction it went.
        above_minimum = torch.where(gradient.isnan(), point > start, above_minimum)
        low = torch.where(above_minimum, low, point)
        high = torch.where(above_minimum, point, high)

        travelled = point - start
        downhill = torch.where(above_minimum, -1.0, 1.0)
        widened = point + torch.where(travelled == 0, downhill * scale, 3 * travelled)
        fallback = torch.where((high - low).isinf(), widened, low / 2 + high / 2)

        newton = point - gradient / hessian
        in_bracket = newton.isfinite() & (low <= newton) & (newton <= high)
        reach = NEWTON_REACH * torch.maximum(scale, travelled.abs())
        converges = in_bracket & ((newton - point).abs() <= torch.minimum(last_move / 2, reach))

        # One sharply curved row makes Newton's step tiny while the others still pull. So look just beyond it.
        tolerance = precision * torch.maximum(point.abs(), first_move)
        is_tiny = (newton - point).abs() <= tolerance
        still_pulls = gradient.abs() > precision**0.5 * gradient_scale
        is_premature = is_tiny & still_pulls & (high - low > 2 * tolerance)
        newton = torch.where(is_premature, point + 1.5 * tolerance * downhill, newton)

        proposal = torch.where(converges, newton, fallback)
        next_point = torch.where(done, point, proposal)
        last_move = (next_point - point).abs()
        point = next_point
        if iteration == 0:
            first_move = last_move

        done |= last_move <= tolerance
        if done.all():
            break

    has_minimum = ~levels_off & (done | (high - low).isfinite())
    one_move = torch.where(point > start, start + scale, start - scale)
    return torch.where(has_minimum | (point == start), point, one_move)
