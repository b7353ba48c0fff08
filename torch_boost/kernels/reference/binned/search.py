"""The best split of each of some nodes, from their histograms, in plain torch.

The categories of a column are first put in order of their mean. A cut then follows each cell that has rows.
"""

import torch
from torch import Tensor

from torch_boost.kernels import trees
from torch_boost.kernels.interface import tolerance
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.binned import BinnedProblem
from torch_boost.kernels.levels.constraints import newton_score, newton_step
from torch_boost.kernels.levels.nodes import NEVER, NodeTable, feature_positions
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.reference.tree.growth import shuffle
from torch_boost.kernels.trees import COUNT, GRADIENT, N_LANES, SIZE, WEIGHT


class _Scoring:
    """What the scores of some nodes' cuts depend on, each [nodes, 1]. Lower is better."""

    def __init__(self, problem: BinnedProblem, nodes: NodeTable, numbers: Tensor, total: Tensor) -> None:
        """`total` is [lanes, nodes, 1]."""
        params = problem.params
        floats = nodes.floats[numbers].T[..., None]
        member = nodes.member[numbers, None]
        gradient_unit = floats[records.GRADIENT_UNIT]
        curvature = floats[records.CURVATURE]
        self.total = total
        self.tolerance = tolerance(problem.n_rows)
        self.size = total[SIZE] << nodes.ints[numbers, records.SIZE_SHIFT, None]
        self.group_cost = problem.sample.group_cost[member] / gradient_unit * curvature / gradient_unit

        self._clips_steps = params.clips_steps
        self._curvature_unit = floats[records.WEIGHT_UNIT] / curvature
        self._l2 = params.l2 / curvature + trees.TINY
        self._l1 = (params.l1 / gradient_unit).clamp(max=2.0**64)
        self._limits = floats[records.LOWER_BOUND : records.UPPER_BOUND + 1] / (gradient_unit / curvature)
        self._min_gain = params.min_gain / gradient_unit * curvature / gradient_unit
        self._gain_scale = (gradient_unit / nodes.floats[member, records.SIZE]).square() / curvature

        weight = total[WEIGHT].double()
        min_weight = (params.min_weight_fraction * nodes.floats[member, records.WEIGHT]).clamp(min=params.min_weight)
        min_weight = (min_weight / floats[records.WEIGHT_UNIT]).minimum(weight) - self.tolerance * weight
        self._min_weight = min_weight.ceil().long().clamp(min=1)
        self._min_count = problem.sample.min_leaf[member]

    def _side(self, gradient: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the score and the step of sides with these lanes."""
        gradient = gradient.double()
        curvature = torch.addcmul(self._l2, weight.double(), self._curvature_unit)
        if not self._clips_steps:
            step = torch.div(gradient, curvature).neg_()
            return gradient.mul_(step), step
        step = newton_step(gradient, curvature, self._l1, self._limits)
        return newton_score(gradient, curvature, self._l1, step), step

    def scores(self, left: Tensor, direction: Tensor | None) -> Tensor:
        """Score the cuts that have these sums on their `left` [lanes, nodes, cuts]; infinity if one is not allowed."""
        right_weight = self.total[WEIGHT] - left[WEIGHT]
        is_barred = left[WEIGHT].minimum(right_weight) < self._min_weight
        is_barred |= left[COUNT].minimum(self.total[COUNT] - left[COUNT]) < self._min_count
        left_score, left_step = self._side(left[GRADIENT], left[WEIGHT])
        right_score, right_step = self._side(self.total[GRADIENT] - left[GRADIENT], right_weight)
        if direction is not None:
            is_barred |= direction * (right_step - left_step) < 0
        return left_score.add_(right_score).masked_fill_(is_barred, torch.inf)

    def tie_threshold(self, score: Tensor) -> Tensor:
        """Return the highest score that ties with `score`."""
        curvature = self.total[WEIGHT] * self._curvature_unit + self._l2
        return score + self.tolerance * self.size.double().square() / curvature + self.tolerance * score.abs()

    def gains(self, score: Tensor) -> Tensor:
        """Return the gains of splits with this `score`, on a scale that a tree shares; -1 if too small."""
        gain = self._side(self.total[GRADIENT], self.total[WEIGHT])[0] - score
        slack = self.tie_threshold(score) - score
        is_found = score.isfinite() & (self.size > 0) & (gain - slack > self._min_gain)
        return (gain * self._gain_scale).where(gain > slack, 0.0).where(is_found, -1.0)


class HistogramSearch:
    """Searches nodes that may be split."""

    def __init__(self, problem: BinnedProblem) -> None:
        self._problem = problem
        self._columns = problem.columns
        self._positions = feature_positions(problem.sample.features, len(problem.table.n_bins))
        self._first_cell = problem.columns.first_cell[:-1]
        self._widths = problem.columns.first_cell.diff()
        self._feature = torch.repeat_interleave(self._widths)  # of each cell
        self._codes = torch.arange(int(problem.table.n_bins.max()) + 1, device=self._widths.device)
        self._by_set = problem.columns.is_categorical != 0

        # A categorical column's cells, with its first one, which pools the missing and the rare, after the others.
        cells = self._by_set[self._feature].nonzero()[:, 0]
        feature = self._feature[cells]
        self._category_cells = cells
        self._pool_last = self._first_cell[feature] + (cells - self._first_cell[feature] + 1) % self._widths[feature]

    def __call__(self, nodes: NodeTable, numbers: Tensor, histograms: Tensor) -> None:
        """Write the splits of the nodes with these `numbers`, given their `histograms` [nodes, cells, lanes]."""
        lanes = histograms.permute(2, 0, 1).contiguous()
        total = lanes[..., : int(self._widths[0])].sum(2, keepdim=True)
        scoring = _Scoring(self._problem, nodes, numbers, total)
        cell_of_rank = self._order_categories(lanes, scoring)
        has_rows = lanes[COUNT] > 0
        missing = lanes[..., self._first_cell] * ~self._by_set

        lanes[..., self._first_cell[1:]] -= total  # so that one running sum begins anew at each feature
        running = lanes.cumsum_(2)
        scores = self._score_cuts(nodes, running, missing, has_rows, scoring)
        lowest, feature = self._best_features(nodes, numbers, scores, scoring)

        # From here on, only the chosen feature's cells [nodes, codes].
        cells = (self._first_cell[feature] + self._codes).minimum(self._first_cell[feature] + self._widths[feature] - 1)
        has_rows = has_rows.gather(1, cells) & (self._codes < self._widths[feature])
        by_side = torch.stack([by_cell.gather(1, cells) for by_cell in scores], 2)
        first = first_true((by_side <= scoring.tie_threshold(lowest)[..., None]).flatten(1))[:, None]
        cut = first // len(scores)
        missing_left = first % len(scores) == 1

        missing = missing.take_along_dim(feature[None], 2)
        left = running.take_along_dim(cells.gather(1, cut)[None], 2) - missing * ~missing_left
        lead = 2 * left[WEIGHT] - total[WEIGHT]
        left_is_heavier = lead.double() >= -scoring.tolerance * total[WEIGHT].double()
        missing_left = torch.where(missing[COUNT] > 0, missing_left, left_is_heavier)
        low, high, last_left = self._beside(feature, cut, has_rows)

        if cell_of_rank is not None:
            by_set = self._by_set[feature]
            codes = cell_of_rank.gather(1, cells) - self._first_cell[feature]
            pool_left = self._list_sets(nodes, numbers, codes, has_rows & by_set, cut, left_is_heavier)
            missing_left = torch.where(by_set, pool_left, missing_left)
            low = low.masked_fill(by_set, -1)
            high = high.masked_fill(by_set, -1)

        where = torch.cat([feature, torch.zeros_like(feature), low, high, missing_left], 1)
        nodes.where[numbers] = where
        nodes.gain[numbers] = scoring.gains(lowest)[:, 0]
        nodes.ints[numbers, records.TOTAL : records.TOTAL + N_LANES] = total[..., 0].T
        nodes.ints[numbers, records.LEFT : records.LEFT + N_LANES] = left[..., 0].T
        nodes.ints[numbers, records.LAST_LEFT] = last_left[:, 0]

    def _order_categories(self, lanes: Tensor, scoring: _Scoring) -> Tensor | None:
        """Pool the rare categories, and sort each column's groups by their mean, in place. Return what moved where."""
        if not self._columns.max_categories:
            return None
        params = self._problem.params
        feature = self._feature[self._pool_last]
        groups = lanes[..., self._pool_last]
        is_pool = self._pool_last == self._first_cell[feature]
        rare = groups * ((groups[COUNT] < params.min_category_count) & ~is_pool)
        pooled = rare.new_zeros((*rare.shape[:2], len(self._widths))).index_add_(2, feature, rare)
        groups += pooled[..., feature] * is_pool - rare

        total = scoring.total.double()
        added = params.category_smoothing / total[COUNT]
        mean = (groups[GRADIENT] + added * total[GRADIENT]) / (groups[WEIGHT] + added * total[WEIGHT])
        mean = (mean * (total[WEIGHT] / (scoring.size + 1)) * trees.MEAN_STEPS).round()
        by_mean = mean.where(groups[COUNT] > 0, torch.inf).argsort(stable=True)
        order = by_mean.gather(1, feature[by_mean].argsort(stable=True))

        lanes[..., self._category_cells] = groups.take_along_dim(order[None], 2)
        cell_of_rank = torch.arange(lanes.shape[2], device=lanes.device).repeat(lanes.shape[1], 1)
        cell_of_rank[:, self._category_cells] = self._pool_last[order]
        return cell_of_rank

    def _score_cuts(
        self, nodes: NodeTable, running: Tensor, missing: Tensor, has_rows: Tensor, scoring: _Scoring
    ) -> list[Tensor]:
        """Score the cut after each cell [nodes, cells], with any missing values on the right and then on the left."""
        is_no_cut = ~has_rows
        is_no_cut[:, self._first_cell] |= ~self._by_set
        direction = nodes.constraints.direction(self._feature) if self._problem.params.monotone else None
        sides = [running - missing[..., self._feature], running] if missing.any() else [running]
        scores = [scoring.scores(left, direction).masked_fill_(is_no_cut, torch.inf) for left in sides]
        if self._columns.max_categories:
            n_groups = torch.zeros_like(missing[COUNT]).index_add_(1, self._feature, has_rows.long())
            cost = (scoring.group_cost * (n_groups - 1).clamp(min=1)).where(self._by_set, 0.0)
            scores = [by_cell.add_(cost[:, self._feature]) for by_cell in scores]
        return scores

    def _best_features(
        self, nodes: NodeTable, numbers: Tensor, scores: list[Tensor], scoring: _Scoring
    ) -> tuple[Tensor, Tensor]:
        """Return the lowest score in the first draw that has a split, and the first feature that ties [nodes, 1]."""
        turns = self._turns(nodes, numbers)
        by_cell = scores[0] if len(scores) == 1 else torch.minimum(*scores)
        by_feature = torch.segment_reduce(by_cell, "min", lengths=self._widths.expand_as(turns), axis=1, unsafe=True)
        by_feature.masked_fill_(turns == NEVER, torch.inf)

        draws = turns // self._problem.params.n_drawn
        first_draw = draws.where(by_feature < torch.inf, NEVER).amin(1, keepdim=True)
        by_feature.masked_fill_(draws != first_draw, torch.inf)
        lowest = by_feature.amin(1, keepdim=True)
        return lowest, turns.where(by_feature <= scoring.tie_threshold(lowest), NEVER).argmin(1, keepdim=True)

    def _turns(self, nodes: NodeTable, numbers: Tensor) -> Tensor:
        """Return when each node draws each feature [nodes, features]."""
        member = nodes.member[numbers]
        turns = self._positions[member]
        features = self._problem.sample.features[member]
        if self._problem.params.n_drawn < features.shape[1]:
            shuffle(features, nodes.ints[numbers, records.KEY], range(features.shape[1]))
            turns.scatter_(1, features, torch.arange(features.shape[1], device=turns.device).expand_as(features))
        if self._problem.params.interactions:
            turns.masked_fill_(~nodes.constraints.usable(nodes.path[numbers]), NEVER)
        return turns

    def _beside(self, feature: Tensor, cut: Tensor, has_rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the bins on either side of each threshold, and the last code that the finished model sends left."""
        is_above = has_rows & (self._codes > cut)
        low = cut - 1
        high = first_true(is_above)[:, None] - 1  # or -1, since code 0 is above no cut
        first_pair = self._columns.first_pair[feature]
        n_bins = self._widths[feature] - 1
        pair = (first_pair + low * n_bins + high).clamp(0, len(self._columns.last_left) - 1)
        last_bin = torch.where(first_pair >= 0, self._columns.last_left[pair], (low + high) // 2)
        return low, high, torch.where(high >= 0, last_bin + 1, n_bins)

    def _list_sets(
        self, nodes: NodeTable, numbers: Tensor, codes: Tensor, is_group: Tensor, cut: Tensor, left_is_heavier: Tensor
    ) -> Tensor:
        """List the categories that go against missing values, given their `codes` in order. Say where those go."""
        is_left = self._codes <= cut
        is_pool = is_group & (codes == 0)
        pool_left = torch.where(is_pool.any(1, keepdim=True), (is_pool & is_left).any(1, keepdim=True), left_is_heavier)
        node, rank = (is_group & (is_left != pool_left)).nonzero().unbind(1)
        nodes.listed[numbers] = 0
        nodes.listed[numbers[node], codes[node, rank] - 1] = 1
        return pool_left
