"""Each leaf's weighted quantile, by sorting.

Where a whole range of values minimises the pinball loss, the quantile is the one nearest to zero. So it is the
shortest step that does best, whichever sign the values have, and a lone outlier on either side is never averaged in.
"""

import torch
from torch import Tensor

from torch_boost.kernels.reference.tree.statistics import repeatable_sums


def leaf_quantiles(values: Tensor, weights: Tensor, leaves: Tensor, n_nodes: int, level: float, tie: float) -> Tensor:
    """Return the quantile of each node's rows [nodes], and 0 for a node without weight.

    Fractions of a leaf's weight that differ by less than `tie` are equal.
    """
    by_value = values.argsort(stable=True)
    by_value = by_value[weights[by_value] > 0]
    leaves, by_leaf = leaves[by_value].long().sort(stable=True)
    order = by_value[by_leaf]
    values = values[order]
    weights = weights[order]

    edges = torch.searchsorted(leaves, torch.arange(n_nodes + 1, device=leaves.device))
    first = edges[:-1]
    last = edges[1:] - 1
    # As fractions of their own leaf, the weights of a light one are not lost in the running sum.
    running = (weights / repeatable_sums(weights, leaves, n_nodes)[leaves]).cumsum(0)
    target = torch.cat([running.new_zeros(1), running])[first] + level

    lowest = values[torch.searchsorted(running, target - tie).clamp(first, last)]
    highest = values[torch.searchsorted(running, target + tie).clamp(first, last)]
    nearest_to_zero = torch.zeros_like(lowest).clamp(lowest, highest)
    return nearest_to_zero.where(first <= last, 0.0)
