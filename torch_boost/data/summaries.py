"""The schema of a table that comes in parts, such as a stream's batches or the ranks' shards.

Each part is summarised by itself. Summaries can be pickled, and are merged in the order of their rows.
"""

from collections.abc import Callable, Collection
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torch_boost.data import columns
from torch_boost.data.column_schema import ColumnSchema, find_column_schema, may_be_categories
from torch_boost.data.containers import plain_frame
from torch_boost.data.date_text import DateStyle, are_times
from torch_boost.data.dates import holds_text, zone_of
from torch_boost.data.identifiers import is_mostly_text
from torch_boost.data.limits import MAX_CATEGORIES
from torch_boost.data.matrices import has_column_types
from torch_boost.data.orders import concatenated
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import iter_columns
from torch_boost.data.streams import Progress, TableStream
from torch_boost.data.table import known_columns, report_identifiers

# A column with more distinct values cannot be categories. A hashed sample of them tells dates from identifiers.
MAX_LISTED_VALUES = 2 * MAX_CATEGORIES


class ColumnSummary(NamedTuple):
    """What decides how a column is read. A `place` is such as "on rank 1" or "in 'part-3.parquet'"."""

    holds: dict[str, str]  # "numbers", "text", "dates" or "durations", each with the first place that has such cells
    zones: dict[str, str]  # of typed dates, as in `DateStyle`, each with its first place
    is_dates: bool = False
    is_durations: bool = False
    needs_values: bool = False  # whether its type, in any part, may make it categories
    values: pd.Series | None = None  # each at most twice; None if some part has not listed them

    @classmethod
    def of(cls, column: pd.Series, place: str, is_listed: bool) -> "ColumnSummary":
        is_dates = columns.is_dates(column)
        zone = zone_of(column, column.name) if is_dates else None
        is_empty = not column.count()
        needs_values = is_listed or may_be_categories(column)
        return cls(
            holds={} if is_empty else {_held_in_part(column): place},
            zones={} if zone is None else {zone: place},
            is_dates=is_dates,
            is_durations=columns.is_durations(column),
            needs_values=needs_values,
            values=condensed(column) if needs_values or is_empty else None,
        )

    def merged(self, later: "ColumnSummary") -> "ColumnSummary":
        values = None
        if self.values is not None and later.values is not None:
            parts = [part for part in (self.values, later.values) if len(part)]  # an empty part's type says nothing
            values = condensed(concatenated(parts)) if parts else self.values
        return ColumnSummary(
            holds=_with_further(self.holds, later.holds),
            zones=_with_further(self.zones, later.zones),
            is_dates=self.is_dates or later.is_dates,
            is_durations=self.is_durations or later.is_durations,
            needs_values=self.needs_values or later.needs_values,
            values=values,
        )


class TableSummary(NamedTuple):
    """The summaries of some rows' columns, by position. A matrix of plain numbers has only the listed ones."""

    columns: dict[int, ColumnSummary]
    place: str

    @classmethod
    def of(cls, X: Any, place: str, listed: Collection[int]) -> "TableSummary":
        """Summarise a matrix, with the values of the `listed` columns and of all that hold text or categories."""
        if has_column_types(X):
            by_position = dict(enumerate(column for _, column in plain_frame(X).items()))
        else:
            positions = sorted(listed)
            cells = iter_columns(Schema([None] * X.shape[1]).values(X), positions) if positions else []
            by_position = dict(zip(positions, map(pd.Series, cells), strict=True))
        summaries = {index: ColumnSummary.of(column, place, index in listed) for index, column in by_position.items()}
        if not has_column_types(X):  # a matrix holds numbers even where all its cells are missing
            summaries = {index: column._replace(holds={"numbers": place}) for index, column in summaries.items()}
        return cls(summaries, place)

    @classmethod
    def of_stream(cls, stream: TableStream, listed: Collection[int], progress: Progress) -> "TableSummary":
        """Summarise a stream, in one pass."""
        batches = stream.batches(progress, "Finding columns")
        return reduce(cls.merged, (cls.of(batch.X, f"in {batch.source}", listed) for batch in batches))

    def merged(self, later: "TableSummary") -> "TableSummary":
        """Return the summary of these rows followed by the `later` ones."""
        positions = sorted({*self.columns, *later.columns})
        return TableSummary(
            {index: self._column(index).merged(later._column(index)) for index in positions}, self.place
        )

    def _column(self, position: int) -> ColumnSummary:
        return self.columns.get(position, ColumnSummary(holds={"numbers": self.place}, zones={}))


