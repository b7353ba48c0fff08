"""Reading further files by the columns, kinds and classes that a model learned.

Names match in any letter case, and with an underscore for a space. Numeric labels match by value, so +1 and 1.0 are the
class 1. A model without names takes the columns in order, but for the target, the offset and extra kept columns.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from torch_boost.data.date_text import DateStyle
from torch_boost.data.streams import TableStream
from torch_boost.data.user_warnings import warn
from torch_boost.data.wording import option
from torch_boost.io.atomic import FilePath
from torch_boost.io.checks import check_offset, check_target, first_location
from torch_boost.io.columns import ColumnType, Kind
from torch_boost.io.folders import FrameStream
from torch_boost.io.names import find_name, listing
from torch_boost.io.options import ReadOptions
from torch_boost.io.reader import Contents, TableFile

Features: TypeAlias = pd.DataFrame | sparse.csr_matrix  # the second from a LIBSVM file


class Labelled(NamedTuple):
    """A file's rows, to evaluate a model on."""

    X: Features | TableStream
    y: pd.Series
    offset: pd.Series | None


class Unlabelled(NamedTuple):
    """A block of a file's rows, to predict."""

    X: Features
    offset: pd.Series | None
    kept: list[pd.Series]  # the columns to copy to the output, as they are written


@dataclass(frozen=True)
class ModelColumns:
    """The columns that a model takes, and how a file's cells are to be read for each."""

    features: dict[str, ColumnType]
    target: str | None
    classes: np.ndarray | None  # None for regression
    labels: Sequence[object] | None = None  # for a model that takes columns by position, what it calls them
    offset: str | None = None  # the column that is added to the raw scores
    offset_feature: str | None = None  # the feature that is the model's `offset_column`
    identifiers: Collection[str] = ()  # the features that the model leaves out, which may hold anything or be absent
    known_marks: tuple[str, ...] = ()  # as in `ReadOptions`
    date_styles: Mapping[str, DateStyle] = field(default_factory=dict)  # how training wrote its dates
    _warned_of: set[str] = field(default_factory=set, init=False)

    @classmethod
    def of_model(cls, model: Any, target: str | None = None) -> "ModelColumns":
        """Return the columns of a fitted estimator. `target` overrides the name that it has for the target."""
        names = model.feature_labels_
        features: dict[str, ColumnType] = dict.fromkeys(map(str, names), Kind.NUMBER)
        for position in model.date_features_:
            features[str(names[position])] = Kind.DATE
        for position in model.duration_features_:
            features[str(names[position])] = Kind.DURATION
        for position in model.empty_features_:
            features[str(names[position])] = Kind.FEATURE
        identifiers = set()
        for position, categories in enumerate(model.categories_):
            if categories is not None:
                features[str(names[position])] = categories if len(categories) else Kind.TEXT
                if len(categories) == 0:
                    identifiers.add(str(names[position]))

        date_styles = model._schema.date_styles  # noqa: SLF001
        if target is None and model.target_name_ is not None:
            target = str(model.target_name_)
        return cls(
            features,
            target,
            classes=getattr(model, "classes_", None),
            labels=None if hasattr(model, "feature_names_in_") else names,
            offset=model.offset_name_,
            identifiers=identifiers,
            known_marks=model.read_options_.known_marks if model.read_options_ else (),
            date_styles={str(names[position]): style for position, style in date_styles.items()},
        )

    def completed(self, options: ReadOptions | None) -> ReadOptions:
        """Return `options` with what the training file showed, for reading later files or for storing in a model."""
        styles = self.date_styles.items()
        dates = tuple(
            (name, style.order, style.first_year) for name, style in styles if style.order or style.first_year
        )
        return replace(options or ReadOptions(), known_marks=self.known_marks, known_dates=dates)

    def feature_blocks(
        self, path: FilePath, options: ReadOptions | None = None, keep: Sequence[str] = ()
    ) -> Iterator[Unlabelled]:
        """Yield the features, and the columns that `keep` lists as they are written, a few megabytes at a time."""
        file = self._open(path, options)
        kept_names = file.find_listed(keep)
        column_types, sparse_names = self._column_types(file, kept_names)
        blocks = file.read_blocks(column_types, sparse_names, written=kept_names)
        return (self._model_inputs(block, file) for block in blocks)

    def read_labelled(self, path: FilePath, options: ReadOptions | None = None, *, stream: bool = False) -> Labelled:
        """Return the features and the labels. A label that is none of the classes is kept, with a warning.

        With `stream`, a folder's features stay on disk.
        """
        file = self._open(path, options)
        column_types, sparse_names = self._column_types(file)
        target = file.find_target(self.target)
        if target in column_types:
            raise ValueError(f"{file.path}: Column {target!r} is a feature, so it cannot be the {option('target')}.")
        target_type = {target: Kind.VALUE if self.classes is None else self.classes}

        stays_on_disk = stream and file.is_folder and not self.offset
        contents = file.read_whole(target_type if stays_on_disk else column_types | target_type, sparse_names)
        y = contents.frame.pop(target)
        with file.naming_errors():
            check_target(y)
        if self.classes is not None:
            _check_labels(y, self.classes, file)

        if stays_on_disk:
            shape = (len(y), len(self.features))
            X = FrameStream(file, column_types, shape, lambda rows: self._model_inputs(rows, file).X)
            return Labelled(X, y.infer_objects(), None)
        inputs = self._model_inputs(contents, file)
        return Labelled(inputs.X, y.infer_objects(), inputs.offset)

    def _open(self, path: FilePath, options: ReadOptions | None) -> TableFile:
        expected_names = list(self.features) if self.labels is None else []
        if self.target:
            expected_names.append(self.target)
        return TableFile(path, self.completed(options), expected_names)

    def _column_types(self, file: TableFile, kept_names: Sequence[str] = ()) -> tuple[dict[str, ColumnType], list[str]]:
        """Return how to read the dense features, in the model's order, and then the offset; and the sparse features."""
        self._check_offset_column(file)
        offset_type: dict[str, ColumnType] = {}
        if self.offset:
            offset_type[file.find_one(self.offset)] = Kind.NUMBER

        features = self._features_in(file)
        names = self._feature_columns(file, other_names=[*kept_names, *offset_type])
        if any(name in names for name in offset_type):
            raise ValueError(
                f"{file.path}: Column {self.offset!r} is a feature, so it cannot be the {option('offset')}."
            )

        if file.stays_sparse(features.values()):
            return offset_type, names
        for name, feature in zip(names, features, strict=True):
            if feature in self.date_styles:
                file.date_styles[name] = self.date_styles[feature]
        feature_types = dict(zip(names, features.values(), strict=True))
        return feature_types | offset_type, []

    def _check_offset_column(self, file: TableFile) -> None:
        """Refuse a file that lacks the offset, unless it shows none of the features either."""
        offset = self.offset or (self.offset_feature if self.labels is None else None)
        if not offset or not file.has_header or find_name(offset, file.names):
            return
        if any(find_name(name, file.names) for name in self.features):
            raise ValueError(
                f"{file.path}: There is no column {offset!r} for the model's offset. Name its column with "
                f"{option('offset', 'COLUMN')} or, if these rows need none, pass {option('offset', 'none')}. "
                f"There are {listing(file.names)}."
            )

    def _features_in(self, file: TableFile) -> dict[str, ColumnType]:
        """Return how to read each feature, but for the identifiers that a file with names does not have."""
        features = dict(self.features)
        for name in self.identifiers:
            is_absent = self.labels is None and file.has_header and find_name(name, file.names) is None
            if is_absent:
                del features[name]
            else:
                features[name] = Kind.TEXT
        return features

    def _feature_columns(self, file: TableFile, other_names: Sequence[str]) -> list[str]:
        """Return the file's column for each feature: by name where both have names, and else by position."""
        has_names = self.labels is None
        if file.is_sparse:
            names_are_indices = has_names and all(name.isdecimal() for name in self.features)
            indices = [int(name) for name in self.features] if names_are_indices else None
            return file.sparse_features(len(self.features), indices)
        if has_names and (file.has_header or set(self.features) <= set(file.names)):
            return file.find(list(self._features_in(file)))
        return self._columns_by_position(file, other_names)

    def _columns_by_position(self, file: TableFile, other_names: Sequence[str]) -> list[str]:
        """Return the file's columns in order. While they are too many, leave out the target, and then `other_names`."""
        n_features = len(self.features)
        columns = [name for name in file.names if name not in file.index_names]
        if len(columns) == n_features:
            return columns

        target = file.counted_from_end(self.target) or self.target
        names = [name for name in columns if name != target]
        if len(names) > n_features:
            names = [name for name in names if name not in other_names]
        if len(names) != n_features:
            raise ValueError(
                f"{file.path}: Without names, columns are taken in order, but the file has {len(columns)} and the "
                f"model has {n_features} features. Leave only the features, or name the labels with "
                f"{option('target')}."
            )
        return names

    def _model_inputs(self, contents: Contents, file: TableFile) -> Unlabelled:
        """Separate the offset from the features, and give those the model's names and categories."""
        frame = contents.frame
        offset = None
        if self.offset:
            offset = frame.pop(frame.columns[-1])
            with file.naming_errors():
                check_offset(offset)

        if contents.matrix is not None:
            return Unlabelled(contents.matrix, offset, contents.written)

        features = self._features_in(file)
        for name, column_type in zip(frame.columns, features.values(), strict=True):
            if isinstance(column_type, np.ndarray):
                frame[name] = self._without_unseen(frame[name], column_type)

        if len(features) < len(self.features):
            frame = frame.set_axis(list(features), axis="columns").reindex(columns=list(self.features))
        X = frame.set_axis(list(self.labels or self.features), axis="columns")
        return Unlabelled(X, offset, contents.written)

    def _without_unseen(self, column: pd.Series, categories: np.ndarray) -> pd.Series:
        """Make the cells that are none of the `categories` missing, with one warning for each column."""
        is_known = column.isin(categories.tolist())
        unseen = column[~is_known].dropna()
        if len(unseen) and column.name not in self._warned_of:
            self._warned_of.add(column.name)
            warn(
                f"Column {column.name!r} has categories that training did not see, such as {unseen.iloc[0]!r} on "
                f"{first_location(unseen)}. They count as missing."
            )
        return column.where(is_known)


def _check_labels(y: pd.Series, classes: np.ndarray, file: TableFile) -> None:
    """Warn of labels that are none of the `classes`, and refuse a file that has no others."""
    unknown = y[~y.isin(classes.tolist())]
    if len(unknown) == 0:
        return

    problem = (
        f"{file.path}: {len(unknown):,} of {len(y):,} rows have a label that training did not see, such as "
        f"{unknown.iloc[0]!r} on {first_location(unknown)}. The classes are {listing(list(classes))}."
    )
    if len(unknown) == len(y):
        raise ValueError(problem)
    warn(f"{problem} Those rows count as mistakes.")
