"""Combining what was computed from one rank's rows into the result for the rows of all ranks."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


class Ranks:
    """The ranks that share out a table's rows. Here there is one, which has them all, so nothing is computed or read.

    `distributed.rows.SeveralRanks` sends messages instead. All ranks must then make the same calls, whatever their
    rows, and they get the same results, bit for bit.
    """

    are_several = False

    def sum(self, own: Tensor) -> Tensor:
        """Return the sum of the ranks' tensors, entry by entry."""
        return own

    def max(self, own: Tensor) -> Tensor:
        """Return their maximum. Of booleans, that says whether any is true."""
        return own

    def min(self, own: Tensor) -> Tensor:
        """Return their minimum."""
        return own

    def any(self, own: Tensor) -> bool:
        """Say whether any entry is true on any rank."""
        return bool(self.max(own.any()))

    def all(self, own: Tensor) -> bool:
        """Say whether every entry is true on every rank."""
        return bool(self.min(own.all()))

    def stacked(self, local: Tensor) -> Tensor:
        """Return every rank's small tensor [ranks, ...]."""
        return local[None]

    def count_before(self, own: Tensor) -> Tensor:
        """Return the sum of the lower ranks' counts."""
        return torch.zeros_like(own)

    def numbered(self, is_counted: Tensor) -> Tensor:
        """Return each row's number from 1 among the counted rows of all ranks [..., rows], as int32."""
        numbers = is_counted.cumsum(-1, dtype=torch.int32)
        return numbers.add_(self.count_before(numbers[..., -1:])) if self.are_several else numbers

    def joined(self, own: Tensor) -> Tensor:
        """Return the ranks' tensors end to end."""
        return own

    def own_rows(self, joined: Tensor) -> Tensor:
        """Return this rank's part of a tensor that has an entry for each row of all ranks."""
        return joined

    def each(self, work: Callable[[], Result]) -> list[Result]:
        """Return every rank's result of `work`, which must not talk to other ranks. If one fails, all raise."""
        return [work()]

    def together(self, work: Callable[[], Result]) -> Result:
        """Return this rank's result of such `work`."""
        return work()


ONE_RANK = Ranks()
