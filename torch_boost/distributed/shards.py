"""Each rank's own rows, its *shard*, read as part of the one table that the shards make in rank order."""

from collections.abc import Mapping
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype
from scipy import sparse
from torch import Tensor

from torch_boost.data import columns
from torch_boost.data.columns import exact_tensor
from torch_boost.data.containers import plain_frame
from torch_boost.data.limits import check_memory, check_shape
from torch_boost.data.loaders import unpack
from torch_boost.data.sparse import Matrix, SparseMatrix, as_csr, dense
from torch_boost.data.table import Schema, as_matrix, has_column_types, named_columns, outline
from torch_boost.data.targets import row_offsets, target_columns, target_name, weight_vector
from torch_boost.distributed.group import Group

OWN_TO_A_RANK = ("device", "n_jobs", "verbose", "memory_budget")  # no model depends on these


class Shard(NamedTuple):
    """One rank's arguments of `fit`. A rank without rows has None for them all."""

    X: Any = None
    y: np.ndarray | None = None
    weights: np.ndarray | None = None
    name: str | None = None  # of the target
    offset: np.ndarray | None = None


class Shards(NamedTuple):
    """What one rank knows: its own features, and every rank's targets and weights."""

    group: Group
    X: Any
    sizes: list[int]  # each rank's rows
    outline: Schema
    y: Any
    sample_weight: np.ndarray | None
    offset: np.ndarray | None


def read_shard(X: Any, y: Any, sample_weight: Any, offset: Any = None) -> Shard:
    """Check what one rank can by itself. A shard may be empty, lack a class, or have no weight at all."""
    if _is_empty(X):
        if y is not None and not _is_empty(y):
            raise ValueError("X has no rows, but y has. A rank without rows passes both empty.")
        return Shard()
    X, y, sample_weight = unpack(X, y, sample_weight)
    X = as_matrix(X)
    offset = None if offset is None else row_offsets(offset, X.shape[0])
    weights = None if sample_weight is None else weight_vector(sample_weight, X.shape[0])
    return Shard(X, target_columns(y, X.shape[0]), weights, target_name(y), offset)


def _is_empty(rows: Any) -> bool:
    return tuple(rows.shape[:1]) == (0,) if hasattr(rows, "shape") else length_hint(rows, 1) == 0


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
        if _widths(shard) != _widths(first):
            raise ValueError(f"Rank {first_rank} passes {_widths(first)}, but rank {rank} passes {_widths(shard)}.")
    check_shape(sum(sizes), first.X.n_features)

    y: Any = _joined([shard.y for shard in filled.values()])
    weights = None
    if any(shard.weights is not None for shard in found):
        pairs = zip(found, sizes, strict=True)
        weights = np.concatenate([np.ones(size) if shard.weights is None else shard.weights for shard, size in pairs])
    offset = None if first.offset is None else _joined([shard.offset for shard in filled.values()])
    y = y if first.name is None else pd.Series(y, name=first.name)
    return Shards(group, own.X, sizes, first.X, y, weights, offset)


def _widths(shard: Shard) -> str:
    y, offset = (0 if part is None else np.size(part[0]) for part in (shard.y, shard.offset))
    return f"{y} column(s) of y" + f" and {offset} of offset" * bool(offset)


def _joined(parts: list[Any]) -> np.ndarray:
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
    own = group.together(lambda: none if X is None else schema.values(X))
    wide, any_sparse = np.any(group.each(lambda: (own.dtype == torch.float64, isinstance(own, SparseMatrix))), 0)

    def like_the_others() -> Matrix:
        alike = SparseMatrix.of(own) if any_sparse and isinstance(own, Tensor) else own
        return alike.double() if wide else alike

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
        return _joined([part.toarray() if sparse.issparse(part) else part for part in parts])
    columns = [_stacked_column([part.iloc[:, place] for part in parts]) for place in range(parts[0].shape[1])]
    return pd.concat(columns, axis=1).set_axis(parts[0].columns, axis=1)


