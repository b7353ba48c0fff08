"""Rows from files: the training files count as one table, and the others are read by its columns."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightning.pytorch import Trainer

from torch_boost.data.arrow_datasets import FolderShard, open_parquet
from torch_boost.data.date_text import DateStyle
from torch_boost.data.identifiers import is_identifier
from torch_boost.data.summaries import at_most_twice
from torch_boost.data.wording import option
from torch_boost.io import Kind, ModelColumns, ReadOptions, TrainingTable, read_training_table
from torch_boost.io.atomic import FilePath
from torch_boost.io.folders import FolderFeatures
from torch_boost.io.names import listing
from torch_boost.io.row_columns import read_groups, read_held_out
from torch_boost.io.training import find_useless
from torch_boost.lightning.parts import Part, Rank
from torch_boost.lightning.ranks import from_every_rank, on_this_rank
from torch_boost.lightning.tables import BUNDLED, GENERATED


class FileColumns(NamedTuple):
    """How one training file was read."""

    path: FilePath
    columns: ModelColumns
    categorical: tuple[str, ...]  # the features that the user has named as categories
    texts: dict[str, pd.Series]  # each value of the other text features, twice if it recurs
    lost_columns: bool  # whether the reader left some out by itself

    @classmethod
    def of(cls, table: TrainingTable, lost_columns: bool) -> "FileColumns":
        names = [name for name, kind in table.kinds.items() if kind is Kind.TEXT and name not in table.categorical]
        texts = {name: at_most_twice(table.text_column(name).astype(object)) for name in names}
        return cls(table.file.path, table.columns(), table.categorical, texts, lost_columns)


class CellFormats(NamedTuple):
    """How files write their numbers and dates, as far as their cells show it."""

    marks: tuple[str, ...]
    date_styles: dict[str, DateStyle]

    @classmethod
    def common_to(cls, by_file: Sequence["CellFormats"]) -> "CellFormats":
        """Return what some of the files show and none contradicts."""
        date_styles = {}
        for name in dict.fromkeys(name for formats in by_file for name in formats.date_styles):
            styles = [formats.date_styles[name] for formats in by_file if name in formats.date_styles]
            order = _common_value([style.order for style in styles])
            date_styles[name] = DateStyle(order, _common_value([style.first_year for style in styles]))
        return cls(_common_value([formats.marks for formats in by_file]) or (), date_styles)

    def may_change(self, table: TrainingTable) -> bool:
        """Say whether a file that was read by itself could be read differently under these formats."""
        may_have_commas = not table.file.marks and self.marks[1:] == (",",)
        return may_have_commas or any(table.kinds.get(name) is Kind.TEXT for name in self.date_styles)


@dataclass(frozen=True)
class FileReader:
    """The roles of the files' columns, and how the files are written."""

    target: str | int | None
    weight: str | None
    groups: tuple[str, ...]
    ignore: tuple[str, ...]
    categorical: tuple[str, ...]
    options: ReadOptions | None
    stream: bool = False  # whether a training folder's features stay on disk

    def read_training(
        self, paths: Sequence[FilePath], regression: bool | None, trainer: Trainer | None
    ) -> tuple[list[Part], list[FileColumns]]:
        """Return the rows of this rank's training files, and the columns of all ranks' files."""
        tables = self._read_with_common_formats(paths, regression, trainer)
        useless = find_useless(_of_all_files(trainer, lambda: [table.profile() for table in tables]))
        tables = on_this_rank(trainer, lambda: [table.without(useless) for table in tables])

        types = _of_all_files(trainer, lambda: [_filled_types(table) for table in tables])
        tables = on_this_rank(trainer, lambda: [_with_types(table, types) for table in tables])
        lost_columns = bool(useless) or any(table.file.n_unnamed for table in tables)
        files = _of_all_files(trainer, lambda: [FileColumns.of(table, lost_columns) for table in tables])
        _check_same_columns(files)
        return on_this_rank(trainer, lambda: [self._part(table) for table in tables]), files

    def _read_with_common_formats(
        self, paths: Sequence[FilePath], regression: bool | None, trainer: Trainer | None
    ) -> list[TrainingTable]:
        """Read each file by itself, and again if the others show how its numbers or dates are meant."""

        def read_alone(path: FilePath) -> TrainingTable | ValueError:
            try:
                return self._read(path, regression, CellFormats((), {}))
            except ValueError as error:
                return error

        attempts = on_this_rank(trainer, lambda: list(map(read_alone, paths)))
        files = [table.file for table in attempts if isinstance(table, TrainingTable)]
        by_file = _of_all_files(trainer, lambda: [CellFormats(file.marks, file.date_styles) for file in files])
        common = CellFormats.common_to(by_file)

        def read_again_if_needed(path: FilePath, attempt: TrainingTable | ValueError) -> TrainingTable:
            if isinstance(attempt, ValueError) and not any(common):
                raise attempt
            if isinstance(attempt, ValueError) or common.may_change(attempt):
                return self._read(path, regression, common)
            return attempt

        return on_this_rank(trainer, lambda: list(map(read_again_if_needed, paths, attempts)))

    def _read(self, path: FilePath, regression: bool | None, formats: CellFormats) -> TrainingTable:
        if not os.path.exists(path):
            tables = listing([*BUNDLED, *GENERATED])
            raise FileNotFoundError(f"There is no file '{path}'. The tables that need no file are {tables}.")

        options = replace(self.options or ReadOptions(), known_marks=formats.marks) if formats.marks else self.options
        return read_training_table(
            path,
            self.target,
            options,
            ignore=self.ignore + self.groups,
            categorical=self.categorical,
            weight=self.weight,
            regression=regression,
            date_styles=formats.date_styles,
            keep_useless=True,
            stream=self.stream,
        )

    def _part(self, table: TrainingTable) -> Part:
        groups = read_groups(table, self.groups[0]) if self.groups else None
        return Part(table.X, table.y, table.weights, groups)

    def read_held_out(self, part: str, path: FilePath, training_files: Sequence[FileColumns]) -> Part:
        """Return the rows of a "validation" or "test" file, with their weights and groups if it has those columns."""
        rows = read_held_out(
            path,
            self.options,
            merged_columns(training_files),
            weight=self.weight,
            groups=self.groups[0] if self.groups else None,
            warn_if_absent=part == "validation",
        )
        return Part(*rows)


