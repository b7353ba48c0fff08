"""LIBSVM files: lines of a label, then `index:value` for each feature that is not zero. Indices start at 0 or 1.

Indices come in any order, but once on a line. "nan" is missing, and "qid:" and comments are skipped. A file to predict
may have no labels at all, and there an empty line is a row of zeros. A later file may end at a lower or a higher index
than the model does. The rows stay sparse, unless a column is read as categories or 0 means missing.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from torch_boost.data.limits import check_memory, check_size
from torch_boost.data.wording import option
from torch_boost.io.cells import shorten
from torch_boost.io.numeric import missing_numbers
from torch_boost.io.options import ReadOptions
from torch_boost.io.source import Block, Request
from torch_boost.io.text import TextFile

LABEL = "label"
FEATURES_START = r"(qid:\d+\s+)?\d+:[^\s:,;]+(\s+\d+:|$)"
ROW_START = rf"[-+]?\d*\.?\d+([eE][-+]?\d+)?(,\d+)*\s+{FEATURES_START}"
BLOCK_BYTES = 1 << 25
# Roughly what a line, and each of its cells, take while they are being parsed.
LINE_BYTES = 400
CELL_BYTES = 100
STORED_CELL_BYTES = 12  # a float64 and its int32 index

Lines = list[tuple[int, str]]  # the number of each, and its text from the label on


def is_libsvm(head: Sequence[str]) -> bool:
    """Say whether most of the first lines that hold more than a label are LIBSVM rows."""
    rows = [row for row in map(_content, head) if len(row.split(maxsplit=1)) > 1]
    if rows and rows[0][0] not in "+-.0123456789":  # a header
        return False
    return _most_match(rows, ROW_START)


def is_libsvm_without_labels(head: Sequence[str], options: ReadOptions) -> bool:
    """Say whether most of the first lines start with `index:value`, and are not declared to be a table of times."""
    rows = [row for row in map(_content, head) if row]
    may_be_times = options.date_format or (not options.header and all(row.count(":") == 1 for row in rows))
    if may_be_times or not _most_match(rows, FEATURES_START):
        return False
    return rows[0][0] in "0123456789q"  # an index or "qid", and so no header


def _most_match(rows: list[str], pattern: str) -> bool:
    n_matching = sum(1 for row in rows if re.match(pattern, row))
    return 2 * n_matching > len(rows)


class LibsvmSource:
    """The columns are the label and the indices. Only those that a request names one by one are made dense."""

    description = "LIBSVM"
    unit = "line"
    index_names = ()

    def __init__(self, text: TextFile, options: ReadOptions, has_labels: bool) -> None:
        self._text = text
        self.options = replace(options, header=False)
        self.has_labels = has_labels

        # No header says how large the table is, so a first pass finds out.
        self.n_rows = 0
        self._n_cells = 0
        self.first_index = 1
        self.last_index = 0
        for lines in self._batches(n_dense=0):
            _, matrix = self._parse(lines)
            self.n_rows += len(lines)
            self._n_cells += matrix.nnz
            self.first_index = int(matrix.indices.min(initial=self.first_index))
            self.last_index = int(matrix.indices.max(initial=self.last_index))

        if options.first_index == 1 and self.first_index == 0:
            raise ValueError(f"It has the index 0. Pass {option('first_index', 0)}.")
        self._cover(0 if options.first_index == 0 else self.first_index, self.last_index)

    def model_features(self, n_features: int, indices: Sequence[int] | None) -> list[str]:
        """Name a model's features: its `indices` if it has them, or else the file's first `n_features`."""
        if not indices:
            self._check_first_index_is_known(n_features)
            indices = range(self.first_index, self.first_index + n_features)

        first = min(indices)
        last = max(indices)
        is_shifted_down = self.first_index == 0 and first > 0
        is_shifted_up = self.first_index > first and self.last_index > last
        if (is_shifted_down or is_shifted_up) and self.options.first_index != 0:
            raise ValueError(
                f"Its indices run from {self.first_index} to {self.last_index}, but the model's from {first} to "
                f"{last}. Number them as in training; or, if they start at 0 in both, pass {option('first_index', 0)}."
            )
        self._cover(first, last)
        return list(map(str, indices))

    def _check_first_index_is_known(self, n_features: int) -> None:
        is_shown = self.first_index == 0 or self.last_index >= n_features
        if not is_shown and self.options.first_index is None and self._n_cells:
            raise ValueError(
                f"It has neither the index 0 nor {n_features}, so the model's first feature could be index 0 or 1. "
                f"Pass {option('first_index', 0)}, which is how scikit-learn writes, or {option('first_index', 1)}."
            )

    def _cover(self, first: int, last: int) -> None:
        """Have a column for each index from `first` to `last`, since a file leaves out those that are always zero."""
        self.first_index = min(first, self.first_index)
        self.last_index = max(last, self.last_index)
        check_size("The table", self.n_rows, self.last_index - self.first_index + 1)
        self.names = [LABEL, *map(str, range(self.first_index, self.last_index + 1))]

    def blocks(self, request: Request) -> Iterator[Block]:
        dense_names = [self.names[position] for position in request.positions]
        sparse_indices = np.array(request.sparse, np.int64)
        if request.whole and len(sparse_indices):
            n_bytes = 2 * STORED_CELL_BYTES * self._n_cells  # the blocks, and then their stack
            check_memory(f"Reading {self._n_cells:,} stored cells", n_bytes)

        for lines in self._batches(len(dense_names)):
            labels, matrix = self._parse(lines)
            matrix.resize(len(lines), self.last_index + 1)
            cells = _dense_columns(labels, matrix, dense_names)
            line_numbers = np.array([number for number, _ in lines])

            features = None
            if len(sparse_indices):
                matrix.data[np.isin(matrix.data, missing_numbers(self.options))] = np.nan
                features = matrix[:, sparse_indices]
            yield Block(cells, line_numbers, features)

    def _batches(self, n_dense: int) -> Iterator[Lines]:
        """Yield as many lines at a time as take about `BLOCK_BYTES` to parse, with `n_dense` dense columns."""
        lines: Lines = []
        n_bytes = 0
        for number, row in self._rows():
            lines.append((number, row))
            n_bytes += LINE_BYTES + CELL_BYTES * row.count(":") + 8 * n_dense
            if n_bytes >= BLOCK_BYTES:
                yield lines
                lines = []
                n_bytes = 0
        if lines:
            yield lines

    def _rows(self) -> Iterator[tuple[int, str]]:
        """Yield each row's line number and text. In a file without labels, the text starts with a label of 0."""
        with self._text.open() as text:
            for number, line in itertools.islice(enumerate(text, 1), self.options.skip_rows, None):
                row = _content(line)
                if self.has_labels:
                    if row:
                        yield number, row
                elif not line.lstrip().startswith("#"):  # an empty line is a row of zeros
                    yield number, f"0 {row}".rstrip()

    def _parse(self, lines: Lines) -> tuple[np.ndarray, sparse.csr_matrix]:
        """Return `_parse_rows` of the lines, or raise an error that names the first bad one."""
        try:
            return _parse_rows([row for _, row in lines])
        except ValueError as error:
            if len(lines) == 1:
                raise ValueError(self._explain_bad_line(*lines[0], error)) from None

            # Arrow does not say where a cast failed, so halve the batch until one line is left.
            middle = len(lines) // 2
            self._parse(lines[:middle])
            self._parse(lines[middle:])
            raise

    def _explain_bad_line(self, number: int, row: str, cause: ValueError) -> str:
        if self.has_labels:
            form = "one numeric label, then index:value"
        else:
            form = "no label, like the others, but only index:value"
            row = row.removeprefix("0 ")
        return (
            f"Line {number} is not a LIBSVM row ({cause}): {shorten(row)!r}. A row is {form}, "
            f"with each index once. If the file is a plain table, pass {option('separator')}."
        )


