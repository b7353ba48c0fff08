"""Each leaf's weighted quantile over the rows of several ranks. `kernels.reference.quantiles` has the rule.

The bits of positive floats are in the order of their values. So the quantile's bits are found a few at a time, each by
one all-reduce of a histogram, and it is exactly the value that one process selects.
"""

import torch
from torch import Tensor

from torch_boost.kernels.reference.tree.statistics import repeatable_sums
from torch_boost.learners.ranks import Ranks

DIGIT_BITS = 9  # seven digits make the 63 bits of a float64 beside its sign
LEAF_WEIGHT = 2.0**60  # weights are whole numbers that add up to about this, so their sums are exact


def leaf_quantiles(
    values: Tensor, weights: Tensor, leaves: Tensor, n_nodes: int, level: float, tie: float, ranks: Ranks
) -> Tensor:
    """Return the quantile of each node's rows [nodes], and 0 for a node without weight."""
    leaves = leaves.long()
    totals = ranks.sum(_sums(weights, leaves, n_nodes))
    fixed = (weights / totals[leaves]).nan_to_num_().mul_(LEAF_WEIGHT).ceil_().long()

    # From zero outwards, the quantile is the first value that leaves no more than its fraction beyond it.
    sides = (values > 0).long().sub_((values < 0).long())
    below, _, above = ranks.sum(_sums(fixed, 3 * leaves + sides + 1, 3 * n_nodes)).view(-1, 3).T
    excess_below = below - int((level + tie) * LEAF_WEIGHT)
    excess_above = above - int((1 - level + tie) * LEAF_WEIGHT)
    signs = torch.where(excess_below > 0, -1, (excess_above > 0).long())
    wanted = excess_below.where(signs < 0, excess_above)

    rows = ((sides * signs[leaves] > 0) & (fixed > 0)).nonzero()[:, 0]
    sizes = _select(values[rows].abs_(), fixed[rows], leaves[rows], wanted, ranks)
    return sizes * signs


def _select(values: Tensor, weights: Tensor, leaves: Tensor, wanted: Tensor, ranks: Ranks) -> Tensor:
    """Return the smallest of each node's positive `values` at or below which the `wanted` weight lies, or else 0."""
    n_digits = 1 << DIGIT_BITS
    bits = values.view(torch.int64)
    found = torch.zeros_like(wanted)
    for shift in range(63 - DIGIT_BITS, -1, -DIGIT_BITS):
        digits = (bits >> shift) & (n_digits - 1)
        histograms = ranks.sum(_sums(weights, leaves * n_digits + digits, len(wanted) * n_digits)).view(-1, n_digits)
        is_short = histograms.cumsum(1) < wanted[:, None]
        digit = is_short.sum(1)
        wanted = wanted - (histograms * is_short).sum(1)
        found |= digit << shift

        kept = (digits == digit[leaves]).nonzero()[:, 0]
        bits = bits[kept]
        weights = weights[kept]
        leaves = leaves[kept]
    return found.view(torch.float64)


def _sums(terms: Tensor, cells: Tensor, n_cells: int) -> Tensor:
    if terms.is_floating_point() and not terms.is_cpu:
        return repeatable_sums(terms, cells, n_cells)
    return terms.new_zeros(n_cells).scatter_add_(0, cells, terms)
