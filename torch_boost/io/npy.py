"""NumPy's .npy files, memory-mapped."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa

from torch_boost.data.limits import check_size
from torch_boost.io.options import ReadOptions
from torch_boost.io.source import BLOCK_CELLS, Block, Request


class NpySource:
    """An array of rows by columns, which are numbered, or of records, whose fields name the columns."""

    unit = "row"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        try:
            self._array = array = np.load(path, mmap_mode="r")
        except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
            raise ValueError(
                f"The .npy file is damaged, cut short, or holds Python objects ({error}). Save an array of numbers."
            ) from None
        fields = array.dtype.names
        types = [array.dtype[name] for name in fields] if fields else [array.dtype]
        is_table = array.ndim == 1 if fields else array.ndim == 2 and array.shape[1] > 0
        if not is_table or any(dtype.kind not in "biufSUM" for dtype in types):
            raise ValueError(
                f"The array has the shape {array.shape} and the type {array.dtype}, but a table has rows and columns "
                "of real numbers or text. Save features and target together, as numpy.column_stack([X, y])."
            )
        self.n_rows, width = len(array), len(fields) if fields else array.shape[1]
        check_size("The array", self.n_rows, width)
        self.names = list(fields or map(str, range(width)))
        self.options = replace(options, header=bool(fields))

    def describe(self) -> str:
        return "NumPy array, memory-mapped"

    def blocks(self, request: Request) -> Iterator[Block]:
        step = max(1, self.n_rows if request.whole else BLOCK_CELLS // len(self.names))
        for start in range(0, self.n_rows, step):
            rows = np.asarray(self._array[start : start + step])
            rows = rows.astype(rows.dtype.newbyteorder("="), copy=False)
            places = start + 1 + np.arange(len(rows))
            if rows.dtype.kind in "biuf":
                yield Block(rows, places)
            else:
                names = [self.names[position] for position in request.positions]
                columns = [rows[name] if rows.dtype.names else rows[:, int(name)] for name in names]
                yield Block(pa.table([as_arrow(column) for column in columns], names), places)


def as_arrow(column: np.ndarray) -> pa.ChunkedArray:
    if column.dtype.kind == "f" and column.itemsize not in (4, 8):
        column = column.astype(np.float64)
    return pa.chunked_array([np.ascontiguousarray(column)])