def shard_folder(paths: list[Any], n_ranks: int) -> list[Any]:
    """Return a lone folder as a path for each rank, if it has enough files. Other `paths` stay as they are."""
    if n_ranks == 1 or len(paths) > 1 or not os.path.isdir(paths[0]):
        return paths
    files = range(len(open_parquet(paths[0]).files))
    if len(files) < n_ranks:
        return paths
    return [FolderShard(paths[0], Rank(number, n_ranks).shard(files)) for number in range(n_ranks)]


def _of_all_files(trainer: Trainer | None, work: Callable[[], list[Any]]) -> list[Any]:
    """Return the result for each file of each rank, in the order of the files."""
    return [result for results in from_every_rank(trainer, work) for result in results]


def _common_value(values: list[Any]) -> Any:
    shown = {value for value in values if value}
    return shown.pop() if len(shown) == 1 else None


def _filled_types(table: TrainingTable) -> dict[str, tuple[Kind, Any]]:
    """Return the kind and the type of each feature that has values."""
    if not isinstance(table.X, pd.DataFrame | FolderFeatures):
        return {}
    empty = set(table.profile().empty)
    return {name: (table.kinds[name], dtype) for name, dtype in table.X.dtypes.items() if name not in empty}


def _with_types(table: TrainingTable, types_by_file: list[dict[str, tuple[Kind, Any]]]) -> TrainingTable:
    """Give a file's empty columns the type that they have in the other files."""
    for name in table.profile().empty:
        kind, dtype = next(types[name] for types in types_by_file if name in types)
        assert isinstance(table.X, pd.DataFrame | FolderFeatures)
        X = table.X.whole() if isinstance(table.X, FolderFeatures) else table.X.copy(deep=False)
        X[name] = pd.Series(index=X.index, dtype=float if kind is Kind.NUMBER else dtype)
        table = replace(table, X=X, kinds=table.kinds | {name: kind})
    return table


def _check_same_columns(files: Sequence[FileColumns]) -> None:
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
    fault = f"only one has {listing(in_one_file)}" if in_one_file else "their order differs"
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


def merged_columns(files: Sequence[FileColumns]) -> ModelColumns:
    """Return the first file's columns, with the categories, classes, identifiers and formats of all."""
    first = files[0].columns
    features = {name: _union([file.columns.features[name] for file in files]) for name in first.features}
    classes = _union([file.columns.classes for file in files])
    identifiers = {name for name in files[0].texts if is_identifier(pd.concat([file.texts[name] for file in files]))}
    by_file = [CellFormats(file.columns.known_marks, {**file.columns.date_styles}) for file in files]
    formats = CellFormats.common_to(by_file)
    return replace(
        first,
        features=features,
        classes=classes,
        identifiers=identifiers,
        known_marks=formats.marks or first.known_marks,
        date_styles=formats.date_styles,
    )


def _union(readings: list[Any]) -> Any:
    """Join lists of categories. Any other way to read a column is the same in all files."""
    if isinstance(readings[0], np.ndarray):
        return np.concatenate(readings)
    return readings[0]
