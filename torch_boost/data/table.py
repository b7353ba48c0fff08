"""Any supported `X` as one float tensor, and the schema that reads later tables the same way."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data import columns
from torch_boost.data.columns import exact_floats, exact_tensor, shared_tensor
from torch_boost.data.limits import check_memory, check_shape


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on.

    A category that is a number stands for itself in the tensor, so that a fitted module takes a numeric table
    as it is. One that is text stands as its place among the column's sorted `categories`.
    """

    categories: list[np.ndarray | None]  # per column: sorted float64 or text, or None for a numeric column
    names: list[str] | list[int] | None = None
    dates: tuple[int, ...] = ()  # the columns whose numbers are microseconds since 1970

    def __post_init__(self) -> None:  # these may come from a file
        if not all(isinstance(name, str | int) for name in self.names or ()):
            raise ValueError("a column's name is neither text nor a number")
        if not all(isinstance(place, int) and 0 <= place < self.n_features for place in self.dates):
            raise ValueError("a column of dates is out of range")
        for found in filter(_is_text, self.categories):
            if found is not None and len({value for value in found if isinstance(value, str)}) < len(found):
                raise ValueError("a column's categories are not distinct texts")

    @property
    def n_features(self) -> int:
        return len(self.categories)

    def matches(self, other: "Schema") -> bool:
        """Say whether `other` has the same columns, with the same categories."""
        mine, theirs = ([None if found is None else found.tolist() for found in s.categories] for s in (self, other))
        return self.names == other.names and mine == theirs

    def category_values(self) -> list[Tensor]:
        """Return, per column, the sorted numbers that stand for its categories; none for a numeric column."""
        none = torch.empty(0, dtype=torch.float64, device="cpu")
        return [
            none
            if found is None
            else torch.tensor(np.arange(len(found)) if _is_text(found) else found, device="cpu").double()
            for found in self.categories
        ]

    def encode(self, X: Any, owner: str = "the model") -> Tensor:
        """Return `X` as a float32 or float64 tensor [rows, features]."""
        return self.values(self.checked(X, owner))

    def checked(self, X: Any, owner: str) -> Any:
        """Return `X` as a matrix, if it has these columns."""
        X = as_matrix(X)
        if self.names is not None and isinstance(X, pd.DataFrame):
            check_names(self.names, list(X.columns))
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.n_features} features as input."
            )
        if self.names and isinstance(self.names[0], str) and isinstance(X, np.ndarray):
            warnings.warn(
                f"X does not have valid feature names, but {owner} was fitted with feature names", stacklevel=4
            )
        return X

    def values(self, X: Any) -> Tensor:
        """Encode a table that has been `checked`."""
        has_text = any(map(_is_text, self.categories))
        if isinstance(X, Tensor):
            return exact_tensor(X)
        if sparse.issparse(X):
            check_memory("A dense copy of the sparse X", X.dtype.itemsize * X.shape[0] * X.shape[1])
            X = X.toarray()
        if isinstance(X, np.ndarray):
            if X.dtype.kind in "biufc" and not has_text:
                return shared_tensor(exact_floats(X, range(X.shape[1])))
            X = pd.DataFrame(X)
        if not has_text and set(X.dtypes) in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
            return shared_tensor(X.to_numpy())
        check_memory("Converting X to floating point", 16 * X.shape[0] * X.shape[1])
        encoded = [
            columns.text_codes(column, found, name)
            if found is not None and _is_text(found)
            else columns.numbers(column, name)
            for (name, column), found in zip(X.items(), self.categories, strict=True)
        ]
        return torch.from_numpy(np.stack(encoded).T)


@dataclass(frozen=True)
class Table:
    """Training features."""

    values: Tensor  # [rows, features], float32 or float64; may be the caller's memory, so it is never written
    schema: Schema


