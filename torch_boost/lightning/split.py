"""Which rows of a table are held out for validation and testing."""

import numpy as np
import pandas as pd

from torch_boost.data.targets import target_vector
from torch_boost.lightning.parts import Part, Rank


def split_ranges(count: int, fractions: dict[str, float], unit: str = "rows") -> dict[str, range]:
    """Return the ranges of `count` things that go to "train", and to each part that has a fraction."""
    sizes = {name: max(1, round(fraction * count)) for name, fraction in fractions.items()}
    start = count - sum(sizes.values())
    if start < 1:
        raise ValueError(f"Holding out {' and '.join(fractions)} leaves none of the {count:,} {unit} to train on.")

    ranges = {"train": range(start)}
    for name, size in sizes.items():
        ranges[name] = range(start, start + size)
        start += size
    return ranges


def split(table: Part, fractions: dict[str, float], seed: int, rank: Rank, stratify: bool = False) -> dict[str, Part]:
    """Return a rank's shard of each part. Rows are held out at random, a group at a time, and keep their order."""
    if not fractions:
        return {"train": rank.shard_part(table)}

    if table.groups is None:
        unit = "rows"
        groups = np.arange(table.n_rows)
    else:
        unit = "groups"
        groups, _ = pd.factorize(pd.Series(table.groups.tolist()), use_na_sentinel=False)
    n_groups = int(groups.max()) + 1

    positions = np.random.RandomState(seed).permutation(n_groups)[groups]  # a stream that NumPy promises to keep
    if stratify:  # each class is spread evenly over the order, so that any range has its fraction of it
        labels, _ = pd.factorize(target_vector(table.y, table.n_rows))
        by_class = pd.Series(positions).groupby(labels)
        quantiles = (by_class.rank() - 0.5) / by_class.transform("size")
        positions = np.lexsort((positions, quantiles)).argsort()

    parts = {}
    for name, span in split_ranges(n_groups, fractions, unit).items():
        rows = np.flatnonzero((positions >= span.start) & (positions < span.stop))
        parts[name] = table.take(rank.shard(rows))
    return parts
