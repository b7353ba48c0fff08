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
from torch_boost.kernels.interface import Problem, SplitInfo, least_share, tolerance
from torch_boost.kernels.reference.scores import (
    SplitEvaluator,
    best_set_score,
    first_set,
    first_true,
    impurity,
    missing_goes_left,
    running_sums,
)
from torch_boost.kernels.reference.tree.grow import TreeBuilder
from torch_boost.kernels.reference.weights import LogWeights
from torch_boost.kernels.trees import Grower, Sample, TreeParams

BYTES_PER_SUM = 80  # a cumulative sum, and the temporaries that score it
BUDGET_BYTES = {"cpu": 2**27}  # larger pieces only fall out of the cache
DEVICE_BUDGET_BYTES = 2**32


class TorchBackend:
    """The reference search. Its smallest piece of work is one column of one member."""

    name = "torch"

    def __init__(self, table: Table, device: torch.device, n_classes: int) -> None:
        n_rows, n_features = table.values.shape
        needed = 4 * n_rows * n_features + max(sorting_bytes(table), n_rows * BYTES_PER_SUM * n_classes)
        check_memory(f"Searching {n_rows:,} x {n_features:,} values in {n_classes:,} classes", needed, device)
        self.columns = sort_columns(table, device)
        self.budget = BUDGET_BYTES.get(device.type, DEVICE_BUDGET_BYTES)
        self._is_categorical = torch.tensor(self.columns.n_categories, device=device) > 0
        counts = self.columns.n_categories
        self._category_ends = value_ends(self.columns, counts) if any(counts) else None
        self._any_missing = True
        self._few_cuts = None
        if device.type != "meta":  # what is known of the values saves work, and changes no result
            self._any_missing = bool((self.columns.n_present < n_rows).any())
            n_values = torch.stack([(order >= 0).sum() for order in self.columns.order]).tolist()
            if 8 * max(n_values) <= n_rows:
                self._few_cuts = value_ends(self.columns, n_values)[:, :-1]

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._trees.grower(params, sample)

    @cached_property
    def _trees(self) -> TreeBuilder:
        return TreeBuilder(self.columns)

    def boost(self, problem: Problem, log_weights: Tensor, labels: Tensor) -> LogWeights:
        return LogWeights(partial(self.search, problem), self.columns, log_weights, labels)

    def search(self, problem: Problem, weights: Tensor, labels: Tensor) -> SplitInfo:
        (n_members, n_rows) = weights.shape
        found = []
        classes = torch.arange(problem.n_classes, device=weights.device)[:, None]
        for members in torch.arange(n_members, device=weights.device).split(self._fitting(n_rows, problem)):
            own = problem if problem.allowed is None else problem._replace(allowed=problem.allowed[members])
            found.append(self._search_members(own, weights[members, None] * (labels[members, None] == classes)))
        return SplitInfo(*map(torch.cat, zip(*found, strict=True)))

    def _fitting(self, n_cells: int, problem: Problem) -> int:
        return max(1, self.budget // (BYTES_PER_SUM * n_cells * problem.n_classes))

    def _search_members(self, problem: Problem, weights: Tensor) -> SplitInfo:
        """Search the members that have fixed-point `weights` [members, classes, rows]."""
        n_members, _, n_rows = weights.shape
        evaluator = SplitEvaluator(problem.criterion, least_share(problem, n_rows))
        features = torch.arange(len(self.columns.order), device=weights.device)
        chunks = features.split(self._fitting(n_members * n_rows, problem))
        lowest = torch.cat([self._lowest_scores(evaluator, weights, chunk[None]) for chunk in chunks], 1)
        lowest = lowest if problem.allowed is None else lowest.where(problem.allowed, torch.inf)

        total = weights.sum(-1)
        best = lowest.amin(1)
        slack = total.sum(-1).double() * tolerance(n_rows)
        cutoff = (best if problem.allreduce_best is None else problem.allreduce_best(best, slack)) + slack
        feature = first_true(lowest <= cutoff[:, None])
        cumulative = self._cumulative(weights, feature[:, None])
        where, left = self._first_threshold(evaluator, cumulative, feature, cutoff, slack)
        goes_left = torch.zeros((n_members, 1), dtype=torch.bool, device=weights.device)
        if self._category_ends is not None:
            sums = _at(cumulative, self._category_ends[feature[:, None]]).diff()[:, 0]
            goes_left, set_left = first_set(evaluator, sums, cutoff, slack)
            by_set = self._is_categorical[feature, None]
            where = torch.where(by_set, set_split(feature, goes_left[:, -1]), where)
            left = torch.where(by_set, set_left, left)
            goes_left = goes_left & by_set
        return settle(problem, SplitInfo(where, goes_left[:, :-1], left), total, cutoff)

    def _cumulative(self, weights: Tensor, features: Tensor) -> Tensor:
        """Return the sums left of every cut, from 0 on [members, features, classes, rows + 1]."""
        rows = pad(self.columns.order[features] & ROW_BITS, (1, 0)).long()
        shape = (len(weights), features.shape[1], weights.shape[1], -1)
        in_order = weights[:, None].expand(shape).gather(-1, rows[:, :, None].expand(shape))
        in_order[..., 0] = 0
        return running_sums(in_order)

    def _lowest_scores(self, evaluator: SplitEvaluator, weights: Tensor, features: Tensor) -> Tensor:
        cumulative = self._cumulative(weights, features)
        cuts = None if self._few_cuts is None else self._few_cuts[features]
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
        return scores.where(self.columns.order[features][..., None] >= 0, torch.inf) if cuts is None else scores

    def _first_threshold(
        self, evaluator: SplitEvaluator, cumulative: Tensor, feature: Tensor, cutoff: Tensor, slack: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return where each member's `feature` first scores `cutoff` or less, and the sums on the left."""
        scores = self._threshold_scores(evaluator, cumulative, feature[:, None], None)[:, 0]
        first = first_true(scores.flatten(1) <= cutoff[:, None])
        cut = first // scores.shape[-1] + 1
        missing_left = first % scores.shape[-1] == 1
        cuts = torch.stack([cut, self.columns.n_present[feature]], 1)
        left, present = _at(cumulative, cuts[:, None])[:, 0].unbind(-1)
        cumulative = cumulative[:, 0]
        total = cumulative[..., -1]

        # The rows beside the threshold are those at which the running weight reaches and leaves its value at the cut.
        weight = cumulative.sum(1)
        at_cut = left.sum(1, keepdim=True)
        places = torch.cat([torch.searchsorted(weight, at_cut), torch.searchsorted(weight, at_cut, right=True)], 1) - 1
        rows = self.columns.order[feature[:, None], places.clamp(0, weight.shape[1] - 2)] & ROW_BITS
        high_row = rows[:, 1].where((left != present).any(1), -1)

        missing = total - present
        missing_left = missing_left.where(missing.any(1), missing_goes_left(left, total, slack))
        where = torch.stack([feature, cut, rows[:, 0], high_row, missing_left], 1)
        return where, left + missing * missing_left[:, None]


def value_ends(columns: SortedColumns, counts: list[int]) -> Tensor:
    """Return the cuts around each feature's first `counts` values, padded, and after its missing rows.

    The shape is [features, most values + 2].
    """
    ends = columns.n_present[:, None].repeat(1, max(counts) + 2)
    ends[:, 0] = 0
    ends[:, -1] = columns.order.shape[1]
    for feature, count in enumerate(counts):
        if count:
            finished = (columns.order[feature] >= 0).cumsum(0)
            wanted = torch.arange(1, count + 1, device="cpu").to(finished)
            ends[feature, 1 : count + 1] = torch.searchsorted(finished, wanted) + 1
    return ends


def _at(cumulative: Tensor, cuts: Tensor) -> Tensor:
    return cumulative.gather(-1, cuts[:, :, None].expand(*cumulative.shape[:-1], -1))


def set_split(feature: Tensor, missing_left: Tensor) -> Tensor:
    """Return `SplitInfo.where` for splits that have no threshold."""
    zero = torch.zeros_like(feature)
    return torch.stack([feature, zero, zero - 1, zero - 1, missing_left.long()], -1)


def settle(problem: Problem, found: SplitInfo, total: Tensor, cutoff: Tensor) -> SplitInfo:
    """Drop the splits that are not worth making, and turn the left sums in `found` into both sides' shares."""
    constant = cutoff.isinf() | ((total > 0).sum(-1) < 2)
    constant |= impurity(problem.criterion, total[..., None])[..., 0] <= cutoff
    none = set_split(torch.full_like(constant, -1, dtype=torch.int64), torch.zeros_like(constant))
    constant = constant[..., None]
    left = found.class_weights * ~constant
    shares = torch.stack([left, total - left], -2).double() / total.sum(-1).clamp(min=1)[..., None, None]
    return SplitInfo(torch.where(constant, none, found.where), found.left_categories & ~constant, shares)
