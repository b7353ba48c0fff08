"""Growing trees on tables of their own, for a caller that knows only the user's features."""

import contextvars
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.ensembles.target_statistics.columns import Columns
from torch_boost.ensembles.target_statistics.means import Statistic
from torch_boost.kernels.cpu.runtime.threads import for_each, requested_threads
from torch_boost.kernels.interface import CUT, FEATURE, Array
from torch_boost.kernels.trees import Grower, Sample, TreeArrays, TreeParams

# A statistic is noisy, so the best cut of many is mostly luck. Unless `max_features` is given, a node therefore draws
# as many columns as the table has of the user's own, and one for this many statistics.
STATISTICS_PER_DRAW = 8


class Part(NamedTuple):
    """The trees of one member, or of some of its outputs, and the table that they share."""

    trees: slice
    kept: list[int]  # the features that come first in the table, as they are
    statistics: list[Statistic]
    bins_of_rows: Tensor  # [statistics, rows]
    columns: Columns
    checksum: int  # of the statistics
    min_category_count: int | None  # in place of that of `TreeParams`

    @property
    def features(self) -> list[int]:
        """For each column, the feature that it is, or is made of."""
        return self.kept + [statistic.feature for statistic in self.statistics]


def grower(parts: Sequence[Part], params: TreeParams, sample: Sample, has_max_features: bool, n_threads: int) -> Grower:
    """Return a function that grows all the trees: part after part or, given several threads, a part on each."""
    context = contextvars.copy_context()
    if n_threads > 1:
        context.run(requested_threads.set, 1)
    growers = [context.run(_part_grower, part, params, sample, has_max_features) for part in parts]
    grown: list[list[TreeArrays]] = [[] for _ in parts]

    def grow_part(number: int) -> None:
        grown[number] = growers[number]()

    def grow() -> list[TreeArrays]:
        for_each(grow_part, range(len(parts)), n_threads)
        return [tree for trees in grown for tree in trees]

    return grow


def _part_grower(part: Part, params: TreeParams, sample: Sample, has_max_features: bool) -> Grower:
    """In the trees that this grows, a split's `FEATURE` is the user's, and its `CUT` the column of the part's table."""
    sample = Sample(*(by_tree[part.trees] for by_tree in sample))
    features = sample.features.new_tensor(part.features)
    usable = torch.isin(features, sample.features[0]).nonzero()[:, 0]

    if has_max_features:
        n_drawn = round(params.n_drawn * len(usable) / sample.features.shape[1])
    else:
        n_statistics = len(part.statistics)
        n_drawn = max(2, len(usable) - n_statistics + round(n_statistics / STATISTICS_PER_DRAW))
    params = _by_column(params, part.features)._replace(n_drawn=min(max(n_drawn, 1), len(usable)))
    if part.min_category_count is not None:
        params = params._replace(min_category_count=part.min_category_count)

    find_leaves = part.columns.find_leaves if params.routes_absent else None
    if find_leaves is not None:
        params = params._replace(routes_absent=False)
    grow = part.columns.table.grower(params, sample._replace(features=usable.expand(len(sample.keys), -1)))

    # On the CPU, a NumPy call on a few numbers takes a fraction of a torch call's time.
    padded = torch.nn.functional.pad(features, (0, 1), value=-1)  # so that a leaf's -1 stays
    feature_of_column: Array = padded.numpy() if padded.is_cpu else padded

    def grow_by_feature() -> list[TreeArrays]:
        trees = grow()
        if find_leaves is not None:
            trees = [tree._replace(node_of_row=nodes) for tree, nodes in zip(trees, find_leaves(trees), strict=True)]
        for tree in trees:
            where: Array = tree.where.numpy() if padded.is_cpu else tree.where
            where[:, CUT] = where[:, FEATURE]
            where[:, FEATURE] = feature_of_column[where[:, CUT]]
        return trees

    return grow_by_feature


def _by_column(params: TreeParams, features: list[int]) -> TreeParams:
    """Return `params` with the constraints of each feature on the columns that are made of it."""
    columns_of: dict[int, list[int]] = {}
    for column, feature in enumerate(features):
        columns_of.setdefault(feature, []).append(column)

    monotone = [params.monotone[feature] for feature in features] if params.monotone else []
    groups = [sorted(column for feature in group for column in columns_of[feature]) for group in params.interactions]
    return params._replace(monotone=tuple(monotone), interactions=tuple(map(tuple, groups)))
