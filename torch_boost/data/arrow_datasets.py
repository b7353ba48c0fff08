"""An Arrow dataset, such as a folder of Parquet files, read a file and a row group at a time."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from torch_boost.data.containers import as_pandas
from torch_boost.data.streams import TableStream, batch_rows, joined_rows


@dataclass(frozen=True)
class FolderShard(os.PathLike[str]):
    """The path of a folder, of whose files only some are read."""

    folder: str | os.PathLike[str]
    files: range  # their indices, in the order of their names

    def __fspath__(self) -> str:
        return os.fspath(self.folder)

    def __str__(self) -> str:
        return f"{self.folder} (files {self.files.start + 1} to {self.files.stop})"


def open_parquet(path: str | os.PathLike[str]) -> ds.Dataset:
    """Return the Parquet file at `path`, or those in that folder in the order of their names, as one table.

    Names that start with "." or "_" are passed over. A subfolder such as `year=2024` gives its rows that column.
    """
    if isinstance(path, FolderShard):
        return some_files(open_parquet(path.folder), path.files)
    path = os.path.abspath(path)  # which Arrow cannot take for a URL
    if not os.path.exists(path):
        raise FileNotFoundError(f"There is no file or folder '{path}'.")

    fragments = list(ds.dataset(path, pa.schema([]), format="parquet").get_fragments())
    if not fragments:
        raise ValueError(f"The folder '{path}' holds no files. Name a folder of Parquet files.")
    schema = _common_schema(fragments)
    if not os.path.isdir(path):  # the folders above it say nothing of its rows
        return ds.dataset(path, schema, format="parquet")

    for field in _subfolder_columns(path):
        if field.name not in schema.names:  # some writers keep such a column in the files too
            schema = schema.append(field)
    return ds.dataset(path, schema, format="parquet", partitioning="hive")


def some_files(dataset: ds.FileSystemDataset, indices: range) -> ds.Dataset:
    """Return the files with these `indices`. Their columns keep the types that suit all the files."""
    files = list(dataset.get_fragments())[indices.start : indices.stop]
    return ds.FileSystemDataset(files, dataset.schema, dataset.format, dataset.filesystem)


def _subfolder_columns(folder: str) -> pa.Schema:
    options = ds.FileSystemFactoryOptions(partitioning=ds.HivePartitioning.discover())
    files = fs.FileSelector(folder, recursive=True)
    factory = ds.FileSystemDatasetFactory(fs.LocalFileSystem(), files, ds.ParquetFileFormat(), options)
    return factory.inspect_schemas()[-1]  # after those of the files


def _common_schema(files: list[ds.Fragment]) -> pa.Schema:
    """Return the first file's columns, in types that hold every file's cells. An index of later files is left out."""
    schemas = _stored_schemas(files)
    common = schemas[0]
    unlike = [file for file, schema in zip(files, schemas, strict=True) if not schema.equals(common)]
    if not unlike:
        return common
    for position, name in enumerate(common.names):
        having = [file for file in [files[0], *unlike] if file.physical_schema.get_field_index(name) >= 0]
        common = common.set(position, _common_field(name, having))
    return common


def _common_field(name: str, files: list[ds.Fragment]) -> pa.Field:
    """Return one type for a column, such as float64 where one file has integers and another floats."""
    with suppress(pa.ArrowException):
        return _unified([file.physical_schema.field(name) for file in files])

    common = pa.field(name, pa.null())
    for file in files:
        try:
            common = _unified([common, pa.field(name, _type_of_cells(file, name))])
        except pa.ArrowException as error:
            raise ValueError(
                f"A column of '{file.path}' has another type than in the files before it ({error}). Give it one "
                "type in all."
            ) from None
    return common


def _unified(fields: list[pa.Field]) -> pa.Field:
    return pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive")[0]


def _type_of_cells(file: ds.Fragment, name: str) -> pa.DataType:
    """Categories count as their values. pandas writes floats for a column without any value, whatever it is for."""
    stored = file.physical_schema.field(name).type
    if pa.types.is_dictionary(stored):
        return stored.value_type
    with _naming_damage(file.path):
        is_empty = pa.types.is_floating(stored) and not file.count_rows(filter=ds.field(name).is_valid())
    return pa.null() if is_empty else stored


def _stored_schemas(fragments: list[ds.Fragment]) -> list[pa.Schema]:
    """Return each file's columns, which must be the same. Arrow would take an absent one for missing values."""
    schemas: list[pa.Schema] = []
    for fragment in fragments:
        with _naming_damage(fragment.path):
            schemas.append(fragment.physical_schema)

        name, count = max(Counter(schemas[-1].names).items(), key=itemgetter(1), default=("", 0))
        if count > 1:
            raise ValueError(f"'{fragment.path}' has {count} columns named {name!r}. Rename all but one.")

        differing = set(_data_columns(schemas[-1])) ^ set(_data_columns(schemas[0]))
        if differing:
            raise ValueError(
                f"'{fragment.path}' must have the columns of '{fragments[0].path}', but only one of them has "
                f"{min(differing)!r}."
            )
    return schemas


