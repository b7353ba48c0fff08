"""LIBSVM text: on each line a label, then `index:value` for the features that are not zero."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from sklearn.datasets import load_svmlight_file

from torch_boost.data.limits import check_memory, check_size
from torch_boost.io.cells import shorten
from torch_boost.io.options import ReadOptions
from torch_boost.io.source import BLOCK_CELLS, Block, Request
from torch_boost.io.text import TextFile

LABEL = "label"
ROW_START = r"[-+]?\d*\.?\d+([eE][-+]?\d+)?(,\d+)*(\s+qid:\d+)?\s+\d+:[^\s:,;]+(\s+\d+:|$)"


def is_libsvm(head: Sequence[str]) -> bool:
    """Tell whether most of the first lines that hold more than a label are LIBSVM rows."""
    rows = [row for row in map(_content, head) if len(row.split(maxsplit=1)) > 1]
    if rows and rows[0][0] not in "+-.0123456789":  # a header
        return False
    return 2 * sum(re.match(ROW_START, row) is not None for row in rows) > len(rows)


class LibsvmSource:
    """The columns are `label` and the indices, which start at 1 unless the file uses 0."""

    unit = "line"

    def __init__(self, text: TextFile, options: ReadOptions) -> None:
        self._text, self.options = text, replace(options, header=False)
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

    def describe(self) -> str:
        return "LIBSVM"

    def blocks(self, request: Request) -> Iterator[Block]:
        width, rows = len(self.names), self._rows()
        step = max(1, BLOCK_CELLS // width)
        if not request.whole:
            while batch := list(itertools.islice(rows, step)):
                yield self._parse(batch, np.zeros((len(batch), width)))
            return
        check_memory(f"A dense copy of its {self.n_rows:,} rows and {width - 1:,} features", 8 * self.n_rows * width)
        matrix = np.zeros((self.n_rows, width))
        places = [
            self._parse(list(itertools.islice(rows, step)), matrix[start : start + step]).places
            for start in range(0, self.n_rows, step)
        ]
        yield Block(matrix, np.concatenate(places))

    def _rows(self) -> Iterator[tuple[int, str]]:
        with self._text.open() as text:
            lines = itertools.islice(enumerate(text, 1), self.options.skip_rows, None)
            yield from ((number, row) for number, line in lines if (row := _content(line)))

    def _parse(self, batch: list[tuple[int, str]], zeros: np.ndarray) -> Block:
        numbers, rows = zip(*batch, strict=True)
        try:
            X, y = load_svmlight_file(io.BytesIO("\n".join(rows).encode()), zero_based=self.first_index == 0)
        except (ValueError, OverflowError) as error:
            if len(batch) == 1:
                raise ValueError(
                    f"Line {numbers[0]} is not a LIBSVM row ({error}): {shorten(rows[0])!r}. A row is one numeric "
                    "label, then index:value with ascending indices. If the file is a plain table, pass --separator."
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
