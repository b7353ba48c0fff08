"""The columns of the one table that the ranks' shards make: their kinds and categories."""

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import torch
from pandas.api.types import infer_dtype

from torch_boost.data import columns
from torch_boost.data.containers import plain_frame
from torch_boost.data.date_text import DateStyle
from torch_boost.data.dates import zone_of
from torch_boost.data.identifiers import is_mostly_text
from torch_boost.data.matrices import has_column_types
from torch_boost.data.names import named_columns
from torch_boost.data.orders import concatenated
from torch_boost.data.readings import Reading, find_reading, is_labelled
from torch_boost.data.sparse import dense
from torch_boost.data.table import Schema, known_readings, report_identifiers
from torch_boost.distributed.shards import Shards


class _Column(NamedTuple):
    """One column, as one rank has it."""

    holds: str | None  # "numbers", "text", "dates" or "durations"; None if all its cells are missing
    is_labelled: bool
    is_dates: bool
    is_durations: bool
    zone: str | None  # as in `DateStyle`


def find_schema(shards: Shards, categorical_features: Any, known: Schema | None = None) -> Schema:
    """Return what `encode_table` would find in all the rows. A column is categorical if it is so on any rank."""
    outline = shards.outline
    named = shards.group.together(lambda: named_columns(categorical_features, outline.names, outline.n_features))

    labelled = set(named)
    zones = {}  # of the columns of typed dates
    durations = []
    empty = []
    for index, by_rank in enumerate(_survey(shards)):
        rank_of_kind = {column.holds: rank for rank, column in by_rank.items() if column.holds}
        if len(rank_of_kind) > 1 and index not in named:
            where = " and ".join(f"{kind} on rank {rank}" for kind, rank in rank_of_kind.items())
            raise ValueError(f"Column {outline.name_of(index)!r} holds {where}. Give it one type on all.")
        if not rank_of_kind:
            empty.append(index)
        if any(column.is_labelled for column in by_rank.values()):
            labelled.add(index)
        if any(column.is_dates for column in by_rank.values()):
            zones[index] = _common_zone(by_rank, outline.name_of(index))
        if any(column.is_durations for column in by_rank.values()):
            durations.append(index)

    earlier = known_readings(known, outline.names, outline.n_features)
    labelled.update(index for index, reading in enumerate(earlier) if reading and reading.levels is not None)
    readings = [Reading()] * outline.n_features
    for index in durations:
        readings[index] = Reading(is_durations=True)
    for index, zone in zones.items():
        readings[index] = Reading(date_style=DateStyle(zone=zone))
    for index, reading in enumerate(earlier):
        if reading and (reading.date_style or reading.is_durations):
            readings[index] = reading
    for index, column in _condensed_columns(shards, sorted(labelled)).items():
        readings[index] = find_reading(column, outline.name_of(index), index in named, earlier[index])

    schema = Schema.of(readings, outline.names)
    report_identifiers(schema)
    return replace(
        schema,
        dates=tuple(sorted({*schema.dates, *zones})),
        durations=tuple(sorted({*(schema.durations or ()), *durations})),
        empty=tuple(empty),
    )


def _common_zone(by_rank: dict[int, _Column], name: object) -> str | None:
    """Return the first rank's time zone, unless some ranks have one and others none."""
    zones = [column.zone for column in by_rank.values() if column.zone is not None]
    if any(zones) and not all(zones):
        raise ValueError(f"Column {name!r} has a time zone on some ranks, and none on others. Give it one type on all.")
    return zones[0] if zones else None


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


def _condensed_columns(shards: Shards, indices: list[int]) -> dict[int, pd.Series]:
    """Return the columns at `indices` of all the ranks' rows, with each value at most twice from each rank.

    That keeps all that decides how a column is read: its type, its values, and which of them occur only once.
    """

    def own_columns() -> list[pd.Series] | None:
        if shards.X is None or not indices:
            return None
        return [_at_most_twice(column) for _, column in _own_frame(shards, indices).items()]

    by_rank = [found for found in shards.group.each(own_columns) if found is not None]
    return {index: concatenated(parts) for index, *parts in zip(indices, *by_rank, strict=True)}


def _at_most_twice(column: pd.Series) -> pd.Series:
    column = column.dropna()
    is_repeat = column.duplicated()
    return pd.concat([column[~is_repeat], column[is_repeat].drop_duplicates()], ignore_index=True)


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
        holds = "text" if infer_dtype(values) == "string" or is_mostly_text(column) else "numbers"
    zone = zone_of(column, column.name) if is_dates else None
    return _Column(holds, is_labelled(column), is_dates, is_durations, zone)
