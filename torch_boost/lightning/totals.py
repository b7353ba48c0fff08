"""Sums over the rows of all ranks. Every rank must ask for the same ones, in the same order."""

import numpy as np
import pandas as pd
from lightning.pytorch import Trainer

from torch_boost.data.checksum import hash_rows
from torch_boost.lightning.checksum import shard_checksum
from torch_boost.lightning.parts import Part
from torch_boost.lightning.ranks import from_every_rank
from torch_boost.lightning.split import RowLabels


class Totals:
    """Those of one `TableData`'s parts under one trainer. A pass over the rows is made only once."""

    def __init__(self, trainer: Trainer, parts: dict[str, Part]) -> None:
        self._trainer = trainer
        self._parts = parts
        self._checksums: dict[str, int] = {}
        self._class_totals: pd.Series | None = None

    def n_rows(self, part: str) -> int:
        return sum(self._shard_sizes(part))

    def checksum(self, part: str) -> int:
        """Return a number that changes with any cell of a part, and with the order of its rows."""
        if part not in self._checksums:
            self._checksums[part] = self._checksum(part, self._parts[part])
        return self._checksums[part]

    def label_checksum(self, part: str) -> int:
        """Return the `checksum` of a part's targets and weights, which tells its rows whatever the features."""
        shard = self._parts[part]
        return self._checksum(part, shard._replace(X=np.zeros((shard.n_rows, 1))))

    def hash_sum(self) -> int:
        """Return the sum of the training rows' `hash_rows`, which is what checkpoints of format 2 hold."""
        train = self._parts["train"]
        return sum(from_every_rank(self._trainer, lambda: int(hash_rows(train.X, train.y).sum())))

    def class_totals(self, classes: np.ndarray) -> np.ndarray:
        """Return the training rows' total weight in each of the `classes`."""
        if self._class_totals is None:
            by_rank = from_every_rank(self._trainer, lambda: _weight_by_label(self._parts["train"]))
            self._class_totals = pd.concat([totals for totals in by_rank if totals is not None]).groupby(level=0).sum()
        by_label = self._class_totals.to_dict()
        return np.array([by_label.get(label, 0.0) for label in classes.tolist()])

    def _checksum(self, part: str, shard: Part) -> int:
        first_row = sum(self._shard_sizes(part)[: self._trainer.global_rank])
        return sum(from_every_rank(self._trainer, lambda: shard_checksum(shard, first_row))) % 2**63

    def _shard_sizes(self, part: str) -> list[int]:
        return from_every_rank(self._trainer, lambda: self._parts[part].n_rows)


def _weight_by_label(shard: Part) -> pd.Series | None:
    if shard.n_rows == 0:
        return None
    rows = RowLabels.of(shard)
    return pd.Series(rows.weights).groupby(rows.y).sum()
