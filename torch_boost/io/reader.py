"""A table on disk, whose content tells which format it has."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from torch_boost.data.limits import check_memory, check_size
from torch_boost.io.atomic import FilePath
from torch_boost.io.cells import Cells, missing_numbers
from torch_boost.io.columns import Kind, Reading, as_written, convert
from torch_boost.io.delimited import DelimitedSource
from torch_boost.io.formats import NpySource, ParquetSource, as_arrow
from torch_boost.io.libsvm import LABEL, LibsvmSource, is_libsvm, is_libsvm_without_labels
from torch_boost.io.names import explain_absence, find_name, listing
from torch_boost.io.options import ReadOptions, option
from torch_boost.io.source import FORMATS_READ, Block, Request, Source, TextFile

MANY_COLUMNS = 100  # beyond these, pandas works faster on a copy that holds them in one piece
CELL_BYTES = 16  # the least that a cell takes, as it was read and then as a number
SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 1 << 20  # of a very wide file, a few lines show the layout
NUMERIC = (Kind.NUMBER, Kind.FEATURE)
FROM_END = re.compile(r"-[1-9][0-9]*")
OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, an .npz file or a spreadsheet workbook",
    b"\xd0\xcf\x11\xe0": "a spreadsheet workbook",
    b"BZh9": "compressed with bzip2",
    b"\xfd7zX": "compressed with xz",
}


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
        with self.naming_errors():
            self._source = _open_source(self.path, options or ReadOptions(), expected_names)
        self.has_header = self._source.options.header
        self.is_delimited = isinstance(self._source, DelimitedSource)
        self.is_sparse = isinstance(self._source, LibsvmSource)

    @property
    def names(self) -> list[str]:
        return [name for name in self._source.names if name]

    def sparse_features(self, n_features: int, indices: Sequence[int] | None) -> list[str]:
        """Name a model's features in a LIBSVM file: its `indices` if it has them, or else the first `n_features`."""
        source = self._source
        assert isinstance(source, LibsvmSource)
        if not indices and source.first_index and source.last_index < n_features:
            warnings.warn(
                f"{self.path} has neither the index 0 nor {n_features}, and the model does not know where they start. "
                "Index 1 is taken as its first feature. If that is index 0, add 0:0 to a line.",
                stacklevel=2,
            )
        indices = indices or range(source.first_index, source.first_index + n_features)
        first = min(indices)
        last = max(indices)
        with self.naming_errors():
            if source.first_index < min(1, first) or (source.first_index > first and source.last_index > last):
                raise ValueError(
                    f"Its indices run from {source.first_index} to {source.last_index}, but the model's from "
                    f"{first} to {last}. Number them as in training."
                )
            source.cover(first, last)
        return list(map(str, indices))

    def stays_sparse(self, features: Iterable[Reading]) -> bool:
        """Tell whether features are to be read as a sparse matrix, in which an absent cell can only be the number 0."""
        return self.is_sparse and all(map(_may_be_numbers, features)) and 0 not in missing_numbers(self._source.options)

    def describe(self) -> str:
        n_unnamed = len(self._source.names) - len(self.names)
        return self._source.description + (f", {n_unnamed} unnamed column(s) left out" if n_unnamed else "")

    def find(self, wanted: Sequence[str]) -> list[str]:
        """Give the file's own name for each wanted column, or raise an error that names those it lacks."""
        exact = set(self.names)
        if exact.issuperset(wanted):
            return list(wanted)
        spare = list(exact.difference(wanted))
        found = [name if name in exact else find_name(name, spare) for name in wanted]
        absent = [name for name, match in zip(wanted, found, strict=True) if match is None]
        if absent:
            raise ValueError(f"{self.path}: {explain_absence(absent, self.names, self.has_header)}")
        return [name for name in found if name is not None]

    def find_listed(self, lists: Sequence[str]) -> list[str]:
        """Find each column once, in lists whose items may be comma-separated. A name may itself hold a comma."""
        names = [name for text in map(str, lists) for name in ([text] if text in self.names else text.split(","))]
        return list(dict.fromkeys(self.find([name.strip() for name in names]))) if names else []

    def find_target(self, wanted: str | None) -> str:
        """Give the target's name. In a LIBSVM file it is the label."""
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
        return self.counted_from_end(wanted) or self.find([wanted])[0]

    def counted_from_end(self, wanted: str | None) -> str | None:
        """Give the last column for "-1", the one before for "-2", and so on, unless a column has that name."""
        names = self.names
        if wanted is None or wanted in names or not FROM_END.fullmatch(wanted) or -int(wanted) > len(names):
            return None
        return names[int(wanted)]

    def read(self, readings: Mapping[str, Reading] | None = None) -> pd.DataFrame:
        """Read the named columns, or all of them. The index holds each row's line or row number."""
        return self.read_whole(dict.fromkeys(self.names, Kind.FEATURE) if readings is None else readings).frame

    def read_whole(self, readings: Mapping[str, Reading], sparse_names: Iterable[str] = ()) -> Contents:
        """Read the columns of `readings` as a frame, and a LIBSVM file's `sparse_names` as a matrix."""
        request = self._request(readings, sparse_names, (), whole=True)
        with self.naming_errors():
            if not isinstance(self._source, NpySource):
                self._check_room(self._source.n_rows, len(readings))
            blocks = list[Block]()
            n_rows = 0
            for block in self._blocks(request):
                if blocks:  # a compressed file's size says little about its rows
                    self._check_room(n_rows, len(readings))
                blocks.append(block)
                n_rows += len(block.row_numbers)
            return self._convert(_concatenate(blocks), request, readings)

    def read_blocks(
        self, readings: Mapping[str, Reading], sparse_names: Iterable[str] = (), written: Sequence[str] = ()
    ) -> Iterator[Contents]:
        """Read like `read_whole`, a few megabytes at a time, and the columns in `written` as text."""
        request = self._request(readings, sparse_names, written, whole=False)
        with self.naming_errors():
            for block in self._blocks(request):
                yield self._convert(block, request, readings)

    def _check_room(self, n_rows: int, n_columns: int) -> None:
        check_size("The table", n_rows, n_columns - 1)
        check_memory(f"Reading {self.path}", CELL_BYTES * n_rows * n_columns)

    def _request(
        self, readings: Mapping[str, Reading], sparse_names: Iterable[str], written: Sequence[str], *, whole: bool
    ) -> Request:
        found = [*self.find(list(readings)), *written]
        positions = {name: list[int]() for name in found}
        for position, name in enumerate(self._source.names):
            if name in positions:
                positions[name].append(position)
        for name in found:
            if (count := len(positions[name])) > 1:
                raise ValueError(
                    f"{self.path}: {count} columns are named {name!r}. Give each its own name or pass "
                    f"{option('ignore', [name])}. If the file has no header, pass {option('header', False)}."
                )
        chosen = [positions[name][0] for name in found]
        pairs = zip(chosen, readings.values(), strict=False)
        numeric = {position for position, kind in pairs if _may_be_numbers(kind)}
        return Request(chosen, numeric.difference(chosen[len(readings) :]), whole, list(map(int, sparse_names)))

    def _blocks(self, request: Request) -> Iterator[Block]:
        blocks = self._source.blocks(request)
        if (first := next(blocks, None)) is None:
            raise ValueError("There are column names but no rows." if self.has_header else "There are no rows.")
        return itertools.chain([first], blocks)

    def _convert(self, block: Block, request: Request, readings: Mapping[str, Reading]) -> Contents:
        def cells(name: str, place: int) -> Cells:
            table = block.cells
            position = request.positions[place]
            values = as_arrow(table[:, position], name) if isinstance(table, np.ndarray) else table.column(place)
            return Cells(name, values, block.row_numbers, self._source.unit)

        options = self._source.options
        places = {name: place for place, name in enumerate(readings)}
        as_they_are = {}
        if isinstance(block.cells, np.ndarray) and not options.missing:
            positions = zip(readings, request.positions, strict=False)
            as_they_are = {name: position for name, position in positions if position in request.numeric}
        columns = {
            name: convert(cells(name, place), readings[name], options)
            for name, place in places.items()
            if name not in as_they_are
        }
        # Aligning Series takes time that grows with the square of their number; text needs one to stay objects.
        arrays = {name: values if values.dtype == object else values.array for name, values in columns.items()}
        frame = pd.DataFrame(arrays, copy=len(arrays) > MANY_COLUMNS)
        if as_they_are:
            frame = pd.concat([_view(block.cells, as_they_are), frame], axis="columns")[list(readings)]
        frame.index = pd.Index(block.row_numbers, name=self._source.unit)
        others = list(enumerate(request.positions))[len(readings) :]
        written = [as_written(cells(self._source.names[position], place)) for place, position in others]
        return Contents(frame, block.matrix, written)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Put the file's name before the errors that are raised within."""
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None


