"""Scoring every cut of many nodes at once, by sorting their entries by node and value."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, SortedColumns
from torch_boost.kernels.levels.nodes import CATEGORY_BITS
from torch_boost.kernels.reference.scores import first_true, ordering_lanes
from torch_boost.kernels.reference.tree.statistics import COUNT, WEIGHT, Evaluator, reduce_by_node

_BY_THRESHOLD = -1  # in a try, in place of the lane that orders categories
_CELLS_AT_ONCE = 2**18


class Ordinals(NamedTuple):
    """Each cell's rank among the distinct values of its column, which for a category is its index in the list."""

    of_row: Tensor  # [features, rows], int32
    missing: Tensor  # [features], int64: the ordinal of a missing value, one above all others
    categorical: Tensor  # [features], bool


def find_ordinals(columns: SortedColumns) -> Ordinals:
    """Return the ordinals, on the device of `columns`."""
    n_features, n_rows = columns.order.shape
    check_memory(f"Indexing {n_rows:,} x {n_features:,} values", n_rows * (4 * n_features + 20), columns.order.device)
    of_row = torch.empty_like(columns.order)
    missing = torch.empty_like(columns.n_present)
    step = max(1, _CELLS_AT_ONCE // n_rows)
    for first in range(0, n_features, step):
        order = columns.order[first : first + step]
        ends_value = (order >= 0).int()
        n_ended = ends_value.cumsum(1, dtype=torch.int32)
        missing[first : first + step] = n_ended[:, -1]
        of_row[first : first + step].scatter_(1, (order & ROW_BITS).long(), n_ended - ends_value)
    return Ordinals(of_row, missing, missing.new_tensor(columns.n_categories) > 0)


class NodeSplits(NamedTuple):
    """The best split of each of some nodes."""

    score: Tensor  # [nodes]; infinity where there is none
    where: Tensor  # [nodes, 5]
    sets: Tensor  # int64, ascending: `node << CATEGORY_BITS | category` for those that go against missing values


class _Cuts(NamedTuple):
    """The cut after each entry, in order of node and then of one feature."""

    order: Tensor  # [entries]
    ordinal: Tensor  # [entries]; that of a missing value for a rare category
    scores: Tensor  # [entries, missing right and left]
    left_weight: Tensor  # [entries]: up to and including the entry


class Scan:
    """Scores the cuts of one feature per node at a time."""

    def __init__(self, ordinals: Ordinals, evaluator: Evaluator, first_feature: int = 0) -> None:
        self._first_feature = first_feature  # of `ordinals`, among those of all ranks
        self._ordinals = ordinals
        self._evaluator = evaluator
        self._nodes = evaluator.nodes
        self._n_nodes = len(self._nodes.weight)
        self._sizes = self._nodes.node.bincount(minlength=self._n_nodes)
        self._node = torch.repeat_interleave(self._sizes)  # of each entry, once sorted

    def scores(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lowest score of each try [nodes, tries], and the tries [tries, 2].

        A try is an index into `features` [nodes, drawn], and the lane that orders its categories or else -1.
        """
        lanes = ordering_lanes(self._evaluator.params.n_classes)
        tries: list[tuple[int, int]] = []
        for index, is_categorical in enumerate(self._ordinals.categorical[features].any(0).tolist()):
            if is_categorical:
                tries += [(index, lane) for lane in lanes]
            else:
                tries.append((index, _BY_THRESHOLD))

        lowest = []
        for index, lane in tries:
            by_lane = None if lane == _BY_THRESHOLD else torch.full_like(self._sizes, lane)
            cuts = self._cuts(features[:, index], by_lane)
            lowest.append(self._reduce(cuts.scores.amin(1), "amin"))
        return torch.stack(lowest, 1), features.new_tensor(tries)

    def first(self, features: Tensor, scores: Tensor, tries: Tensor, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        """Return `where` and `sets` for the first split that scores `cutoff` [nodes] or less, if that is finite."""
        index, lane = tries[first_true(scores <= cutoff[:, None])].unbind(1)
        feature = features.gather(1, index[:, None])[:, 0]
        has_sets = bool((tries[:, 1] != _BY_THRESHOLD).any())
        by_lane = lane.clamp(min=0) if has_sets else None
        return self._first_cut(feature, self._cuts(feature, by_lane), cutoff)

    def _reduce(self, values: Tensor, how: str) -> Tensor:
        """Reduce the `values` of sorted entries by node."""
        return reduce_by_node(values, self._node, self._n_nodes, how)

    def _cuts(self, feature: Tensor, by_lane: Tensor | None) -> _Cuts:
        """Score all the cuts of each node's `feature`. Its categories, if any, are ordered `by_lane` [nodes]."""
        nodes = self._nodes
        ordinal = self._ordinals.of_row[feature[nodes.node], nodes.row].long()
        if by_lane is None:
            keys = nodes.node << 32 | ordinal
            cost = torch.zeros_like(nodes.weight)
        else:
            ordinal = self._pool_rare_categories(feature, ordinal)
            keys, cost = self._rank_groups(feature, ordinal, by_lane)
        keys, order = keys.sort()
        ordinal = ordinal[order]

        # One flat sum uses a whole GPU. It wraps around over many nodes and lanes, which differences do not notice.
        running = pad(nodes.lanes[:, order], (1, 0))
        running = running.flatten().cumsum(0).view_as(running)
        node = self._node
        starts = ragged.starts(self._sizes)
        left = running[:, 1:] - running[:, starts][:, node]

        table_feature = feature + self._first_feature
        missing_right = self._evaluator.scores(left, node, table_feature) + cost[node]
        is_present = (ordinal != self._ordinals.missing[feature][node]) | self._ordinals.categorical[feature][node]
        if is_present.all():
            missing_left = torch.full_like(missing_right, torch.inf)
        else:
            n_present = self._reduce(is_present.long(), "sum")
            missing = running[:, starts + self._sizes] - running[:, starts + n_present]
            with_missing = left + missing[:, node].where(is_present, 0)
            missing_left = self._evaluator.scores(with_missing, node, table_feature) + cost[node]

        is_cut = pad(keys[1:] != keys[:-1], (0, 1)) & is_present
        scores = torch.stack([missing_right, missing_left], 1).where(is_cut[:, None], torch.inf)
        return _Cuts(order, ordinal, scores, left[WEIGHT])

    def _pool_rare_categories(self, feature: Tensor, ordinal: Tensor) -> Tensor:
        """Return the entries' ordinals, with that of a missing value where a category has too few rows in its node."""
        node = self._nodes.node
        groups, group = (node << 32 | ordinal).unique(return_inverse=True)
        counts = reduce_by_node(self._nodes.lanes[COUNT], group, len(groups), "sum")[group]
        is_rare = self._ordinals.categorical[feature][node] & (counts < self._evaluator.params.min_category_count)
        return torch.where(is_rare, self._ordinals.missing[feature][node], ordinal)

    def _rank_groups(self, feature: Tensor, ordinal: Tensor, by_lane: Tensor) -> tuple[Tensor, Tensor]:
        """Return sort keys [entries] that put groups of categories in order of their means, and each node's cost."""
        node = self._nodes.node
        by_set = self._ordinals.categorical[feature]
        groups, group = (node << 32 | ordinal).unique(return_inverse=True)
        node_of_group = groups >> 32
        sums = reduce_by_node(self._nodes.lanes, group, len(groups), "sum")
        rank = self._evaluator.means(sums, node_of_group, by_lane).argsort(stable=True).argsort()
        keys = node << 32 | torch.where(by_set[node], rank[group], ordinal)

        n_paid_groups = (node_of_group.bincount() - 1).clamp(min=1)
        return keys, (self._evaluator.group_cost * n_paid_groups).where(by_set, 0.0)

    def _first_cut(self, feature: Tensor, cuts: _Cuts, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        node = self._node
        n_entries = len(node)
        missing = self._ordinals.missing[feature]
        by_set = self._ordinals.categorical[feature]

        # A candidate's number is twice its entry's, and one more if missing values go left.
        candidates = torch.arange(2 * n_entries, device=node.device).view(-1, 2)
        within_cutoff = candidates.where(cuts.scores <= cutoff[node, None], 2 * n_entries - 1)
        chosen = self._reduce(within_cutoff.amin(1), "amin")
        last_left = chosen // 2
        first_right = (last_left + 1).clamp(max=n_entries - 1)
        low_row = self._nodes.row[cuts.order[last_left]].where(~by_set, -1)
        high_row = self._nodes.row[cuts.order[first_right]].where((cuts.ordinal[first_right] != missing) & ~by_set, -1)

        is_missing = cuts.ordinal == missing[node]
        on_left = candidates[:, 0] <= chosen[node]
        has_missing, missing_in_set = self._reduce(torch.stack([is_missing, is_missing & on_left]).long(), "sum") > 0
        missing_left = torch.where(by_set, missing_in_set, chosen % 2 == 1)
        left_is_heavier = self._evaluator.left_is_heavier(cuts.left_weight[last_left])
        missing_left = torch.where(has_missing, missing_left, left_is_heavier)

        has_split = cutoff.isfinite()
        where = torch.stack([feature, torch.zeros_like(feature), low_row, high_row, missing_left], 1)
        is_listed = (by_set & has_split)[node] & (on_left != missing_left[node])
        sets = (node << CATEGORY_BITS | cuts.ordinal)[is_listed].unique()
        return where.where(has_split[:, None], -1), sets
