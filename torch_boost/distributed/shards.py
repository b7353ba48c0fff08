"""Each rank's own rows, its *shard*, read as part of the one table that the shards make in rank order."""

from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data.columns import exact_tensor
from torch_boost.data.containers import take_rows
from torch_boost.data.conventions import for_training
from torch_boost.data.groups import group_vector
from torch_boost.data.limits import check_memory, check_shape
from torch_boost.data.matrices import as_matrix, has_column_types
from torch_boost.data.orders import concatenated
from torch_boost.data.schema import Schema
from torch_boost.data.sources import OpenRows, open_rows
from torch_boost.data.sparse import Matrix, SparseMatrix, as_csr, dense
from torch_boost.data.streams import TableStream
from torch_boost.data.table import outline
from torch_boost.data.targets import target_columns, target_name
from torch_boost.data.vectors import row_offsets
from torch_boost.data.weights import weight_vector
from torch_boost.distributed.files import own_files
from torch_boost.distributed.group import Group


class Shard(NamedTuple):
    """One rank's arguments of `fit`. A rank without rows has None for them all."""

    X: Any = None
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    name: str | None = None  # of the target
    offset: np.ndarray | None = None
    groups: np.ndarray | None = None

    def loaded(self) -> "Shard":
        """Return the shard with its features in memory."""
        return self._replace(X=as_matrix(self.X.whole())) if isinstance(self.X, TableStream) else self

    def first_row(self) -> "Shard":
        """Return the first row alone, without weight."""
        X = self.X.head if isinstance(self.X, TableStream) else take_rows(self.X, np.zeros(1, np.int64))
        y, offset, groups = (None if column is None else column[:1] for column in (self.y, self.offset, self.groups))
        return Shard(X.cpu() if isinstance(X, Tensor) else X, y, np.zeros(1), self.name, offset, groups)


class Shards(NamedTuple):
    """What one rank knows: its own features, and every rank's targets and weights."""

    group: Group
    X: Any
    sizes: list[int]  # each rank's rows
    outline: Schema
    y: Any
    sample_weight: np.ndarray | None
    offset: np.ndarray | None
    groups: np.ndarray | None  # of rows, which stay together in a hold-out


def read_shard(group: Group, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any, **opening: Any) -> Shard:
    """Check what one rank can by itself. A shard may be empty, lack a class, or have no weight at all.

    `opening` is for `open_rows`.
    """
    rows = OpenRows(own_files(group, X), y, sample_weight, groups)
    return group.together(lambda: _checked_shard(rows, offset, opening))


def _checked_shard(rows: OpenRows, offset: Any, opening: dict[str, Any]) -> Shard:
    if hasattr(rows.X, "count_rows") and not rows.X.count_rows():  # an Arrow dataset, for which `y` may be a name
        return Shard()
    if _is_empty(rows.X):
        if rows.y is not None and not _is_empty(rows.y):
            raise ValueError("X has no rows, but y has. A rank without rows passes both empty.")
        return Shard()

    X, y, sample_weight, groups = open_rows(rows, **opening)
    if not isinstance(X, TableStream):
        X = as_matrix(X)
    n_rows = X.shape[0]
    return Shard(
        X,
        y=target_columns(y, n_rows),
        weights=None if sample_weight is None else weight_vector(sample_weight, n_rows),
        name=target_name(y),
        offset=None if offset is None else row_offsets(offset, n_rows),
        groups=None if groups is None else group_vector(groups, n_rows),
    )


def _is_empty(rows: Any) -> bool:
    if hasattr(rows, "shape"):
        return tuple(rows.shape[:1]) == (0,)
    return length_hint(rows, 1) == 0


def common_outline(group: Group, own: Shard) -> tuple[Schema, int]:
    """Check that the ranks have the same columns. Return those, and the number of rows of all ranks."""

    def sample() -> tuple[Shard, int]:
        if own.X is None:
            return own, 0
        row = own.first_row()
        return row._replace(X=outline(as_matrix(row.X))), own.X.shape[0]

    samples, sizes = zip(*group.each(sample), strict=True)
    with_rows = {rank: shard for rank, shard in enumerate(samples) if sizes[rank]}
    if not with_rows:
        raise ValueError("X has no rows on any rank.")
    _check_same_columns(with_rows)

    columns = next(iter(with_rows.values())).X
    check_shape(sum(sizes), columns.n_features)
    return columns, sum(sizes)


def with_some_row(group: Group, own: Shard) -> Shard:
    """Return the shard, with the first one's name for the target. An empty one gets that one's `first_row`.

    A row without weight changes no model, and with it no pass over the rows needs a case for none.
    """
    first = next(row for row in group.each(lambda: None if own.X is None else own.first_row()) if row is not None)
    return first if own.X is None else own._replace(name=first.name)


