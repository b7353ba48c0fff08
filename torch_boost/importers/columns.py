"""An imported model's columns. Both libraries split on a category's *code*: its index in the column's list."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from torch_boost.data.conventions import Conventions
from torch_boost.data.levels import Levels
from torch_boost.data.limits import MAX_CATEGORIES, MAX_FEATURES
from torch_boost.data.schema import Schema
from torch_boost.importers.source import UnsupportedModelError
from torch_boost.models.checks import require

CATEGORIES_ADVICE = "categories={column: X[column].cat.categories}"
NO_CODES = np.empty(0, np.int64)


class Columns(NamedTuple):
    """A schema, and the library's code for each of its categories."""

    schema: Schema
    codes: dict[int, np.ndarray]  # by position


class Header(NamedTuple):
    """What a model says of its columns, apart from their categories."""

    n_features: int
    names: list[str] | None
    conventions: Conventions

    @classmethod
    def checked(cls, n_features: int, names: Sequence[str] | None, conventions: Conventions) -> "Header":
        """Return the header, without names that only number the columns."""
        require(0 < n_features <= MAX_FEATURES, "its number of features is out of range")
        require(not names or len(names) == n_features, "names and columns differ in number")
        numbers = [name.removeprefix("Column_") for name in names or ()]
        if not names or numbers == [str(position) for position in range(n_features)]:
            return cls(n_features, None, conventions)
        return cls(n_features, list(names), conventions)

    def name_of(self, position: int) -> object:
        return position if self.names is None else self.names[position]

    def by_position(self, categories: Mapping[Any, Sequence[Any]] | None) -> dict[int, list[Any]]:
        """Return the user's `categories`, which are given by name or position."""
        return {self._position_of(column): list(values) for column, values in (categories or {}).items()}

    def _position_of(self, column: Any) -> int:
        name = self.conventions.spelled([column])[0]
        if self.names is not None and name in self.names:
            return self.names.index(name)
        if isinstance(column, Integral) and 0 <= int(column) < self.n_features:
            return int(column)
        raise UnsupportedModelError(f"categories names {column!r}, which is not among its {self.n_features} columns.")

    def columns(self, codes: Mapping[int, np.ndarray], lists: Mapping[int, Sequence[Any]]) -> Columns:
        """Return the columns, given the known `codes` of the categorical ones and the `lists` that name codes.

        Without a list, a column holds the codes themselves. A column that only has a list is ordered.
        """
        require(all(0 <= position < self.n_features for position in codes), "a feature is out of range")
        categories: list[np.ndarray | None] = [None] * self.n_features
        ordered_codes = {}
        levels = {}
        for position in sorted({*codes, *lists}):
            values = lists[position] if position in lists else codes[position].tolist()
            distinct = self._distinct(values, position)
            if position not in codes and len(distinct):
                levels[position] = Levels.of(list(values))
                continue

            # Texts keep the library's order, so that a module takes the same codes as the library does.
            order = np.arange(len(distinct)) if distinct.dtype == object else distinct.argsort()
            categories[position] = distinct[order]
            ordered_codes[position] = order if position in lists else codes[position][order]

        schema = Schema(categories, self.names, durations=(), levels=levels, conventions=self.conventions)
        return Columns(schema, ordered_codes)

    def _distinct(self, values: Sequence[Any], position: int) -> np.ndarray:
        """Return a column's categories as float64 if they are all numbers, and else as text."""
        name = self.name_of(position)
        if len(values) > MAX_CATEGORIES:
            raise UnsupportedModelError(
                f"the column {name!r} has {len(values):,} categories, and the limit is {MAX_CATEGORIES:,}."
            )

        if len(values) and all(isinstance(value, Real | np.bool_) for value in values):
            distinct = np.array(values, np.float64)
        else:
            distinct = np.array([str(value) for value in values], object)
        if len(set(distinct.tolist())) < len(distinct):
            raise UnsupportedModelError(
                f"two categories of the column {name!r} are the same as text or as float64. Give them distinct names "
                f"with {CATEGORIES_ADVICE}."
            )
        return distinct


def check_covers_codes(values: Sequence[Any], codes: np.ndarray, name: object) -> None:
    """Refuse a user's list of categories that is too short to be the one from training."""
    if len(codes) and codes.max() >= len(values):
        raise UnsupportedModelError(
            f"categories lists {len(values):,} for the column {name!r}, but the model knows at least "
            f"{codes.max() + 1:,}. List all those of training, in their order."
        )
