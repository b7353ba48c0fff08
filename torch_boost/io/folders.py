"""A folder's features as a stream, whose batches are converted as the whole table would be."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from torch_boost.data.orders import is_ordered
from torch_boost.data.streams import TableStream
from torch_boost.data.summaries import condensed
from torch_boost.io.columns import ColumnType, kind_of
from torch_boost.io.reader import Contents, TableFile


class FrameStream(TableStream):
    """The frames that `finish` makes of a file's blocks."""

    def __init__(
        self,
        file: TableFile,
        column_types: Mapping[str, ColumnType],
        shape: tuple[int, int],
        finish: Callable[[Contents], pd.DataFrame],
    ) -> None:
        super().__init__(*shape)
        self._file = file
        self._column_types = column_types
        self._finish = finish

    def _read(self) -> Iterator[tuple[pd.DataFrame, str]]:
        for block in self._file.read_blocks(self._column_types):
            rows = block.frame.index
            yield self._finish(block), f"rows {rows[0]:,} to {rows[-1]:,} of {self._file.path}"


class FolderFeatures(FrameStream):
    """Training features, with what is known of each column as a whole."""

    def __init__(
        self, file: TableFile, n_rows: int, dtypes: dict[str, Any], n_missing: dict[str, int], texts: dict[str, Any]
    ) -> None:
        self.dtypes = dtypes
        self.n_missing = n_missing
        self.texts = texts  # the `condensed` values of each column of text

        column_types: dict[str, ColumnType] = {name: kind_of(dtype) for name, dtype in dtypes.items()}
        for name, values in texts.items():
            if is_ordered(values):  # whose levels may be spelled in several ways
                column_types[name] = values.cat.categories.to_numpy(object)
        text_dtypes = {name: dtypes[name] for name in texts}
        super().__init__(file, column_types, (n_rows, len(dtypes)), lambda block: block.frame.astype(text_dtypes))

    @classmethod
    def scan(cls, file: TableFile, column_types: Mapping[str, ColumnType], n_rows: int) -> "FolderFeatures":
        """Read one whole column at a time, since any of its cells may decide what it holds."""
        dtypes = {}
        n_missing = {}
        texts = {}
        for name, column_type in column_types.items():
            column = file.read({name: column_type})[name]
            dtypes[name] = column.dtype
            n_missing[name] = n_rows - column.count()
            if column.dtype.kind == "O":
                texts[name] = condensed(column)
        return cls(file, n_rows, dtypes, n_missing, texts)

    def without(self, names: Sequence[str]) -> "FolderFeatures":
        """Return the stream of the other features."""

        def kept(by_name: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in by_name.items() if name not in names}

        return FolderFeatures(self._file, len(self), kept(self.dtypes), kept(self.n_missing), kept(self.texts))