def encode_table(X: Any, categorical_features: Any = None) -> Table:
    """Find the schema of `X`, and encode it."""
    X = as_matrix(X)
    names = _column_names(X)
    categorical = named_columns(categorical_features, names, X.shape[1])
    if isinstance(X, np.ndarray) and X.dtype.kind not in "biufc":
        X = pd.DataFrame(X)
    categories: list[np.ndarray | None] = [None] * X.shape[1]
    if isinstance(X, pd.DataFrame):
        for place, (name, column) in enumerate(X.items()):
            if place in categorical or columns.is_categorical(column):
                categories[place] = columns.find_categories(column, name)
        dates = tuple(place for place, (_, column) in enumerate(X.items()) if columns.is_dates(column))
        schema = Schema(categories, names, dates)
        return Table(schema.values(X), schema)
    values = Schema(categories).values(X)
    for place in categorical:
        categories[place] = columns.find_categories(pd.Series(values[:, place].cpu().numpy()), place)
    return Table(values, Schema(categories))


def outline(X: Any) -> Schema:
    """Return the schema of a matrix that only outside estimators will read: its columns, whatever they hold."""
    return Schema([None] * X.shape[1], _column_names(X))


def as_matrix(X: Any) -> Any:
    """Return `X` as a two-dimensional tensor, array, sparse matrix or DataFrame of an accepted size."""
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data.astype(object))
    elif hasattr(X, "to_pandas"):  # Arrow and Polars tables, whose column names and types an array would lose
        X = X.to_pandas()
    elif isinstance(X, list | tuple):
        X = _from_rows(X)
    elif not isinstance(X, Tensor | pd.DataFrame) and not sparse.issparse(X):
        X = np.asarray(X)
    if X.ndim != 2:
        raise ValueError(
            f"X must have two dimensions, rows and features, but its shape is {tuple(X.shape)}. Reshape your data "
            "with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    check_shape(*X.shape)
    return X


def _from_rows(rows: Sequence[Any]) -> np.ndarray:
    try:
        X = np.asarray(rows) if len(rows) else np.empty((0, 0))
    except ValueError as error:
        raise ValueError("The rows of X differ in length.") from error
    # NumPy turns numbers into text beside text, and rounds large integers beside floats.
    changed = X.dtype.kind == "U" or (X.dtype.kind == "f" and (np.abs(X) >= 2.0**53).any())
    return np.asarray(rows, dtype=object) if changed else X


def _is_text(categories: np.ndarray | None) -> bool:
    return categories is not None and categories.dtype == object


def _label(name: object) -> Any:
    return int(name) if isinstance(name, Integral) else str(name)


def _column_names(X: Any) -> list[Any] | None:
    if not isinstance(X, pd.DataFrame):
        return None
    names = [_label(name) for name in X.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Give each column its own name.")
    return names


def check_names(fitted: Sequence[object], given: Sequence[object]) -> None:
    """Raise unless a table has the columns that a model was fitted on, in their order."""
    given = [_label(name) for name in given]
    if given == fitted:
        return
    message = "The feature names should match those that were passed during fit.\n"
    unseen, lacking = set(given) - set(fitted), set(fitted) - set(given)
    if unseen:
        message += "Feature names unseen at fit time:\n" + _bullets(unseen)
    if lacking:
        message += "Feature names seen at fit time, yet now missing:\n" + _bullets(lacking)
    if not unseen and not lacking:
        moved = {name for place, name in enumerate(given) if place >= len(fitted) or name != fitted[place]}
        message += "Feature names must be in the same order as they were in fit.\nOut of place:\n" + _bullets(moved)
    raise ValueError(message)


def _bullets(names: set[Any]) -> str:
    shown = sorted(map(str, names))
    return "".join(f"- {name}\n" for name in shown[:10] + ["..."] * (len(shown) > 10))


def named_columns(wanted: Any, names: Sequence[object] | None, n_features: int) -> set[int]:
    """Return the places of columns given by name, by number or by a boolean mask."""
    if wanted is None:
        return set()
    wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    wanted = [wanted] if isinstance(wanted, str | int) else list(wanted)
    if wanted and all(isinstance(item, bool | np.bool_) for item in wanted):
        if len(wanted) != n_features:
            raise ValueError(f"categorical_features is a mask of {len(wanted)}, but X has {n_features} columns.")
        return set(np.flatnonzero(wanted).tolist())
    places = set()
    for item in wanted:
        if isinstance(item, Integral) and -n_features <= int(item) < n_features:
            places.add(int(item) % n_features)
        elif isinstance(item, str) and names is not None and item in names:
            places.add(names.index(item))
        else:
            raise ValueError(f"categorical_features names {item!r}, which is not among X's {n_features} columns.")
    return places
