"""The tables that need no file: scikit-learn's bundled ones, and generated ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from sklearn import datasets

from torch_boost.data.limits import check_memory
from torch_boost.data.synthetic import make_table
from torch_boost.lightning.parts import Part, Rank, concat
from torch_boost.lightning.split import split_ranges

BUNDLED = ("breast_cancer", "diabetes", "digits", "iris", "wine")
DEFAULT_ROWS = 10_000
BLOCK_ROWS = 2**20  # a generated table is made of blocks with seeds of their own, so that a rank can make just its own


class Recipe(NamedTuple):
    """How a table is generated."""

    make: Callable[[int, int, int], tuple[np.ndarray, np.ndarray]]  # of the rows, the features and the seed
    default_features: int
    min_features: int


def _spheres(n_rows: int, n_features: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(seed).standard_normal((n_rows, n_features), dtype=np.float32)
    is_outside = np.square(X).sum(1) > stats.chi2.median(n_features)
    return X, is_outside.astype(np.int64)


def _friedman(n_rows: int, n_features: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    random_state = np.random.RandomState(divmod(seed, 2**32))
    return datasets.make_friedman1(n_rows, n_features, noise=1.0, random_state=random_state)


GENERATED = {
    "friedman": Recipe(_friedman, default_features=10, min_features=5),
    "spheres": Recipe(_spheres, default_features=10, min_features=1),
    "synthetic": Recipe(make_table, default_features=28, min_features=2),
}


def bundled(name: str) -> Part:
    """Return one of `BUNDLED`, with its column names."""
    load = getattr(datasets, f"load_{name}")
    return Part(*load(return_X_y=True, as_frame=True))


def generated(
    name: str, n_rows: int | None, n_features: int | None, fractions: dict[str, float], seed: int, rank: Rank
) -> dict[str, Part]:
    """Return a rank's shard of each part of one of `GENERATED`. Only the blocks that it touches are made."""
    recipe = GENERATED[name]
    n_rows = n_rows or DEFAULT_ROWS
    n_features = n_features or recipe.default_features
    shards = {part: rank.shard(rows) for part, rows in split_ranges(n_rows, fractions).items()}
    check_memory("Generating the table", 8 * n_features * sum(map(len, shards.values())))

    pieces: dict[str, list[Part]] = {part: [] for part in shards}
    for number, first in enumerate(range(0, n_rows, BLOCK_ROWS)):
        size = min(BLOCK_ROWS, n_rows - first)
        wanted = {part: _within_block(shard, first, size) for part, shard in shards.items()}
        if not any(map(len, wanted.values())):
            continue
        block = Part(*recipe.make(size, n_features, seed + (number << 32)))
        for part, rows in wanted.items():
            if len(rows):
                pieces[part].append(block.take(rows))

    no_rows = Part(np.empty((0, n_features), np.float32), np.empty(0, np.int64))
    return {part: concat(pieces[part] or [no_rows]) for part in shards}


def _within_block(rows: range, first: int, size: int) -> np.ndarray:
    """Return those of the table's `rows` that lie in a block, as indices into the block."""
    return np.arange(max(rows.start - first, 0), min(rows.stop - first, size))
