"""The *levels* of an ordered column, such as grades or intervals. Models read a level's code as a plain number.

Later rows are matched by value, and the order of training holds whatever their type says. Ascending numbers need no
codes, so such a column is a plain numeric one. A warm start may declare further levels, if its type shows where they
belong. Earlier levels keep their codes, so one that is inserted between two gets a fraction.
"""

from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from torch_boost.data.categories import category_indices, interval_bounds
from torch_boost.data.orders import common_order, is_ordered


@dataclass(frozen=True, eq=False)
class Levels:
    """A level's code is its index, until a warm start inserts others: it must leave the earlier codes as they are."""

    names: np.ndarray  # text, from the lowest level to the highest
    codes: np.ndarray  # float32, ascending

    def __post_init__(self) -> None:
        """Validate the fields, which may come from a file."""
        texts = {name for name in self.names if isinstance(name, str)}
        if not texts or len(texts) < len(self.names):
            raise ValueError("an ordered column's levels are not distinct texts")
        is_ascending = np.isfinite(self.codes).all() and (self.codes[1:] > self.codes[:-1]).all()
        if self.codes.shape != self.names.shape or not is_ascending:
            raise ValueError("an ordered column's codes do not rise with its levels")

    @classmethod
    def of(cls, order: list[object]) -> "Levels":
        """Return the levels with these values, from the lowest to the highest."""
        names = list(dict.fromkeys(map(str, order)))
        return cls(np.array(names, object), np.arange(len(names), dtype=np.float32))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Levels):
            return NotImplemented
        return np.array_equal(self.names, other.names) and np.array_equal(self.codes, other.codes)

    def encode(self, indices: np.ndarray) -> np.ndarray:
        """Turn indices into `names`, as floats with NaN for a missing cell, into codes."""
        return np.append(self.codes, np.float32(np.nan))[np.nan_to_num(indices, nan=-1).astype(np.int64)]

    def extended(self, other: "Levels", column_name: object) -> "Levels":
        """Return these levels with the further ones of `other`, each in its place.

        >>> Levels.of(["S", "L"]).extended(Levels.of(["XS", "S", "M", "L"]), "size").codes.tolist()
        [-1.0, 0.0, 0.5, 1.0]
        """
        indices = category_indices(other.names.tolist(), self.names)
        if (indices >= 0).all():
            return self

        known = self.names.tolist()
        later = np.where(indices >= 0, self.names[indices], other.names).tolist()  # in the known spellings
        order = _sorted_intervals(list(dict.fromkeys(known + later))) or common_order([known, later])
        if order is None:
            raise ValueError(
                f"Column {column_name!r} has the new level {other.names[indices.argmin()]!r}, whose position among the "
                "model's levels is unclear. Give the column an ordered type that lists all levels, old and new."
            )

        names = np.array(order, object)
        positions = pd.Index(names).get_indexer(self.names)
        outer_codes = (self.codes[0] - positions[0] - 1, self.codes[-1] + len(names) - positions[-1])
        codes = np.interp(
            np.arange(len(names)), [-1, *positions, len(names)], [outer_codes[0], *self.codes, outer_codes[1]]
        )
        return Levels(names, codes.astype(np.float32))


def has_ascending_numbers(column: pd.Series) -> bool:
    """Say whether a column is ordered as its numbers are, so that they can be their own codes."""
    if not is_ordered(column):
        return False
    categories = column.cat.categories
    return categories.dtype.kind in "biuf" and categories.is_monotonic_increasing


def find_levels(column: pd.Series) -> Levels | None:
    """Return all the levels that a column's type declares, or else its intervals in order; None if it has neither."""
    if column.count() == 0:
        return None
    if is_ordered(column):
        return Levels.of(column.cat.categories.tolist())

    values = column.cat.categories.to_series() if isinstance(column.dtype, pd.CategoricalDtype) else column
    values = values.dropna()
    if infer_dtype(values) == "interval":
        return Levels.of(sorted(set(values)))

    first = values.iloc[0]
    if not isinstance(first, str) or interval_bounds(first) is None:
        return None
    order = _sorted_intervals([str(value) for value in values.unique()])
    return None if order is None else Levels.of([*order])


def _sorted_intervals(texts: list[str]) -> list[str] | None:
    """Return texts such as "(0, 1]" in the order of their bounds, or None unless they all spell intervals."""
    bounds = list(takewhile(bool, map(interval_bounds, texts)))
    if len(bounds) < len(texts):
        return None
    return [text for _, text in sorted(zip(bounds, texts, strict=True))]
