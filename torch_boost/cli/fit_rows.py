"""The rows of `torch-boost fit` beside its table: their groups, and the validation rows with their weights."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torch_boost.data.containers import take_rows
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.validation import validation_mask
from torch_boost.io import Kind, ReadOptions, TableFile, TrainingTable
from torch_boost.io.checks import check_weights, first_location
from torch_boost.io.names import find_name


def read_groups(table: TrainingTable, column: str) -> pd.Series:
    """Return the group of each of the table's rows."""
    groups = _read_column(table.file, table.file.find_one(column), Kind.TEXT, table.y.index)
    missing = groups[groups.isna()]
    if len(missing):
        raise ValueError(
            f"{table.file.path}: The group {groups.name!r} is missing on {first_location(missing)}. "
            "Give every row a group."
        )
    return groups


def read_validation(path: Path, options: ReadOptions, table: TrainingTable, groups: pd.Series | None) -> LabelledRows:
    """Return a validation file's rows, with their weights if it has the table's column of weights."""
    columns = table.columns()
    rows = columns.read_labelled(path, options)
    if table.weights is None and groups is None:
        return LabelledRows(rows.X, rows.y, offset=rows.offset)

    file = TableFile(path, options, [*columns.features, str(table.y.name)])
    weights = None
    if name := _same_column(file, table, table.weights):
        weights = _read_column(file, name, Kind.NUMBER, rows.y.index)
        with file.naming_errors():
            check_weights(weights)

    if name := _same_column(file, table, groups):
        own_groups = _read_column(file, name, Kind.TEXT, rows.y.index)
        shared = own_groups[own_groups.isin(groups)]
        if len(shared):
            raise ValueError(
                f"{path}: The group {shared.iloc[0]!r} on {first_location(shared)} also has training rows, so the "
                "validation scores would be too good. Keep each group in one file, or hold out a fraction of the "
                "groups with --validation 0.2."
            )
    return LabelledRows(rows.X, rows.y, weights, rows.offset)


def _same_column(file: TableFile, table: TrainingTable, column: pd.Series | None) -> str | None:
    """Return the file's name for a column of the table, if it has that column."""
    if column is None:
        return None
    is_laid_out_alike = file.has_header or file.is_sparse or file.names == table.file.names
    return find_name(str(column.name), file.names) if is_laid_out_alike else None


def _read_column(file: TableFile, name: str, kind: Kind, lines: pd.Index) -> pd.Series:
    """Return a column's cells on the `lines` that hold the other columns' rows."""
    return file.read({name: kind})[name].reindex(lines)


def split_as_in_fit(model: Any, rows: LabelledRows) -> tuple[LabelledRows, LabelledRows]:
    """Return the rows that `model` was trained on, and those that it held out."""
    is_held_out = validation_mask(model, rows.y, rows.sample_weight, rows.groups)
    return _select(rows, ~is_held_out), _select(rows, is_held_out)


def _select(rows: LabelledRows, mask: np.ndarray) -> LabelledRows:
    indices = np.flatnonzero(mask)
    return LabelledRows(*(None if part is None else take_rows(part, indices) for part in rows))
