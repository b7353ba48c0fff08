"""Splitting any number of nodes at once, by sorting the entries by node and rank."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data import ragged
from torch_boost.data.sorted import Ordinals
from torch_boost.kernels.hashing import hashed
from torch_boost.kernels.interface import FEATURE, SHARE_STEPS, tolerance
from torch_boost.kernels.reference.scores import SplitEvaluator, first_true, missing_goes_left
from torch_boost.kernels.trees.interface import Growth, Sample
from torch_boost.kernels.trees.nodes import Level, reduced


class _Cuts(NamedTuple):
    """The cut after each entry, in order of node and then of one feature."""

    order: Tensor  # [entries]
    rank: Tensor  # [entries]
    scores: Tensor  # [entries, missing right and left]
    left: Tensor  # [classes, entries]: the units up to and including the entry


def best_by_sorting(
    ranks: Ordinals, growth: Growth, level: Level, min_leaf: Tensor, features: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each node's best split among its `features` [nodes, drawn], and the sets of those that have one."""
    scan = Scan(ranks, growth, level, min_leaf)
    scores, tries = scan.scores(features)
    return scan.first(features, scores, tries, scores.amin(1) + scan.slack)


def split_by_sorting(
    ranks: Ordinals,
    growth: Growth,
    sample: Sample,
    level: Level,
    find_best: Callable[[Ordinals, Growth, Level, Tensor, Tensor], tuple[Tensor, Tensor]] = best_by_sorting,
) -> tuple[Tensor, Tensor]:
    """Split the nodes of `level`, each by the features that it draws."""
    features, n_features = sample.features[level.member], sample.features.shape[1]
    where = features.new_full((len(features), 5), -1)
    waiting, found = torch.arange(len(features), device=features.device), []
    for first in range(0, n_features, growth.n_drawn):
        drawn = range(first, min(first + growth.n_drawn, n_features))
        for step in drawn if growth.n_drawn < n_features else ():
            other = (step + hashed(level.key, 2 + step) % (n_features - step))[:, None]
            taken = features.gather(1, other)
            features.scatter_(1, other, features[:, step, None].clone())
            features[:, step] = taken[:, 0]
        best, sets = find_best(ranks, growth, level, sample.min_leaf[level.member], features[:, first : drawn.stop])
        where[waiting], unsplit = best, best[:, FEATURE] < 0
        found.append((waiting[~unsplit], sets))
        if not unsplit.any():
            break
        level, features, waiting = level.subset(unsplit), features[unsplit], waiting[unsplit]
    split, sets = (torch.cat(column) for column in zip(*found, strict=True))
    return where, sets[ragged.places(ranks.n_categories[where[split, FEATURE]], split.argsort())]


