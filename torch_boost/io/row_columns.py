"""The columns that describe a file's rows and are no features: their groups, and held-out rows' weights."""

import warnings
from dataclasses import dataclass

import pandas as pd

from torch_boost.io.atomic import FilePath
from torch_boost.io.checks import check_weights, first_location
from torch_boost.io.columns import Kind
from torch_boost.io.model_columns import ModelColumns
from torch_boost.io.names import find_name
from torch_boost.io.options import ReadOptions
from torch_boost.io.reader import TableFile
from torch_boost.io.training import TrainingTable


def read_groups(table: TrainingTable, column: str) -> pd.Series:
    """Return the group of each of a training table's rows."""
    groups = _read_groups(table.file, table.file.find_one(column), table.y.index)
    missing = groups[groups.isna()]
    if len(missing):
        raise ValueError(
            f"{table.file.path}: The group {groups.name!r} is missing on {first_location(missing)}. "
            "Give every row a group."
        )
    return groups


@dataclass(frozen=True)
class HeldOutFile:
    """A validation or test file, which need not have the training file's weights and groups."""

    file: TableFile
    names: list[str]  # those that mean what they do in the training file
    lines: pd.Index  # that hold its rows

    @classmethod
    def open(cls, path: FilePath, options: ReadOptions | None, columns: ModelColumns, lines: pd.Index) -> "HeldOutFile":
        """Open the file whose `lines` were read by the training file's `columns`."""
        expected_names = [str(columns.target), *columns.features]
        file = TableFile(path, columns.completed(options), expected_names)
        is_laid_out_alike = file.has_header or file.is_sparse or set(expected_names) <= set(file.names)
        return cls(file, list(file.names) if is_laid_out_alike else [], lines)

    def weights(self, column: str, *, warn_if_absent: bool) -> pd.Series | None:
        """Return the rows' weights, if the file has that column."""
        name = find_name(column, self.names)
        if name is None:
            if warn_if_absent:
                message = f"{self.file.path} lacks the weight {column!r}, so each of its rows counts once."
                warnings.warn(message, stacklevel=1)
            return None

        weights = _read_column(self.file, name, Kind.NUMBER, self.lines)
        with self.file.naming_errors():
            check_weights(weights)
        return weights

    def groups(self, column: str) -> pd.Series | None:
        """Return the rows' groups, if the file has that column."""
        name = find_name(column, self.names)
        return None if name is None else _read_groups(self.file, name, self.lines)


def _read_groups(file: TableFile, name: str, lines: pd.Index) -> pd.Series:
    """Return each row's group as text. One file may write 7.0 where another writes 7."""
    groups = _read_column(file, name, Kind.TEXT, lines).astype(object)
    return groups.replace(r"^(-?\d+)\.0*$", r"\1", regex=True)


def _read_column(file: TableFile, name: str, kind: Kind, lines: pd.Index) -> pd.Series:
    """Return a column's cells on the `lines` that the other columns were read from."""
    blocks = file.read_blocks({name: kind})
    return pd.concat([block.frame[name] for block in blocks]).loc[lines]
