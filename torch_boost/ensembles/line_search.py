"""The step of least loss for many leaves at once: a quantile where that is the answer, and otherwise a search."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_boost.kernels.cpu.boosting import quantiles as by_selection
from torch_boost.kernels.reference import quantiles as by_sorting
from torch_boost.kernels.reference.tree.statistics import repeatable_sums

MOST_TRIALS = 200
BALANCED = 1e-12  # of the gradients' sizes: a sum below this is rounding error
TIE = 1e-10  # of a leaf's weight

Slopes = Sequence[Tensor] | Tensor  # the sums of the gradients, of the second derivatives, and of the gradients' sizes


def leaf_quantiles(values: Tensor, weights: Tensor, leaves: Tensor, n_nodes: int, level: float) -> Tensor:
    """Return the weighted quantile of each node's `values` [nodes], given the node that each row ends in."""
    if values.device.type != "cpu":
        return by_sorting.leaf_quantiles(values, weights, leaves, n_nodes, level, TIE)
    arrays = values.contiguous().numpy(), weights.contiguous().numpy(), leaves.int().contiguous().numpy()
    return torch.from_numpy(by_selection.leaf_quantiles(*arrays, n_nodes, float(level), TIE))


def leaf_sums(terms: Tensor, leaves: Tensor, n_nodes: int) -> Tensor:
    """Return the sum of each node's `terms` [trees, nodes], given the node that each row ends in [trees, rows]."""
    if terms.device.type == "cpu":
        return terms.new_zeros((len(terms), n_nodes)).scatter_add_(1, leaves, terms)
    nodes = leaves + n_nodes * torch.arange(len(terms), device=terms.device)[:, None]
    return repeatable_sums(terms.flatten(), nodes.flatten(), len(terms) * n_nodes).view(-1, n_nodes)


def quantiles(values: Tensor, weights: Tensor, levels: Sequence[float]) -> Tensor:
    """Return the quantiles [members, outputs] of `values` [members, outputs, rows], at one level or each output's."""
    root = values.new_zeros(values.shape[2], dtype=torch.int32)
    levels = [*levels] * (values.shape[1] // len(levels))
    found = [
        leaf_quantiles(output, own[0], root, 1, level)
        for outputs, own in zip(values, weights, strict=True)
        for output, level in zip(outputs, levels, strict=True)
    ]
    return torch.cat(found).view(values.shape[:2])


def least_loss(slopes: Callable[[Tensor], Slopes], start: Tensor, precision: float) -> Tensor:
    """Go downhill from each entry of `start` to where its own loss is least, within a relative `precision`.

    Newton's steps are taken while they converge. Otherwise the search widens until it has passed the least loss, and
    then bisects, so it needs no curvature. Where the loss falls for ever, it goes downhill by 1.
    """
    point = start
    done = torch.zeros_like(start, dtype=torch.bool)
    low, high, stride = (torch.full_like(start, sign * torch.inf) for sign in (-1, 1, 1))
    for _ in range(MOST_TRIALS):
        gradient, curvature, size = slopes(point)
        done |= gradient.isfinite() & (gradient.abs() <= BALANCED * size)
        beyond = (gradient > 0).where(~gradient.isnan(), point > start)
        low = low.where(beyond, point)
        high = high.where(~beyond, point)

        newton = point - gradient / curvature
        converges = newton.isfinite() & (low <= newton) & (newton <= high) & ((newton - point).abs() <= stride / 2)
        wider = (point + 3 * (point - start)).where(point != start, start + 1 - 2 * beyond.double())
        following = point.where(done, newton.where(converges, wider.where((high - low).isinf(), low / 2 + high / 2)))
        point, stride = following, (following - point).abs()
        done |= stride <= precision * point.abs()
        if done.all():
            break
    return point.where(done | (high - low).isfinite(), start + (point - start).sign())
