"""Scoring every cut of many nodes at once, by sorting their entries by node and value."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import ROW_BITS, SortedColumns
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.reference.tree.statistics import COUNT, WEIGHT, Evaluator, reduced

CATEGORY_BITS = 16


class Ordinals(NamedTuple):
    """Each cell's place among the distinct values of its column, which for a category is its place in the list."""

    of_row: Tensor  # [features, rows], int32
    missing: Tensor  # [features], int64: the ordinal of a missing value, one above all others
    categorical: Tensor  # [features], bool


def find_ordinals(columns: SortedColumns) -> Ordinals:
    """Return the ordinals, on the device of `columns`."""
    n_features, n_rows = columns.order.shape
    check_memory(f"Indexing {n_rows:,} x {n_features:,} values", n_rows * (4 * n_features + 20), columns.order.device)
    of_row = torch.empty_like(columns.order)
    missing = torch.empty_like(columns.n_present)
    step = max(1, 2**18 // n_rows)
    for first in range(0, n_features, step):
        order = columns.order[first : first + step]
        ends_value = (order >= 0).int()
        finished = ends_value.cumsum(1, dtype=torch.int32)
        missing[first : first + step] = finished[:, -1]
        of_row[first : first + step].scatter_(1, (order & ROW_BITS).long(), finished - ends_value)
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

        A try is a place in `features` [nodes, drawn], and the lane that orders its categories or else -1.
        """
        by_set = self._ordinals.categorical[features].any(0).tolist()
        n_classes = self._evaluator.params.n_classes
        orders = [1] if n_classes == 2 else range(n_classes or 1)
        tries = [(place, lane) for place, is_set in enumerate(by_set) for lane in (orders if is_set else [-1])]
        lowest = []
        for place, lane in tries:
            cuts = self._cuts(features[:, place], torch.full_like(self._sizes, lane) if lane >= 0 else None)
            lowest.append(reduced(cuts.scores.amin(1), self._node, self._n_nodes, "amin"))
        return torch.stack(lowest, 1), features.new_tensor(tries)

    def first(self, features: Tensor, scores: Tensor, tries: Tensor, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        """Return `where` and `sets` for the first split that scores `cutoff` [nodes] or less, if that is finite."""
        places, lanes = tries[first_true(scores <= cutoff[:, None])].unbind(1)
        feature = features.gather(1, places[:, None])[:, 0]
        any_set = bool((tries[:, 1] >= 0).any())
        return self._first(feature, self._cuts(feature, lanes.clamp(min=0) if any_set else None), cutoff)

    def _cuts(self, feature: Tensor, by_lane: Tensor | None) -> _Cuts:
        nodes = self._nodes
        node = self._node
        missing = self._ordinals.missing[feature]
        ordinal = self._ordinals.of_row[feature[nodes.node], nodes.row].long()
        by_set = self._ordinals.categorical[feature]
        keys = nodes.node << 32 | ordinal
        cost = torch.zeros_like(nodes.weight)
        if by_lane is not None:
            groups, group = keys.unique(return_inverse=True)
            counts = reduced(nodes.lanes[COUNT], group, len(groups), "sum")[group]
            rare = by_set[nodes.node] & (counts < self._evaluator.params.min_category_count)
            ordinal = torch.where(rare, missing[nodes.node], ordinal)
            groups, group = (nodes.node << 32 | ordinal).unique(return_inverse=True)
            means = self._evaluator.means(reduced(nodes.lanes, group, len(groups), "sum"), groups >> 32, by_lane)
            keys = torch.where(by_set[nodes.node], nodes.node << 32 | means.argsort(stable=True).argsort()[group], keys)
            cost = (self._evaluator.group_cost * ((groups >> 32).bincount() - 1).clamp(min=1)).where(by_set, 0.0)
        keys, order = keys.sort()
        ordinal = ordinal[order]
        first = ragged.starts(self._sizes)

        # One flat sum uses a whole GPU. It wraps around over many nodes and lanes, which differences do not notice.
        running = pad(nodes.lanes[:, order], (1, 0))
        running = running.flatten().cumsum(0).view_as(running)
        left = running[:, 1:] - running[:, first][:, node]
        present = (ordinal != missing[node]) | by_set[node]
        is_cut = pad(keys[1:] != keys[:-1], (0, 1)) & present
        scores = [
            self._evaluator.scores(left, node, feature + self._first_feature) + cost[node],
            torch.full_like(is_cut, torch.inf, dtype=torch.float64),
        ]
        if not present.all():
            n_present = reduced(present.long(), node, self._n_nodes, "sum")
            of_missing = running[:, first + self._sizes] - running[:, first + n_present]
            scores[1] = (
                self._evaluator.scores(left + of_missing[:, node] * present, node, feature + self._first_feature)
                + cost[node]
            )
        return _Cuts(order, ordinal, torch.stack(scores, 1).where(is_cut[:, None], torch.inf), left[WEIGHT])

    def _first(self, feature: Tensor, cuts: _Cuts, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        node = self._node
        n_entries = len(self._node)
        possible = cutoff.isfinite()
        numbers = torch.arange(2 * n_entries, device=node.device).view(-1, 2)
        good = numbers.where(cuts.scores <= cutoff[node, None], 2 * n_entries - 1)
        first = reduced(good.amin(1), node, self._n_nodes, "amin")
        last_left = first // 2
        missing = self._ordinals.missing[feature]
        by_set = self._ordinals.categorical[feature]
        first_right = (last_left + 1).clamp(max=n_entries - 1)
        low_row, high_row = (self._nodes.row[cuts.order[place]] for place in (last_left, first_right))
        low_row = low_row.where(~by_set, -1)
        high_row = high_row.where((cuts.ordinal[first_right] != missing) & ~by_set, -1)

        is_missing = cuts.ordinal == missing[node]
        on_left = numbers[:, 0] <= first[node]
        whole = self._nodes.total[WEIGHT]
        seen, in_set = reduced(torch.stack([is_missing, is_missing & on_left]).long(), node, self._n_nodes, "sum") > 0
        heavier = (2 * cuts.left_weight[last_left] - whole).double() >= -self._evaluator.tolerance * whole.double()
        missing_left = torch.where(seen, torch.where(by_set, in_set, first % 2 == 1), heavier)

        listed = (by_set & possible)[node] & (on_left != missing_left[node])
        where = torch.stack([feature, torch.zeros_like(feature), low_row, high_row, missing_left], 1)
        return where.where(possible[:, None], -1), (node << CATEGORY_BITS | cuts.ordinal)[listed].unique()
