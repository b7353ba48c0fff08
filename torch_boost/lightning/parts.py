"""Labelled rows, and each rank's shard of them."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from torch_boost.data.containers import take_rows
from torch_boost.data.matrices import as_matrix
from torch_boost.data.sources import unpack
from torch_boost.data.streams import TableStream
from torch_boost.data.vectors import host_array


class Part(NamedTuple):
    """Some rows, as the user gave them."""

    X: Any
    y: Any
    weights: Any = None
    groups: Any = None

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def n_missing_groups(self) -> int:
        return 0 if self.groups is None else int(pd.isna(host_array(self.groups)).sum())

    def loaded(self) -> "Part":
        """Return the part with its features in memory."""
        return self._replace(X=self.X.whole()) if isinstance(self.X, TableStream) else self

    def take(self, rows: np.ndarray) -> "Part":
        """Return a copy of the `rows`, which are distinct and ascending; if they are all, the part itself."""
        if len(rows) == self.n_rows:
            return self
        X = self.X.head if isinstance(self.X, TableStream) and not len(rows) else self.X  # no stream is empty
        return Part(*(None if column is None else take_rows(column, rows) for column in self._replace(X=X)))


class Rank(NamedTuple):
    """One process among those that train together."""

    number: int = 0
    n_ranks: int = 1

    def shard(self, items: Any) -> Any:
        """Return this rank's slice of a sequence."""
        start = len(items) * self.number // self.n_ranks
        stop = len(items) * (self.number + 1) // self.n_ranks
        return items[start:stop]

    def shard_part(self, part: Part) -> Part:
        """Return this rank's slice of the rows."""
        return part.take(self.shard(np.arange(part.n_rows)))


def concat(parts: Sequence[Part]) -> Part:
    """Return the rows of all `parts`."""
    if len(parts) == 1:
        return parts[0]
    return Part(*map(_concat_column, zip(*parts, strict=True)))


def _concat_column(pieces: Sequence[Any]) -> Any:
    first = pieces[0]
    if first is None:
        return None
    if sparse.issparse(first):
        return sparse.vstack(pieces, "csr")
    if isinstance(first, pd.DataFrame | pd.Series):
        return pd.concat(pieces)
    return np.concatenate(pieces)


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_in_memory(source: Any) -> bool:
    """Say whether `in_memory` takes `source`."""
    if isinstance(source, tuple | list):
        return len(source) in (2, 3) and not any(map(is_path, source))
    return isinstance(source, Dataset | DataLoader)


def in_memory(name: str, source: Any, groups: Any = None) -> Part:
    """Return `(X, y)`, `(X, y, weights)`, a Dataset or a DataLoader as one part."""
    part = Part(*source) if isinstance(source, tuple | list) else Part(*unpack(source, None, None))
    X = as_matrix(part.X)

    columns = {"labels": _indexable(part.y), "weights": _indexable(part.weights), "groups": _indexable(groups)}
    for title, column in columns.items():
        if column is not None and column.shape[:1] != X.shape[:1]:
            raise ValueError(f"{name} has {X.shape[0]:,} rows, but its {title} have the shape {tuple(column.shape)}.")
    if groups is not None and columns["groups"].shape[1:] not in ((), (1,)):
        raise ValueError(f"groups must be one column, but has the shape {tuple(columns['groups'].shape)}.")
    return Part(X, *columns.values())


def _indexable(column: Any) -> Any:
    """Return a column in a container that has a shape, and from which rows can be taken."""
    if column is None or isinstance(column, Tensor | pd.Series | pd.DataFrame | np.ndarray):
        return column
    if np.ndim(column) == 2:
        return host_array(column)
    return pd.Series(column)  # NumPy would turn a NaN beside text into text