def join_shards(group: Group, own: Shard) -> Shards:
    """Check that the ranks have the same columns, and give each of them all the targets and weights."""
    columns, _ = common_outline(group, own)
    by_rank = group.each(lambda: own._replace(X=None))
    sizes = [0 if shard.y is None else len(shard.y) for shard in by_rank]
    shards = [shard for shard in by_rank if shard.y is not None]
    first = shards[0]

    y: Any = joined_arrays([shard.y for shard in shards])
    if first.name is not None:
        y = pd.Series(y, name=first.name)
    offset = None if first.offset is None else joined_arrays([shard.offset for shard in shards])
    groups = None if first.groups is None else joined_arrays([shard.groups for shard in shards])
    return Shards(group, own.X, sizes, columns, y, _joined_weights(by_rank, sizes), offset, groups)


def _check_same_columns(by_rank: dict[int, Shard]) -> None:
    first_rank, first = next(iter(by_rank.items()))
    for rank, shard in by_rank.items():
        if not shard.X.matches(first.X):
            raise ValueError(
                f"X has {_described(first.X, shard.X)} on rank {first_rank}, but {_described(shard.X, first.X)} on "
                f"rank {rank}. Every rank must pass the same columns, in the same order."
            )
        if _passed(shard) != _passed(first):
            raise ValueError(f"Rank {first_rank} passes {_passed(first)}, but rank {rank} passes {_passed(shard)}.")


def _passed(shard: Shard) -> str:
    """Say what a rank passes beside `X`."""
    assert shard.y is not None
    text = f"{np.size(shard.y[0])} column(s) of y"
    if shard.offset is not None:
        text += f" and {shard.offset.shape[1]} of offset"
    if shard.groups is not None:
        text += " and groups"
    return text


def _joined_weights(shards: list[Shard], sizes: list[int]) -> np.ndarray | None:
    """Return all the rows' weights. Those of a rank that passes none are 1."""
    if all(shard.weights is None for shard in shards):
        return None
    pairs = zip(shards, sizes, strict=True)
    return np.concatenate([np.ones(size) if shard.weights is None else shard.weights for shard, size in pairs])


def joined_arrays(parts: list[Any]) -> np.ndarray:
    """Return the ranks' arrays end to end."""
    mixed = len({part.dtype.kind in "biuf" for part in parts}) > 1  # then NumPy would spell the numbers as text
    return np.concatenate([part.astype(object) for part in parts] if mixed else parts)


def _described(schema: Schema, other: Schema) -> str:
    if schema.n_features != other.n_features:
        return f"{schema.n_features} columns"
    if schema.names is None or other.names is None:
        return "no column names" if schema.names is None else "column names"
    return next(f"the column {own!r}" for own, theirs in zip(schema.names, other.names, strict=True) if own != theirs)


def encoded_shard(shards: Shards, schema: Schema) -> Matrix:
    """Return this rank's rows as numbers, in the widest type that any rank needs, and sparse if any rank's are."""
    group = shards.group
    X = shards.X
    none = torch.empty((0, schema.n_features), dtype=torch.float32, device="cpu")
    own = group.together(lambda: none if X is None else for_training(schema.values(X)))
    any_float64 = any(group.each(lambda: own.dtype == torch.float64))
    any_sparse = any(group.each(lambda: isinstance(own, SparseMatrix)))

    def like_the_others() -> Matrix:
        alike = SparseMatrix.of(own) if any_sparse and isinstance(own, Tensor) else own
        return alike.double() if any_float64 else alike

    return group.together(like_the_others)


def whole_table(shards: Shards, as_numbers: bool) -> Any:
    """Return all ranks' rows as one matrix. Plain numbers travel `as_numbers` if that is allowed, without pickle."""
    group = shards.group
    X = shards.X
    plain = X is None or isinstance(X, Tensor) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf")
    if all(group.each(lambda: plain and as_numbers)):
        own = dense(encoded_shard(shards, shards.outline))
        cells = sum(shards.sizes) * own.shape[1]
        group.each(lambda: check_memory("Joining the ranks' rows", cells * own.element_size(), own.device))
        whole = group.joined(own, shards.sizes)
        return whole if isinstance(X, Tensor) else whole.numpy()
    parts = group.each(lambda: exact_tensor(X).cpu().numpy() if isinstance(X, Tensor) else X)
    return group.together(lambda: _stacked([part for part in parts if part is not None]))


def _stacked(parts: list[Any]) -> Any:
    if any(map(sparse.issparse, parts)) and not any(map(has_column_types, parts)):
        return sparse.vstack([as_csr(part) for part in parts], "csr")
    if not isinstance(parts[0], pd.DataFrame):
        return joined_arrays([part.toarray() if sparse.issparse(part) else part for part in parts])
    columns = [concatenated([part.iloc[:, index] for part in parts]) for index in range(parts[0].shape[1])]
    return pd.concat(columns, axis=1).set_axis(parts[0].columns, axis=1)
