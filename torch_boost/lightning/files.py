"""Rows from files: each training file is read by itself, and the others by the columns of all those."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from torch_boost.io import Kind, ModelColumns, ReadOptions, read_training_table
from torch_boost.io.atomic import FilePath
from torch_boost.io.names import listing
from torch_boost.io.options import option
from torch_boost.io.row_columns import HeldOutFile, read_groups
from torch_boost.lightning.parts import Part
from torch_boost.lightning.tables import BUNDLED, GENERATED


class FileColumns(NamedTuple):
    """How one training file was read."""

    path: FilePath
    columns: ModelColumns
    categorical: tuple[str, ...]  # the features that the user has named as categories


@dataclass(frozen=True)
class FileReader:
    """The roles of the files' columns, and how the files are written."""

    target: str | int | None
    weight: str | None
    groups: tuple[str, ...]
    ignore: tuple[str, ...]
    categorical: tuple[str, ...]
    options: ReadOptions | None

    def read_training(self, path: FilePath, regression: bool | None) -> tuple[Part, FileColumns]:
        """Return a training file's rows, and the columns that were found in it."""
        if not os.path.exists(path):
            tables = listing([*BUNDLED, *GENERATED])
            raise FileNotFoundError(f"There is no file '{path}'. The tables that need no file are {tables}.")

        table = read_training_table(
            path,
            self.target,
            self.options,
            ignore=self.ignore + self.groups,
            categorical=self.categorical,
            weight=self.weight,
            regression=regression,
        )
        groups = read_groups(table, self.groups[0]) if self.groups else None
        return Part(table.X, table.y, table.weights, groups), FileColumns(path, table.columns(), table.categorical)

    def read_held_out(self, part: str, path: FilePath, training_files: Sequence[FileColumns]) -> Part:
        """Return the rows of a "validation" or "test" file, with their weights and groups if it has those columns."""
        columns = _merged_columns(training_files)
        rows = columns.read_labelled(path, self.options)
        if self.weight is None and not self.groups:
            return Part(rows.X, rows.y)

        file = HeldOutFile.open(path, self.options, columns, rows.y.index)
        weights = file.weights(self.weight, warn_if_absent=part == "validation") if self.weight else None
        groups = file.groups(self.groups[0]) if self.groups else None
        return Part(rows.X, rows.y, weights, groups)


def check_same_columns(files: Sequence[FileColumns]) -> None:
    """Refuse training files whose columns differ in name, order or kind."""
    for file in files[1:]:
        _check_same_names(files[0], file)
        _check_same_kinds(files[0], file)


def _check_same_names(first: FileColumns, second: FileColumns) -> None:
    first_names = list(first.columns.features)
    second_names = list(second.columns.features)
    if first_names == second_names:
        return
    in_one_file = sorted(set(first_names) ^ set(second_names))
    fault = f"only one has values in {listing(in_one_file)}" if in_one_file else "their order differs"
    raise ValueError(f"'{first.path}' and '{second.path}' must have the same columns, but {fault}.")


def _check_same_kinds(first: FileColumns, second: FileColumns) -> None:
    second_kinds = _kinds(second.columns).values()
    for (name, first_kind), second_kind in zip(_kinds(first.columns).items(), second_kinds, strict=True):
        if first_kind != second_kind:
            raise ValueError(
                f"Column {name!r} holds {first_kind.value} in '{first.path}', but {second_kind.value} in "
                f"'{second.path}'. Fix the file, or name the column in {option('categorical')}."
            )


def _kinds(columns: ModelColumns) -> dict[Any, Kind]:
    """Return the kind of each feature, and then of the target."""
    kinds: dict[Any, Kind] = {}
    for name, reading in columns.features.items():
        kinds[name] = Kind.TEXT if isinstance(reading, np.ndarray) else reading

    has_text_labels = columns.classes is not None and isinstance(columns.classes[0], str)
    kinds[columns.target] = Kind.TEXT if has_text_labels else Kind.NUMBER
    return kinds


def _merged_columns(files: Sequence[FileColumns]) -> ModelColumns:
    """Return the first file's columns, with the categories and classes of all."""
    first = files[0].columns
    features = {name: _union([file.columns.features[name] for file in files]) for name in first.features}
    classes = _union([file.columns.classes for file in files])
    return replace(first, features=features, classes=classes)


def _union(readings: list[Any]) -> Any:
    """Join lists of categories. Any other way to read a column is the same in all files."""
    if isinstance(readings[0], np.ndarray):
        return np.concatenate(readings)
    return readings[0]
