"""Reading further files by the columns, kinds and classes that a model learned."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse

from torch_boost.io.atomic import FilePath
from torch_boost.io.columns import Kind, Reading
from torch_boost.io.names import listing
from torch_boost.io.options import ReadOptions, option
from torch_boost.io.reader import Contents, TableFile, checked_offset, checked_target

Features: TypeAlias = pd.DataFrame | sparse.csr_matrix  # the second from a LIBSVM file


class Labelled(NamedTuple):
    X: Features
    y: pd.Series
    offset: pd.Series | None


class Unlabelled(NamedTuple):
    X: Features
    offset: pd.Series | None
    kept: list[pd.Series]  # as they are written


@dataclass(frozen=True)
class ModelColumns:
    """The columns that a model takes, and how a file's cells are to be read for each."""

    features: dict[str, Reading]
    target: str | None
    classes: np.ndarray | None  # None for regression
    labels: Sequence[object] | None = None  # for a model that takes columns by position, what it calls them
    offset: str | None = None  # the column that is added to the raw scores
    _warned_of: set[str] = field(default_factory=set, init=False)

    @classmethod
    def of_model(cls, model: Any, target: str | None = None) -> "ModelColumns":
        names = model.feature_labels_
        labels = None if hasattr(model, "feature_names_in_") else names
        special: dict[int, Reading] = dict.fromkeys(model.date_features_, Kind.DATE)
        special |= dict.fromkeys(model.duration_features_, Kind.DURATION)
        special |= dict.fromkeys(model.empty_features_, Kind.FEATURE)
        special |= {position: known for position, known in enumerate(model.categories_) if known is not None}
        features: dict[str, Reading] = dict.fromkeys(map(str, names), Kind.NUMBER)
        features |= {str(names[position]): reading for position, reading in special.items()}
        if target is None and model.target_name_ is not None:
            target = str(model.target_name_)
        return cls(features, target, getattr(model, "classes_", None), labels, model.offset_name_)

    def feature_blocks(
        self, path: FilePath, options: ReadOptions | None = None, keep: Sequence[str] = ()
    ) -> Iterator[Unlabelled]:
        """Yield the features, and the columns that `keep` lists as they are written, a few megabytes at a time."""
        file = self._open(path, options)
        kept = file.find_listed(keep)
        blocks = file.read_blocks(*self._readings(file, kept), kept)
        return (Unlabelled(*self._for_model(block, file), block.written) for block in blocks)

    def read_labelled(self, path: FilePath, options: ReadOptions | None = None) -> Labelled:
        """Give the features and the labels. A label that is none of the classes is kept, with a warning."""
        file = self._open(path, options)
        (readings, sparse_names) = self._readings(file)
        target = file.find_target(self.target)
        if target in readings:
            raise ValueError(f"{file.path}: Column {target!r} is a feature, so it cannot be the {option('target')}.")
        readings[target] = Kind.VALUE if self.classes is None else self.classes
        contents = file.read_whole(readings, sparse_names)
        y = checked_target(contents.frame.pop(target), file)
        if self.classes is not None and len(unknown := y[~y.isin(self.classes.tolist())]):
            problem = (
                f"{file.path}: {len(unknown):,} of {len(y):,} rows have a label that training did not, such as "
                f"{unknown.iloc[0]!r} on {y.index.name} {unknown.index[0]}. The classes are {listing([*self.classes])}."
            )
            if len(unknown) == len(y):
                raise ValueError(problem)
            warnings.warn(f"{problem} Those rows count as mistakes.", stacklevel=2)
        X, offset = self._for_model(contents, file)
        return Labelled(X, y.infer_objects(), offset)

    def _open(self, path: FilePath, options: ReadOptions | None) -> TableFile:
        expected_names = [*self.features] if self.labels is None else []
        return TableFile(path, options, [*expected_names, self.target] if self.target else expected_names)

    def _readings(self, file: TableFile, kept: Sequence[str] = ()) -> tuple[dict[str, Reading], list[str]]:
        """Give the readings of the features, in the model's order, then of the offset; and the sparse features."""
        offset: dict[str, Reading] = dict.fromkeys(file.find([self.offset]) if self.offset else [], Kind.NUMBER)
        names = self._feature_columns(file, [*kept, *offset])
        if not offset.keys().isdisjoint(names):
            raise ValueError(
                f"{file.path}: Column {self.offset!r} is a feature, so it cannot be the {option('offset')}."
            )
        if file.stays_sparse(self.features.values()):
            return offset, names
        return dict(zip(names, self.features.values(), strict=True)) | offset, []

    def _feature_columns(self, file: TableFile, spare: Sequence[str]) -> list[str]:
        if file.is_sparse:
            is_indexed = self.labels is None and all(name.isdecimal() for name in self.features)
            return file.sparse_features(len(self.features), list(map(int, self.features)) if is_indexed else None)
        if self.labels is None and (file.has_header or set(self.features) <= set(file.names)):
            return file.find(list(self.features))
        if len(file.names) == len(self.features):
            return file.names
        target = file.counted_from_end(self.target) or self.target
        names = [name for name in file.names if name != target]
        if len(names) > len(self.features):
            names = [name for name in names if name not in spare]
        if len(names) != len(self.features):
            raise ValueError(
                f"{file.path}: Without names, columns are taken in order, but the file has {len(file.names)} and the "
                f"model has {len(self.features)} features. Leave only the features, or name the labels with "
                f"{option('target')}."
            )
        return names

    def _for_model(self, contents: Contents, file: TableFile) -> tuple[Features, pd.Series | None]:
        frame = contents.frame
        offset = checked_offset(frame.pop(frame.columns[-1]), file) if self.offset else None
        if contents.matrix is not None:
            return contents.matrix, offset
        for name, reading in zip(frame.columns, self.features.values(), strict=True):
            if isinstance(reading, np.ndarray):
                frame[name] = self._without_unseen(frame[name], reading)
        return frame.set_axis(list(self.labels or self.features), axis="columns"), offset

    def _without_unseen(self, column: pd.Series, categories: np.ndarray) -> pd.Series:
        seen = column.isin(categories.tolist())
        unseen = column[~seen].dropna()
        if len(unseen) and column.name not in self._warned_of:
            self._warned_of.add(column.name)
            warnings.warn(
                f"Column {column.name!r} has categories that training did not, such as {unseen.iloc[0]!r} on "
                f"{column.index.name} {unseen.index[0]}. They count as missing.",
                stacklevel=2,
            )
        return column.where(seen)
