"""Labelled rows that are bundled, generated or in memory, and how rows are split into parts and shards."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn import datasets
from torch import Tensor

from torch_boost.data.containers import take_rows
from torch_boost.data.limits import check_memory
from torch_boost.data.loaders import unpack
from torch_boost.data.matrices import as_matrix
from torch_boost.data.synthetic import make_table
from torch_boost.data.targets import host_array, target_vector

BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
GENERATED_ROWS = 10_000
BLOCK_ROWS = 2**20  # a generated table is made of blocks with seeds of their own, so that a rank can make just its own


class Part(NamedTuple):
    """Some rows, as the user gave them."""

    X: Any
    y: Any
    weights: Any = None
    groups: Any = None

    @property
    def n_rows(self) -> int:
        return self.X.shape[0]

    def take(self, rows: np.ndarray) -> "Part":
        """Return a copy of the `rows`, which are distinct and ascending; if they are all, the part itself."""
        if len(rows) == self.n_rows:
            return self
        return Part(*(None if column is None else take_rows(column, rows) for column in self))


class Rank(NamedTuple):
    """One process among those that train together."""

    number: int = 0
    n_ranks: int = 1

    def shard(self, items: Any) -> Any:
        """Return this rank's slice of a sequence."""
        return items[len(items) * self.number // self.n_ranks : len(items) * (self.number + 1) // self.n_ranks]

    def shard_part(self, part: Part) -> Part:
        return part.take(self.shard(np.arange(part.n_rows)))


def _split_ranges(count: int, held_out: dict[str, float], unit: str = "rows") -> dict[str, range]:
    """Return the ranges of `count` things that go to "train", and to each part in `held_out` by its share."""
    sizes = {name: max(1, round(share * count)) for name, share in held_out.items()}
    start = count - sum(sizes.values())
    if start < 1:
        raise ValueError(f"Holding out {' and '.join(held_out)} leaves none of the {count:,} {unit} to train on.")
    ranges = {"train": range(start)}
    for name, size in sizes.items():
        ranges[name] = range(start, start + size)
        start = start + size
    return ranges


def split(whole: Part, held_out: dict[str, float], seed: int, rank: Rank, stratify: bool = False) -> dict[str, Part]:
    """Return a rank's shard of each part. Rows are held out at random, a group at a time, and keep their order."""
    if not held_out:
        return {"train": rank.shard_part(whole)}
    if whole.groups is None:
        unit = "rows"
        groups = np.arange(whole.n_rows)
    else:
        unit = "groups"
        (groups, _) = pd.factorize(pd.Series(whole.groups.tolist()), use_na_sentinel=False)
    n_groups = int(groups.max()) + 1
    shuffled = np.random.RandomState(seed).permutation(n_groups)[groups]  # a stream that NumPy promises to keep
    if stratify:  # each class is spread evenly over the order, so that any range of it has its share
        by_class = pd.Series(shuffled).groupby(pd.factorize(target_vector(whole.y, whole.n_rows))[0])
        shuffled = np.lexsort((shuffled, (by_class.rank() - 0.5) / by_class.transform("size"))).argsort()
    return {
        name: whole.take(rank.shard(np.flatnonzero((shuffled >= span.start) & (shuffled < span.stop))))
        for name, span in _split_ranges(n_groups, held_out, unit).items()
    }


def concat(parts: Sequence[Part]) -> Part:
    """Return the rows of all `parts`."""
    if len(parts) == 1:
        return parts[0]
    return Part(*(None if columns[0] is None else _join(columns) for columns in zip(*parts, strict=True)))


def _join(pieces: Sequence[Any]) -> Any:
    if sparse.issparse(pieces[0]):
        return sparse.vstack(pieces, "csr")
    return pd.concat(pieces) if isinstance(pieces[0], pd.DataFrame | pd.Series) else np.concatenate(pieces)


def _spheres(n_rows: int, n_features: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(seed).standard_normal((n_rows, n_features), dtype=np.float32)
    return X, (np.square(X).sum(1) > stats.chi2.median(n_features)).astype(np.int64)


def _friedman(n_rows: int, n_features: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random_state = np.random.RandomState(divmod(seed, 2**32))
    return datasets.make_friedman1(n_rows, n_features, noise=1.0, random_state=random_state)


# Each with its usual number of features, and its least.
GENERATED: dict[str, tuple[Callable[[int, int, int], tuple[np.ndarray, np.ndarray]], int, int]] = {
    "friedman": (_friedman, 10, 5),
    "spheres": (_spheres, 10, 1),
    "synthetic": (make_table, 28, 2),
}


def bundled(name: str) -> Part:
    """Return one of `BUNDLED`, with its column names."""
    return Part(*getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True))


def generated(
    name: str, n_rows: int | None, n_features: int | None, held_out: dict[str, float], seed: int, rank: Rank
) -> dict[str, Part]:
    """Return a rank's shard of each part of one of `GENERATED`. Only the blocks that it touches are made."""
    make, usual, _ = GENERATED[name]
    n_rows = n_rows or GENERATED_ROWS
    n_features = n_features or usual
    shards = {part: rank.shard(rows) for part, rows in _split_ranges(n_rows, held_out).items()}
    check_memory("Generating the table", 8 * n_features * sum(map(len, shards.values())))
    pieces: dict[str, list[Part]] = {part: [] for part in shards}
    for block, first in enumerate(range(0, n_rows, BLOCK_ROWS)):
        size = min(BLOCK_ROWS, n_rows - first)
        wanted = {key: np.arange(max(own.start - first, 0), min(own.stop - first, size)) for key, own in shards.items()}
        if any(map(len, wanted.values())):
            whole = Part(*make(size, n_features, seed + (block << 32)))
            for part, rows in wanted.items():
                pieces[part] += [whole.take(rows)] if len(rows) else []
    nothing = Part(np.empty((0, n_features), np.float32), np.empty(0, np.int64))
    return {part: concat(found) if found else nothing for part, found in pieces.items()}


def in_memory(name: str, source: Any, groups: Any = None) -> Part:
    """Return `(X, y)`, `(X, y, weights)`, a Dataset or a DataLoader as one part."""
    X, *others = (*source, None)[:3] if isinstance(source, tuple | list) else unpack(source, None, None)
    X = as_matrix(X)
    columns = []
    for title, column in zip(("labels", "weights", "groups"), (*others, groups), strict=True):
        if column is not None and not isinstance(column, Tensor | pd.Series | pd.DataFrame | np.ndarray):
            # NumPy would turn a NaN beside text into text.
            column = host_array(column) if np.ndim(column) == 2 else pd.Series(column)
        if column is not None and column.shape[:1] != X.shape[:1]:
            raise ValueError(f"{name} has {X.shape[0]:,} rows, but its {title} have the shape {tuple(column.shape)}.")
        columns.append(column)
    return Part(X, *columns)
