"""Every threshold of every feature, scored from cumulative sums in sorted order.

Nothing here reads a value back from the device, and no shape depends on the data.
"""

from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, SortedColumns, sort_columns, sorting_bytes
from torch_boost.data.table import Table
from torch_boost.kernels.interface import Problem, SplitInfo, min_side_fraction, tolerance
from torch_boost.kernels.reference.scores import (
    SplitEvaluator,
    best_set_score,
    first_set,
    first_true,
    impurity,
    missing_goes_left,
    running_sums,
)
from torch_boost.kernels.reference.tree.growth import SortedGrowth
from torch_boost.kernels.reference.tree.scan import Ordinals, find_ordinals
from torch_boost.kernels.reference.weights import LogWeights
from torch_boost.kernels.trees import Grower, Sample, TreeParams

BYTES_PER_SUM = 80  # a cumulative sum, and the temporaries that score it
BUDGET_BYTES = {"cpu": 2**27}  # larger pieces only fall out of the cache
DEVICE_BUDGET_BYTES = 2**32
_ROWS_PER_VALUE = 8  # from here on, it pays to score only the cuts between distinct values


class TorchBackend:
    """The reference search. Its smallest piece of work is one column of one member."""

    name = "torch"

    def __init__(self, table: Table, device: torch.device, n_classes: int) -> None:
        n_rows, n_features = table.values.shape
        needed = 4 * n_rows * n_features + max(sorting_bytes(table), n_rows * BYTES_PER_SUM * n_classes)
        check_memory(f"Searching {n_rows:,} x {n_features:,} values in {n_classes:,} classes", needed, device)
        self.columns = sort_columns(table, device)
        self.budget = BUDGET_BYTES.get(device.type, DEVICE_BUDGET_BYTES)

        n_categories = self.columns.n_categories
        self._is_categorical = torch.tensor(n_categories, device=device) > 0
        self._category_ends = value_ends(self.columns, n_categories) if any(n_categories) else None

        self._any_missing = True
        self._distinct_cuts = None
        if device.type != "meta":  # what is known of the values saves work, and changes no result
            self._any_missing = bool((self.columns.n_present < n_rows).any())
            n_values = torch.stack([(order >= 0).sum() for order in self.columns.order]).tolist()
            if _ROWS_PER_VALUE * max(n_values) <= n_rows:
                self._distinct_cuts = value_ends(self.columns, n_values)[:, :-1]

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return SortedGrowth(self._ordinals, params, sample)

    @cached_property
    def _ordinals(self) -> Ordinals:
        return find_ordinals(self.columns)

    def boost(self, problem: Problem, log_weights: Tensor, labels: Tensor) -> LogWeights:
        return LogWeights(partial(self.search, problem), self.columns, log_weights, labels)

    def search(self, problem: Problem, weights: Tensor, labels: Tensor) -> SplitInfo:
        n_members, n_rows = weights.shape
        classes = torch.arange(problem.n_classes, device=weights.device)[:, None]
        step = self._count_at_once(n_rows, problem.n_classes)
        parts = []
        for members in torch.arange(n_members, device=weights.device).split(step):
            allowed = None if problem.allowed is None else problem.allowed[members]
            by_class = torch.where(labels[members, None] == classes, weights[members, None], 0)
            parts.append(self._search_members(problem._replace(allowed=allowed), by_class))
        return join_splits(parts)

    def _count_at_once(self, n_cells: int, n_classes: int) -> int:
        """Return how many pieces of work of `n_cells` each fit the budget."""
        return max(1, self.budget // (BYTES_PER_SUM * n_cells * n_classes))

    def _search_members(self, problem: Problem, weights: Tensor) -> SplitInfo:
        """Search the members that have fixed-point `weights` [members, classes, rows]."""
        n_members, n_classes, n_rows = weights.shape
        evaluator = SplitEvaluator(problem.criterion, min_side_fraction(problem, n_rows))
        features = torch.arange(len(self.columns.order), device=weights.device)
        chunks = features.split(self._count_at_once(n_members * n_rows, n_classes))
        by_feature = torch.cat([self._lowest_scores(evaluator, weights, chunk[None]) for chunk in chunks], 1)
        if problem.allowed is not None:
            by_feature = by_feature.where(problem.allowed, torch.inf)

        total = weights.sum(-1)
        slack = total.sum(-1).double() * tolerance(n_rows)
        best = by_feature.amin(1)
        if problem.allreduce_best is not None:
            best = problem.allreduce_best(best, slack)
        cutoff = best + slack

        feature = first_true(by_feature <= cutoff[:, None])
        return finish_splits(problem, self._first_split(evaluator, weights, feature, cutoff, slack), total, cutoff)

    def _first_split(
        self, evaluator: SplitEvaluator, weights: Tensor, feature: Tensor, cutoff: Tensor, slack: Tensor
    ) -> SplitInfo:
        """Return the first split on each member's `feature` that scores `cutoff` or less, for `finish_splits`."""
        cumulative = self._cumulative(weights, feature[:, None])
        where, left = self._first_threshold(evaluator, cumulative, feature, cutoff, slack)
        if self._category_ends is None:
            return SplitInfo(where, weights.new_zeros((len(weights), 0), dtype=torch.bool), left)

        sums = _at(cumulative, self._category_ends[feature[:, None]]).diff()[:, 0]
        goes_left, set_left = first_set(evaluator, sums, cutoff, slack)
        by_set = self._is_categorical[feature, None]
        return SplitInfo(
            where=torch.where(by_set, set_split(feature, goes_left[:, -1]), where),
            left_categories=goes_left[:, :-1] & by_set,
            class_weights=torch.where(by_set, set_left, left),
        )

    def _cumulative(self, weights: Tensor, features: Tensor) -> Tensor:
        """Return the sums left of every cut, from 0 on [members, features, classes, rows + 1]."""
        rows = pad(self.columns.order[features] & ROW_BITS, (1, 0)).long()
        shape = (len(weights), features.shape[1], weights.shape[1], -1)
        in_order = weights[:, None].expand(shape).gather(-1, rows[:, :, None].expand(shape))
        in_order[..., 0] = 0
        return running_sums(in_order)

    def _lowest_scores(self, evaluator: SplitEvaluator, weights: Tensor, features: Tensor) -> Tensor:
        """Return the score of the best split on each feature [members, features]."""
        cumulative = self._cumulative(weights, features)
        cuts = None if self._distinct_cuts is None else self._distinct_cuts[features]
        lowest = self._threshold_scores(evaluator, cumulative, features, cuts).flatten(2).amin(-1)
        if self._category_ends is None:
            return lowest
        by_set = best_set_score(evaluator, _at(cumulative, self._category_ends[features]).diff())
        return torch.where(self._is_categorical[features], by_set, lowest)

    def _threshold_scores(
        self, evaluator: SplitEvaluator, cumulative: Tensor, features: Tensor, cuts: Tensor | None
    ) -> Tensor:
        """Score `cuts`, or else the cut after each row [members, features, cuts, missing right and perhaps left]."""
        left = cumulative[..., 1:] if cuts is None else _at(cumulative, cuts)
        total = cumulative[..., -1:]
        scores = evaluator.scores(left, total).unsqueeze(-1)
        if self._any_missing:
            missing = total - _at(cumulative, self.columns.n_present[features][..., None])
            missing_left = evaluator.scores(left + missing, total).where(left.any(-2), torch.inf)
            scores = torch.cat([scores, missing_left.unsqueeze(-1)], -1)
        if cuts is None:
            ends_value = self.columns.order[features] >= 0
            scores = scores.where(ends_value[..., None], torch.inf)
        return scores

    def _first_threshold(
        self, evaluator: SplitEvaluator, cumulative: Tensor, feature: Tensor, cutoff: Tensor, slack: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return where each member's `feature` first scores `cutoff` or less, and the sums on the left."""
        scores = self._threshold_scores(evaluator, cumulative, feature[:, None], None)[:, 0]
        n_placements = scores.shape[-1]
        first = first_true(scores.flatten(1) <= cutoff[:, None])
        cut = first // n_placements + 1
        missing_left = first % n_placements == 1

        cuts = torch.stack([cut, self.columns.n_present[feature]], 1)
        left, present = _at(cumulative, cuts[:, None])[:, 0].unbind(-1)
        low_row, high_row = self._rows_beside(feature, cumulative[:, 0].sum(1), left.sum(1, keepdim=True))
        high_row = high_row.where((left != present).any(1), -1)

        total = cumulative[:, 0, :, -1]
        missing = total - present
        missing_left = torch.where(missing.any(1), missing_left, missing_goes_left(left, total, slack))
        where = torch.stack([feature, cut, low_row, high_row, missing_left], 1)
        return where, torch.where(missing_left[:, None], left + missing, left)

    def _rows_beside(self, feature: Tensor, running_weight: Tensor, weight_at_cut: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows at which each member's running weight reaches, and then leaves, its value at the cut."""
        reaches = torch.searchsorted(running_weight, weight_at_cut)
        leaves = torch.searchsorted(running_weight, weight_at_cut, right=True)
        n_rows = self.columns.order.shape[1]
        positions = (torch.cat([reaches, leaves], 1) - 1).clamp(0, n_rows - 1)
        rows = self.columns.order[feature[:, None], positions] & ROW_BITS
        return rows[:, 0], rows[:, 1]


def value_ends(columns: SortedColumns, counts: list[int]) -> Tensor:
    """Return the cuts around each feature's first `counts` values, padded, and after its missing rows.

    The shape is [features, max(counts) + 2].
    """
    ends = columns.n_present[:, None].repeat(1, max(counts) + 2)
    ends[:, 0] = 0
    ends[:, -1] = columns.order.shape[1]
    for feature, count in enumerate(counts):
        if count:
            n_ended = (columns.order[feature] >= 0).cumsum(0)
            ordinals = torch.arange(1, count + 1, device="cpu").to(n_ended)
            ends[feature, 1 : count + 1] = torch.searchsorted(n_ended, ordinals) + 1
    return ends


def _at(cumulative: Tensor, cuts: Tensor) -> Tensor:
    """Return the sums left of `cuts` [members, features, cuts]."""
    return cumulative.gather(-1, cuts[:, :, None].expand(*cumulative.shape[:-1], -1))


def set_split(feature: Tensor, missing_left: Tensor) -> Tensor:
    """Return `SplitInfo.where` for splits that have no threshold."""
    no_cut = torch.zeros_like(feature)
    no_row = torch.full_like(feature, -1)
    return torch.stack([feature, no_cut, no_row, no_row, missing_left.long()], -1)


def join_splits(parts: list[SplitInfo]) -> SplitInfo:
    """Return the splits of several groups of members as one batch."""
    if len(parts) == 1:
        return parts[0]
    return SplitInfo(*map(torch.cat, zip(*parts, strict=True)))


def finish_splits(problem: Problem, splits: SplitInfo, total: Tensor, cutoff: Tensor) -> SplitInfo:
    """Drop the splits that are not worth making, and turn the left sums in `splits` into both sides' fractions."""
    has_one_class = (total > 0).sum(-1) < 2
    unsplit_score = impurity(problem.criterion, total[..., None])[..., 0]
    is_constant = cutoff.isinf() | has_one_class | (unsplit_score <= cutoff)
    no_split = set_split(torch.full_like(is_constant, -1, dtype=torch.int64), torch.zeros_like(is_constant))

    is_constant = is_constant[..., None]
    left = splits.class_weights.masked_fill(is_constant, 0)
    sides = torch.stack([left, total - left], -2)
    return SplitInfo(
        where=torch.where(is_constant, no_split, splits.where),
        left_categories=splits.left_categories & ~is_constant,
        class_weights=sides.double() / total.sum(-1).clamp(min=1)[..., None, None],
    )
