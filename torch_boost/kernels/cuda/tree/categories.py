"""Sets of categories: each node's groups are ordered by their mean, and every prefix is scored."""

import torch
from torch import Tensor

from torch_boost.kernels.cuda.bins import CategoryBins
from torch_boost.kernels.cuda.tree.criteria import FusedEvaluator
from torch_boost.kernels.cuda.tree.statistics import signed
from torch_boost.kernels.reference.scores import first_true, ordering_lanes
from torch_boost.kernels.reference.search import set_split
from torch_boost.kernels.reference.tree.statistics import COUNT, WEIGHT


class SetSearch:
    """New nodes, given their sums `left` of each edge [nodes, lanes, categorical features, edges]."""

    def __init__(self, bins: CategoryBins, left: Tensor, evaluator: FusedEvaluator) -> None:
        params = evaluator.params
        self._features = bins.bins.features
        self._evaluator = evaluator
        sums = signed(left.gather(-1, bins.end_edges.expand(*left.shape[:2], -1, -1)).diff().transpose(0, 1), params)
        rare = sums[..., :-1] * (sums[COUNT, ..., :-1] < params.min_category_count)
        sums[..., :-1] -= rare
        sums[..., -1] += rare.sum(-1)
        self._sums = sums  # [lanes, nodes, features, categories and then missing]
        self._orders = ordering_lanes(params.n_classes)
        self._nodes = torch.arange(len(left), device=left.device)
        by_order = [self._prefixes(sums, torch.full_like(self._nodes, lane))[2].amin(-1) for lane in self._orders]
        self._scores = torch.stack(by_order, -1)

    def lowest(self, usable: Tensor) -> Tensor:
        """Return the best score of each feature that is `usable` [nodes, features], or else infinity."""
        return self._scores.amin(-1).where(usable, torch.inf)

    def choose(self, chosen: Tensor, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        """Return `where`, and the categories that go against missing values, of the first set within `cutoff`."""
        lane = self._orders.start + first_true(self._scores[self._nodes, chosen] <= cutoff[:, None])
        sums = self._sums[:, self._nodes, chosen]
        order, left, scores = (part.squeeze(-2) for part in self._prefixes(sums[:, :, None], lane))
        last = first_true(scores <= cutoff[:, None])
        on_left = order.argsort() <= last[:, None]
        seen = sums[COUNT] > 0

        left_is_heavier = self._evaluator.left_is_heavier(left[WEIGHT, self._nodes, last])
        missing_left = torch.where(seen[:, -1], on_left[:, -1], left_is_heavier)
        where = set_split(self._features[chosen], missing_left)
        return where, (seen & (on_left != missing_left[:, None]))[:, :-1]

    def _prefixes(self, sums: Tensor, lane: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the order of the groups by each node's `lane`, the sums of its prefixes, and their scores."""
        evaluator = self._evaluator
        seen = sums[COUNT] > 0
        node = self._nodes.repeat_interleave(seen.shape[1:].numel())
        means = evaluator.means(sums.flatten(1), node, lane).view_as(seen)
        order = means.where(seen, torch.inf).argsort(stable=True)
        left = sums.gather(-1, order.expand_as(sums)).cumsum(-1)
        cost = evaluator.group_cost[:, None, None] * (seen.sum(-1, keepdim=True) - 1).clamp(min=1)
        scores = evaluator.ordered_scores(left.flatten(1), node, torch.zeros_like(lane)).view_as(seen)
        return order, left, scores + cost
