"""The tables that need no file: scikit-learn's bundled ones, and generated ones."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn import datasets

from torch_boost.data.limits import check_memory
from torch_boost.data.synthetic import make_table
from torch_boost.lightning.parts import Part, Rank, concat
from torch_boost.lightning.split import RowLabels, Splitter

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


def is_generated(source: Any) -> bool:
    return isinstance(source, str) and source in GENERATED


def bundled(name: str) -> Part:
    """Return one of `BUNDLED`, with its column names."""
    load = getattr(datasets, f"load_{name}")
    return Part(*load(return_X_y=True, as_frame=True))


def generated(
    name: str, n_rows: int | None, n_features: int | None, seed: int, splitter: Splitter | None, rank: Rank
) -> dict[str, Part]:
    """Return the parts of a rank's shard of one of `GENERATED`. Only the blocks that it touches are made."""
    recipe = GENERATED[name]
    n_rows = n_rows or DEFAULT_ROWS
    n_features = n_features or recipe.default_features
    shard = rank.shard(range(n_rows))
    check_memory("Generating the table", 8 * n_features * len(shard))

    first_block = shard.start // BLOCK_ROWS
    last_block = max(first_block, (shard.stop - 1) // BLOCK_ROWS)  # a rank without rows still needs its empty parts
    pieces: dict[str, list[Part]] = {}
    for number in range(first_block, last_block + 1):
        first_row = number * BLOCK_ROWS
        size = min(BLOCK_ROWS, n_rows - first_row)
        block = Part(*recipe.make(size, n_features, seed + (number << 32)))

        if splitter is None:
            masks = {"train": np.ones(size, bool)}
        else:
            masks = splitter.of_block(RowLabels.of(block), first_row, n_rows)
        rows = np.arange(max(shard.start - first_row, 0), min(shard.stop - first_row, size))
        for part, mask in masks.items():
            pieces.setdefault(part, []).append(block.take(rows[mask[rows]]))
    return {part: concat(blocks) for part, blocks in pieces.items()}
