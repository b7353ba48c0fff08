"""A table on disk, in any format: finding its columns by name, and reading its rows."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from torch_boost.data.arrow_datasets import FolderShard
from torch_boost.data.date_text import DateStyle
from torch_boost.data.limits import check_memory, check_size
from torch_boost.data.user_warnings import warn
from torch_boost.data.wording import option
from torch_boost.io.atomic import FilePath
from torch_boost.io.cells import Cells
from torch_boost.io.columns import ColumnType, Kind, as_written, convert
from torch_boost.io.delimited import DelimitedSource
from torch_boost.io.detect import open_source
from torch_boost.io.formats import NpySource, ParquetFolderSource, as_arrow
from torch_boost.io.libsvm import LABEL, LibsvmSource
from torch_boost.io.names import explain_absence, find_name, listing
from torch_boost.io.numeric import missing_numbers
from torch_boost.io.options import ReadOptions
from torch_boost.io.source import Block, Request, Source, concatenate
from torch_boost.io.totals import find_labels, find_totals, refuse_doubtful_label, without_labels
from torch_boost.io.workbook import WorkbookSource

MANY_COLUMNS = 100  # beyond these, pandas works faster on a copy that holds them in one piece
MIN_CELL_BYTES = 16  # a cell as it was read, and then as a number
LABEL_COLUMNS = 2  # the first ones, where a row of totals has its label
FROM_END = re.compile(r"-[1-9][0-9]*")  # a column that is counted from the end, such as -1


class Contents(NamedTuple):
    """What was read of some rows."""

    frame: pd.DataFrame  # the index holds each row's line or row number
    matrix: sparse.csr_matrix | None  # the features that stay sparse
    written: list[pd.Series]  # columns as text


class TableFile:
    """A file whose columns are known and whose rows are read on request.

    `expected_names` are column names that tell the header from a title above it.
    """

    def __init__(self, path: FilePath, options: ReadOptions | None = None, expected_names: Sequence[str] = ()) -> None:
        self.path = Path(path)
        expected_names = [name for name in expected_names if not FROM_END.fullmatch(name)]  # which data may hold too
        options = options or ReadOptions()
        with self.naming_errors():
            if isinstance(path, FolderShard):
                self._source: Source = ParquetFolderSource(path, options)
            else:
                self._source = open_source(self.path, options, expected_names)

        self.has_header = self._source.options.header
        self.is_sheet = isinstance(self._source, DelimitedSource | WorkbookSource)  # laid out for people
        self.is_sparse = isinstance(self._source, LibsvmSource)
        self.is_array = isinstance(self._source, NpySource)
        self.is_folder = isinstance(self._source, ParquetFolderSource)
        self.index_names = self._source.index_names
        self.date_styles: dict[str, DateStyle] = {}  # by column: as in training, or in the rows read so far
        self._totals: list[int] | None = None  # the rows, from 0, that `read_whole` leaves out

    @property
    def names(self) -> list[str]:
        """The columns' names, without the columns that have none."""
        return [name for name in self._source.names if name]

    @property
    def n_unnamed(self) -> int:
        """The number of columns without a name, which are never read."""
        return self._source.names.count("")

    @property
    def marks(self) -> tuple[str, ...]:
        """The separator and the decimal mark, if the file has both."""
        options = self._source.options
        return (options.separator, options.decimal) if options.separator and options.decimal else ()

    def sparse_features(self, n_features: int, indices: Sequence[int] | None) -> list[str]:
        """Name a model's features in a LIBSVM file: its `indices` if it has them, or else the first `n_features`."""
        assert isinstance(self._source, LibsvmSource)
        with self.naming_errors():
            return self._source.model_features(n_features, indices)

    def stays_sparse(self, features: Iterable[ColumnType]) -> bool:
        """Say whether features are to be read as a sparse matrix, in which an absent cell can only be the number 0."""
        return self.is_sparse and all(map(_may_be_numbers, features)) and 0 not in missing_numbers(self._source.options)

    def describe(self) -> str:
        """Say what format and layout the file has."""
        return self._source.description

    def find(self, wanted: Sequence[str]) -> list[str]:
        """Return the file's own name for each wanted column, or raise an error that names those it lacks."""
        names = set(self.names)
        if names.issuperset(wanted):
            return list(wanted)

        unclaimed = list(names.difference(wanted))
        matches = []
        absent = []
        for name in wanted:
            match = name if name in names else find_name(name, unclaimed)
            if match is None:
                absent.append(name)
            else:
                matches.append(match)

        if absent:
            problem = explain_absence(absent, self.names, self.has_header)
            if isinstance(self._source, WorkbookSource):
                problem += " Only a workbook's first sheet is read."
            raise ValueError(f"{self.path}: {problem}")
        return matches

    def find_one(self, wanted: str) -> str:
        """Return the file's own name for one column."""
        return self.find([wanted])[0]

    def find_listed(self, items: Sequence[str]) -> list[str]:
        """Find each column once, in a list whose items may be comma-separated. A name may itself hold a comma."""
        wanted: list[str] = []
        for item in map(str, items):
            names = [item] if item in self.names else item.split(",")
            wanted.extend(name.strip() for name in names)

        if not wanted:
            return []
        return list(dict.fromkeys(self.find(wanted)))

    def find_target(self, wanted: str | None) -> str:
        """Return the target's name. In a LIBSVM file it is the label."""
        if isinstance(self._source, LibsvmSource):
            if not self._source.has_labels:
                raise ValueError(
                    f"{self.path}: This LIBSVM file has no labels, so it can only be predicted. "
                    "Start each line with its label."
                )
            return LABEL

        if wanted is None:
            raise ValueError(
                f"{self.path}: Name the column to predict with {option('target')}. There are {listing(self.names)}."
            )
        return self.counted_from_end(wanted) or self.find_one(wanted)

    def counted_from_end(self, wanted: str | None) -> str | None:
        """Return the last column for "-1", the one before for "-2", and so on, unless a column has that name."""
        names = self.names
        if wanted is None or wanted in names or not FROM_END.fullmatch(wanted):
            return None
        index = int(wanted)
        return names[index] if -index <= len(names) else None

    def read(self, column_types: Mapping[str, ColumnType] | None = None) -> pd.DataFrame:
        """Read the named columns, or all of them. The index holds each row's line or row number."""
        if column_types is None:
            column_types = dict.fromkeys(self.names, Kind.FEATURE)
        return self.read_whole(column_types).frame

    def read_whole(self, column_types: Mapping[str, ColumnType], sparse_names: Iterable[str] = ()) -> Contents:
        """Read the columns of `column_types` as a frame, and a LIBSVM file's `sparse_names` as a matrix.

        Empty rows and rows of totals are left out.
        """
        request = self._request(column_types, sparse_names, written=(), whole=True)
        with self.naming_errors():
            if self.is_array or self.is_sparse or self.is_folder:
                return self._convert(self._whole_block(request), request, column_types)
            return self._read_without_totals(request, column_types)

    def read_blocks(
        self, column_types: Mapping[str, ColumnType], sparse_names: Iterable[str] = (), written: Sequence[str] = ()
    ) -> Iterator[Contents]:
        """Read like `read_whole`, but every row, a few megabytes at a time, and the columns in `written` as text."""
        request = self._request(column_types, sparse_names, written, whole=False)
        with self.naming_errors():
            for block in self._blocks(request):
                yield self._convert(self._without_total_labels(block, column_types), request, column_types)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put the file's name before the errors that are raised within."""
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None

    def _whole_block(self, request: Request) -> Block:
        n_columns = len(request.positions)
        if not self.is_array:  # which is memory-mapped
            self._check_size(self._source.n_rows, n_columns)

        blocks: list[Block] = []
        n_rows = 0
        for block in self._blocks(request):
            if blocks:  # a compressed file's size says little about its rows
                self._check_size(n_rows, n_columns)
            blocks.append(block)
            n_rows += len(block.row_numbers)
        return concatenate(blocks)

    def _read_without_totals(self, request: Request, column_types: Mapping[str, ColumnType]) -> Contents:
        """Find the rows of totals on the first read, so that later reads of other columns have the same rows."""
        if self._totals is not None:
            return self._convert(self._whole_block(request).without(self._totals), request, column_types)

        n_label_columns = min(LABEL_COLUMNS, len(self._source.names)) if self.is_sheet else 0
        first_columns = range(n_label_columns)
        positions = [*request.positions, *(column for column in first_columns if column not in request.positions)]
        block = self._whole_block(request._replace(positions=positions))
        labels = find_labels(block.cells)
        contents = self._convert(block._replace(cells=without_labels(block.cells, labels)), request, column_types)
        totals = find_totals(contents.frame, labels)

        last_row = len(block.row_numbers) - 1
        for label in labels:
            name = self._source.names[positions[label.column]]
            is_doubtful = label.is_certain and label.row == last_row and last_row not in totals
            if is_doubtful and not _may_be(label.text, column_types.get(name)):
                refuse_doubtful_label(label, f"{self._source.unit} {block.row_numbers[-1]}", name, name in column_types)

        if totals:
            rows = ", ".join(map(str, block.row_numbers[totals]))
            warn(f"Left out as totals or averages: {self._source.unit} {rows} of {self.path}.")
        self._totals = totals
        return self._convert(block.without(totals), request, column_types) if totals or labels else contents

    def _without_total_labels(self, block: Block, column_types: Mapping[str, ColumnType]) -> Block:
        """Empty a label such as "Total" among numbers or dates, so that its row can be read like the others."""
        if isinstance(block.cells, np.ndarray) or self.is_sparse or self.is_folder:
            return block
        kinds = (Kind.NUMBER, Kind.DATE, Kind.DURATION)
        by_index = enumerate(column_types.values())
        columns = {index for index, column_type in by_index if isinstance(column_type, Kind) and column_type in kinds}
        labels = [label for label in find_labels(block.cells) if label.column in columns]
        for label in labels:
            location = f"{self._source.unit} {block.row_numbers[label.row]} of {self.path}"
            warn(f"{label.text!r} on {location} counts as missing. That row may not be data.")
        return block._replace(cells=without_labels(block.cells, labels))

    def _check_size(self, n_rows: int, n_columns: int) -> None:
        check_size("The table", n_rows, n_columns - 1)  # one column is the target
        check_memory(f"Reading {self.path}", MIN_CELL_BYTES * n_rows * n_columns)

    def _request(
        self,
        column_types: Mapping[str, ColumnType],
        sparse_names: Iterable[str],
        written: Sequence[str],
        *,
        whole: bool,
    ) -> Request:
        """Return the request for the columns of `column_types`, followed by those in `written`."""
        positions = self._positions([*self.find(list(column_types)), *written])
        converted = zip(positions[: len(column_types)], column_types.values(), strict=True)
        numeric = {position for position, column_type in converted if _may_be_numbers(column_type)}
        numeric.difference_update(positions[len(column_types) :])  # these must keep their spelling
        return Request(positions, numeric, whole, sparse=[int(name) for name in sparse_names])

    def _positions(self, names: Sequence[str]) -> list[int]:
        """Return the position of each named column, unless several have that name."""
        positions: dict[str, list[int]] = {name: [] for name in names}
        for position, name in enumerate(self._source.names):
            if name in positions:
                positions[name].append(position)

        for name, matches in positions.items():
            if len(matches) > 1:
                raise ValueError(
                    f"{self.path}: {len(matches)} columns are named {name!r}. Give each its own name or pass "
                    f"{option('ignore', [name])}. If the file has no header, pass {option('header', False)}."
                )
        return [positions[name][0] for name in names]

    def _blocks(self, request: Request) -> Iterator[Block]:
        blocks = self._source.blocks(request)
        first = next(blocks, None)
        if first is None:
            raise ValueError("There are column names but no rows." if self.has_header else "There are no rows.")
        return itertools.chain([first], blocks)

    def _convert(self, block: Block, request: Request, column_types: Mapping[str, ColumnType]) -> Contents:
        frame = self._frame(block, request, column_types)

        written = []
        for index in range(len(column_types), len(request.positions)):
            name = self._source.names[request.positions[index]]
            written.append(as_written(self._cells(block, request, index, name)))
        return Contents(frame, block.matrix, written)

    def _frame(self, block: Block, request: Request, column_types: Mapping[str, ColumnType]) -> pd.DataFrame:
        """Convert the columns of `column_types`. Those of a numeric array that need no conversion share its memory."""
        options = self._source.options
        can_share = isinstance(block.cells, np.ndarray) and not options.missing

        shared_positions = {}
        converted = {}
        for index, (name, column_type) in enumerate(column_types.items()):
            position = request.positions[index]
            if can_share and position in request.numeric:
                shared_positions[name] = position
            else:
                column = convert(self._cells(block, request, index, name), column_type, options, self.date_styles)
                # Aligning Series takes time that grows with the square of their number; text needs one to stay objects.
                converted[name] = column if column.dtype == object else column.array

        frame = pd.DataFrame(converted, copy=len(converted) > MANY_COLUMNS)
        if shared_positions:
            frame = pd.concat([_view(block.cells, shared_positions), frame], axis="columns")[list(column_types)]
        frame.index = pd.Index(block.row_numbers, name=self._source.unit)
        return frame

    def _cells(self, block: Block, request: Request, index: int, name: str) -> Cells:
        """Return the cells of the column that has this `index` in the request."""
        if isinstance(block.cells, np.ndarray):
            values = as_arrow(block.cells[:, request.positions[index]], name)
        else:
            values = block.cells.column(index)
        return Cells(name, values, block.row_numbers, self._source.unit)


def _may_be_numbers(column_type: ColumnType) -> bool:
    return column_type is Kind.NUMBER or column_type is Kind.FEATURE


def _may_be(text: str, column_type: ColumnType | None) -> bool:
    """Say whether a column was declared to hold any text, or is known to hold this one."""
    return text in column_type.tolist() if isinstance(column_type, np.ndarray) else column_type is Kind.TEXT


def _view(matrix: np.ndarray, positions_by_name: dict[str, int]) -> pd.DataFrame:
    """Return columns of a matrix as a frame, over the same memory if they are adjacent."""
    positions = list(positions_by_name.values())
    start = positions[0]
    stop = positions[-1] + 1
    if positions == list(range(start, stop)):
        columns = matrix[:, start:stop]
    else:
        check_memory("Copying the chosen columns", matrix.itemsize * len(matrix) * len(positions))
        columns = matrix[:, positions]
    return pd.DataFrame(columns, columns=list(positions_by_name), copy=False)
