"""The validation rows of `torch-boost fit`: those of a file, or those that the fit has held out."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torch_boost.data.containers import take_rows
from torch_boost.estimators.task import LabelledRows
from torch_boost.estimators.validation import validation_mask
from torch_boost.io import ReadOptions, TrainingTable
from torch_boost.io.checks import first_location
from torch_boost.io.row_columns import read_held_out, shared_groups


def read_validation(path: Path, options: ReadOptions, table: TrainingTable, groups: pd.Series | None) -> LabelledRows:
    """Return a validation file's rows, with their weights if it has the table's column of weights."""
    rows = read_held_out(
        path,
        options,
        table.columns(),
        weight=None if table.weights is None else str(table.weights.name),
        groups=None if groups is None else str(groups.name),
        warn_if_absent=True,
    )
    if groups is not None and rows.groups is not None:
        shared = rows.groups[rows.groups.isin(shared_groups(groups, rows.groups))]
        if len(shared):
            raise ValueError(
                f"{path}: The group {shared.iloc[0]!r} on {first_location(shared)} also has training rows, so the "
                "validation scores would be too good. Keep each group in one file, or hold out a fraction of the "
                "groups with --validation 0.2."
            )
    return LabelledRows(rows.X, rows.y, rows.weights)


def split_as_in_fit(model: Any, rows: LabelledRows) -> tuple[LabelledRows, LabelledRows]:
    """Return the rows that `model` was trained on, and those that it held out."""
    is_held_out = validation_mask(model, rows.y, rows.sample_weight, rows.groups)
    return _select(rows, ~is_held_out), _select(rows, is_held_out)


def _select(rows: LabelledRows, mask: np.ndarray) -> LabelledRows:
    indices = np.flatnonzero(mask)
    return LabelledRows(*(None if part is None else take_rows(part, indices) for part in rows))
