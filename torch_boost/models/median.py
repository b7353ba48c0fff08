"""Drucker's weighted median: the lowest value at or below which half of the votes lie."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

FAN_OUT = 16
NEAR_TIE = 1e-9  # a fraction of the votes; within this of a half, the order of a sum could decide


def weighted_median(values: Tensor, votes: Tensor) -> Tensor:
    """Return the median [rows, 1] of `values` [rows, rounds] under `votes` [rounds]."""
    ascending, order = values.sort(1)
    cumulative = votes[order].cumsum(1)
    is_below_half = 2 * cumulative < cumulative[:, -1:]
    return ascending.gather(1, is_below_half.long().sum(1, keepdim=True))


def running_medians(values: Tensor, votes: Tensor, first: int = 0) -> Iterator[Tensor]:
    """Yield `weighted_median` of the rounds up to each, from number `first` on. Each row is sorted only once."""
    n_rows, n_rounds = values.shape
    rows = torch.arange(n_rows, device=values.device)
    ascending, order = values.sort(1)
    rounds = torch.arange(n_rounds, device=values.device)
    ranks = torch.empty_like(order).scatter_(1, order, rounds.expand_as(order))

    tree = _SumTree(values)
    tree.add(ranks[:, :first], votes[:first])
    for last, total in enumerate(votes.cumsum(0)[first:], first):
        tree.add(ranks[:, last : last + 1], votes[last : last + 1])
        rank, margin = tree.find(total / 2)
        medians = ascending[rows, rank.clamp(max=n_rounds - 1), None]

        tied = margin <= NEAR_TIE * total
        medians[tied] = weighted_median(values[tied, : last + 1], votes[: last + 1])
        yield medians


class _SumTree:
    """For each row, a tree of the votes' sums over its sorted values. Adding a vote and searching take few steps."""

    def __init__(self, values: Tensor) -> None:
        """Start without votes, for `values` [rows, rounds]."""
        n_rows, n_rounds = values.shape
        self._rows = torch.arange(n_rows, device=values.device)

        widths = [1]  # for each level, the ranks that one of its sums covers
        while widths[-1] * FAN_OUT < n_rounds:
            widths.append(widths[-1] * FAN_OUT)

        self._levels: dict[int, Tensor] = {}  # [rows, parents, children] by width, from the root down
        for width in reversed(widths):
            n_parents = math.ceil(n_rounds / (width * FAN_OUT))
            self._levels[width] = values.new_zeros((n_rows, n_parents, FAN_OUT))

    def add(self, ranks: Tensor, votes: Tensor) -> None:
        """Add `votes` [rounds] at `ranks` [rows, rounds]."""
        for width, sums in self._levels.items():
            sums.flatten(1).scatter_add_(1, ranks // width, votes.expand_as(ranks))

    def find(self, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rank [rows] at which the votes add up to `target`, and how far that is from a neighbour's."""
        rows = self._rows
        node = torch.zeros_like(rows)
        remaining = target.expand(len(rows))
        for sums in self._levels.values():
            children = sums[rows, node.clamp(max=sums.shape[1] - 1)]
            cumulative = children.cumsum(1)
            child = (cumulative[:, :-1] < remaining[:, None]).sum(1)
            child_votes = children[rows, child]
            remaining = remaining - (cumulative[rows, child] - child_votes)
            node = node * FAN_OUT + child
        return node, torch.minimum(remaining, child_votes - remaining)
