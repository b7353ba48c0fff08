"""A batch's tables of target statistics, and their trees as plain ones on the user's own columns.

A split on a statistic sends the categories up to some bin left, which is a set of categories like any other.
"""

import zlib
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from torch_boost.data.limits import MAX_ROWS
from torch_boost.data.rows import Rows
from torch_boost.data.schema import Schema
from torch_boost.ensembles.objective import Objective
from torch_boost.ensembles.target_statistics import growing, means
from torch_boost.ensembles.target_statistics.columns import category_codes, joined_values, make_columns
from torch_boost.ensembles.target_statistics.growing import Part
from torch_boost.ensembles.target_statistics.means import UNSEEN, CategoryColumn, Statistic
from torch_boost.ensembles.target_statistics.targets import centred_targets
from torch_boost.kernels.cpu.trees.engine import count_threads
from torch_boost.kernels.interface import CUT, FEATURE, HIGH_ROW, LOW_ROW
from torch_boost.kernels.trees import Grower, Sample, TreeArrays, TreeParams
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner
from torch_boost.models.checks import require
from torch_boost.models.history import GradientHistory, StatisticSplits
from torch_boost.models.trees import Trees

MAX_PLAIN_CATEGORIES = 32  # a column in which a member has more may be replaced by its statistics
MAX_BINS = 64  # of a statistic. More were no better, and make more distinct sets
OUTPUTS_AT_ONCE = 8  # whose trees see each other's statistics. With all, the work would grow as the classes squared


def has_many_categories(data: Data) -> bool:
    """Say whether a column may get statistics."""
    return bool((data.schema.n_categories > MAX_PLAIN_CATEGORIES).any())


