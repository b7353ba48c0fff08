"""The schema of a training table, which checks later tables and encodes them the same way.

Later tables need the training columns' names, in order. A column of only missing cells is always accepted, and a tensor
is taken to hold what `encode` gives. Otherwise, by what the column held in training, it may hold:

- Numbers: numbers or booleans of any type.
- Dates: dates of any unit, typed or as text; with a time zone, any one, only if they had one in training. Numbers count
  as `encode`'s microseconds only if the largest lies 3 to 300 years from 1970.
- Durations or times of day: either, of any unit, typed or as text.
- Categories that are numbers: the same numbers, though a fraction may have been rounded to float32 on either side.
- Other categories: the same text, or a number, date or interval that exactly one category spells, as 1.0 finds "1".
- An identifier, or only missing cells: anything.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data import columns
from torch_boost.data.categories import match_numeric_categories, text_codes
from torch_boost.data.column_schema import ColumnSchema
from torch_boost.data.columns import CONVERTING_X, exact_floats, exact_tensor, shared_tensor
from torch_boost.data.containers import plain_frame
from torch_boost.data.conventions import Conventions
from torch_boost.data.date_text import DateStyle
from torch_boost.data.dates import check_zone, from_text, holds_text
from torch_boost.data.levels import Levels
from torch_boost.data.limits import check_memory
from torch_boost.data.matrices import as_matrix, as_samples
from torch_boost.data.names import check_names
from torch_boost.data.sparse import Matrix, SparseMatrix, dense, is_sparse, to_array
from torch_boost.data.user_warnings import warn

# Microseconds of 3 to 300 years from 1970. No date of our time has this size in seconds, milliseconds or nanoseconds.
MIN_ENCODED_DATE = 1e14
MAX_ENCODED_DATE = 1e16

_HOW_TO_RESTORE = {
    "dates": "Convert it with pandas.to_datetime.",
    "durations": "Convert it with pandas.to_timedelta.",
    "numbers": "Pass it as it was in training, in the same unit.",
}


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on.

    A numeric category is encoded as itself, so that a fitted module takes a numeric table as it is. A text category
    is encoded as its index among the column's sorted `categories`. An ordered column has `levels` in place of
    categories, and is a numeric column of their codes to every model. An identifier is a column of zeros, unless a
    model has learned some of its values from earlier rows.
    """

    categories: list[np.ndarray | None]  # per column: sorted float64 or text, or None for a numeric column
    names: list[str] | list[int] | None = None
    dates: tuple[int, ...] = ()  # the columns whose numbers are microseconds since 1970
    durations: tuple[int, ...] | None = None  # those whose numbers are microseconds; None where that was not recorded
    empty: tuple[int, ...] = ()  # those in which every cell was missing, so that their type says nothing
    is_table: bool = True  # if not, each row is an object that only third-party estimators read, such as a document
    levels: dict[int, Levels] = field(default_factory=dict)  # by position
    identifiers: tuple[int, ...] = ()
    date_styles: dict[int, DateStyle] = field(default_factory=dict)  # by position, where they were recorded
    conventions: Conventions | None = None  # of the library that an imported model comes from

    @classmethod
    def of(cls, column_schemas: list[ColumnSchema], names: list[Any] | None) -> "Schema":
        """Return the schema of a table with these columns."""
        by_position = list(enumerate(column_schemas))
        styles = {position: column.date_style for position, column in by_position if column.date_style is not None}
        return cls(
            dates=tuple(styles),
            date_styles=styles,
            durations=tuple(position for position, column in by_position if column.is_durations),
            categories=[column.categories for column in column_schemas],
            names=names,
            levels={position: column.levels for position, column in by_position if column.levels is not None},
            identifiers=tuple(position for position, column in by_position if column.is_identifier),
        )

    def __post_init__(self) -> None:
        """Validate the fields, which may come from a file."""
        if self.names and not all(isinstance(name, str | int) for name in self.names):
            raise ValueError("a column's name is neither text nor a number")

        self._check_positions("dates", (*self.dates, *self.date_styles))
        self._check_positions("durations", self.durations)
        self._check_positions("missing cells", self.empty)
        self._check_positions("levels", tuple(self.levels))
        self._check_positions("identifiers", self.identifiers)
        if self.levels.keys() & self.categorical.keys():
            raise ValueError("a column has both levels and categories")

        for categories in filter(is_text, self.categorical.values()):
            texts = {category for category in categories if isinstance(category, str)}
            if len(texts) < len(categories):
                raise ValueError("a column's categories are not distinct texts")

    def _check_positions(self, kind: str, positions: tuple[int, ...] | None) -> None:
        if positions and not all(isinstance(index, int) and 0 <= index < self.n_features for index in positions):
            raise ValueError(f"a column of {kind} is out of range")

    @property
    def n_features(self) -> int:
        return len(self.categories)

    @cached_property
    def categorical(self) -> dict[int, np.ndarray]:
        """The categories by position, of only those columns that have any, which in a wide table are few."""
        return {position: categories for position, categories in enumerate(self.categories) if categories is not None}

    @cached_property
    def n_categories(self) -> np.ndarray:
        """Each column's number of categories, int64; 0 for a numeric one."""
        counts = np.zeros(self.n_features, np.int64)
        counts[list(self.categorical)] = [len(categories) for categories in self.categorical.values()]
        return counts

    @cached_property
    def listed_categories(self) -> list[np.ndarray | None]:
        """`categories` as users see them: with an ordered column's levels, and an empty list for an identifier."""
        listed = list(self.categories)
        for position in self.identifiers:
            if listed[position] is None:
                listed[position] = np.empty(0, object)
        for position, levels in self.levels.items():
            listed[position] = levels.names
        return listed

    def name_of(self, position: int) -> object:
        """Return a column's name or, if the columns have none, its position."""
        return position if self.names is None else self.names[position]

    def column(self, position: int) -> ColumnSchema | None:
        """Return how a column is read, or None if it was empty, so that later rows decide."""
        if position in self.empty:
            return None
        if self.categories[position] is None and position in self.dates:
            return ColumnSchema(date_style=self.date_styles.get(position, DateStyle()))
        if self.categories[position] is None and position in (self.durations or ()):
            return ColumnSchema(is_durations=True)
        return ColumnSchema(self.categories[position], self.levels.get(position), position in self.identifiers)

    def with_column_types(self, dates: list[int], durations: list[int], empty: list[int]) -> "Schema":
        """Return the schema with further columns of dates and of durations, and with these `empty` ones."""
        return replace(
            self,
            dates=tuple(sorted({*self.dates, *dates})),
            durations=tuple(sorted({*(self.durations or ()), *durations})),
            empty=tuple(empty),
        )

    def with_date_orders(self, orders: Iterable[tuple[str, str | None, int | None]]) -> "Schema":
        """Return the schema with the order and the first year that each named column of dates had in its file."""
        positions = {self.name_of(position): position for position in self.dates}
        styles = dict(self.date_styles)
        for name, order, first_year in orders:
            if name in positions:
                style = styles.get(positions[name], DateStyle())
                styles[positions[name]] = replace(style, order=order, first_year=first_year)
        return replace(self, date_styles=styles)

    def typed(self, position: int, column: pd.Series) -> pd.Series:
        """Return a column with its text as dates or durations, if it held those in training."""
        expected = self._type_in_training(position)
        if expected == "numbers" or self.categories[position] is not None or not holds_text(column):
            return column
        found = from_text(column, self.name_of(position), self.date_styles.get(position, DateStyle()), expected)
        return column if found is None else found[0]

    def has_columns(self, names: list[Any] | None, n_features: int) -> bool:
        """Say whether these are the schema's column names and number of columns."""
        return self.names == self._spelled(names) and self.n_features == n_features

    def _spelled(self, names: Any) -> Any:
        return names if self.conventions is None or names is None else self.conventions.spelled(names)

    def matches(self, other: "Schema") -> bool:
        """Say whether `other` has the same columns, with the same categories and levels."""
        if not self.has_columns(other.names, other.n_features) or self.conventions != other.conventions:
            return False
        return self._category_lists() == other._category_lists() and self.levels == other.levels

    def after_numbers(self, n_columns: int) -> "Schema":
        """Return the schema of a table, without names, that has `n_columns` numeric columns and then these."""
        return Schema(
            categories=[*[None] * n_columns, *self.categories],
            levels={n_columns + position: levels for position, levels in self.levels.items()},
            identifiers=tuple(n_columns + position for position in self.identifiers),
        )

    def _category_lists(self) -> dict[int, list[Any]]:
        return {position: categories.tolist() for position, categories in self.categorical.items()}

    def category_values(self) -> list[Tensor]:
        """Return, per column, the sorted numbers that encode its categories; none for a numeric column."""
        values = [torch.empty(0, dtype=torch.float64, device="cpu")] * self.n_features
        for position, categories in self.categorical.items():
            values[position] = torch.from_numpy(_encoded_categories(categories))
        return values

    def joined_categories(self) -> tuple[Tensor, Tensor]:
        """Return `n_categories`, and all `category_values` end to end."""
        values = np.concatenate([np.empty(0), *map(_encoded_categories, self.categorical.values())])
        return torch.from_numpy(self.n_categories), torch.from_numpy(values)

    def encode(self, X: Any, owner: str = "the model") -> Tensor:
        """Return `X` as a dense float32 or float64 tensor [rows, features]."""
        return dense(self.values(self.checked(X, owner)))

    def checked(self, X: Any, owner: str) -> Any:
        """Return `X` as a matrix, if it has these columns. `owner` names the model in errors."""
        if not self.is_table:
            return as_samples(X)

        X = as_matrix(X)
        if self.names is not None and isinstance(X, pd.DataFrame):
            check_names(self.names, self._spelled(list(X.columns)))
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.n_features} features as input."
            )
        if self.names and isinstance(self.names[0], str) and isinstance(X, np.ndarray):
            warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
        return X

    def values(self, X: Any) -> Matrix:
        """Encode a table that has been `checked`."""
        if not self.is_table:
            raise ValueError("This model was not fitted on a table, so only its members can read X.")
        values = exact_tensor(X) if isinstance(X, Tensor) else self._as_numbers(X)
        if self.conventions is not None:
            values = self.conventions.with_missing(values, X, self.categorical)
        numeric = {position: known for position, known in self.categorical.items() if not is_text(known)}
        return match_numeric_categories(values, numeric, self.name_of)

    def _as_numbers(self, X: Any) -> Matrix:
        """Convert an array, a sparse matrix or a DataFrame: as a whole where possible, else column by column."""
        has_text = any(map(is_text, self.categorical.values()))
        only_numbers = not (has_text or self.levels or self.identifiers or self.dates or self.durations)

        if only_numbers and is_sparse(X):
            return SparseMatrix.of(X)
        if only_numbers and isinstance(X, np.ndarray) and X.dtype.kind in "biufc":
            return shared_tensor(exact_floats(X, range(X.shape[1])))
        if only_numbers and isinstance(X, pd.DataFrame) and _has_one_float_dtype(X):
            return shared_tensor(X.to_numpy())

        if sparse.issparse(X):
            X = to_array(X)
        check_memory(CONVERTING_X, 16 * X.shape[0] * X.shape[1])  # each column as float64, and then their stack
        frame = plain_frame(X)
        encoded = [self._encode_column(position, column) for position, (_, column) in enumerate(frame.items())]
        return torch.from_numpy(np.stack(encoded).T)

    def _encode_column(self, position: int, column: pd.Series) -> np.ndarray:
        name = self.name_of(position)
        categories = self.categories[position]
        if position in self.levels:
            levels = self.levels[position]
            return levels.encode(text_codes(column, levels.names, name))
        if position in self.identifiers and categories is None:
            return np.zeros(len(column), np.float32)
        if is_text(categories):
            is_unlisted = len(categories) == 0 and position not in self.empty  # a file leaves out what is never used
            return text_codes(column, categories, name, expects_unseen=is_unlisted or position in self.identifiers)

        was_empty = position in self.empty or (categories is not None and len(categories) == 0)
        if not was_empty:
            column = self.typed(position, column)
            self._check_type(position, column)
            if position in self.date_styles and columns.held_in(column) == "dates":
                check_zone(column, name, self.date_styles[position])
        elif columns.held_in(column) == "text":
            return text_codes(column, np.empty(0, object), name)
        return columns.numbers(column, name)

    def _check_type(self, position: int, column: pd.Series) -> None:
        """Refuse a column that held numbers, dates or durations in training, and now holds something else."""
        expected = self._type_in_training(position)
        held = columns.held_in(column)
        if held == expected or column.count() == 0:
            return
        if expected == "numbers" and held == "text" and self.categories[position] is None:
            return  # `columns.numbers` gives the better error, which names the cell
        if expected == "numbers" and held == "durations" and self.durations is None:
            return  # it may have held durations then too
        if expected == "dates" and held == "numbers" and _are_encoded_dates(column):
            return
        raise ValueError(
            f"Column {self.name_of(position)!r} held {expected} in training, but now holds {held}, "
            f"such as {column.dropna().iloc[0]}. {_HOW_TO_RESTORE[expected]}"
        )

    def _type_in_training(self, position: int) -> str:
        if position in self.dates:
            return "dates"
        if self.durations and position in self.durations:
            return "durations"
        return "numbers"


def is_text(categories: np.ndarray | None) -> TypeGuard[np.ndarray]:
    """Say whether a column's entry in `Schema.categories` lists texts."""
    return categories is not None and categories.dtype == object


def _encoded_categories(categories: np.ndarray) -> np.ndarray:
    if is_text(categories):
        return np.arange(len(categories), dtype=np.float64)
    return categories.astype(np.float64)


def _has_one_float_dtype(X: pd.DataFrame) -> bool:
    return set(X.dtypes) in ({np.dtype(np.float32)}, {np.dtype(np.float64)})


def _are_encoded_dates(column: pd.Series) -> bool:
    """Say whether a column's numbers have the size that `Schema.encode` gives to dates."""
    largest = column.dropna().astype(float).abs().max()
    return MIN_ENCODED_DATE <= largest < MAX_ENCODED_DATE
