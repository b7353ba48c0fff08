"""The schema of a table whose rows lie on several ranks, found without bringing the rows together."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from torch_boost.data import columns
from torch_boost.data.limits import MAX_CATEGORIES, check_distinct
from torch_boost.data.table import Schema, named_columns
from torch_boost.distributed.shards import Shards


class _Seen(NamedTuple):
    """One column, as one rank has it."""

    holds: str | None  # None if all its cells are missing
    is_categorical: bool
    is_dates: bool


def find_schema(shards: Shards, categorical_features: Any) -> Schema:
    """Return what `encode_table` would find in all the rows. A column is categorical if it is so on any rank."""
    group, X, names, n_features = shards.group, shards.X, shards.outline.names, shards.outline.n_features
    named = group.together(lambda: named_columns(categorical_features, names, n_features))
    categorical, dates = set(named), set()
    typed = isinstance(X, pd.DataFrame) or (isinstance(X, np.ndarray) and X.dtype.kind not in "biufc")

    def frame(places: Any) -> pd.DataFrame:
        if typed:
            return pd.DataFrame(X).iloc[:, places]
        return pd.DataFrame(shards.outline.values(X)[:, places].cpu().numpy())

    def survey() -> list[_Seen] | None:
        return None if X is None else [_seen(column) for _, column in frame(slice(None)).items()]

    surveyed = group.each(survey) if any(group.each(lambda: typed)) else []
    surveys = {rank: found for rank, found in enumerate(surveyed) if found is not None}
    for place, by_rank in enumerate(zip(*surveys.values(), strict=True)):
        held = {seen.holds: rank for rank, seen in zip(surveys, by_rank, strict=True) if seen.holds}
        if len(held) > 1 and place not in named:
            where = " and ".join(f"{kind} on rank {rank}" for kind, rank in held.items())
            raise ValueError(f"Column {names[place] if names else place!r} holds {where}. Give it one type on all.")
        categorical |= {place for seen in by_rank if seen.is_categorical}
        dates |= {place for seen in by_rank if seen.is_dates}

    places, n_rows = sorted(categorical), sum(shards.sizes)
    labels = [names[place] if names else place for place in places]

    def distinct() -> list[np.ndarray] | None:
        if X is None or not places:
            return None
        return [_distinct(own, label, n_rows) for (_, own), label in zip(frame(places).items(), labels, strict=True)]

    categories: list[np.ndarray | None] = [None] * n_features
    for place, label, *parts in zip(places, labels, *filter(None, group.each(distinct)), strict=True):
        found = pd.Series(np.concatenate(parts), dtype=object)
        # Missing cells stand for the other rows, since the test for an ID column counts those.
        categories[place] = columns.find_categories(found.reindex(range(min(n_rows, 2 * len(found)))), label)
    return Schema(categories, names, tuple(sorted(dates)))


def _seen(column: pd.Series) -> _Seen:
    is_dates = columns.is_dates(column)
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    holds = "dates" if is_dates else "text" if infer_dtype(values) == "string" else "numbers"
    return _Seen(holds if column.notna().any() else None, columns.is_categorical(column), is_dates)


def _distinct(column: pd.Series, label: object, n_rows: int) -> np.ndarray:
    found = column.dropna().drop_duplicates()
    way_out = "Leave the column out, or group its rare values."
    check_distinct(f"Categorical column {label!r}", len(found), n_rows, MAX_CATEGORIES, way_out)
    return found.to_numpy(object)