class StatisticsTable:
    """A `TreeTable`, behind which each member has a table of its own."""

    routes_absent = True

    def __init__(self, data: Data, batch: Batch, learner: TreeLearner, objective: Objective, min_rows: int) -> None:
        """This leaves the `objective`'s raw scores at the best constant.

        A category needs `min_rows` for a mean. That also replaces the `learner`'s limit, where no set is chosen from
        many categories.
        """
        self._data = data
        self._learner = learner
        self._min_rows = min(int(min_rows), MAX_ROWS)
        self._n_trees = len(batch) * objective.n_outputs
        self._categories = data.searched_categories()
        self._known_categories = data.schema.category_values()  # a warm start also knows some that no row has
        self._sets: dict[tuple[int, int, int], tuple[bool, Tensor]] = {}  # by the arguments of `_set`

        self._columns = {
            feature: CategoryColumn(
                feature, category_codes(data, learner.max_bins, feature), len(categories), data.ranks
            )
            for feature, categories in enumerate(self._categories)
            if len(categories) > MAX_PLAIN_CATEGORIES
        }
        targets, weights = centred_targets(objective, batch)
        self._parts: list[Part] = []
        for number, member in enumerate(batch.singles()):
            self._parts += self._member_parts(member, number * objective.n_outputs, targets[number], weights[number])

    def _member_parts(self, member: Batch, first_tree: int, targets: Tensor, weights: Tensor) -> Iterator[Part]:
        folds = means.assign_folds(member.counts[0] > 0, member.seeds[0], self._data.groups, member.ranks)
        rows = {}
        for feature in sorted(self._columns.keys() & member.features[0].tolist()):
            counts = means.count_rows(folds, self._columns[feature])
            if counts[:, 1:].any(0).sum() > MAX_PLAIN_CATEGORIES:
                rows[feature] = counts

        for first in range(0, len(targets), OUTPUTS_AT_ONCE):
            last = min(first + OUTPUTS_AT_ONCE, len(targets))
            outputs = list(zip(targets[first:last], weights[first:last], strict=True))
            statistics = self._statistics(outputs, folds, rows)
            yield self._part(slice(first_tree + first, first_tree + last), statistics, folds, set(rows))

    def _statistics(
        self, outputs: list[tuple[Tensor, Tensor]], folds: Tensor, rows: dict[int, Tensor]
    ) -> list[Statistic]:
        """Return the statistics for some `outputs`, each its targets and weights, given the features' `count_rows`.

        A column whose means differ only by chance stays as it is, since it may still matter within a node.
        """
        columns = [self._columns[feature] for feature in rows]
        columns = [column for column in columns if any(means.has_effect(*output, folds, column) for output in outputs)]
        features = [column.feature for column in columns]
        max_bins = min(MAX_BINS, int(self._learner.max_bins or MAX_BINS))

        statistics = []
        for output in outputs:
            by_column = means.out_of_fold_means(*output, folds, columns, [rows[feature] for feature in features])
            for feature, values in zip(features, by_column, strict=True):
                bins = means.binned_means(values, rows[feature], max_bins, self._min_rows)
                statistics.append(Statistic(feature, bins))
        return statistics + [Statistic(feature, means.binned_counts(rows[feature], max_bins)) for feature in features]

    def _part(self, trees: slice, statistics: list[Statistic], folds: Tensor, many_categories: set[int]) -> Part:
        bins_of_rows = folds.new_empty((len(statistics), len(folds)), dtype=torch.uint8)
        checksum = 0
        for number, (feature, bins) in enumerate(statistics):
            bins_of_rows[number] = bins[folds, self._columns[feature].codes.long()]
            checksum = zlib.crc32(bins.cpu().numpy().tobytes(), checksum)

        replaced = {statistic.feature for statistic in statistics}
        kept = [feature for feature in range(self._data.n_features) if feature not in replaced]
        columns = make_columns(self._data, self._learner, kept, bins_of_rows)
        min_rows = self._min_rows if replaced == many_categories else None
        return Part(trees, kept, statistics, bins_of_rows, columns, checksum, min_rows)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        data = self._data
        n_threads = count_threads(self._n_trees, data.n_rows, data.n_features)
        sends_messages = data.fits_singly or data.ranks.are_several
        if not data.on_cpu_kernels or sends_messages or len(self._parts) < n_threads:
            n_threads = 1  # here; each part may then use them all
        return growing.grower(self._parts, params, sample, self._learner.max_features is not None, n_threads)

    def beside(self, where: Tensor) -> Tensor:
        return self._data.for_trees(self._learner.max_bins).beside(where)

    def model(self, trees: list[TreeArrays]) -> tuple[Trees, StatisticSplits]:
        """Return some whole rounds as plain trees, and what their sets were made from."""
        where = torch.cat([tree.where for tree in trees])
        n_nodes = [len(tree.where) for tree in trees]
        tree_of_node = torch.repeat_interleave(where.new_tensor(n_nodes)) % self._n_trees

        part_of_node = torch.zeros_like(tree_of_node)
        cuts = where.new_full((len(where), 2), -1)
        checksums = torch.zeros((len(trees) // self._n_trees, self._n_trees), dtype=torch.int64, device="cpu")
        for number, part in enumerate(self._parts):
            in_part = (tree_of_node >= part.trees.start) & (tree_of_node < part.trees.stop)
            on_statistic = in_part & (where[:, CUT] >= len(part.kept))
            part_of_node[in_part] = number
            cuts[on_statistic] = _cuts(part, where[on_statistic])
            checksums[:, part.trees] = part.checksum

        where[cuts[:, 0] >= 0, LOW_ROW : HIGH_ROW + 1] = -1  # as in any split on categories
        trees = [tree._replace(where=nodes) for tree, nodes in zip(trees, where.split(n_nodes), strict=True)]
        model = self._learner.model(self._data, trees, self._n_trees)

        cuts = cuts[model.is_split].cpu()
        sets = {}
        for split, (number, cut) in enumerate(zip(part_of_node[model.is_split].tolist(), cuts.tolist(), strict=True)):
            if cut[0] >= 0:
                sets[split] = self._set(number, *cut)
        return model.with_splits(model.splits.with_sets(sets)), StatisticSplits(cuts.int(), checksums)

    def _set(self, part: int, statistic: int, last_left: int) -> tuple[bool, Tensor]:
        """Return whether missing values go left at a cut of a statistic, and the categories that go the other way."""
        key = (part, statistic, last_left)
        if key not in self._sets:
            feature, bins = self._parts[part].statistics[statistic]
            goes_left = bins[UNSEEN].cpu() <= last_left
            listed = self._categories[feature][goes_left[1:] != goes_left[0]]
            indices = torch.searchsorted(self._known_categories[feature], listed)
            self._sets[key] = bool(goes_left[0]), indices.int().to(bins.device)
        return self._sets[key]

    def as_trained(self, earlier: GradientHistory) -> tuple[Trees, Callable[[Rows, slice], Rows]]:
        """Return the `earlier` trees, and a function that makes their input of a span of the training rows.

        A tree that was grown on these very statistics reads them out of fold again, so that a row ends in the leaf that
        it was trained in. Any other tree keeps its sets.
        """
        data = self._data
        trees = earlier.ensemble.to(data.device)
        assert isinstance(trees, Trees)
        cuts, checksums = earlier.statistic_splits()
        statistic, last_left = cuts.long().T
        tree_of_split = torch.repeat_interleave(trees.sizes.flatten().cpu())

        column = torch.full_like(statistic, -1)
        n_added = 0
        for part in self._parts:
            is_same = torch.zeros_like(checksums, dtype=torch.bool)
            is_same[:, part.trees] = checksums[:, part.trees] == part.checksum
            chosen = is_same.flatten()[tree_of_split] & (statistic >= 0)
            require((statistic[chosen] < len(part.statistics)).all(), "a split's statistic is out of range")
            column[chosen] = n_added + statistic[chosen]
            n_added += len(part.statistics)
        if (column < 0).all():
            return trees, lambda rows, span: rows

        added = data.of_own_rows(torch.cat([part.bins_of_rows for part in self._parts]).T)

        def with_statistics(rows: Rows, span: slice) -> Rows:
            values = joined_values(rows.values, list(range(data.n_features)), added[span])
            return Rows(values, Schema([None] * values.shape[1]), data.device, values)

        splits = trees.splits.on_added_columns(n_added, column.to(data.device), last_left.to(data.device))
        return trees.with_splits(splits), with_statistics


def _cuts(part: Part, where: Tensor) -> Tensor:
    """Return the statistic and its last bin that goes left [splits, 2], for splits on a part's statistics."""
    where[:, FEATURE] = where[:, CUT]
    last_left = part.columns.table.beside(where).long().sum(1) // 2
    return torch.stack([where[:, CUT] - len(part.kept), last_left], 1)
