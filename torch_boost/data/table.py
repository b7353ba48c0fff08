"""Any supported `X` as one matrix of floats, and the schema that reads later tables the same way."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from operator import length_hint
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data import columns
from torch_boost.data.categories import as_known_numbers, text_codes, warn_of_unseen
from torch_boost.data.columns import exact_floats, exact_tensor, shared_tensor
from torch_boost.data.containers import as_pandas, in_native_order, is_foreign_frame, plain_frame
from torch_boost.data.limits import check_memory, check_shape
from torch_boost.data.sparse import Matrix, SparseMatrix, as_csr, dense, each_column, is_sparse, with_cells

# Microseconds of 3 to 300 years from 1970. No date of our time has this size in seconds, milliseconds or nanoseconds.
DATES_AS_NUMBERS = (1e14, 1e16)


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on.

    A category that is a number stands for itself in the tensor, so that a fitted module takes a numeric table
    as it is. One that is text stands as its place among the column's sorted `categories`.
    """

    categories: list[np.ndarray | None]  # per column: sorted float64 or text, or None for a numeric column
    names: list[str] | list[int] | None = None
    dates: tuple[int, ...] = ()  # the columns whose numbers are microseconds since 1970
    durations: tuple[int, ...] | None = None  # those whose numbers are microseconds; None where that was not recorded
    empty: tuple[int, ...] = ()  # those in which every cell was missing, so that their type says nothing
    is_table: bool = True  # if not, each row is one thing that only outside estimators read, such as a document

    def __post_init__(self) -> None:  # these may come from a file
        if not all(isinstance(name, str | int) for name in self.names or ()):
            raise ValueError("a column's name is neither text nor a number")
        for kind, places in (("dates", self.dates), ("durations", self.durations), ("missing cells", self.empty)):
            if not all(isinstance(place, int) and 0 <= place < self.n_features for place in places or ()):
                raise ValueError(f"a column of {kind} is out of range")
        for found in filter(is_text, self.categorical.values()):
            if len({value for value in found if isinstance(value, str)}) < len(found):
                raise ValueError("a column's categories are not distinct texts")

    @property
    def n_features(self) -> int:
        return len(self.categories)

    @cached_property
    def categorical(self) -> dict[int, np.ndarray]:
        """The categories of only those columns that have any, which in a wide table are few."""
        return {place: found for place, found in enumerate(self.categories) if found is not None}

    @cached_property
    def n_categories(self) -> np.ndarray:
        """Each column's number of categories, int64; 0 for a numeric one."""
        counts = np.zeros(self.n_features, np.int64)
        counts[list(self.categorical)] = [len(found) for found in self.categorical.values()]
        return counts

    def name_of(self, place: int) -> object:
        """Return a column's name or, if the columns have none, its place."""
        return place if self.names is None else self.names[place]

    def matches(self, other: "Schema") -> bool:
        """Say whether `other` has the same columns, with the same categories."""
        mine, theirs = ({place: found.tolist() for place, found in s.categorical.items()} for s in (self, other))
        return (self.n_features, self.names, mine) == (other.n_features, other.names, theirs)

    def category_values(self) -> list[Tensor]:
        """Return, per column, the sorted numbers that stand for its categories; none for a numeric column."""
        values = [torch.empty(0, dtype=torch.float64, device="cpu")] * self.n_features
        for place, found in self.categorical.items():
            values[place] = torch.from_numpy(_standing_for(found))
        return values

    def joined_categories(self) -> tuple[Tensor, Tensor]:
        """Return `n_categories`, and all `category_values` end to end."""
        values = np.concatenate([np.empty(0), *map(_standing_for, self.categorical.values())])
        return torch.from_numpy(self.n_categories), torch.from_numpy(values)

    def encode(self, X: Any, owner: str = "the model") -> Tensor:
        """Return `X` as a dense float32 or float64 tensor [rows, features]."""
        return dense(self.values(self.checked(X, owner)))

    def checked(self, X: Any, owner: str) -> Any:
        """Return `X` as a matrix, if it has these columns."""
        if not self.is_table:
            return as_samples(X)
        X = as_matrix(X)
        if self.names is not None and isinstance(X, pd.DataFrame):
            check_names(self.names, list(X.columns))
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.n_features} features as input."
            )
        if self.names and isinstance(self.names[0], str) and isinstance(X, np.ndarray):
            warnings.warn(
                f"X does not have valid feature names, but {owner} was fitted with feature names", stacklevel=5
            )
        return X

    def values(self, X: Any) -> Matrix:
        """Encode a table that has been `checked`."""
        if not self.is_table:
            raise ValueError("This model was not fitted on a table, so only its members can read X.")
        return self._with_known_categories(exact_tensor(X) if isinstance(X, Tensor) else self._numbers(X))

    def _numbers(self, X: Any) -> Matrix:
        only_numbers = not (self.dates or self.durations or any(map(is_text, self.categorical.values())))
        if only_numbers and is_sparse(X):
            return SparseMatrix.of(X)
        if sparse.issparse(X):
            check_memory("A dense copy of the sparse X", X.dtype.itemsize * X.shape[0] * X.shape[1])
            X = X.toarray()
        if isinstance(X, np.ndarray):
            if X.dtype.kind in "biufc" and only_numbers:
                return shared_tensor(exact_floats(X, range(X.shape[1])))
        elif only_numbers and set(X.dtypes) in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
            return shared_tensor(X.to_numpy())
        check_memory("Converting X to floating point", 16 * X.shape[0] * X.shape[1])
        encoded = [self._column(place, column) for place, (_, column) in enumerate(plain_frame(X).items())]
        return torch.from_numpy(np.stack(encoded).T)

    def _column(self, place: int, column: pd.Series) -> np.ndarray:
        name = self.name_of(place)
        found = self.categories[place]
        held = columns.held_in(column)
        if is_text(found):
            return text_codes(column, found, name)
        if place in self.empty or (found is not None and not len(found)):
            return text_codes(column, np.empty(0, object), name) if held == "text" else columns.numbers(column, name)
        trained = "dates" if place in self.dates else "durations" if place in (self.durations or ()) else "numbers"
        # `numbers` points at the very cell that is text, and earlier releases did not record durations.
        unchecked = (held == "text" and found is None) or (held == "durations" and self.durations is None)
        if held == trained or (trained == "numbers" and unchecked) or not column.count():
            return columns.numbers(column, name)
        if (trained, held) == ("dates", "numbers"):
            least, most = DATES_AS_NUMBERS
            if least <= column.dropna().astype(float).abs().max() < most:  # as `encode` gives them
                return columns.numbers(column, name)
        way_out = {"dates": "pandas.to_datetime", "durations": "pandas.to_timedelta"}.get(trained)
        raise ValueError(
            f"Column {name!r} held {trained} in training, but now holds {held}, such as {column.dropna().iloc[0]}. "
            + (f"Convert it with {way_out}." if way_out else "Pass it as it was in training, in the same unit.")
        )

    def _with_known_categories(self, values: Matrix) -> Matrix:
        """Match the categories that are numbers in either precision, and point out those that are new."""
        numbers = {place: found for place, found in self.categorical.items() if not is_text(found)}
        changes = []
        for (place, found), given in zip(numbers.items(), each_column(values, list(numbers)), strict=True):
            if not len(rows := np.flatnonzero(~(np.isin(given, found) | np.isnan(given)))):
                continue
            matched = as_known_numbers(given[rows], found)
            if not (known := np.isin(matched, found)).all():
                warn_of_unseen(self.name_of(place), given[rows[known.argmin()]])
            if known.any():
                changes.append((rows, np.full_like(rows, place), matched))
        return with_cells(values, *map(np.concatenate, zip(*changes, strict=True))) if changes else values


