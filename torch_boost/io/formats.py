"""The formats that leave no layout to guess: NumPy's .npy and Parquet.

Arrays of Python objects are refused, since loading them would run code. With pandas 3, float features that stand side
by side in a .npy file go to the estimator without a copy.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from torch_boost.data.arrow_datasets import DatasetReader, FolderShard, index_columns, open_parquet
from torch_boost.data.columns import exact_floats
from torch_boost.data.containers import in_native_order
from torch_boost.data.limits import check_size
from torch_boost.io.options import ReadOptions
from torch_boost.io.source import BLOCK_CELLS, Block, Request


class NpySource:
    """An array of rows by columns, which are numbered, or of records, whose fields name the columns."""

    description = "NumPy array, memory-mapped"
    unit = "row"
    index_names = ()

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._array = _load_table(path)
        self.n_rows = len(self._array)

        fields = self._array.dtype.names
        n_columns = len(fields) if fields else self._array.shape[1]
        check_size("The array", self.n_rows, n_columns)
        self.names = list(fields) if fields else [str(position) for position in range(n_columns)]
        self.options = replace(options, header=bool(fields))

    def blocks(self, request: Request) -> Iterator[Block]:
        step = max(1, self.n_rows if request.whole else BLOCK_CELLS // len(self.names))
        for start in range(0, self.n_rows, step):
            rows = in_native_order(np.asarray(self._array[start : start + step]))
            cells = rows if rows.dtype.kind in "biuf" else self._as_table(rows, request.positions)
            yield Block(cells, row_numbers=start + 1 + np.arange(len(rows)))

    def _as_table(self, rows: np.ndarray, positions: Sequence[int]) -> pa.Table:
        names = [self.names[position] for position in positions]
        columns = []
        for name, position in zip(names, positions, strict=True):
            column = rows[name] if rows.dtype.names else rows[:, position]
            columns.append(as_arrow(column, name))
        return pa.table(columns, names)


def _load_table(path: Path) -> np.ndarray:
    """Memory-map an array, unless it is not a table."""
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as error:
        raise ValueError(
            f"The .npy file is damaged, cut short, or holds Python objects ({error}). Save an array of numbers."
        ) from None

    if array.dtype.names:
        is_table = array.ndim == 1
        dtypes = [array.dtype[name] for name in array.dtype.names]
    else:
        is_table = array.ndim == 2 and array.shape[1] > 0
        dtypes = [array.dtype]

    if not is_table or any(dtype.kind not in "biufSUM" for dtype in dtypes):
        raise ValueError(
            f"The array has the shape {array.shape} and the type {array.dtype}, but a table has rows and columns "
            "of real numbers or text. Save features and target together, as numpy.column_stack([X, y])."
        )
    return array


def as_arrow(column: np.ndarray, name: str) -> pa.ChunkedArray:
    """Convert a column to Arrow, through the nearest type where Arrow does not have its own."""
    if column.dtype.kind == "f" and column.itemsize not in (4, 8):
        column = exact_floats(column[:, None], [name])[:, 0].astype(np.float64)
    if column.dtype.kind == "M":
        unit, _ = np.datetime_data(column.dtype)
        if unit in ("Y", "M", "W", "h", "m"):
            column = column.astype("datetime64[s]")
    return pa.chunked_array([np.ascontiguousarray(column)])


class ParquetSource:
    """One Parquet file, of which only the requested columns are read.

    It is decoded a block at a time. `DatasetReader` holds a whole row group, which may be the whole file.
    """

    description = "Parquet"
    unit = "row"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._path = path
        self.options = replace(options, header=True)
        with self._open() as file:
            self.n_rows = file.metadata.num_rows
            self.names = _column_names(file.schema_arrow)
            self.index_names = _index_names(file.schema_arrow)

    def blocks(self, request: Request) -> Iterator[Block]:
        names = [self.names[position] for position in request.positions]
        distinct_names = list(dict.fromkeys(names))
        batch_size = max(1, BLOCK_CELLS // len(names))

        with self._open() as file:
            batches = file.iter_batches(batch_size, columns=distinct_names)
            yield from _numbered_blocks(map(pa.table, batches), names)

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False) as file:
                yield file
        except MemoryError:  # Arrow's own is also an ArrowException
            raise
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"The Parquet file is damaged or cut short ({error}).") from None


class ParquetFolderSource:
    """The Parquet files in a folder as one table, whose rows are counted through them all.

    Like a stream, it reads through `DatasetReader`, which gives all files the same types and their subfolders' columns.
    """

    description = "folder of Parquet files"
    unit = "row"

    def __init__(self, path: Path | FolderShard, options: ReadOptions) -> None:
        self._reader = DatasetReader(open_parquet(path))
        self.options = replace(options, header=True)
        self.n_rows = self._reader.n_rows
        self.names = _column_names(self._reader.schema)
        self.index_names = _index_names(self._reader.schema)

    def blocks(self, request: Request) -> Iterator[Block]:
        names = [self.names[position] for position in request.positions]
        distinct_names = list(dict.fromkeys(names))
        tables = (table for table, _ in self._reader.tables(distinct_names))
        yield from _numbered_blocks(tables, names)


def _numbered_blocks(tables: Iterable[pa.Table], names: list[str]) -> Iterator[Block]:
    """Yield the named columns of consecutive `tables`, whose rows are numbered from 1."""
    n_rows_read = 0
    for table in tables:
        yield Block(table.select(names), row_numbers=n_rows_read + 1 + np.arange(len(table)))
        n_rows_read += len(table)


def _index_names(schema: pa.Schema) -> list[str]:
    names = _column_names(schema)
    return [name for name in index_columns(schema) if name in names]


def _column_names(schema: pa.Schema) -> list[str]:
    """pandas stores an unnamed index as a column, and row numbers are no feature, so it gets no name."""
    return ["" if name.startswith("__index_level_") else name for name in schema.names]
