"""Opening an `X` that comes in batches: Parquet files, an Arrow dataset, or a torch Dataset or DataLoader."""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import DataLoader

from torch_boost.data.loaders import Loader, is_shuffled, read_loader
from torch_boost.data.streams import ArrayStream, Progress, TableStream, no_progress


class OpenRows(NamedTuple):
    """Rows whose targets, weights and groups are in memory. Their features may be a `TableStream`."""

    X: Any
    y: Any = None
    sample_weight: Any = None
    groups: Any = None


def open_rows(
    rows: OpenRows, *, stream: bool, features: Sequence[Any] | None = None, progress: Progress = no_progress
) -> OpenRows:
    """Read what a source holds beside its features, and those too unless they may `stream`. A table stays as it is.

    `features` are the names of a fitted model's columns, which are chosen from a dataset that has others too.
    """
    if isinstance(rows.X, Loader):
        return _open_loader(rows, stream, progress)
    if _is_dataset(rows.X):
        rows = _open_dataset(rows, features)
    if stream and isinstance(rows.X, np.memmap) and rows.X.ndim == 2:
        return rows._replace(X=ArrayStream(rows.X))
    if not stream and isinstance(rows.X, TableStream):
        return rows._replace(X=rows.X.whole())
    return rows


def unpack(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Return the features, targets and weights of any source in memory."""
    return open_rows(OpenRows(X, y, sample_weight), stream=False)[:3]


def open_features(X: Any, features: Sequence[Any] | None, progress: Progress = no_progress) -> Any:
    """Return the features of a source to predict, as a stream. A table stays as it is."""
    if _is_dataset(X):
        return _open_dataset(OpenRows(X), features).X
    if not isinstance(X, Loader):
        return X
    if is_shuffled(X):
        raise ValueError("This DataLoader shuffles, so no result could be matched to its row. Pass shuffle=False.")
    return read_loader(X, labelled=False, spool=True, progress=progress)[0]


def _is_dataset(X: Any) -> bool:
    module = sys.modules.get("pyarrow.dataset")  # which is slow to import, and then has made no dataset
    return isinstance(X, str | os.PathLike) or (module is not None and isinstance(X, module.Dataset))


def _open_dataset(rows: OpenRows, features: Sequence[Any] | None) -> OpenRows:
    from torch_boost.data.arrow_datasets import DatasetReader, DatasetStream, open_parquet

    reader = DatasetReader(open_parquet(rows.X) if isinstance(rows.X, str | os.PathLike) else rows.X)
    arguments = {"y": rows.y, "sample_weight": rows.sample_weight, "groups": rows.groups}
    named = {argument: value for argument, value in arguments.items() if _names_columns(value, reader.n_rows)}
    left_out = [name for value in named.values() for name in ([value] if isinstance(value, str) else value)]

    X = DatasetStream(reader, left_out, features)
    return rows._replace(X=X, **{argument: reader.column(argument, value) for argument, value in named.items()})


def _names_columns(value: Any, n_rows: int) -> bool:
    """Tell one or several columns' names from a value for each row."""
    if isinstance(value, list) and len(value) != n_rows:
        return 0 < len(value) < n_rows and all(isinstance(name, str) for name in value)
    return isinstance(value, str)


def _open_loader(rows: OpenRows, stream: bool, progress: Progress) -> OpenRows:
    if rows.y is not None:
        raise ValueError("A Dataset or DataLoader brings its own targets. Leave y out.")
    if rows.sample_weight is not None and isinstance(rows.X, DataLoader):
        raise ValueError("A DataLoader may reorder rows. Let it yield (X, y, weight), and leave sample_weight out.")
    if rows.groups is not None and is_shuffled(rows.X):
        raise ValueError("This DataLoader shuffles, so groups could not be matched to their rows. Pass its Dataset.")

    X, y, *weights = read_loader(rows.X, labelled=True, spool=stream, progress=progress)
    if weights and rows.sample_weight is not None:
        raise ValueError("The Dataset yields weights, so leave sample_weight out.")
    return OpenRows(X, y, weights[0] if weights else rows.sample_weight, rows.groups)
