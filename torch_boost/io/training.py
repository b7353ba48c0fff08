"""A file as a table to learn from: which column plays which part, and an account of what was read."""

import os
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from torch_boost.data.limits import MAX_CATEGORIES, check_distinct
from torch_boost.io.columns import Kind, Reading
from torch_boost.io.model_columns import ModelColumns
from torch_boost.io.names import listing
from torch_boost.io.odd_rows import check_rows
from torch_boost.io.options import ReadOptions
from torch_boost.io.reader import TableFile
from torch_boost.io.targets import (
    FEW_CLASSES,
    as_classes,
    checked_target,
    checked_weights,
    holds_values,
    is_whole,
)


@dataclass(frozen=True)
class TrainingTable:
    file: TableFile
    X: pd.DataFrame
    y: pd.Series
    weights: pd.Series | None
    regression: bool

    def columns(self) -> ModelColumns:
        """Say how other files must be read to agree with this one, which is known before any training."""
        features: dict[str, Reading] = {
            name: self.X[name].dropna().unique() if kind is Kind.TEXT else kind for name, kind in _kinds(self.X).items()
        }
        return ModelColumns(
            features, str(self.y.name), None if self.regression else self.y.drop_duplicates().to_numpy()
        )

    def describe(self) -> str:
        """Say how the table was understood: rows, kinds of column, missing cells, and the target."""
        lines, kinds = [f"Read {self.file.path} ({self.file.describe()}): {len(self.X):,} rows"], _kinds(self.X)
        for kind, title in ((Kind.NUMBER, "numeric"), (Kind.DATE, "date"), (Kind.TEXT, "categorical")):
            if names := [name for name in kinds if kinds[name] is kind]:
                lines.append(f"{len(names):,} {title}: {listing(names)}")
        lines.append(f"missing cells: {self.X.size - self.X.count().sum():,}")
        if self.weights is not None:
            lines.append(f"row weights: {self.weights.name!r}")
        return "\n  ".join([*lines, f"target {self.y.name!r}, {self._describe_target()}"])

    def _describe_target(self) -> str:
        y = self.y
        if self.regression:
            doubt = " (for classes, pass --task classification)" * (is_whole(y) or y.nunique() <= FEW_CLASSES)
            return f"values for regression: from {y.min():.6g} to {y.max():.6g}, mean {y.mean():.6g}{doubt}"
        sizes = y.value_counts()
        shown = ", ".join(f"{label} ({size:,})" for label, size in sizes.head(8).items())
        doubt = " (for values, pass --task regression)" * (len(sizes) > 2 and is_whole(y))
        return f"{len(sizes):,} classes: {shown}{', ...' * (len(sizes) > 8)}{doubt}"


def read_training_table(
    path: str | os.PathLike[str],
    target: str | int | None = None,
    options: ReadOptions | None = None,
    *,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    weight: str | None = None,
    regression: bool | None = None,
) -> TrainingTable:
    """Read features, target and weights. With `regression=None`, the target's cells say whether it holds classes."""
    file = TableFile(path, options, landmarks=[] if target is None else [str(target)])
    if file.is_sparse and target not in (None, "label", "0", 0):
        raise ValueError(f"{file.path}: In a LIBSVM file the target is each line's label. Leave out --target.")
    target = file.find_target(None if target is None else str(target))
    weight = file.find([weight])[0] if weight else None
    ignored, as_text = _named_columns(file, ignore), _named_columns(file, categorical)
    if target in ignored or target == weight:
        raise ValueError(f"Column {target!r} is the --target, so it cannot also be ignored or be the --weight.")
    if regression and target in as_text:
        raise ValueError(f"The target {target!r} cannot be both --categorical and values for --task regression.")

    left_out = {*ignored, target, weight}
    readings = {name: Kind.TEXT if name in as_text else Kind.FEATURE for name in file.names if name not in left_out}
    readings[target] = Kind.VALUE if regression else Kind.TEXT if target in as_text else Kind.LABEL
    if weight:
        readings[weight] = Kind.NUMBER
    X = file.read(readings)
    if file.is_delimited and target not in as_text:
        with file.naming_errors():
            check_rows(X, target, file.has_header)
    y = checked_target(X.pop(target), file)
    weights = checked_weights(X.pop(weight), file) if weight else None
    regression = holds_values(y) if regression is None else regression
    if not regression:
        # A classifier takes no fractions, so they are labels as they are written.
        is_fractional = y.dtype.kind == "f" and not is_whole(y)
        y = as_classes(file.read({target: Kind.TEXT})[target] if is_fractional else y, file)
    return TrainingTable(file, _checked_features(X, target, file), y, weights, regression)


def _checked_features(X: pd.DataFrame, target: str, file: TableFile) -> pd.DataFrame:
    if empty := [name for name in X.columns[X.iloc[0].isna().to_numpy()] if not X[name].count()]:
        warnings.warn(f"Left out, because every cell is missing: {listing(empty)}.", stacklevel=3)
        X = X.drop(columns=empty)
    if not len(X.columns):
        raise ValueError(f"{file.path}: There is no column to learn from besides {target!r}.")
    for name, kind in _kinds(X).items():
        if kind is Kind.TEXT:
            way_out = f"Pass --ignore {shlex.quote(name)}, or group its rare values."
            check_distinct(f"{file.path}: Column {name!r}", X[name].nunique(), len(X), MAX_CATEGORIES, way_out)
    return X


def _named_columns(file: TableFile, values: Sequence[str]) -> set[str]:
    """Find the columns in a list whose items may be comma-separated. A name may itself hold a comma."""
    names = [name for value in map(str, values) for name in ([value] if value in file.names else value.split(","))]
    return set(file.find([name.strip() for name in names]))


def _kinds(X: pd.DataFrame) -> dict[str, Kind]:
    return {name: {"O": Kind.TEXT, "M": Kind.DATE}.get(dtype.kind, Kind.NUMBER) for name, dtype in X.dtypes.items()}
