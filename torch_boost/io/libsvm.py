"""LIBSVM files: lines of a label, then `index:value` for each feature that is not zero. Indices start at 0 or 1."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from torch_boost.data.limits import check_memory, check_size
from torch_boost.io.cells import missing_numbers, shorten
from torch_boost.io.options import ReadOptions, option
from torch_boost.io.source import Block, Request, TextFile

LABEL = "label"
FEATURES_START = r"(qid:\d+\s+)?\d+:[^\s:,;]+(\s+\d+:|$)"
ROW_START = rf"[-+]?\d*\.?\d+([eE][-+]?\d+)?(,\d+)*\s+{FEATURES_START}"
BLOCK_BYTES = 1 << 25
LINE_BYTES, CELL_BYTES = 400, 100  # roughly, while a line and each of its cells are being parsed

Lines = list[tuple[int, str]]  # the number of each, and its text from the label on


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
    """The columns are the label and the indices. Only those that a request names one by one are made dense."""

    description = "LIBSVM"
    unit = "line"

    def __init__(self, text: TextFile, options: ReadOptions, has_labels: bool) -> None:
        self._text = text
        self.options = replace(options, header=False)
        self.has_labels = has_labels
        self.n_rows = 0
        self._n_cells = 0
        self.first_index = 1
        self.last_index = 0
        for lines in self._batches(n_dense=0):
            _, rows = self._parse(lines)
            self.n_rows = self.n_rows + len(lines)
            self._n_cells = self._n_cells + rows.nnz
            self.first_index = int(rows.indices.min(initial=self.first_index))
            self.last_index = int(rows.indices.max(initial=self.last_index))
        self.cover(self.first_index, self.last_index)

    def cover(self, first: int, last: int) -> None:
        """Have a column for each index from `first` to `last`, since a file leaves out those that are always zero."""
        self.first_index = min(first, self.first_index)
        self.last_index = max(last, self.last_index)
        check_size("The table", self.n_rows, self.last_index - self.first_index + 1)
        self.names = [LABEL, *map(str, range(self.first_index, self.last_index + 1))]

    def blocks(self, request: Request) -> Iterator[Block]:
        names = [self.names[position] for position in request.positions]
        indices = np.array(request.sparse, np.int64)
        dense_indices = [int(name) for name in dict.fromkeys(names) if name != LABEL]
        if request.whole and len(indices):  # the blocks and their sum, of values and their indices
            check_memory(f"Reading {self._n_cells:,} stored cells", 2 * 12 * self._n_cells)
        for lines in self._batches(len(names)):
            labels, rows = self._parse(lines)
            rows.resize(len(lines), self.last_index + 1)
            dense = dict(zip(map(str, dense_indices), rows[:, dense_indices].toarray("F").T, strict=True))
            cells = pa.table([labels if name == LABEL else dense[name] for name in names], names)
            rows.data[np.isin(rows.data, missing_numbers(self.options))] = np.nan
            yield Block(cells, np.array([number for number, _ in lines]), rows[:, indices] if len(indices) else None)

    def _batches(self, n_dense: int) -> Iterator[Lines]:
        lines = Lines()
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
        with self._text.open() as text:
            for number, line in itertools.islice(enumerate(text, 1), self.options.skip_rows, None):
                if self.has_labels:
                    if row := _content(line):
                        yield number, row
                elif not line.lstrip().startswith("#"):  # an empty line is a row of zeros
                    yield number, f"0 {_content(line)}".rstrip()

    def _parse(self, lines: Lines) -> tuple[np.ndarray, sparse.csr_matrix]:
        try:
            return _parse_rows([row for _, row in lines])
        except ValueError as error:
            if len(lines) == 1:
                number, row = lines[0]
                start = "one numeric label, then" if self.has_labels else "no label, like the others, but only"
                raise ValueError(
                    f"Line {number} is not a LIBSVM row ({error}): "
                    f"{shorten(row if self.has_labels else row.removeprefix('0 '))!r}. A row is {start} index:value, "
                    f"with each index once. If the file is a plain table, pass {option('separator')}."
                ) from None
            # Arrow does not say where a cast failed, so halve the batch until one line is left.
            self._parse(lines[: len(lines) // 2])
            self._parse(lines[len(lines) // 2 :])
            raise


def _parse_rows(rows: list[str]) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Give the labels, and a matrix whose column numbers are the indices."""
    text = pc.replace_substring_regex(pa.array(rows, pa.large_string()), r"^(\S+)\s+qid:\S+", r"\1")
    words = pc.ascii_split_whitespace(text)
    labels = pc.list_element(words, 0).cast(pa.float64()).to_numpy()
    cells = pc.list_slice(words, 1)
    pairs = pc.split_pattern(cells.flatten(), ":")
    if (pc.list_value_length(pairs).to_numpy() != 2).any():
        raise ValueError("a cell is not index:value")
    indices = pc.list_element(pairs, 0).cast(pa.uint64()).cast(pa.int64()).to_numpy()
    values = pc.list_element(pairs, 1).cast(pa.float64()).to_numpy()
    shape = len(rows), min(int(indices.max(initial=0)) + 1, np.iinfo(np.int64).max)
    matrix = sparse.csr_matrix((values, indices, cells.offsets.to_numpy()), shape, copy=True)
    matrix.sort_indices()
    if not matrix.has_canonical_format:  # some programs would add the values up, and others keep the last
        raise ValueError("an index is repeated")
    return labels, matrix


def _content(line: str) -> str:
    return line.partition("#")[0].strip()
