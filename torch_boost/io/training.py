"""A file as a table to learn from: its features, target and weights, and an account of what was read."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from torch_boost.data.columns import FLOAT64_INTEGERS
from torch_boost.data.limits import MAX_CATEGORIES, MAX_CLASSES, check_distinct
from torch_boost.io.atomic import FilePath
from torch_boost.io.columns import Kind, Reading
from torch_boost.io.model_columns import Features, ModelColumns
from torch_boost.io.names import listing
from torch_boost.io.options import ReadOptions, option
from torch_boost.io.reader import TableFile, checked_offset, checked_target

FEW_CLASSES = 20
FEWEST_ROWS = 10  # among fewer, such a row may well be chance


@dataclass(frozen=True)
class TrainingTable:
    file: TableFile
    X: Features
    kinds: dict[str, Kind]  # of the features, by name
    y: pd.Series
    weights: pd.Series | None
    regression: bool
    offset: pd.Series | None = None

    def columns(self) -> ModelColumns:
        """Say how other files must be read to agree with this one, which is known before any training."""
        features: dict[str, Reading] = {**self.kinds}
        features |= {name: self.X[name].dropna().unique() for name in self._named(Kind.TEXT)}
        classes = None if self.regression else self.y.drop_duplicates().to_numpy()
        offset = None if self.offset is None else str(self.offset.name)
        return ModelColumns(features, str(self.y.name), classes, offset=offset)

    def describe(self) -> str:
        """Say how the table was understood: rows, kinds of column, missing cells, and the target."""
        X = self.X
        lines = [f"Read {self.file.path} ({self.file.describe()}): {X.shape[0]:,} rows"]
        titles = {Kind.NUMBER: "numeric", Kind.DATE: "date", Kind.DURATION: "duration", Kind.TEXT: "categorical"}
        for kind, title in titles.items():
            if names := self._named(kind):
                lines.append(f"{len(names):,} {title}: {listing(names)}")
        if isinstance(X, pd.DataFrame):
            lines.append(f"missing cells: {X.size - X.count().sum():,}")
        else:
            lines += [f"stored cells: {X.nnz:,}", f"missing cells: {np.isnan(X.data).sum():,}"]
        parts = {"row weights": self.weights, "offset": self.offset}
        lines += [f"{title}: {column.name!r}" for title, column in parts.items() if column is not None]
        return "\n  ".join([*lines, f"target {self.y.name!r}, {self._describe_target()}"])

    def _named(self, wanted: Kind) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind is wanted]

    def _describe_target(self) -> str:
        y = self.y
        if self.regression:
            doubt = f" (for classes, pass {option('regression', False)})" * (_is_whole(y) or y.nunique() <= FEW_CLASSES)
            return f"values for regression: from {y.min():.6g} to {y.max():.6g}, mean {y.mean():.6g}{doubt}"
        sizes = y.value_counts()
        shown = ", ".join(f"{label} ({size:,})" for label, size in sizes.head(8).items())
        doubt = f" (for values, pass {option('regression', True)})" * (len(sizes) > 2 and _is_whole(y))
        return f"{len(sizes):,} classes: {shown}{', ...' * (len(sizes) > 8)}{doubt}"


def read_training_table(
    path: FilePath,
    target: str | int | None = None,
    options: ReadOptions | None = None,
    *,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    weight: str | None = None,
    offset: str | None = None,
    regression: bool | None = None,
) -> TrainingTable:
    """Read features, target and weights. With `regression=None`, the target's cells say whether it holds classes."""
    file = TableFile(path, options, expected_names=[] if target is None else [str(target)])
    if file.is_sparse and target not in (None, "label", "0", 0):
        raise ValueError(
            f"{file.path}: In a LIBSVM file the target is each line's label. Leave out {option('target')}."
        )
    target = file.find_target(None if target is None else str(target))
    weight, offset = (file.find([name])[0] if name else None for name in (weight, offset))
    ignored = set(file.find_listed(ignore))
    as_text = set(file.find_listed(categorical))
    if target in ignored or target == weight:
        raise ValueError(
            f"Column {target!r} is the {option('target')}, so it cannot also be ignored or be the {option('weight')}."
        )
    if offset and offset in (target, weight):
        raise ValueError(f"Column {offset!r} is the {option('offset')}, so it cannot also be the target or the weight.")
    if regression and target in as_text:
        raise ValueError(
            f"The target {target!r} cannot be both {option('categorical')} and values for {option('regression', True)}."
        )

    left_out = {*ignored, target, weight, offset}
    readings = dict.fromkeys((name for name in file.names if name not in left_out), Kind.FEATURE)
    readings |= dict.fromkeys(as_text - left_out, Kind.TEXT)
    sparse_kinds: dict[str, Kind] = {}
    if file.stays_sparse(readings.values()):
        sparse_kinds = dict.fromkeys(readings, Kind.NUMBER)
        readings = {}
    readings[target] = Kind.VALUE if regression else Kind.TEXT if target in as_text else Kind.LABEL
    readings |= {name: Kind.NUMBER for name in (weight, offset) if name}
    X, matrix, _ = file.read_whole(readings, sparse_kinds)
    if file.is_delimited and target not in as_text:
        with file.naming_errors():
            _check_rows(X, target, file.has_header)
    y = checked_target(X.pop(target), file)
    weights = X.pop(weight) if weight else None
    offsets = checked_offset(X.pop(offset), file) if offset else None
    regression = _holds_values(y) if regression is None else regression
    if not regression and y.dtype.kind == "f":  # a classifier takes no fractions, so they are labels as written
        y = y.astype("int64") if _is_whole(y) else file.read({target: Kind.TEXT})[target]
    with file.naming_errors():
        if weights is not None:
            _check_weights(weights)
        if not regression:
            way_out = f"Is it the right column? If it holds values to predict, pass {option('regression', True)}."
            check_distinct(f"The target {target!r}", y.nunique(), len(y), MAX_CLASSES, way_out)
        if matrix is not None:
            return TrainingTable(file, matrix, sparse_kinds, y, weights, regression, offsets)
        X = _checked_features(X, target)
        return TrainingTable(file, X, _kinds(X), y, weights, regression, offsets)