@contextmanager
def _naming_damage(source: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # Arrow's own is also an ArrowException
        raise
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"'{source}' is damaged, cut short, or unlike the other files ({error}). If it is no part of the table, "
            "move it, or start its name with '_'."
        ) from None


def index_columns(schema: pa.Schema) -> list[str]:
    """Return the columns that pandas wrote as a frame's index. A range is described, and not stored."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if name in schema.names]


def _data_columns(schema: pa.Schema) -> list[str]:
    index = index_columns(schema)
    return [name for name in schema.names if name not in index]


class DatasetReader:
    """Reads some columns of a dataset in a fixed order, with errors that name the file."""

    def __init__(self, dataset: ds.Dataset) -> None:
        self.schema = dataset.schema
        self._dataset = dataset
        self._files = _files_of(dataset)
        _stored_schemas(self._files)

        self.n_rows = 0 if self._files else dataset.count_rows()
        for file in self._files:
            with _naming_damage(file.path):
                self.n_rows += file.count_rows()

    def tables(self, columns: list[str]) -> Iterator[tuple[pa.Table, str]]:
        """Yield a batch of rows at a time, with the name of its file."""
        step = batch_rows(len(columns))
        if not self._files:
            batches = self._dataset.to_batches(columns=columns, batch_size=step)
            for number, batch in enumerate(batches):
                yield pa.table(batch), f"batch {number}"
            return

        for file in self._files:
            with _naming_damage(file.path):
                for table in self._tables_of(file, columns):
                    for first in range(0, len(table), step):
                        yield table.slice(first, step), f"'{file.path}'"
        pa.default_memory_pool().release_unused()  # which Arrow would keep from NumPy and torch

    def _tables_of(self, file: ds.Fragment, columns: list[str]) -> Iterator[pa.Table]:
        if not isinstance(file, ds.ParquetFileFragment):
            yield from map(pa.table, file.to_batches(schema=self.schema, columns=columns))
            return
        options = ds.ParquetFragmentScanOptions(pre_buffer=False)
        for row_group in file.split_by_row_group():  # a scan of the whole file would read far ahead
            yield row_group.to_table(schema=self.schema, columns=columns, fragment_scan_options=options)

    def column(self, argument: str, names: Any) -> Any:
        """Return the column that an `argument` names as a Series, or several as a DataFrame."""
        listed = [names] if isinstance(names, str) else list(names)
        for name in listed:
            if name not in self.schema.names:
                raise ValueError(f"{argument} names the column {name!r}, but X has only {self.schema.names}.")
        frame = joined_rows([as_pandas(table.replace_schema_metadata()) for table, _ in self.tables(listed)])
        return frame[names] if isinstance(names, str) else frame


def _files_of(dataset: ds.Dataset) -> list[ds.Fragment]:
    """Return a dataset's files. There are none to read by themselves if it is in memory, or has a filter."""
    if not isinstance(dataset, ds.FileSystemDataset):
        return []
    try:
        return list(dataset.get_fragments())
    except ValueError:
        return []


class DatasetStream(TableStream):
    """The `features` of a dataset: by default, all its columns but an index and those that are `left_out`."""

    def __init__(self, reader: DatasetReader, left_out: Sequence[str], features: Sequence[Any] | None) -> None:
        self._reader = reader
        self._columns = [name for name in _data_columns(reader.schema) if name not in left_out]
        if features is not None:  # if some are absent, the check of the names says which
            stored = set(self._columns)
            self._columns = [str(name) for name in features if str(name) in stored] or self._columns
        super().__init__(reader.n_rows, len(self._columns))

    def _read(self) -> Iterator[tuple[pd.DataFrame, str]]:
        for table, source in self._reader.tables(self._columns):
            yield as_pandas(table).reset_index(drop=True), source
