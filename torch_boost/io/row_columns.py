"""The columns that describe a file's rows and are no features: their groups, and held-out rows' weights."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import pandas as pd

from torch_boost.data.date_text import DateStyle, DateTextError, may_be_times, read_times
from torch_boost.data.user_warnings import warn
from torch_boost.io.atomic import FilePath
from torch_boost.io.checks import check_weights, first_location
from torch_boost.io.columns import Kind
from torch_boost.io.model_columns import ModelColumns
from torch_boost.io.names import find_name
from torch_boost.io.numeric import is_number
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


class HeldOutRows(NamedTuple):
    """The rows of a validation or test file."""

    X: Any
    y: pd.Series
    weights: pd.Series | None = None
    groups: pd.Series | None = None


def read_held_out(
    path: FilePath,
    options: ReadOptions | None,
    columns: ModelColumns,
    *,
    weight: str | None,
    groups: str | None,
    warn_if_absent: bool,
) -> HeldOutRows:
    """Read a file by the training file's `columns`, with the columns `weight` and `groups` if it has them."""
    rows = columns.read_labelled(path, options)
    if not weight and not groups:
        return HeldOutRows(rows.X, rows.y)

    file = _HeldOutFile.open(path, options, columns, rows.y.index)
    row_weights = file.weights(weight, warn_if_absent=warn_if_absent) if weight else None
    row_groups = file.groups(groups, warn_if_absent=warn_if_absent) if groups else None
    return HeldOutRows(rows.X, rows.y, row_weights, row_groups)


@dataclass(frozen=True)
class _HeldOutFile:
    """A validation or test file, which need not have the training file's weights and groups."""

    file: TableFile
    names: list[str]  # those that mean what they do in the training file
    lines: pd.Index  # that hold its rows

    @classmethod
    def open(
        cls, path: FilePath, options: ReadOptions | None, columns: ModelColumns, lines: pd.Index
    ) -> "_HeldOutFile":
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
                warn(message)
            return None

        weights = _read_column(self.file, name, Kind.NUMBER, self.lines)
        with self.file.naming_errors():
            check_weights(weights)
        return weights

    def groups(self, column: str, *, warn_if_absent: bool) -> pd.Series | None:
        """Return the rows' groups, if the file has that column."""
        name = find_name(column, self.names)
        if name is None and warn_if_absent:
            warn(
                f"{self.file.path} lacks the groups {column!r}, so it cannot be checked for groups that also have "
                "training rows. With such groups, its scores are too good."
            )
        return None if name is None else _read_groups(self.file, name, self.lines)


def shared_groups(training: Iterable[object], held_out: Iterable[object]) -> list[str]:
    """Return the held-out groups that training has too, though it may write their numbers or dates in another way."""
    known = _distinct_texts(training)
    candidates = _distinct_texts(held_out)
    known_values = set(map(_group_value, known))
    shared = {group for group in candidates if _group_value(group) in known_values}
    if may_be_times(known) and may_be_times(candidates):
        shared |= _shared_dates(known, candidates)
    return sorted(shared)


def _distinct_texts(groups: Iterable[object]) -> pd.Series:
    return pd.Series(sorted(group for group in set(groups) if isinstance(group, str)), dtype=object)


def _group_value(group: str) -> object:
    is_plain_number = is_number(group) and "e" not in group.lower()  # 1E2 and 10E1 are two codes
    return Decimal(group.replace(",", ".")) if is_plain_number else group


def _shared_dates(known: pd.Series, candidates: pd.Series) -> set[str]:
    """Return the `candidates` that are `known` dates. If neither shows the order of day and month, both are tried."""
    shown = [found[1].order for found in (_as_dates(known), _as_dates(candidates)) if found and found[1].order]
    by_order = []
    for order in shown or ["dmy", "mdy"]:
        known_dates = _as_dates(known) or _as_dates(known, order)
        dates = _as_dates(candidates) or _as_dates(candidates, order)
        if known_dates and dates:
            by_order.append(set(candidates[dates[0].isin(known_dates[0])]))

    if any(by_order) and not all(by_order):
        warn(
            f"The validation group {min(set.union(*by_order))!r} may also have training rows, depending on whether "
            "the day or the month comes first. Write the dates as 2023-01-31 to have that checked."
        )
    return set.union(*by_order) if by_order and all(by_order) else set()


def _as_dates(groups: pd.Series, order: str | None = None) -> tuple[pd.Series, DateStyle] | None:
    with suppress(DateTextError):
        return read_times(groups, DateStyle(order))
    return None


def _read_groups(file: TableFile, name: str, lines: pd.Index) -> pd.Series:
    """Return each row's group as text. One file may write 7.0 where another writes 7."""
    groups = _read_column(file, name, Kind.TEXT, lines).astype(object)
    return groups.replace(r"^(-?\d+)\.0*$", r"\1", regex=True)


def _read_column(file: TableFile, name: str, kind: Kind, lines: pd.Index) -> pd.Series:
    """Return a column's cells on the `lines` that the other columns were read from."""
    blocks = file.read_blocks({name: kind})
    return pd.concat([block.frame[name] for block in blocks]).loc[lines]
