"""Each rank's own rows, read as parts of the one table that they make in rank order."""

from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data.limits import check_memory, check_shape
from torch_boost.data.loaders import unpack
from torch_boost.data.numbers import exact_tensor
from torch_boost.data.table import Schema, as_matrix, outline
from torch_boost.data.targets import target_name, target_vector
from torch_boost.distributed.group import Group


class Shard(NamedTuple):
    """One rank's arguments of `fit`. A rank without rows has None for them all."""

    X: Any = None
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    name: str | None = None  # of the target


class Shards(NamedTuple):
    """What one rank knows: its own features, and every rank's targets and weights."""

    group: Group
    X: Any
    sizes: list[int]  # each rank's rows
    outline: Schema
    y: Any
    sample_weight: np.ndarray | None


def read_shard(X: Any, y: Any, sample_weight: Any) -> Shard:
    """Check what one rank can by itself. A shard may be empty, lack a class, or have no weight at all."""
    if _is_empty(X):
        if y is not None and not _is_empty(y):
            raise ValueError("X has no rows, but y has. A rank without rows passes both empty.")
        return Shard()
    X, y, sample_weight = unpack(X, y, sample_weight)
    X = as_matrix(X)
    return Shard(X, target_vector(y, X.shape[0]), _weights(sample_weight, X.shape[0]), target_name(y))


def _is_empty(rows: Any) -> bool:
    return tuple(rows.shape[:1]) == (0,) if hasattr(rows, "shape") else length_hint(rows, 1) == 0


def _weights(given: Any, n_rows: int) -> np.ndarray | None:
    if given is None:
        return None
    try:
        weights = np.asarray(given.detach().cpu().double() if isinstance(given, Tensor) else given).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from error
    if weights.ndim and weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    return weights if weights.ndim else np.full(n_rows, weights)


def join_shards(group: Group, own: Shard) -> Shards:
    """Check that the ranks have the same columns, and give each of them all the targets and weights."""
    found = group.each(lambda: own._replace(X=None if own.X is None else outline(own.X)))
    sizes = [0 if shard.y is None else len(shard.y) for shard in found]
    filled = {rank: shard for rank, shard in enumerate(found) if sizes[rank]}
    if not filled:
        raise ValueError("X has no rows on any rank.")
    first_rank, first = next(iter(filled.items()))
    for rank, shard in filled.items():
        if not shard.X.matches(first.X):
            raise ValueError(
                f"X has {_described(first.X, shard.X)} on rank {first_rank}, but {_described(shard.X, first.X)} on "
                f"rank {rank}. Every rank must pass the same columns, in the same order."
            )
    check_shape(sum(sizes), first.X.n_features)

    y = _joined([shard.y for shard in filled.values()])
    weights = None
    if any(shard.weights is not None for shard in found):
        pairs = zip(found, sizes, strict=True)
        weights = np.concatenate([np.ones(size) if shard.weights is None else shard.weights for shard, size in pairs])
    return Shards(group, own.X, sizes, first.X, y if first.name is None else pd.Series(y, name=first.name), weights)


def _joined(parts: list[Any]) -> np.ndarray:
    mixed = len({part.dtype.kind in "biuf" for part in parts}) > 1  # then NumPy would spell the numbers as text
    return np.concatenate([part.astype(object) for part in parts] if mixed else parts)


def _described(schema: Schema, other: Schema) -> str:
    if schema.n_features != other.n_features:
        return f"{schema.n_features} columns"
    if schema.names is None or other.names is None:
        return "no column names" if schema.names is None else "column names"
    return next(f"the column {own!r}" for own, theirs in zip(schema.names, other.names, strict=True) if own != theirs)


def encoded_shard(shards: Shards, schema: Schema) -> Tensor:
    """Return this rank's rows as numbers, in the widest type that any rank needs."""
    group, X = shards.group, shards.X
    own = group.together(
        lambda: (
            torch.empty((0, schema.n_features), dtype=torch.float32, device="cpu") if X is None else schema.values(X)
        )
    )
    wide = any(group.each(lambda: own.dtype == torch.float64))
    return group.together(lambda: own.double() if wide else own)


def whole_table(shards: Shards, as_numbers: bool) -> Any:
    """Return all ranks' rows as one matrix. Plain numbers travel `as_numbers` if that is allowed, without pickle."""
    group, X = shards.group, shards.X
    plain = X is None or isinstance(X, Tensor) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf")
    if all(group.each(lambda: plain and as_numbers)):
        own = encoded_shard(shards, shards.outline)
        cells = sum(shards.sizes) * own.shape[1]
        group.each(lambda: check_memory("Joining the ranks' rows", cells * own.element_size(), own.device))
        whole = group.joined(own, shards.sizes)
        return whole if isinstance(X, Tensor) else whole.numpy()
    parts = group.each(lambda: exact_tensor(X).cpu().numpy() if isinstance(X, Tensor) else X)
    return group.together(lambda: _stacked([part for part in parts if part is not None]))


def _stacked(parts: list[Any]) -> Any:
    if all(map(sparse.issparse, parts)):
        return sparse.vstack(parts, "csr")
    if not isinstance(parts[0], pd.DataFrame):
        return _joined([part.toarray() if sparse.issparse(part) else part for part in parts])
    columns = [_stacked_column([part.iloc[:, place] for part in parts]) for place in range(parts[0].shape[1])]
    return pd.concat(columns, axis=1).set_axis(parts[0].columns, axis=1)


def _stacked_column(parts: list[pd.Series]) -> pd.Series:
    """Join as pandas does, except that a column stays categorical where the ranks list different categories."""
    if not any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts) or len({p.dtype for p in parts}) == 1:
        return pd.concat(parts, ignore_index=True)
    return pd.concat([part.astype(object) for part in parts], ignore_index=True).astype("category")