class Scan:
    """Scores the cuts of one feature per node at a time."""

    def __init__(self, ranks: Ordinals, growth: Growth, level: Level, min_leaf: Tensor) -> None:
        self._ranks, self._level, entries = ranks, level, level.entries
        self._n_nodes, self._n_classes = level.total.shape
        units = level.units.new_zeros((self._n_classes, len(entries.node))).scatter_add_(0, level.classes, level.units)
        self._amounts = torch.cat([units, entries.count[None]])  # the count is summed like one more class
        self._sizes = entries.node.bincount(minlength=self._n_nodes)
        self._node = node = torch.repeat_interleave(self._sizes)  # of each entry, once sorted
        self._total, self._count, self._min_leaf = level.total.T[:, node], level.count[node], min_leaf[node]
        self._evaluator = SplitEvaluator(growth.criterion, level.least_share[node])
        self.slack = level.total.sum(1).double() * tolerance(ranks.of_row.shape[1])

    def scores(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lowest score of each try [nodes, tries], and the tries [tries, 2].

        A try is a place in `features` [nodes, drawn], and the class that orders its categories or else -1.
        """
        by_set = (self._ranks.n_categories[features] > 0).any(0).tolist()
        orders = [1] if self._n_classes == 2 else range(self._n_classes)
        tries = [(place, k) for place, is_set in enumerate(by_set) for k in (orders if is_set else [-1])]
        lowest = []
        for place, by_class in tries:
            cuts = self._cuts(features[:, place], torch.full_like(self._sizes, by_class) if by_class >= 0 else None)
            lowest.append(reduced(cuts.scores.amin(1), self._node, self._n_nodes, "amin"))
        return torch.stack(lowest, 1), features.new_tensor(tries)

    def first(self, features: Tensor, scores: Tensor, tries: Tensor, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first split that scores `cutoff` [nodes] or less; none where that is infinite."""
        places, by_classes = tries[first_true(scores <= cutoff[:, None])].unbind(1)
        feature, any_set = features.gather(1, places[:, None])[:, 0], bool((tries[:, 1] >= 0).any())
        return self._first(feature, self._cuts(feature, by_classes.clamp(min=0) if any_set else None), cutoff)

    def _cuts(self, feature: Tensor, by_class: Tensor | None) -> _Cuts:
        entries, node = self._level.entries, self._node
        rank = self._ranks.of_row[feature[entries.node], entries.row]
        keys, numeric = entries.node << 32 | rank, self._ranks.n_categories[feature] == 0
        if by_class is not None:
            keys = torch.where(numeric[entries.node], keys, entries.node << 32 | self._place_by_share(keys, by_class))
        keys, order = keys.sort()
        rank = rank[order]
        # Sums over many nodes wrap around, which their differences do not notice.
        running = pad(self._amounts[:, order], (1, 0)).cumsum(1)
        first = ragged.starts(self._sizes)
        left = running[:, 1:] - running[:, first][:, node]
        present = (rank != self._ranks.missing[feature][node]) | ~numeric[node]
        is_cut = pad(keys[1:] != keys[:-1], (0, 1)) & present
        scores = [self._scores(left, is_cut), torch.full_like(is_cut, torch.inf, dtype=torch.float64)]
        if not present.all():
            n_present = reduced(present.long(), node, self._n_nodes, "sum")
            missing = running[:, first + self._sizes] - running[:, first + n_present]
            scores[1] = self._scores(left + missing[:, node] * present, is_cut)
        return _Cuts(order, rank, torch.stack(scores, 1), left[:-1])

    def _scores(self, left: Tensor, is_cut: Tensor) -> Tensor:
        enough_rows = torch.minimum(left[-1], self._count - left[-1]) >= self._min_leaf
        return self._evaluator.scores(left[:-1], self._total).where(is_cut & enough_rows, torch.inf)

    def _place_by_share(self, keys: Tensor, by_class: Tensor) -> Tensor:
        """Order each node's categories as `reference.categories` does, so that sets are prefixes."""
        groups, group = keys.unique(return_inverse=True)
        sums = self._amounts.new_zeros((self._n_classes, len(groups))).index_add_(1, group, self._amounts[:-1])
        share = sums.gather(0, by_class[groups >> 32][None])[0].double() / sums.sum(0).double()
        share = share if self._n_classes == 2 else (share * SHARE_STEPS).round()
        return share.argsort(stable=True).argsort()[group]

    def _first(self, feature: Tensor, cuts: _Cuts, cutoff: Tensor) -> tuple[Tensor, Tensor]:
        node, n_entries, possible = self._node, len(self._node), cutoff.isfinite()
        numbers = torch.arange(2 * n_entries, device=node.device).view(-1, 2)
        good = numbers.where(cuts.scores <= cutoff[node, None], 2 * n_entries - 1)
        first = reduced(good.amin(1), node, self._n_nodes, "amin")
        last_left, missing_rank = first // 2, self._ranks.missing[feature]
        first_right = (last_left + 1).clamp(max=n_entries - 1)
        low_row, high_row = (self._level.entries.row[cuts.order[place]] for place in (last_left, first_right))
        high_row = high_row.where(cuts.rank[first_right] != missing_rank, -1)

        set_sizes = self._ranks.n_categories[feature] * possible
        is_missing, on_left = cuts.rank == missing_rank[node], numbers[:, 0] <= first[node]
        in_set = reduced((is_missing & on_left).long(), node, self._n_nodes, "amax") > 0
        heavier = missing_goes_left(cuts.left[:, last_left].T, self._level.total, self.slack)
        seen = reduced(is_missing.long(), node, self._n_nodes, "amax") > 0
        missing_left = torch.where(seen, torch.where(set_sizes > 0, in_set, first % 2 == 1), heavier)

        sets, listed = missing_left.repeat_interleave(set_sizes), (set_sizes > 0)[node] & ~is_missing
        sets[(ragged.starts(set_sizes)[node] + cuts.rank)[listed]] = on_left[listed]
        low_row, high_row = (rows.where(set_sizes == 0, -1) for rows in (low_row, high_row))
        where = torch.stack([feature, torch.zeros_like(feature), low_row, high_row, missing_left], 1)
        return where.where(possible[:, None], -1), sets
