"""A file as a table to learn from: its features, target and weights, and a summary of what was read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from torch_boost.data.date_text import DateStyle
from torch_boost.data.identifiers import is_identifier
from torch_boost.data.limits import check_classes
from torch_boost.data.user_warnings import warn
from torch_boost.data.wording import option
from torch_boost.io.atomic import FilePath
from torch_boost.io.checks import check_offset, check_rows, check_target, check_weights
from torch_boost.io.columns import ColumnType, Kind, kind_of
from torch_boost.io.counters import find_row_counters, may_count_rows
from torch_boost.io.folders import FolderFeatures
from torch_boost.io.model_columns import Features, ModelColumns
from torch_boost.io.names import listing
from torch_boost.io.options import ReadOptions
from torch_boost.io.reader import TableFile
from torch_boost.io.task import FEW_CLASSES, is_regression_target, is_whole

MAX_LISTED_CLASSES = 8
KIND_TITLES = {Kind.NUMBER: "numeric", Kind.DATE: "date", Kind.DURATION: "duration", Kind.TEXT: "categorical"}


@dataclass(frozen=True)
class TrainingTable:
    """What `read_training_table` returns."""

    file: TableFile
    X: Features | FolderFeatures
    kinds: dict[str, Kind]  # of the features, by name
    y: pd.Series
    weights: pd.Series | None
    is_regression: bool | None  # None if the target could as well hold classes
    offset: str | None = None  # the column of `X` that is added to the raw scores
    categorical: tuple[str, ...] = ()  # the features that the user has named as categories

    @property
    def regression(self) -> bool:
        """Whether the task is regression. If the target leaves that open, the user is asked here, where it matters."""
        if self.is_regression is None:
            raise ValueError(
                f"{self.file.path}: The target {self.y.name!r} has {self.y.nunique():,} different whole numbers from "
                f"{self.y.min():,.0f} to {self.y.max():,.0f}, which could be amounts or class codes. "
                f"Pass {option('regression', True)} or {option('regression', False)}."
            )
        return self.is_regression

    def columns(self) -> ModelColumns:
        """Return how other files must be read to agree with this one, which is known before any training."""
        features: dict[str, ColumnType] = {**self.kinds}
        identifiers = set()
        for name in self._features_of_kind(Kind.TEXT):
            column = self.text_column(name)
            features[name] = _categories(column)
            if name not in self.categorical and is_identifier(column):
                identifiers.add(name)

        classes = self.y.drop_duplicates().to_numpy() if self.is_regression is False else None
        return ModelColumns(
            features,
            str(self.y.name),
            classes,
            identifiers=identifiers,
            known_marks=self.file.marks,
            date_styles=dict(self.file.date_styles),
        )

    def text_column(self, name: str) -> pd.Series:
        """Return a feature of text. Of a folder that stays on disk, this has each value at most twice."""
        return self.X.texts[name] if isinstance(self.X, FolderFeatures) else self.X[name]

    def profile(self) -> "FeatureProfile":
        """Return what decides which of the columns are of no use."""
        X = self.X
        if isinstance(X, FolderFeatures):
            empty = [name for name, n_missing in X.n_missing.items() if n_missing == len(X)]
            names = [name for name in X.dtypes if name != self.offset and name not in empty and may_count_rows(name)]
            numbers = {name: Kind.NUMBER for name in names if self.kinds[name] is Kind.NUMBER}
            return FeatureProfile(list(X.dtypes), empty, self.file.read(numbers) if numbers else pd.DataFrame(), True)
        if not isinstance(X, pd.DataFrame):
            return FeatureProfile(list(self.kinds), [], pd.DataFrame(), has_header=False)

        missing_in_first_row = X.columns[X.iloc[0].isna().to_numpy()]
        empty = [name for name in missing_in_first_row if X[name].count() == 0]
        # In an array or a LIBSVM file, every column was put there to be a feature.
        may_have_counters = self.file.has_header or (self.file.is_sheet and len(X.columns) - len(empty) > 1)
        names = [name for name in X.columns if may_have_counters and name != self.offset and may_count_rows(name)]
        return FeatureProfile(
            list(X.columns), empty, X[[name for name in names if name not in empty]], self.file.has_header
        )

    def without(self, names: Sequence[str]) -> "TrainingTable":
        """Return the table without these features, unless nothing is left."""
        if not isinstance(self.X, pd.DataFrame | FolderFeatures):
            return self
        kinds = {name: kind for name, kind in self.kinds.items() if name not in names}
        if set(kinds) <= {self.offset}:
            raise ValueError(f"{self.file.path}: There is no column to learn from besides {self.y.name!r}.")
        if isinstance(self.X, FolderFeatures):
            X = self.X.without(names)
        else:
            X = self.X.drop(columns=list(names), errors="ignore") if names else self.X
        return replace(self, X=X, kinds=kinds, categorical=tuple(name for name in self.categorical if name in kinds))

    def describe(self) -> str:
        """Say how the table was understood: rows, kinds of column, missing cells, and the target."""
        X = self.X
        lines = [f"Read {self.file.path} ({self.file.describe()}): {X.shape[0]:,} rows"]
        for kind, title in KIND_TITLES.items():
            if names := self._features_of_kind(kind):
                lines.append(f"{len(names):,} {title}: {listing(names)}")

        if isinstance(X, pd.DataFrame):
            lines.append(f"missing cells: {X.size - X.count().sum():,}")
        elif isinstance(X, FolderFeatures):
            lines.append(f"missing cells: {sum(X.n_missing.values()):,}")
        else:
            lines.append(f"stored cells: {X.nnz:,}")
            lines.append(f"missing cells: {np.isnan(X.data).sum():,}")

        if self.weights is not None:
            lines.append(f"row weights: {self.weights.name!r}")
        if self.offset is not None:
            lines.append(f"offset: {self.offset!r}")

        target = _describe_regression(self.y) if self.regression else _describe_classes(self.y)
        lines.append(f"target {self.y.name!r}, {target}")
        return "\n  ".join(lines)

    def _features_of_kind(self, wanted: Kind) -> list[str]:
        return [name for name, kind in self.kinds.items() if kind is wanted and name != self.offset]


class FeatureProfile(NamedTuple):
    """What `find_useless` needs of one file's features, which is little enough to send to other ranks."""

    names: list[str]
    empty: list[str]
    possible_counters: pd.DataFrame
    has_header: bool


