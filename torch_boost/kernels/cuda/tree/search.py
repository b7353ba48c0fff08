"""The best split of each new node, from its histograms. No shape depends on the data."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.kernels.cuda.bins import Index
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.kernels.cuda.records import N_WHERE
from torch_boost.kernels.cuda.tree.categories import SetSearch
from torch_boost.kernels.cuda.tree.criteria import FusedEvaluator
from torch_boost.kernels.cuda.tree.histogram import Plan, left_sums
from torch_boost.kernels.cuda.tree.scan import ThresholdSearch
from torch_boost.kernels.cuda.tree.statistics import TreeRows
from torch_boost.kernels.levels.nodes import NEVER


class BestSplits(NamedTuple):
    """The best split of each of some nodes."""

    score: Tensor  # [nodes]; infinity where there is none
    where: Tensor  # [nodes, 5]
    listed: Tensor  # [nodes, max_categories], bool: those that go the other way than missing values


class HistogramSearch:
    """Searches one batch's nodes, step after step. It keeps the last nodes' sums, from which to subtract."""

    def __init__(self, index: Index, rows: TreeRows, tiling: Tiling) -> None:
        self._index = index
        self._rows = rows
        self._tiling = tiling
        self._left: dict[str, Tensor] = {}

    def __call__(self, plan: Plan, members: Tensor, evaluator: FusedEvaluator, turns: Tensor) -> BestSplits:
        """All features are summed and bounded at once. The first draw that has a split then decides."""
        numeric = self._index.numeric
        categorical = self._index.categorical
        usable = turns < NEVER
        for kind, own in (("numeric", numeric), ("categorical", categorical)):
            if own is not None:
                bins = self._index.bin_of_cell
                parents = self._left.get(kind)
                self._left[kind] = left_sums(self._rows, bins, own.bins, plan, parents, self._tiling)

        draws = turns // evaluator.params.n_drawn
        scores = torch.empty_like(turns, dtype=torch.float64)
        if categorical is not None:
            sets = SetSearch(categorical, self._left["categorical"], evaluator)
            features = categorical.bins.features
            scores[:, features] = sets.lowest(usable[:, features])
        if numeric is not None:
            left = self._left["numeric"]
            cuts = ThresholdSearch(self._index, self._rows, plan.first, members, left, evaluator, self._tiling)
            features = numeric.bins.features
            scores[:, features] = cuts.bound(usable.index_select(1, features))
            at_edges, draw = _lowest(scores, draws)
            cutoff = evaluator.tie_threshold(evaluator.tie_threshold(at_edges))  # one more covers the bounds' rounding
            cutoffs = cutoff[:, None].where(draws == draw, torch.inf).where(draws <= draw, -torch.inf)
            scores[:, features] = cuts.scan(cutoffs.index_select(1, features))

        lowest, draw = _lowest(scores, draws)
        cutoff = evaluator.tie_threshold(lowest)
        possible = lowest.isfinite()
        feature = turns.where((scores <= cutoff[:, None]) & (draws == draw), NEVER).argmin(1)
        where = turns.new_full((len(turns), N_WHERE.value), -1)
        listed = usable[:, :0]
        if categorical is not None:
            chosen = _index_in(feature, categorical.bins.features, possible)
            by_set, listed = sets.choose(chosen.clamp(min=0), cutoff)
            where = by_set.where(chosen[:, None] >= 0, -1)
            listed = listed & (chosen[:, None] >= 0)
        if numeric is not None:
            cuts.choose(where, _index_in(feature, numeric.bins.features, possible), cutoff)
        return BestSplits(lowest, where, listed)


def _lowest(scores: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """Return the lowest of `scores` [nodes, features] in the first of the `draws` that has one, and that draw."""
    draw = draws.where(scores < torch.inf, NEVER).amin(1, keepdim=True)
    return scores.where(draws == draw, torch.inf).amin(1), draw


def _index_in(feature: Tensor, features: Tensor, possible: Tensor) -> Tensor:
    """Return where each `feature` stands in the ascending `features`; -1 if it is not there, or not `possible`."""
    index = torch.searchsorted(features, feature).clamp(max=len(features) - 1)
    return index.where(possible & (features[index] == feature), -1)
