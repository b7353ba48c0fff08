"""Reading further files by the columns, kinds and classes that a model learned."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from torch_boost.io.atomic import FilePath
from torch_boost.io.columns import Kind, Reading
from torch_boost.io.names import listing
from torch_boost.io.options import ReadOptions, option
from torch_boost.io.reader import TableFile, checked_target


@dataclass(frozen=True)
class ModelColumns:
    """The columns that a model takes, and how a file's cells are to be read for each."""

    features: dict[str, Reading]
    target: str | None
    classes: np.ndarray | None  # None for regression
    labels: Sequence[object] | None = None  # for a model that takes columns by position, what it calls them
    _warned_of: set[str] = field(default_factory=set, init=False)

    @classmethod
    def of_model(cls, model: Any, target: str | None = None) -> "ModelColumns":
        names = model.feature_labels_
        labels = None if hasattr(model, "feature_names_in_") else names
        kinds = dict.fromkeys(model.date_features_, Kind.DATE) | dict.fromkeys(model.duration_features_, Kind.DURATION)
        kinds |= dict.fromkeys(model.empty_features_, Kind.FEATURE)
        features: dict[str, Reading] = {
            str(name): kinds.get(position, Kind.NUMBER) if known is None else known
            for position, (name, known) in enumerate(zip(names, model.categories_, strict=True))
        }
        if target is None and model.target_name_ is not None:
            target = str(model.target_name_)
        return cls(features, target, getattr(model, "classes_", None), labels)

    def feature_blocks(self, path: FilePath, options: ReadOptions | None = None) -> Iterator[pd.DataFrame]:
        """Yield the features, a few megabytes at a time."""
        file, readings = self._open(path, options, with_target=False)
        return map(self._for_model, file.read_blocks(readings))

    def read_labelled(self, path: FilePath, options: ReadOptions | None = None) -> tuple[pd.DataFrame, pd.Series]:
        """Give the features and the labels. A label that is none of the classes is kept, with a warning."""
        file, readings = self._open(path, options, with_target=True)
        frame = file.read(readings)
        y = checked_target(frame.pop(frame.columns[-1]), file)
        if self.classes is None:
            return self._for_model(frame), y
        if len(unknown := y[~y.isin(self.classes.tolist())]):
            problem = (
                f"{file.path}: {len(unknown):,} of {len(y):,} rows have a label that training did not, such as "
                f"{unknown.iloc[0]!r} on {y.index.name} {unknown.index[0]}. The classes are {listing([*self.classes])}."
            )
            if len(unknown) == len(y):
                raise ValueError(problem)
            warnings.warn(f"{problem} Those rows count as mistakes.", stacklevel=2)
        return self._for_model(frame), y.infer_objects()

    def _open(
        self, path: FilePath, options: ReadOptions | None, *, with_target: bool
    ) -> tuple[TableFile, dict[str, Reading]]:
        """Open a file, and give the reading for each feature in the model's order, then for the target."""
        expected_names = [*self.features] if self.labels is None else []
        file = TableFile(path, options, [*expected_names, self.target] if self.target else expected_names)
        readings = dict(zip(self._feature_columns(file), self.features.values(), strict=True))
        if with_target:
            target = file.find_target(self.target)
            if target in readings:
                raise ValueError(
                    f"{file.path}: Column {target!r} is a feature, so it cannot be the {option('target')}."
                )
            readings[target] = Kind.VALUE if self.classes is None else self.classes
        return file, readings

    def _feature_columns(self, file: TableFile) -> list[str]:
        if file.is_sparse:
            is_indexed = self.labels is None and all(name.isdecimal() for name in self.features)
            return file.sparse_features(len(self.features), list(map(int, self.features)) if is_indexed else None)
        if self.labels is None and (file.has_header or set(self.features) <= set(file.names)):
            return file.find(list(self.features))
        if len(file.names) == len(self.features):
            return file.names
        target = file.counted_from_end(self.target) or self.target
        names = [name for name in file.names if name != target]
        if len(names) != len(self.features):
            raise ValueError(
                f"{file.path}: Without names, columns are taken in order, but the file has {len(file.names)} and the "
                f"model has {len(self.features)} features. Leave only the features, or name the labels with "
                f"{option('target')}."
            )
        return names

    def _for_model(self, frame: pd.DataFrame) -> pd.DataFrame:
        for name, reading in zip(frame.columns, self.features.values(), strict=True):
            if isinstance(reading, np.ndarray):
                frame[name] = self._without_unseen(frame[name], reading)
        return frame.set_axis(list(self.labels or self.features), axis="columns")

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