def find_useless(profiles: Sequence[FeatureProfile]) -> list[str]:
    """Return, and report, the columns that are empty or only number the rows when the files count as one table."""
    filled = {name for profile in profiles for name in set(profile.names).difference(profile.empty)}
    empty = list(dict.fromkeys(name for profile in profiles for name in profile.empty if name not in filled))
    _report_left_out("every cell is missing", empty)

    candidates = pd.concat([profile.possible_counters for profile in profiles], ignore_index=True)
    counters = find_row_counters(candidates, profiles[0].has_header)
    _report_left_out("it only numbers the rows", counters)
    return empty + counters


def _categories(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):  # an ordered column, whose unused levels have a place too
        return column.cat.categories.to_numpy(object)
    return column.dropna().unique()


def _describe_regression(y: pd.Series) -> str:
    text = f"for regression: from {y.min():.6g} to {y.max():.6g}, mean {y.mean():.6g}"
    if is_whole(y) or y.nunique() <= FEW_CLASSES:
        text += f" (for classes, pass {option('regression', False)})"
    return text


def _describe_classes(y: pd.Series) -> str:
    sizes = y.value_counts()
    listed = [f"{label} ({size:,})" for label, size in sizes.head(MAX_LISTED_CLASSES).items()]
    if len(sizes) > MAX_LISTED_CLASSES:
        listed.append("...")

    text = f"{len(sizes):,} classes: {', '.join(listed)}"
    if len(sizes) > 2 and is_whole(y):
        text += f" (for regression, pass {option('regression', True)})"
    return text


