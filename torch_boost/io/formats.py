"""The formats that leave no layout to guess: NumPy's .npy and Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from torch_boost.data.columns import exact_floats
from torch_boost.data.limits import check_size
from torch_boost.io.options import ReadOptions
from torch_boost.io.source import BLOCK_CELLS, Block, Request


class NpySource:
    """An array of rows by columns, which are numbered, or of records, whose fields name the columns."""

    description = "NumPy array, memory-mapped"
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
        self.n_rows = len(array)
        width = len(fields) if fields else array.shape[1]
        check_size("The array", self.n_rows, width)
        self.names = list(fields or map(str, range(width)))
        self.options = replace(options, header=bool(fields))

    def blocks(self, request: Request) -> Iterator[Block]:
        step = max(1, self.n_rows if request.whole else BLOCK_CELLS // len(self.names))
        for start in range(0, self.n_rows, step):
            rows = np.asarray(self._array[start : start + step])
            rows = rows.astype(rows.dtype.newbyteorder("="), copy=False)
            row_numbers = start + 1 + np.arange(len(rows))
            if rows.dtype.kind in "biuf":
                yield Block(rows, row_numbers)
            else:
                names = [self.names[position] for position in request.positions]
                columns = [rows[name] if rows.dtype.names else rows[:, int(name)] for name in names]
                yield Block(pa.table(list(map(as_arrow, columns, names)), names), row_numbers)


def as_arrow(column: np.ndarray, name: str) -> pa.ChunkedArray:
    if column.dtype.kind == "f" and column.itemsize not in (4, 8):
        column = exact_floats(column[:, None], [name])[:, 0].astype(np.float64)
    if column.dtype.kind == "M" and np.datetime_data(column.dtype)[0] in ("Y", "M", "W", "h", "m"):  # not Arrow's units
        column = column.astype("datetime64[s]")
    return pa.chunked_array([np.ascontiguousarray(column)])


class ParquetSource:
    description = "Parquet"
    unit = "row"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        self.options = replace(options, header=True)
        with self._open() as file:
            self.n_rows = file.metadata.num_rows
            # pandas stores an unnamed index as a column, and row numbers are no feature.
            self.names = ["" if name.startswith("__index_level_") else name for name in file.schema_arrow.names]

    def blocks(self, request: Request) -> Iterator[Block]:
        names = [self.names[position] for position in request.positions]
        n_rows_read = 0
        with self._open() as file:
            for batch in file.iter_batches(max(1, BLOCK_CELLS // len(names)), columns=[*dict.fromkeys(names)]):
                yield Block(pa.table(batch).select(names), n_rows_read + 1 + np.arange(batch.num_rows))
                n_rows_read += batch.num_rows

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False) as file:
                yield file
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"The Parquet file is damaged or cut short ({error}).") from None