def _stacked_column(parts: list[pd.Series]) -> pd.Series:
    """Join as pandas does, except that a column stays categorical where the ranks list different categories."""
    if not any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts) or len({p.dtype for p in parts}) == 1:
        return pd.concat(parts, ignore_index=True)
    return pd.concat([part.astype(object) for part in parts], ignore_index=True).astype("category")


def plain(value: Any) -> Any:
    """Return what another process's equal argument is equal to. An object stands for its class."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, set):
        return value
    if hasattr(value, "tolist") and not isinstance(value, type):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else type(value).__name__


def check_alike(settings: list[dict[str, Any]]) -> None:
    """Raise unless all ranks have the same `settings`."""
    for rank, own in enumerate(settings):
        for name in settings[0] | own:
            first = settings[0].get(name)
            other = own.get(name)
            # 1 and 1.0 are a count and a share, and NaN is not equal to itself.
            if repr(first) != repr(other) and (first != other or isinstance(first, int | float)):
                raise ValueError(
                    f"{name} is {first!r} on rank 0, but {other!r} on rank {rank}. With distributed=True the ranks "
                    f"may differ only in their rows, and in {', '.join(OWN_TO_A_RANK)}."
                )


class _Seen(NamedTuple):
    """One column, as one rank has it."""

    holds: str | None  # None if all its cells are missing
    is_categorical: bool
    is_dates: bool
    is_durations: bool


def find_schema(shards: Shards, categorical_features: Any) -> Schema:
    """Return what `encode_table` would find in all the rows. A column is categorical if it is so on any rank."""
    group = shards.group
    X = shards.X
    names = shards.outline.names
    n_features = shards.outline.n_features
    named = group.together(lambda: named_columns(categorical_features, names, n_features))
    categorical = set(named)
    dates = set()
    durations = set()
    empty = []
    typed = has_column_types(X)

    def frame(places: Any) -> pd.DataFrame:
        if typed:
            return plain_frame(X).iloc[:, places]
        chosen = torch.arange(n_features, device="cpu")[places]
        return pd.DataFrame(dense(shards.outline.values(X), columns=chosen).cpu().numpy())

    def survey() -> list[_Seen] | None:
        return None if X is None else [_seen(column) for _, column in frame(slice(None)).items()]

    surveyed = group.each(survey) if any(group.each(lambda: typed)) else []
    surveys = {rank: found for rank, found in enumerate(surveyed) if found is not None}
    for place, by_rank in enumerate(zip(*surveys.values(), strict=True)):
        held = {seen.holds: rank for rank, seen in zip(surveys, by_rank, strict=True) if seen.holds}
        if len(held) > 1 and place not in named:
            where = " and ".join(f"{kind} on rank {rank}" for kind, rank in held.items())
            raise ValueError(f"Column {shards.outline.name_of(place)!r} holds {where}. Give it one type on all.")
        categorical |= {place for seen in by_rank if seen.is_categorical}
        dates |= {place for seen in by_rank if seen.is_dates}
        durations |= {place for seen in by_rank if seen.is_durations}
        empty += [] if held else [place]

    places = sorted(categorical)
    n_rows = sum(shards.sizes)
    labels = list(map(shards.outline.name_of, places))

    def distinct() -> list[np.ndarray] | None:
        if X is None or not places:
            return None
        pairs = zip(frame(places).items(), labels, strict=True)
        return [columns.distinct_categories(own, label, n_rows).to_numpy(object) for (_, own), label in pairs]

    categories: list[np.ndarray | None] = [None] * n_features
    for place, label, *parts in zip(places, labels, *filter(None, group.each(distinct)), strict=True):
        categories[place] = columns.find_categories(pd.Series(np.concatenate(parts), dtype=object), label, n_rows)
    return Schema(categories, names, tuple(sorted(dates)), tuple(sorted(durations)), tuple(empty))


def _seen(column: pd.Series) -> _Seen:
    is_dates = columns.is_dates(column)
    is_durations = columns.is_durations(column)
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    holds = "dates" if is_dates else "text" if infer_dtype(values) == "string" else "numbers"
    holds = "durations" if is_durations else holds
    return _Seen(holds if column.notna().any() else None, columns.is_categorical(column), is_dates, is_durations)
