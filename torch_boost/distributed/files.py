"""Dealing the Parquet files of one folder to the ranks."""

import os
from typing import Any

from torch_boost.distributed.group import Group


def own_files(group: Group, X: Any) -> Any:
    """Return this rank's consecutive files as a dataset, if all ranks name the same ones; otherwise `X` itself.

    Files are the same if their paths and sizes are. One path may well lead to another disk on each machine.
    """
    if not all(group.each(lambda: isinstance(X, str | os.PathLike))):
        return X
    from torch_boost.data.arrow_datasets import open_parquet, some_files  # which is slow to import

    dataset = group.together(lambda: open_parquet(X))
    listings = group.each(lambda: [(path, os.path.getsize(path)) for path in dataset.files])
    if listings.count(listings[0]) < group.size:
        return X
    n_files = len(dataset.files)
    return some_files(dataset, range(n_files)[group.even_spans(n_files)[group.rank]])