def _may_be_numbers(reading: Reading) -> bool:
    return isinstance(reading, Kind) and reading in NUMERIC


def checked_target(y: pd.Series, file: TableFile) -> pd.Series:
    """Refuse a target with a missing or infinite cell."""
    if len(missing := y.index[y.isna()]):
        raise ValueError(
            f"{file.path}: The target {y.name!r} is missing in {len(missing):,} row(s), first on {missing.name} "
            f"{missing[0]}. Fill in or delete them; if a label such as NA is real, "
            f"pass {option('not_missing', ['NA'])}."
        )
    if y.dtype.kind == "f" and len(infinite := y.index[np.isinf(y)]):
        raise ValueError(f"{file.path}: The target {y.name!r} is infinite on {infinite.name} {infinite[0]}.")
    return y


def checked_offset(offset: pd.Series, file: TableFile) -> pd.Series:
    """Refuse an offset with a missing or infinite cell."""
    if len(bad := offset.index[~np.isfinite(offset.astype(float))]):
        raise ValueError(
            f"{file.path}: The offset {offset.name!r} is missing or infinite on {bad.name} {bad[0]}. "
            "Fill it in, or delete the row."
        )
    return offset


def _concatenate(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    tables, row_numbers, matrices = zip(*blocks, strict=True)
    # A column that one block has left as text is judged as a whole. Floats print with every digit, so none is lost.
    fields = zip(*(table.schema for table in tables), strict=True)
    schema = pa.schema(
        first if all(map(first.equals, rest)) else first.with_type(pa.string()) for first, *rest in fields
    )
    cells = pa.concat_tables(table if table.schema == schema else table.cast(schema) for table in tables)
    return Block(cells, np.concatenate(row_numbers), None if matrices[0] is None else sparse.vstack(matrices, "csr"))


def _view(matrix: np.ndarray, positions: dict[str, int]) -> pd.DataFrame:
    """Give columns of a matrix as a frame, over the same memory if they stand side by side."""
    chosen = list(positions.values())
    is_contiguous = chosen and chosen == list(range(chosen[0], chosen[-1] + 1))
    if not is_contiguous:
        check_memory("Copying the chosen columns", matrix.itemsize * len(matrix) * len(chosen))
    columns = slice(chosen[0], chosen[-1] + 1) if is_contiguous else chosen
    return pd.DataFrame(matrix[:, columns], columns=list(positions), copy=False)


def _open_source(path: Path, options: ReadOptions, expected_names: Sequence[str]) -> Source:
    if path.exists() and not path.is_file():
        raise ValueError("This is a folder or a pipe. Name a file.")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic in OTHER_FORMATS:
        raise ValueError(f"This is {OTHER_FORMATS[magic]}. {FORMATS_READ}")
    if magic == b"\x93NUM":
        return NpySource(path, options)
    if magic == b"PAR1" and path.suffix.lower() != ".csv":
        return ParquetSource(path, options)
    text = TextFile(path, options.encoding, gzipped=magic.startswith(b"\x1f\x8b"))
    head = _first_lines(text, options.skip_rows or 0)
    _refuse_other_text(head)
    if options.separator is None and is_libsvm(head):
        return LibsvmSource(text, options, has_labels=True)
    if options.separator is None and is_libsvm_without_labels(head, options):
        return LibsvmSource(text, options, has_labels=False)
    return DelimitedSource(text, head, options, expected_names)


def _first_lines(text: TextFile, n_skipped: int) -> list[str]:
    head = []
    size = 0
    with text.open() as lines:
        for line in itertools.islice(lines, n_skipped, n_skipped + SAMPLE_LINES):
            head.append(line)
            size += len(line)
            if size > SAMPLE_CHARACTERS and len(head) >= 5:
                break
    return head


def _refuse_other_text(head: list[str]) -> None:
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        return
    if "\0" in filled[0]:
        raise ValueError(f"This is not plain text. For UTF-16, pass {option('encoding', 'utf-16-le')}. {FORMATS_READ}")
    if any(re.match(r"(?i)@(relation|attribute)\s", line) for line in filled):
        raise ValueError(f"This is an ARFF file. {FORMATS_READ}")
    if re.match(r'\[?\s*\{\s*"|[\[{]$', filled[0]):
        raise ValueError(f"This is a JSON file. {FORMATS_READ}")
    if re.match(r"(?i)<(\?xml|!doctype|html)", filled[0]):
        raise ValueError(f"This is an HTML or XML file. {FORMATS_READ}")
