"""Each leaf's weighted quantile, by sorting.

Where a whole range of values has the least pinball loss, the quantile is the one nearest to zero. So it is the
shortest step that does best, whichever sign the values have, and a lone outlier on either side is never averaged in.
"""

import torch
from torch import Tensor

from torch_boost.kernels.reference.tree.statistics import repeatable_sums


def leaf_quantiles(values: Tensor, weights: Tensor, leaves: Tensor, n_nodes: int, level: float, tie: float) -> Tensor:
    """Return the quantile of each node's rows [nodes], and 0 for a node without weight.

    Shares of a leaf's weight that differ by less than `tie` are equal.
    """
    order = values.argsort(stable=True)
    order = order[weights[order] > 0]
    leaves, by_leaf = leaves[order].long().sort(stable=True)
    values = values[order[by_leaf]]
    weights = weights[order[by_leaf]]
    edges = torch.searchsorted(leaves, torch.arange(n_nodes + 1, device=leaves.device))
    # As shares of their own leaf, the weights of a light one are not lost in the running sum.
    below = (weights / repeatable_sums(weights, leaves, n_nodes)[leaves]).cumsum(0)
    wanted = torch.cat([below.new_zeros(1), below])[edges[:-1]] + level
    lowest, highest = (
        values[torch.searchsorted(below, wanted + margin).clamp(edges[:-1], edges[1:] - 1)] for margin in (-tie, tie)
    )
    return torch.zeros_like(lowest).clamp(lowest, highest).where(edges.diff() > 0, 0.0)
