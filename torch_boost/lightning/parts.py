"""Labelled rows, and how they are divided: into training and held-out parts, and among the ranks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor


class Part(NamedTuple):
    """Some rows, as the user gave them."""

    X: Any
    y: Any
    weights: Any = None
    groups: Any = None

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def take(self, rows: np.ndarray) -> "Part":
        """Return a copy of the `rows`, which are distinct and ascending; if they are all, the part itself."""
        return self if len(rows) == self.n_rows else Part(*(_take(column, rows) for column in self))


class Shard(NamedTuple):
    """One rank's place among the ranks."""

    rank: int = 0
    n_ranks: int = 1

    def of(self, count: int) -> range:
        """Return this rank's run of `count` things."""
        return range(count * self.rank // self.n_ranks, count * (self.rank + 1) // self.n_ranks)

    def of_part(self, part: Part, rows: np.ndarray | None = None) -> Part:
        """Return this rank's run of the rows of `part`, or of those among them that are named."""
        rows = np.arange(part.n_rows) if rows is None else rows
        own = self.of(len(rows))
        return part.take(rows[own.start : own.stop])


def cut(count: int, held_out: dict[str, float], unit: str = "rows") -> dict[str, range]:
    """Return the runs of `count` things that go to "train", and to each part in `held_out` by its share."""
    sizes = {name: max(1, round(share * count)) for name, share in held_out.items()}
    start = count - sum(sizes.values())
    if start < 1:
        raise ValueError(f"Holding out {' and '.join(held_out)} leaves none of the {count:,} {unit} to train on.")
    runs = {"train": range(start)}
    for name, size in sizes.items():
        runs[name], start = range(start, start + size), start + size
    return runs


def divided(whole: Part, held_out: dict[str, float], seed: int, share: Shard) -> dict[str, Part]:
    """Return a rank's share of each part. Rows are held out at random, a group at a time, and keep their order."""
    if not held_out:
        return {"train": share.of_part(whole)}
    if whole.groups is None:
        unit, groups = "rows", np.arange(whole.n_rows)
    else:
        unit, (groups, _) = "groups", pd.factorize(pd.Series(whole.groups.tolist()), use_na_sentinel=False)
    n_groups = int(groups.max()) + 1
    places = np.random.RandomState(seed).permutation(n_groups)[groups]  # a stream that NumPy promises to keep
    return {
        name: share.of_part(whole, np.flatnonzero((places >= run.start) & (places < run.stop)))
        for name, run in cut(n_groups, held_out, unit).items()
    }


def joined(parts: Sequence[Part]) -> Part:
    """Return the rows of all `parts`, which hold arrays or else pandas objects."""
    if len(parts) == 1:
        return parts[0]
    join = pd.concat if isinstance(parts[0].X, pd.DataFrame) else np.concatenate
    return Part(*(None if columns[0] is None else join(columns) for columns in zip(*parts, strict=True)))


def _take(column: Any, rows: np.ndarray) -> Any:
    if isinstance(column, pd.DataFrame | pd.Series):
        return column.iloc[rows]
    if isinstance(column, Tensor):
        return column.index_select(0, torch.from_numpy(rows).to(column.device))
    return None if column is None else (column.tocsr() if sparse.issparse(column) else column)[rows]
