"""The columns of the one table that the ranks' shards make: their kinds and categories."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pandas.api.types import infer_dtype

from torch_boost.data import columns
from torch_boost.data.containers import plain_frame
from torch_boost.data.matrices import has_column_types
from torch_boost.data.names import named_columns
from torch_boost.data.sparse import dense
from torch_boost.data.table import Schema
from torch_boost.distributed.shards import Shards


class _Column(NamedTuple):
    """One column, as one rank has it."""

    holds: str | None  # "numbers", "text", "dates" or "durations"; None if all its cells are missing
    is_categorical: bool
    is_dates: bool
    is_durations: bool


def find_schema(shards: Shards, categorical_features: Any) -> Schema:
    """Return what `encode_table` would find in all the rows. A column is categorical if it is so on any rank."""
    outline = shards.outline
    named = shards.group.together(lambda: named_columns(categorical_features, outline.names, outline.n_features))

    categorical = set(named)
    dates = []
    durations = []
    empty = []
    for index, by_rank in enumerate(_survey(shards)):
        rank_of_kind = {column.holds: rank for rank, column in by_rank.items() if column.holds}
        if len(rank_of_kind) > 1 and index not in named:
            where = " and ".join(f"{kind} on rank {rank}" for kind, rank in rank_of_kind.items())
            raise ValueError(f"Column {outline.name_of(index)!r} holds {where}. Give it one type on all.")
        if not rank_of_kind:
            empty.append(index)
        if any(column.is_categorical for column in by_rank.values()):
            categorical.add(index)
        if any(column.is_dates for column in by_rank.values()):
            dates.append(index)
        if any(column.is_durations for column in by_rank.values()):
            durations.append(index)

    categories = _categories(shards, sorted(categorical))
    return Schema(categories, outline.names, tuple(dates), tuple(durations), tuple(empty))


def _survey(shards: Shards) -> list[dict[int, _Column]]:
    """Return, for each column, what the ranks that have rows see in it. Plain matrices need no survey."""
    if not any(shards.group.each(lambda: has_column_types(shards.X))):
        return []

    def own_columns() -> list[_Column] | None:
        if shards.X is None:
            return None
        return [_described(column) for _, column in _own_frame(shards, slice(None)).items()]

    surveys = {rank: survey for rank, survey in enumerate(shards.group.each(own_columns)) if survey is not None}
    return [{rank: survey[index] for rank, survey in surveys.items()} for index in range(shards.outline.n_features)]


def _categories(shards: Shards, indices: list[int]) -> list[np.ndarray | None]:
    """Return each column's categories in all the ranks' rows; None but for the columns at `indices`."""
    n_rows = sum(shards.sizes)
    names = [shards.outline.name_of(index) for index in indices]

    def own_categories() -> list[np.ndarray] | None:
        if shards.X is None or not indices:
            return None
        own_columns = [column for _, column in _own_frame(shards, indices).items()]
        pairs = zip(own_columns, names, strict=True)
        return [columns.distinct_categories(column, name, n_rows).to_numpy(object) for column, name in pairs]

    by_rank = [found for found in shards.group.each(own_categories) if found is not None]
    categories: list[np.ndarray | None] = [None] * shards.outline.n_features
    for index, name, *parts in zip(indices, names, *by_rank, strict=True):
        categories[index] = columns.find_categories(pd.Series(np.concatenate(parts), dtype=object), name, n_rows)
    return categories


def _own_frame(shards: Shards, indices: Any) -> pd.DataFrame:
    if has_column_types(shards.X):
        return plain_frame(shards.X).iloc[:, indices]
    chosen = torch.arange(shards.outline.n_features, device="cpu")[indices]
    return pd.DataFrame(dense(shards.outline.values(shards.X), columns=chosen).cpu().numpy())


def _described(column: pd.Series) -> _Column:
    is_dates = columns.is_dates(column)
    is_durations = columns.is_durations(column)
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    if column.isna().all():
        holds = None
    elif is_durations:
        holds = "durations"
    elif is_dates:
        holds = "dates"
    else:
        holds = "text" if infer_dtype(values) == "string" else "numbers"
    return _Column(holds, columns.is_categorical(column), is_dates, is_durations)
