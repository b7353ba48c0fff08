"""The rows of one fit: as the user passed them, and as the learners take them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from torch_boost.data.targets import Target
from torch_boost.distributed.group import Group, Result
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data


class LabelledRows(NamedTuple):
    """Training or validation rows as the user passed them."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None


class Task(NamedTuple):
    """The checked and encoded rows of one fit."""

    data: Data
    target: Target
    batch: Batch  # of one member
    offset: np.ndarray | None = None  # [rows, 1 or outputs]
    ranks: Group | None = None  # with distributed=True

    @classmethod
    def of(
        cls, data: Data, target: Target, seed: int, offset: np.ndarray | None = None, ranks: Group | None = None
    ) -> "Task":
        """Return the task of fitting one model on all the rows that have weight."""
        data.has_weight = target.weights > 0
        return cls(data, target, Batch.whole(data, target, seed), offset, ranks)

    @property
    def seed(self) -> int:
        return int(self.batch.seeds)

    def together(self, work: Callable[[], Result]) -> Result:
        """Return the result of `work`. If it fails on one rank, all raise."""
        return work() if self.ranks is None else self.ranks.together(work)
