"""The formats that leave no layout to guess: LIBSVM, NumPy's .npy and Parquet."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from sklearn.datasets import load_svmlight_file

from torch_boost.data.limits import check_memory, check_size
from torch_boost.io.cells import shorten
from torch_boost.io.options import ReadOptions, option
from torch_boost.io.source import BLOCK_CELLS, Block, Request, TextFile

LABEL = "label"
FEATURES_START = r"(qid:\d+\s+)?\d+:[^\s:,;]+(\s+\d+:|$)"
ROW_START = rf"[-+]?\d*\.?\d+([eE][-+]?\d+)?(,\d+)*\s+{FEATURES_START}"


def is_libsvm(head: Sequence[str]) -> bool:
    """Tell whether most of the first lines that hold more than a label are LIBSVM rows."""
    rows = [row for row in map(_content, head) if len(row.split(maxsplit=1)) > 1]
    if rows and rows[0][0] not in "+-.0123456789":  # a header
        return False
    return 2 * sum(re.match(ROW_START, row) is not None for row in rows) > len(rows)


def is_libsvm_without_labels(head: Sequence[str], options: ReadOptions) -> bool:
    """Tell whether most of the first lines start with `index:value`, and are not declared to be a table of times."""
    rows = [row for row in map(_content, head) if row]
    may_be_times = options.date_format or (not options.header and all(row.count(":") == 1 for row in rows))
    n_matching = sum(re.match(FEATURES_START, row) is not None for row in rows)
    return not may_be_times and 2 * n_matching > len(rows) and rows[0][0] in "0123456789q"


class LibsvmSource:
    """Lines of a label, then `index:value` for each feature that is not zero. Indices start at 0 or 1."""

    description, unit = "LIBSVM", "line"

    def __init__(self, text: TextFile, options: ReadOptions, has_labels: bool) -> None:
        self._text, self.options, self.has_labels = text, replace(options, header=False), has_labels
        self.n_rows, self.first_index, self.last_index = 0, 1, 0
        for _, row in self._rows():
            self.n_rows += 1
            if re.match(r"\S+(\s+qid:\d+)?\s+0+:", row):
                self.first_index = 0
            # Indices ascend, which the parser checks, so the last is the largest.
            before = row.rpartition(":")[0].rsplit(maxsplit=1)
            if before and before[-1].isdecimal():
                self.last_index = max(self.last_index, int(before[-1]))
        self.cover(self.first_index, self.last_index)

    def cover(self, first: int, last: int) -> None:
        """Have a column for each index from `first` to `last`, since a file leaves out those that are always zero."""
        self.first_index, self.last_index = min(first, self.first_index), max(last, self.last_index)
        check_size("The table", self.n_rows, self.last_index - self.first_index + 1)
        self.names = [LABEL, *map(str, range(self.first_index, self.last_index + 1))]

    def blocks(self, request: Request) -> Iterator[Block]:
        width, rows = len(self.names), self._rows()
        step = max(1, BLOCK_CELLS // width)
        if not request.whole:
            while batch := list(itertools.islice(rows, step)):
                yield self._parse(batch, np.zeros((len(batch), width)))
            return
        check_memory(f"A dense copy of its {self.n_rows:,} rows and {width - 1:,} features", 8 * self.n_rows * width)
        matrix = np.zeros((self.n_rows, width))
        row_numbers = [
            self._parse(list(itertools.islice(rows, step)), matrix[start : start + step]).row_numbers
            for start in range(0, self.n_rows, step)
        ]
        yield Block(matrix, np.concatenate(row_numbers))

    def _rows(self) -> Iterator[tuple[int, str]]:
        with self._text.open() as text:
            lines = itertools.islice(enumerate(text, 1), self.options.skip_rows, None)
            for number, line in lines:
                if self.has_labels:
                    if row := _content(line):
                        yield number, row
                elif not line.lstrip().startswith("#"):  # an empty line is a row of zeros
                    yield number, f"0 {_content(line)}"

    def _parse(self, batch: list[tuple[int, str]], zeros: np.ndarray) -> Block:
        numbers, rows = zip(*batch, strict=True)
        try:
            X, y = load_svmlight_file(io.BytesIO("\n".join(rows).encode()), zero_based=self.first_index == 0)
        except (ValueError, OverflowError) as error:
            if len(batch) == 1:
                row = rows[0] if self.has_labels else rows[0].removeprefix("0 ")
                start = "one numeric label, then" if self.has_labels else "no label, like the others, but only"
                raise ValueError(
                    f"Line {numbers[0]} is not a LIBSVM row ({error}): {shorten(row)!r}. A row is {start} "
                    "index:value with ascending indices. "
                    f"If the file is a plain table, pass {option('separator')}."
                ) from None
            # The parser does not say where it failed, so halve the batch until one line is left.
            for half in (slice(len(batch) // 2), slice(len(batch) // 2, None)):
                self._parse(batch[half], zeros[half])
            raise
        cells = X.tocoo()
        zeros[:, 0], zeros[cells.row, 1 + cells.col] = y, cells.data
        return Block(zeros, np.array(numbers))


def _content(line: str) -> str:
    return line.partition("#")[0].strip()


class NpySource:
    """An array of rows by columns, which are numbered, or of records, whose fields name the columns."""

    description, unit = "NumPy array, memory-mapped", "row"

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
                yield Block(pa.table([as_arrow(column) for column in columns], names), row_numbers)


def as_arrow(column: np.ndarray) -> pa.ChunkedArray:
    if column.dtype.kind == "f" and column.itemsize not in (4, 8):
        column = column.astype(np.float64)
    if column.dtype.kind == "M" and np.datetime_data(column.dtype)[0] in ("Y", "M", "W", "h", "m"):  # not Arrow's units
        column = column.astype("datetime64[s]")
    return pa.chunked_array([np.ascontiguousarray(column)])


class ParquetSource:
    description, unit = "Parquet", "row"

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
            for batch in file.iter_batches(max(1, BLOCK_CELLS // len(names)), columns=names):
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