class _Roles(NamedTuple):
    """The columns that are not plain features, by the file's own names."""

    target: str
    weight: str | None
    offset: str | None
    ignored: set[str]
    categorical: set[str]

    def check(self, regression: bool | None) -> None:
        """Refuse a column that has two roles."""
        if self.target in self.ignored or self.target == self.weight:
            raise ValueError(
                f"Column {self.target!r} is the {option('target')}, so it cannot also be ignored or be the "
                f"{option('weight')}."
            )
        if self.offset and self.offset in (self.target, self.weight):
            raise ValueError(
                f"Column {self.offset!r} is the {option('offset')}, so it cannot also be the target or the weight."
            )
        if regression and self.target in self.categorical:
            raise ValueError(
                f"The target {self.target!r} cannot be both {option('categorical')} and numeric for "
                f"{option('regression', True)}."
            )

    def feature_kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """Return how to read each column of `X` among `names`. The offset is one of them."""
        not_features = {*self.ignored, self.target, self.weight} - {self.offset}
        features = [name for name in names if name not in not_features]
        kinds = {name: Kind.TEXT if name in self.categorical else Kind.FEATURE for name in features}
        if self.offset:
            kinds[self.offset] = Kind.NUMBER
        return kinds

    def other_kinds(self, regression: bool | None) -> dict[str, Kind]:
        """Return how to read the target and the weight."""
        if regression:
            target_kind = Kind.VALUE
        elif self.target in self.categorical:
            target_kind = Kind.TEXT
        else:
            target_kind = Kind.LABEL

        kinds = {self.target: target_kind}
        if self.weight:
            kinds[self.weight] = Kind.NUMBER
        return kinds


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
    date_styles: Mapping[str, DateStyle] | None = None,
    keep_useless: bool = False,
    stream: bool = False,
) -> TrainingTable:
    """Read features, target and weights. With `regression=None`, the target's cells say whether it holds classes.

    For one of several files, `date_styles` is what the others showed, and `keep_useless` leaves the empty columns and
    row counters for the caller to find over all of them. With `stream`, a folder's features stay on disk.
    """
    file = _open(path, options, target)
    file.date_styles.update(date_styles or {})
    roles = _Roles(
        target=file.find_target(None if target is None else str(target)),
        weight=file.find_one(weight) if weight else None,
        offset=file.find_one(offset) if offset else None,
        ignored=set(file.find_listed(ignore)),
        categorical=set(file.find_listed(categorical)),
    )
    roles.check(regression)

    features = roles.feature_kinds(file.names)
    index_names = [name for name in file.index_names if name in features and name != roles.offset]
    for name in index_names:
        del features[name]
    _report_left_out("pandas saved it as the index", index_names)
    if file.n_unnamed:
        warn(f"Left out: {file.n_unnamed} unnamed column(s), such as a saved index.")

    stays_on_disk = stream and file.is_folder
    if stays_on_disk:
        offset_kind = {roles.offset: Kind.NUMBER} if roles.offset else {}
        contents = file.read_whole(offset_kind | roles.other_kinds(regression))
    elif file.stays_sparse(features.values()):
        contents = file.read_whole(roles.other_kinds(regression), sparse_names=features)
    else:
        contents = file.read_whole(features | roles.other_kinds(regression))

    frame = contents.frame
    with file.naming_errors():
        if file.is_sheet and roles.target not in roles.categorical:
            check_rows(frame, roles.target, file.has_header)
        y, weights = _pop_non_features(frame, roles)
        if roles.offset in frame:
            check_offset(frame[roles.offset])

    if regression is None:
        regression = is_regression_target(y)
    if not regression:
        y = _class_labels(y, file)

    X: Features | FolderFeatures
    if stays_on_disk:
        X = FolderFeatures.scan(file, features, len(y))
        kinds = {name: kind_of(dtype) for name, dtype in X.dtypes.items()}
    elif contents.matrix is not None:
        X = contents.matrix
        kinds = dict.fromkeys(features, Kind.NUMBER)
    else:
        X = frame
        kinds = {name: kind_of(dtype) for name, dtype in frame.dtypes.items()}

    categorical_features = tuple(name for name in kinds if name in roles.categorical and name != roles.offset)
    table = TrainingTable(file, X, kinds, y, weights, regression, roles.offset, categorical_features)
    return table if keep_useless else table.without(find_useless([table.profile()]))


def _open(path: FilePath, options: ReadOptions | None, target: str | int | None) -> TableFile:
    file = TableFile(path, options, expected_names=[] if target is None else [str(target)])
    if file.is_sparse and target not in (None, "label", "0", 0):
        raise ValueError(
            f"{file.path}: In a LIBSVM file the target is each line's label. Leave out {option('target')}."
        )
    return file


def _pop_non_features(frame: pd.DataFrame, roles: _Roles) -> tuple[pd.Series, pd.Series | None]:
    """Remove the target and the weights from `frame`, and return them checked."""
    y = frame.pop(roles.target)
    check_target(y)

    weights = None
    if roles.weight:
        weights = frame.pop(roles.weight)
        check_weights(weights)
    return y, weights


def _class_labels(y: pd.Series, file: TableFile) -> pd.Series:
    """Return the target as labels. A classifier takes no fractions, so those are read again, as text."""
    if y.dtype.kind == "f":
        y = y.astype("int64") if is_whole(y) else file.read({y.name: Kind.TEXT})[y.name]

    way_out = f"Is it the right column? If it holds numbers to predict, pass {option('regression', True)}."
    with file.naming_errors():
        check_classes(f"The target {y.name!r}", y.nunique(), len(y), way_out)
    return y


def _report_left_out(reason: str, names: list[str]) -> None:
    if names:
        warn(f"Left out, because {reason}: {listing(names)}.")