@dataclass(frozen=True)
class Table:
    """Training features."""

    values: Matrix  # [rows, features], float32 or float64; may be the caller's memory, so it is never written
    schema: Schema


def encode_table(X: Any, categorical_features: Any = None) -> Table:
    """Find the schema of `X`, and encode it."""
    X = as_matrix(X)
    names = _column_names(X)
    categorical = named_columns(categorical_features, names, X.shape[1])
    categories: list[np.ndarray | None] = [None] * X.shape[1]
    if has_column_types(X):
        X = plain_frame(X)
        for place, (name, column) in enumerate(X.items()):
            if place in categorical or columns.is_categorical(column):
                categories[place] = columns.find_categories(column, name)
        schema = _with_types(Schema(categories, names), X)
        return Table(schema.values(X), schema)
    values = Schema(categories).values(X)
    for place, column in zip(categorical, each_column(values, list(categorical)), strict=True):
        categories[place] = columns.find_categories(pd.Series(column), names[place] if names else place)
    return Table(values, Schema(categories, names, durations=()))


def has_column_types(X: Any) -> bool:
    """Say whether the columns of a matrix may hold other things than plain numbers."""
    if isinstance(X, pd.DataFrame):
        return not is_sparse(X)
    return isinstance(X, np.ndarray) and X.dtype.kind not in "biufc"