def schema_of_parts(
    summarise: Callable[[set[int]], TableSummary], outline: Schema, named: set[int], known: Schema | None
) -> Schema:
    """Return what `encode_table` would find in all the parts' rows. A column is categorical if it is so in any part.

    `summarise(listed)` returns the merged summary of all parts. It is called again if only some list a column's values.
    `named` are the positions of `categorical_features`, and `known` is the schema of a warm start.
    """
    earlier = known_columns(known, outline.names, outline.n_features)
    listed = named | {position for position, column in enumerate(earlier) if column and _has_labels(column)}
    found = summarise(listed).columns
    unlisted = {position for position, column in found.items() if column.needs_values and column.values is None}
    if unlisted:
        found = summarise(listed | unlisted).columns

    column_schemas = [ColumnSchema()] * outline.n_features
    for position, column in found.items():
        column_schemas[position] = _column_schema(
            column, outline.name_of(position), position in named, earlier[position]
        )

    schema = Schema.of(column_schemas, outline.names)
    report_identifiers(schema)
    dates = [position for position, column in found.items() if column.is_dates]
    durations = [position for position, column in found.items() if column.is_durations]
    empty = [position for position, column in found.items() if not column.holds]
    return schema.with_column_types(dates, durations, empty)


def _has_labels(column: ColumnSchema) -> bool:
    return column.levels is not None or column.categories is not None or column.is_identifier


def _column_schema(column: ColumnSummary, name: object, is_named: bool, known: ColumnSchema | None) -> ColumnSchema:
    if len(column.holds) > 1 and not is_named:
        where = " and ".join(f"{kind} {place}" for kind, place in column.holds.items())
        raise ValueError(f"Column {name!r} holds {where}. Give it one type everywhere.")
    zone = next(iter(column.zones), None)
    if "" in column.zones and len(column.zones) > 1:
        zoned = next(place for zone, place in column.zones.items() if zone)
        raise ValueError(
            f"Column {name!r} has a time zone {zoned}, and none {column.zones['']}. Give it one type everywhere."
        )

    if column.needs_values:
        assert column.values is not None
        return _listed_schema(column.values, name, is_named, known)
    if known is not None and (known.date_style or known.is_durations):
        return known
    if column.is_dates:
        return ColumnSchema(date_style=DateStyle(zone=zone))
    return ColumnSchema(is_durations=column.is_durations)


def _listed_schema(values: pd.Series, name: object, is_named: bool, known: ColumnSchema | None) -> ColumnSchema:
    try:
        return find_column_schema(values, name, is_named, known)
    except ValueError:
        if values.nunique() < MAX_LISTED_VALUES or are_times(values.astype(str)):
            raise
        raise ValueError(  # without the number of values, of which only a sample is known
            f"Categorical column {name!r} has over {MAX_CATEGORIES:,} distinct values, which is the limit. Leave the "
            "column out, or group its rare values."
        ) from None


def _held_in_part(column: pd.Series) -> str:
    """Unlike in `held_in`, mixed objects count as numbers, so that encoding can name a stray cell among them."""
    if columns.is_durations(column):
        return "durations"
    if columns.is_dates(column):
        return "dates"
    return "text" if holds_text(column) or is_mostly_text(column) else "numbers"


def at_most_twice(column: pd.Series) -> pd.Series:
    """Return the distinct values, and then once more each that recurs."""
    column = column.dropna()
    is_repeat = column.duplicated()
    return pd.concat([column[~is_repeat], column[is_repeat].drop_duplicates()], ignore_index=True)


def condensed(column: pd.Series) -> pd.Series:
    """Return `at_most_twice` of a column, for only a hashed sample of its values if they are too many."""
    listed = at_most_twice(column)
    n_distinct = listed.nunique()
    if n_distinct <= MAX_LISTED_VALUES:
        return listed

    hashes = pd.util.hash_array(listed.astype(str).to_numpy(object), categorize=False)
    limit = np.partition(hashes[:n_distinct], MAX_LISTED_VALUES - 1)[MAX_LISTED_VALUES - 1]
    return listed[hashes <= limit].reset_index(drop=True)


def _with_further(first: dict[str, str], later: dict[str, str]) -> dict[str, str]:
    return first | {key: place for key, place in later.items() if key not in first}
