"""Each leaf's weighted quantile, by sorting.

Where a whole range of values minimises the pinball loss, the quantile is the one nearest to zero. So it is the
shortest step that does best, whichever sign the values have, and a lone outlier on either side is never averaged in.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.kernels.reference.tree.statistics import repeatable_sums


def leaf_quantiles(values: Tensor, weights: Tensor, leaves: Tensor, n_nodes: int, level: float, tie: float) -> Tensor:
    """Return the quantile of each node's rows [nodes], and 0 for a node without weight.

    Fractions of a leaf's weight that differ by less than `tie` are equal.
    """
    by_value = values.argsort(stable=True)
    by_value = by_value[weights[by_value] > 0]
    leaves, by_leaf = leaves[by_value].long().sort(stable=True)
    order = by_value[by_leaf]
    values = pad(values[order], (0, 1))  # an empty node reads some value, even if no row has weight
    weights = weights[order]

    edges = torch.searchsorted(leaves, torch.arange(n_nodes + 1, device=leaves.device))
    first = edges[:-1]
    last = edges[1:] - 1
    # As fractions of their own leaf, the weights of a light one are not lost in the running sum. That is of integers,
    # since a GPU adds floats in an order that varies.
    fractions = weights / repeatable_sums(weights, leaves, n_nodes)[leaves]
    running = (fractions * (2**61 // n_nodes)).ceil().long().cumsum(0)
    before = pad(running, (1, 0))[edges]

    def reaching(fraction: float) -> Tensor:
        target = before[:-1] + (before.diff().double() * fraction).ceil().long()
        return values[torch.searchsorted(running, target).clamp(first, last)]

    lowest = reaching(level - tie)
    highest = reaching(level + tie)
    nearest_to_zero = torch.zeros_like(lowest).clamp(lowest, highest)
    return nearest_to_zero.where(first <= last, 0.0)