def _with_types(schema: Schema, X: pd.DataFrame) -> Schema:
    """Return `schema` with the columns of dates, of durations, and of nothing."""
    others = {place: X.iloc[:, place] for place, dtype in enumerate(X.dtypes) if dtype.kind in "mMO"}
    first_missing = np.flatnonzero(X.iloc[:1].isna().to_numpy()[0]).tolist()
    return replace(
        schema,
        dates=tuple(place for place, column in others.items() if columns.is_dates(column)),
        durations=tuple(place for place, column in others.items() if columns.is_durations(column)),
        empty=tuple(place for place in first_missing if not X.iloc[:, place].count()),
    )


def outline(X: Any) -> Schema:
    """Return the schema of samples that only outside estimators will read: their columns, whatever they hold."""
    if len(getattr(X, "shape", ())) != 2:
        return Schema([None], is_table=False)
    schema = Schema([None] * X.shape[1], _column_names(X))
    return _with_types(schema, X) if isinstance(X, pd.DataFrame) else schema


def as_matrix(X: Any) -> Any:
    """Return `X` as a two-dimensional dense tensor, array, CSR matrix or DataFrame of an accepted size."""
    X = _as_array(X)
    if X.ndim != 2:
        raise ValueError(
            f"X must have two dimensions, rows and features, but its shape is {tuple(X.shape)}. Reshape your data "
            "with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    check_shape(*X.shape)
    return in_native_order(as_csr(X) if is_sparse(X) and not isinstance(X, pd.DataFrame) else X)


def as_samples(X: Any) -> Any:
    """Return a table as a matrix. Documents, records, images and the like stay as they are, or become NumPy."""
    is_list = isinstance(X, list | tuple) and len(X) > 0
    if is_list and (isinstance(X[0], str | bytes) or len({length_hint(row) for row in X}) > 1):
        return X
    found = _as_array(X)
    if found.ndim in (0, 2) or is_sparse(found) or not len(found):
        return as_matrix(found)
    if isinstance(X, Tensor):
        return X.numpy(force=True)
    return X if is_list or hasattr(X, "__getitem__") else found


def _as_array(X: Any) -> Any:
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan, X.data.astype(object))
    if is_foreign_frame(X):
        return as_pandas(X)
    if hasattr(X, "to_pandas"):  # since an array would lose the columns' names and types
        return X.to_pandas()
    if isinstance(X, list | tuple):
        return _from_rows(X)
    return X if isinstance(X, Tensor | pd.DataFrame) or sparse.issparse(X) else np.asarray(X)


def _from_rows(rows: Sequence[Any]) -> np.ndarray:
    try:
        X = np.asarray(rows) if len(rows) else np.empty((0, 0))
    except ValueError as error:
        raise ValueError("The rows of X differ in length.") from error
    # NumPy turns numbers into text beside text, and rounds large integers beside floats.
    changed = X.dtype.kind in "SU" or (X.dtype.kind == "f" and (np.abs(X) >= columns.FLOAT64_INTEGERS).any())
    return np.asarray(rows, dtype=object) if changed else X


def is_text(categories: np.ndarray | None) -> TypeGuard[np.ndarray]:
    """Say whether a column's entry in `Schema.categories` lists texts."""
    return categories is not None and categories.dtype == object


def _standing_for(categories: np.ndarray) -> np.ndarray:
    return (np.arange(len(categories)) if is_text(categories) else categories).astype(np.float64)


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
    unseen = set(given) - set(fitted)
    lacking = set(fitted) - set(given)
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
