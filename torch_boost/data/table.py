"""Finding the schema of a training `X` in memory, and holding it with its encoded values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from torch_boost.data import columns
from torch_boost.data.column_schema import ColumnSchema, find_column_schema, is_hidden_from_members
from torch_boost.data.containers import plain_frame
from torch_boost.data.matrices import as_matrix, has_column_types
from torch_boost.data.names import column_names, named_columns
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import Matrix, iter_columns
from torch_boost.data.user_warnings import warn
from torch_boost.data.wording import option


@dataclass(frozen=True)
class Table:
    """Training features."""

    values: Matrix  # [rows, features], float32 or float64; may be the caller's memory, so it is never written
    schema: Schema


def encode_table(X: Any, categorical_features: Any = None, known: Schema | None = None) -> Table:
    """Find the schema of `X`, and encode it. In a warm start, columns are read in the `known` ways."""
    X = as_matrix(X)
    names = column_names(X)
    categorical = named_columns(categorical_features, names, X.shape[1])
    if not has_column_types(X):
        return _encode_numeric(X, names, list(categorical))

    frame = plain_frame(X)  # from here on, a column's type decides how it is read
    earlier = known_columns(known, names, X.shape[1])
    column_schemas = [
        find_column_schema(column, name, position in categorical, earlier[position])
        for position, (name, column) in enumerate(frame.items())
    ]
    schema = _with_column_types(Schema.of(column_schemas, names), frame)
    report_identifiers(schema)
    return Table(schema.values(frame), schema)


def known_columns(known: Schema | None, names: list[Any] | None, n_features: int) -> list[ColumnSchema | None]:
    """Return how the last fit read each column, if it had these columns."""
    if known is None or not known.has_columns(names, n_features):
        return [None] * n_features
    return [known.column(position) for position in range(n_features)]


def report_identifiers(schema: Schema) -> None:
    """Warn of each column that is left out."""
    argument = option("categorical_features")
    for name in map(schema.name_of, schema.identifiers):
        warn(
            f"Column {name!r} is left out as an identifier, since most of its values occur only once. If it holds "
            f"numbers or dates, convert it. To learn its values as categories, name it in {argument}."
        )


def _encode_numeric(X: Any, names: list[Any] | None, categorical: list[int]) -> Table:
    categories: list[np.ndarray | None] = [None] * X.shape[1]
    values = Schema(categories).values(X)  # numeric categories encode as themselves, so they can be found afterwards

    for position, column in zip(categorical, iter_columns(values, categorical), strict=True):
        name = names[position] if names else position
        categories[position] = columns.find_categories(pd.Series(column), name)
    return Table(values, Schema(categories, names, durations=()))


def outline(X: Any) -> Schema:
    """Return the schema of samples that only third-party estimators will read: columns, but no categories."""
    if len(getattr(X, "shape", ())) != 2:
        return Schema([None], is_table=False)
    schema = Schema([None] * X.shape[1], column_names(X))
    return _with_column_types(schema, X) if isinstance(X, pd.DataFrame) else schema


def outline_with_identifiers(X: Any, categorical_features: Any, known: Schema | None) -> Schema:
    """Return the `outline` of training samples, with the columns that third-party estimators are not to learn from."""
    schema = outline(X)
    if not schema.is_table or not has_column_types(X):
        return schema

    categorical = named_columns(categorical_features, schema.names, schema.n_features)
    earlier = known_columns(known, schema.names, schema.n_features)
    identifiers = [
        position
        for position, (_, column) in enumerate(plain_frame(X).items())
        if is_hidden_from_members(column, position in categorical, earlier[position])
    ]
    return replace(schema, identifiers=tuple(identifiers))


def _with_column_types(schema: Schema, X: pd.DataFrame) -> Schema:
    """Return `schema` with the positions of the typed date, duration and empty columns of `X`."""
    non_numeric = {position: X.iloc[:, position] for position, dtype in enumerate(X.dtypes) if dtype.kind in "mMO"}
    missing_in_first_row = np.flatnonzero(X.iloc[:1].isna().to_numpy()[0]).tolist()
    dates = [position for position, column in non_numeric.items() if columns.is_dates(column)]
    durations = [position for position, column in non_numeric.items() if columns.is_durations(column)]
    empty = [position for position in missing_in_first_row if X.iloc[:, position].count() == 0]
    return schema.with_column_types(dates, durations, empty)