def _dense_columns(labels: np.ndarray, matrix: sparse.csr_matrix, names: list[str]) -> pa.Table:
    """Return the named columns, each of which is the label or an index."""
    indices = [int(name) for name in dict.fromkeys(names) if name != LABEL]
    dense = matrix[:, indices].toarray("F")
    columns = {str(index): column for index, column in zip(indices, dense.T, strict=True)}
    columns[LABEL] = labels
    return pa.table([columns[name] for name in names], names)


def _parse_rows(rows: list[str]) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return the labels, and a matrix whose column numbers are the indices."""
    text = pc.replace_substring_regex(pa.array(rows, pa.large_string()), r"^(\S+)\s+qid:\S+", r"\1")
    words = pc.ascii_split_whitespace(text)
    labels = pc.list_element(words, 0).cast(pa.float64()).to_numpy()

    cells = pc.list_slice(words, 1)
    pairs = pc.split_pattern(cells.flatten(), ":")
    if (pc.list_value_length(pairs).to_numpy() != 2).any():
        raise ValueError("a cell is not index:value")
    indices = pc.list_element(pairs, 0).cast(pa.uint64()).cast(pa.int64()).to_numpy()
    values = pc.list_element(pairs, 1).cast(pa.float64()).to_numpy()

    n_columns = min(int(indices.max(initial=0)) + 1, np.iinfo(np.int64).max)
    matrix = sparse.csr_matrix((values, indices, cells.offsets.to_numpy()), shape=(len(rows), n_columns), copy=True)
    matrix.sort_indices()
    if not matrix.has_canonical_format:  # some programs would add the values up, and others keep the last
        raise ValueError("an index is repeated")
    return labels, matrix


def _content(line: str) -> str:
    """Return a line without its comment."""
    return line.partition("#")[0].strip()
