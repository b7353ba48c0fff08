"""Drucker's weighted median: the lowest value at or below which half of the votes lie."""

from collections.abc import Iterator

import torch
from torch import Tensor

FAN_OUT = 16
NEAR_TIE = 1e-9  # of the votes; within this of a half, the order of a sum could decide


def weighted_median(values: Tensor, votes: Tensor) -> Tensor:
    """Return the median [rows, 1] of `values` [rows, rounds] under `votes` [rounds]."""
    values, order = values.sort(1)
    below = votes[order].cumsum(1)
    return values.gather(1, (2 * below < below[:, -1:]).long().sum(1, keepdim=True))


def running_medians(values: Tensor, votes: Tensor, first: int = 0) -> Iterator[Tensor]:
    """Yield `weighted_median` of the rounds up to each, from number `first` on.

    Each row is sorted once. A tree of sums over its sorted places takes a vote, and finds the half, in few steps.
    """
    (n_rows, n_rounds) = values.shape
    rows = torch.arange(len(values), device=values.device)
    ascending, order = values.sort(1)
    places = torch.empty_like(order).scatter_(1, order, torch.arange(n_rounds, device=order.device).expand_as(order))
    widths = [FAN_OUT**level for level in range(n_rounds.bit_length()) if FAN_OUT**level < max(n_rounds, 2)]
    levels = {width: values.new_zeros((n_rows, -(-n_rounds // (width * FAN_OUT)), FAN_OUT)) for width in widths[::-1]}

    def add(rounds: slice) -> None:
        for width, sums in levels.items():
            sums.flatten(1).scatter_add_(1, places[:, rounds] // width, votes[rounds].expand(n_rows, -1))

    add(slice(first))
    for last, total in enumerate(votes.cumsum(0)[first:], first):
        add(slice(last, last + 1))
        place = torch.zeros_like(rows)
        wanted = (total / 2).expand(n_rows)
        for sums in levels.values():
            children = sums[rows, place.clamp(max=sums.shape[1] - 1)]
            below = children.cumsum(1)
            child = (below[:, :-1] < wanted[:, None]).sum(1)
            own = children[rows, child]
            place = place * FAN_OUT + child
            wanted = wanted - (below[rows, child] - own)
        medians = ascending[rows, place.clamp(max=n_rounds - 1), None]
        tied = torch.minimum(wanted, own - wanted) <= NEAR_TIE * total
        medians[tied] = weighted_median(values[tied, : last + 1], votes[: last + 1])
        yield medians