def _checked_features(X: pd.DataFrame, target: str) -> pd.DataFrame:
    if empty := [name for name in X.columns[X.iloc[0].isna().to_numpy()] if not X[name].count()]:
        warnings.warn(f"Left out, because every cell is missing: {listing(empty)}.", stacklevel=3)
        X = X.drop(columns=empty)
    if not len(X.columns):
        raise ValueError(f"There is no column to learn from besides {target!r}.")
    for name, kind in _kinds(X).items():
        if kind is Kind.TEXT:
            way_out = f"Pass {option('ignore', [name])}, or group its rare values."
            check_distinct(f"Column {name!r}", X[name].nunique(), len(X), MAX_CATEGORIES, way_out)
    return X


def _kinds(X: pd.DataFrame) -> dict[str, Kind]:
    kinds = {"O": Kind.TEXT, "M": Kind.DATE, "m": Kind.DURATION}
    return {name: kinds.get(dtype.kind, Kind.NUMBER) for name, dtype in X.dtypes.items()}


def _is_whole(y: pd.Series) -> bool:
    return y.dtype.kind in "iu" or (y.dtype.kind == "f" and bool(((y % 1 == 0) & (y.abs() < FLOAT64_INTEGERS)).all()))


def _holds_values(y: pd.Series) -> bool:
    """Tell a target for regression from classes. Whole numbers are classes if they are few and repeat, or are codes.

    >>> [_holds_values(pd.Series(y)) for y in (["a", "b"], [0.5, 2], [3, 7, 3, 7], range(100), [120, 95, 310])]
    [False, True, False, False, True]
    """
    if not _is_whole(y):
        return y.dtype.kind == "f"
    n_distinct = y.nunique()
    are_few = n_distinct <= max(2, min(FEW_CLASSES, len(y) // 2))
    are_codes = y.min() in (0, 1) and y.max() - y.min() + 1 == n_distinct
    return not (are_few or are_codes)


def _check_weights(weights: pd.Series) -> None:
    if len(bad := weights.index[~weights.astype(float).between(0, float("inf"), inclusive="left")]):
        raise ValueError(f"The weight {weights.name!r} is missing, negative or infinite on {bad.name} {bad[0]}.")


def _check_rows(table: pd.DataFrame, target: str, has_header: bool) -> None:
    """Refuse a row of names or units, and point out a row of totals."""
    is_text = np.array([dtype.kind == "O" for dtype in table.dtypes])
    if is_text.all() and has_header:
        _refuse_repeated_header(table)
    if len(table) < FEWEST_ROWS:
        return
    if table[target].dtype.kind == "O" and not table.iloc[0, ~is_text].count():
        _refuse_words_on_top(table.loc[:, is_text].dropna(axis="columns", subset=table.index[:1]), target, has_header)
    numeric = [name for name, dtype in table.dtypes.items() if dtype.kind in "if"]
    if len(numeric) > 1 and all(_ends_in_its_sum(table[name]) for name in numeric):
        warnings.warn(
            f"Line {table.index[-1]} holds the sums of the rows above it. If it is a row of totals, delete it.",
            stacklevel=3,
        )


def _refuse_repeated_header(table: pd.DataFrame) -> None:
    for name in table.columns:
        table = table[table[name] == name]
    if len(table):
        raise ValueError(f"Line {table.index[0]} repeats the header. Delete it.")


def _refuse_words_on_top(text: pd.DataFrame, target: str, has_header: bool) -> None:
    if target not in text or 4 * text[target].nunique() > len(text):
        return
    if all((column == column.iloc[0]).sum() == 1 for _, column in text.items()):
        units = f"units, pass {option('units_row', True)}"
        cause = units if has_header else f"the columns' names, leave out {option('header', False)}"
        raise ValueError(
            f"Line {text.index[0]} has no number, and only words that no other row has, such as "
            f"{text[target].iloc[0]!r}. If it holds {cause}. "
            f"If it is data, pass {option('categorical', [target])}."
        )


def _ends_in_its_sum(column: pd.Series) -> bool:
    last = column.iloc[-1]
    above = column.iloc[:-1].astype(float)
    return bool(pd.notna(last) and last != 0 and np.isfinite(above.max()) and np.isclose(above.sum(), last, 1e-4, 0))
