"""Ranks that share out the rows, as binned gradient boosting does. They talk by adding up what each has found."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_boost.distributed.group import Group, Result
from torch_boost.learners.ranks import Ranks

_NARROW_TYPES = (torch.bool, torch.int16)  # which not every back end can send


class SeveralRanks(Ranks):
    """`Ranks` of a process group. It is also the `RowRanks` of the tree engine."""

    are_several = True

    def __init__(self, group: Group, n_own_rows: int) -> None:
        self._group = group
        self._sizes = group.each(lambda: n_own_rows)
        self.n_rows = sum(self._sizes)

    def sum(self, own: Tensor) -> Tensor:
        if own.is_floating_point():  # an all-reduce might add floats in another order for each rank
            first, *others = self.stacked(own)
            return sum(others, first)
        return self.summed(own.clone())

    def summed(self, local: Tensor) -> Tensor:
        """Return the `sum` of integers that may be overwritten."""
        return self._group.summed(local)

    def max(self, own: Tensor) -> Tensor:
        return self.stacked(own).amax(0)

    def min(self, own: Tensor) -> Tensor:
        return self.stacked(own).amin(0)

    def stacked(self, local: Tensor) -> Tensor:
        return self._group.stacked(_sendable(local)).to(local.dtype)

    def count_before(self, own: Tensor) -> Tensor:
        return self.stacked(own)[: self._group.rank].sum(0)

    def joined(self, own: Tensor) -> Tensor:
        sizes = self.stacked(torch.tensor(len(own), device="cpu")).tolist()
        return self._group.joined(_sendable(own), sizes).to(own.dtype)

    def own_rows(self, joined: Tensor) -> Tensor:
        return joined.split(self._sizes)[self._group.rank].clone()

    def each(self, work: Callable[[], Result]) -> list[Result]:
        return self._group.each(work)

    def together(self, work: Callable[[], Result]) -> Result:
        return self._group.together(work)


def _sendable(values: Tensor) -> Tensor:
    return values.int() if values.dtype in _NARROW_TYPES else values
