"""Lists of unequal length, kept end to end in one tensor."""

import torch
from torch import Tensor


def starts(sizes: Tensor) -> Tensor:
    """Return where each list begins."""
    return sizes.cumsum(0) - sizes


def indices(sizes: Tensor, chosen: Tensor) -> Tensor:
    """Return the indices of the entries of the `chosen` lists, list after list.

    >>> indices(torch.tensor([2, 0, 3]), torch.tensor([2, 0]))
    tensor([2, 3, 4, 0, 1])
    """
    return spans(starts(sizes)[chosen], sizes[chosen])


def spans(firsts: Tensor, lengths: Tensor) -> Tensor:
    """Return the ranges that begin at `firsts` and have these `lengths`, end to end."""
    shifts = (firsts - starts(lengths)).repeat_interleave(lengths)
    return shifts + torch.arange(len(shifts), device=firsts.device)
