"""The step of minimum loss for many leaves at once: a quantile where that is the answer, and otherwise a search."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_boost.kernels.cpu.boosting import quantiles as by_selection
from torch_boost.kernels.reference import quantiles as by_sorting
from torch_boost.kernels.reference.tree.statistics import repeatable_sums

MAX_ITERATIONS = 200
GRADIENT_TOLERANCE = 1e-12  # relative to the gradients' absolute values: a sum below this is rounding error
TIE = 1e-10  # relative to a leaf's weight

Slopes = Sequence[Tensor] | Tensor  # the sums of the gradients, of the Hessians, and of the gradients' absolute values


def leaf_quantiles(values: Tensor, weights: Tensor, leaves: Tensor, n_nodes: int, level: float) -> Tensor:
    """Return the weighted quantile of each node's `values` [nodes], given the node that each row ends in."""
    if values.device.type != "cpu":
        return by_sorting.leaf_quantiles(values, weights, leaves, n_nodes, level, TIE)
    by_node = by_selection.leaf_quantiles(
        values.contiguous().numpy(),
        weights.contiguous().numpy(),
        leaves.int().contiguous().numpy(),
        n_nodes,
        float(level),
        TIE,
    )
    return torch.from_numpy(by_node)


def leaf_sums(terms: Tensor, leaves: Tensor, n_nodes: int) -> Tensor:
    """Return the sum of each node's `terms` [trees, nodes], given the node that each row ends in [trees, rows]."""
    n_trees = len(terms)
    if terms.device.type == "cpu":
        return terms.new_zeros((n_trees, n_nodes)).scatter_add_(1, leaves, terms)
    nodes = leaves + n_nodes * torch.arange(n_trees, device=terms.device)[:, None]  # numbered through all the trees
    return repeatable_sums(terms.flatten(), nodes.flatten(), n_trees * n_nodes).view(-1, n_nodes)


def quantiles(values: Tensor, weights: Tensor, levels: Sequence[float]) -> Tensor:
    """Return the quantiles [members, outputs] of `values` [members, outputs, rows], at one level or each output's."""
    n_members, n_outputs, n_rows = values.shape
    all_in_root = values.new_zeros(n_rows, dtype=torch.int32)
    results = []
    for member_values, member_weights in zip(values, weights, strict=True):
        for output, output_values in enumerate(member_values):
            level = levels[output % len(levels)]
            results.append(leaf_quantiles(output_values, member_weights[0], all_in_root, 1, level))
    return torch.cat(results).view(n_members, n_outputs)


def find_minima(slopes: Callable[[Tensor], Slopes], start: Tensor, precision: float) -> Tensor:
    """Go downhill from each entry of `start` to the minimum of its own loss, within a relative `precision`.

    Newton's steps are taken while they converge. Otherwise the search widens until it has passed the minimum, and
    then bisects, so it needs no curvature. Where the loss falls for ever, it goes downhill by 1.
    """
    point = start
    low = torch.full_like(start, -torch.inf)  # the minimum lies between `low` and `high`
    high = torch.full_like(start, torch.inf)
    last_move = torch.full_like(start, torch.inf)
    done = torch.zeros_like(start, dtype=torch.bool)

    for _ in range(MAX_ITERATIONS):
        gradient, hessian, gradient_scale = slopes(point)
        done |= gradient.isfinite() & (gradient.abs() <= GRADIENT_TOLERANCE * gradient_scale)

        # A NaN means that the search has gone too far, in whichever direction it went.
        above_minimum = torch.where(gradient.isnan(), point > start, gradient > 0)
        low = torch.where(above_minimum, low, point)
        high = torch.where(above_minimum, point, high)

        unit_downhill = start + 1 - 2 * above_minimum.double()
        widened = torch.where(point == start, unit_downhill, point + 3 * (point - start))
        fallback = torch.where((high - low).isinf(), widened, low / 2 + high / 2)

        newton = point - gradient / hessian
        in_bracket = newton.isfinite() & (low <= newton) & (newton <= high)
        converges = in_bracket & ((newton - point).abs() <= last_move / 2)

        proposal = torch.where(converges, newton, fallback)
        next_point = torch.where(done, point, proposal)
        last_move = (next_point - point).abs()
        point = next_point

        done |= last_move <= precision * point.abs()
        if done.all():
            break

    has_minimum = done | (high - low).isfinite()
    return torch.where(has_minimum, point, start + (point - start).sign())
