"""The first sheet of an Excel workbook.

Numbers, dates and booleans keep their types, whatever format shows them, and a duration is its number of days. A
formula gives the value that was saved with it, and an error such as #DIV/0! is missing. The whole sheet is in memory.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from torch_boost.io.heading import MAX_SAMPLE_LINES, Record, find_heading
from torch_boost.io.options import ReadOptions
from torch_boost.io.source import FORMATS_READ, Block, Request


class WorkbookSource:
    """A sheet whose header is found as in delimited text, and whose cells keep their types."""

    description = "first sheet of a workbook"
    unit = "sheet row"
    index_names = ()

    def __init__(self, path: Path, options: ReadOptions, expected_names: Sequence[str]) -> None:
        self.options = replace(options, decimal=options.stated_decimal, separator=None)
        self._cells = _read_sheet(path)  # [rows, columns], None where empty
        self._is_filled = pd.notna(self._cells).any(axis=1)

        n_skipped = options.skip_rows or 0
        rows = n_skipped + np.flatnonzero(self._is_filled[n_skipped:])[:MAX_SAMPLE_LINES]
        records = [Record(row + 1, row + 1, self._texts(self._cells[row])) for row in rows.tolist()]
        if not records:
            raise ValueError("The first sheet has no rows to read. Move the table to the first sheet.")

        heading = find_heading(records, None, options, expected_names, n_skipped)
        self.names = heading.names
        self._first_row = heading.n_lines_before_data
        self.n_rows = len(self._cells) - self._first_row

    def blocks(self, request: Request) -> Iterator[Block]:
        rows = np.arange(self._first_row, len(self._cells))
        if request.whole:
            rows = rows[self._is_filled[rows]]
        if len(rows):
            columns = [self._as_arrow(self._cells[rows, position]) for position in request.positions]
            yield Block(pa.table(columns, list(map(str, request.positions))), rows + 1)

    def _as_arrow(self, cells: np.ndarray) -> pa.Array:
        """Return a column in the type of its cells, or as text if they have several."""
        types = {type(cell) for cell in cells if cell is not None}
        if types == {bool}:
            return pa.array(cells, pa.bool_())
        if types == {int} and all(abs(cell) < 2**63 for cell in cells if cell is not None):
            return pa.array(cells, pa.int64())
        if types and types <= {int, float}:
            return pa.array(cells.astype(float), from_pandas=True)
        if types == {datetime}:
            has_times = any(cell.time() != time() for cell in cells if cell is not None)
            return pa.array(cells, pa.timestamp("us") if has_times else pa.date32())
        return pa.array(self._texts(cells), pa.string())

    def _texts(self, cells: np.ndarray) -> list[str]:
        return [_as_text(cell, self.options.decimal or ".") for cell in cells]


def _read_sheet(path: Path) -> np.ndarray:
    """Return the cells of the columns that have any. A formula gives the value that it had when it was saved."""
    try:
        # openpyxl warns of each style and extension that it would lose in saving.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheet = pd.read_excel(file, engine="openpyxl", header=None, dtype=object, na_filter=False)
    except (MemoryError, ImportError):
        raise
    except Exception as error:  # the zip, XML and workbook parsers share no other base
        raise ValueError(
            f"This is a zip archive, but not a readable .xlsx workbook ({error}). Unzip it, or save the table as .xlsx "
            f"or CSV. {FORMATS_READ}"
        ) from None

    cells = np.frompyfunc(_plain_cell, 1, 1)(sheet.to_numpy(object))
    return cells[:, pd.notna(cells).any(axis=0)]


def _plain_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, timedelta):
        return cell / timedelta(days=1)  # the number that the workbook holds
    return None if pd.isna(cell) else cell  # pandas gives NaN for an error such as #DIV/0!


def _as_text(cell: Any, decimal: str) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float):
        return repr(cell).replace(".", decimal)
    if isinstance(cell, datetime):
        return str(cell).removesuffix(" 00:00:00")
    return str(cell)
