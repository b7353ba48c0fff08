"""Boosting a learner that takes its weights anew in every round."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_boost.kernels.hashing import Stream, child_seeds, hashed
from torch_boost.kernels.interface import FEATURE, quantise_logs, tolerance
from torch_boost.kernels.trees import MIN_WEIGHT, TreeArrays
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.tree import TreeLearner, trimmed
from torch_boost.models.base import Model
from torch_boost.models.ensemble import Constant, ModelList
from torch_boost.models.trees import Trees


class RoundWeights:
    """The rows' weights as logarithms, and each round's batch made from them."""

    xp: ModuleType = torch

    def __init__(self, data: Data, batch: Batch, log_weights: Tensor, first_round: int) -> None:
        self.data = data
        self.batch = batch
        self.round = first_round
        self.logs = log_weights - log_weights.amax(1, keepdim=True)
        self._floor = torch.zeros_like(self.logs).masked_fill_(batch.counts > 0, MIN_WEIGHT)
        self.values = self.logs.exp().clamp_(min=self._floor)  # weights times counts; the largest is 1

    def next_batch(self, weighted: bool = True) -> Batch:
        """Return the next round's batch."""
        batch = replace(self.batch, seeds=child_seeds(self.batch.seeds, Stream.ROUNDS, self.round))
        self.round += 1
        return batch.weighted(self.values.clone()) if weighted else batch

    def scale_rows(self, log_factors: Callable[[int, slice], Tensor]) -> Tensor:
        """Add `log_factors(member, rows)` to the logarithms, and return the largest [members], which is taken off."""

        def add(rows: slice) -> Tensor:
            for member, logs in enumerate(self.logs):
                logs[rows].add_(log_factors(member, rows))
            return self.logs[:, rows].amax(1, keepdim=True)

        def renormalise(rows: slice) -> None:  # the rows that matter stay near 0, where floats are dense
            logs = self.logs[:, rows].sub_(largest)
            torch.maximum(logs.exp(), self._floor[:, rows], out=self.values[:, rows])

        largest = torch.stack(self.data.by_chunks(add)).amax(0)
        self.data.by_chunks(renormalise)
        return largest[:, 0]

    def log_weights(self) -> Tensor:
        return self.logs


class BoostedTrees(RoundWeights):
    """The tree as a `BoostedLearner`."""

    leaves_are_classes = False

    def __init__(self, learner: TreeLearner, data: Data, batch: Batch, log_weights: Tensor, first_round: int) -> None:
        super().__init__(data, batch, log_weights, first_round)
        self._learner = learner
        self._sample = learner.sample(batch, self.values)  # which `scale_rows` changes in place
        self._grower = learner.grower(data, self._sample, batch.n_classes)

    def fit(self) -> tuple[Trees, Tensor]:
        with self.data.between_kernels():
            return self._grow()

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        n_classes = log_factors.shape[2]
        by_node = [  # for each member [nodes * classes]
            by_leaf[leaves].flatten() for by_leaf, leaves in zip(log_factors, self._leaf_of_node, strict=True)
        ]

        def of_rows(member: int, rows: slice) -> Tensor:
            nodes = self._node_of_row[member][rows]
            cells = self.batch.y[member, rows].add(nodes, alpha=n_classes)  # node * n_classes + class, in one pass
            return by_node[member].index_select(0, cells)

        self.scale_rows(of_rows)

    def leaf_rows(self) -> Tensor:
        """Return the number of rows in each leaf of the last fit [members, leaves]."""
        rows = self.batch.counts.new_zeros((len(self.batch), self._n_leaves))
        for member, nodes in enumerate(self._node_of_row):
            leaves = self._leaf_of_node[member].index_select(0, nodes)
            rows[member].index_add_(0, leaves, self.batch.counts[member])
        return rows

    def _grow(self) -> tuple[Trees, Tensor]:
        seeds = self.next_batch(weighted=False).seeds
        self._sample.keys.copy_(hashed(seeds, Stream.NODES))
        grown = trimmed(self.data, self._grower())

        self._node_of_row = [tree.node_of_row for tree in grown]
        self._leaf_of_node = []
        leaf_weights = []
        for tree in grown:
            is_leaf = tree.where[:, FEATURE] < 0
            self._leaf_of_node.append((is_leaf.cumsum(0) - 1).clamp_(min=0))
            leaf_weights.append(_class_weights(tree)[is_leaf])
        self._n_leaves = max(map(len, leaf_weights))

        trees = self._learner.model(self.data, grown, len(grown))
        trees.leaf_values = trees.leaf_values.new_empty((len(trees.leaf_values), 0))  # `ensemble` puts the votes there
        return trees, pad_sequence(leaf_weights, batch_first=True)

    def leaf_counts(self, fits: Sequence[Trees]) -> Tensor:
        if not fits:
            return torch.empty(0, dtype=torch.int64, device="cpu")
        return torch.cat([fit.leaf_counts() for fit in fits])

    def ensemble(self, fits: Sequence[Trees], votes: Tensor) -> Trees:
        if fits:
            return Trees.joined(fits).with_leaf_values(votes)

        empty = torch.empty(0, dtype=torch.int64, device=votes.device)
        return Trees(
            splits=self.data.splits(where=empty.view(0, 5), set_sizes=empty, sets=empty.int()),
            is_split=empty.bool(),
            sizes=empty.view(0, len(self.batch)),
            gains=empty.double(),
            covers=empty.double(),
            leaf_values=votes,
        )


def _class_weights(tree: TreeArrays) -> Tensor:
    """Return each node's weight in each class [nodes, classes], as a fraction of the root's weight."""
    return tree.value * (tree.weight / tree.weight[0])[:, None]


class BoostedAny(RoundWeights):
    """Any learner as a `BoostedLearner`. Its leaves are the classes that it predicts."""

    leaves_are_classes = True

    def __init__(self, learner: Learner, data: Data, batch: Batch, log_weights: Tensor, first_round: int) -> None:
        super().__init__(data, batch, log_weights, first_round)
        self._learner = learner
        self._n_classes = max(batch.n_classes, 2)

    def fit(self) -> tuple[list[Model], Tensor]:
        models = self._learner.fit_in_chunks(self.data, self.next_batch()).singles()
        confusion = self._confusion(models)
        if self.round != 1:
            return models, confusion

        # Without a first vote, the model would not even know the majority class.
        useless = self._is_no_better_than_chance(confusion)
        for member in useless.nonzero()[:, 0].tolist():
            class_priors = confusion[member].sum(0)[: self.batch.n_classes]
            models[member] = Constant(class_priors, self.data.n_features)
        if useless.any():
            confusion = self._confusion(models)
        return models, confusion

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        self.scale_rows(lambda member, rows: log_factors[member].take(self._cells[member, rows]))

    def _confusion(self, models: list[Model]) -> Tensor:
        """Return fractions of the weight [members, predicted class, true class], and keep each row's cell."""
        choices = [self.data.of_all_rows(model.choices(self.data.rows)) for model in models]
        self._cells = torch.stack(choices) * self._n_classes + self.batch.y

        fixed_weights = quantise_logs(self.logs)
        sums = fixed_weights.new_zeros((len(models), self._n_classes**2)).scatter_add_(1, self._cells, fixed_weights)
        fractions = sums.double() / sums.sum(1, keepdim=True).double()
        return fractions.view(-1, self._n_classes, self._n_classes)

    def _is_no_better_than_chance(self, confusion: Tensor) -> Tensor:
        """Say which members' learners [members] would get no vote."""
        n_live_classes = (confusion.sum(1) > 0).sum(1).clamp(min=2)
        accuracy = confusion.diagonal(0, 1, 2).sum(1)
        edge = accuracy - 1 / n_live_classes.double()
        if self._n_classes == 2:
            edge = edge.abs()  # a learner that is worse than chance is reversed
        return edge <= tolerance(self.data.n_rows)

    def leaf_counts(self, fits: Sequence[list[Model]]) -> Tensor:
        return torch.full((len(fits) * len(self.batch),), self._n_classes, device="cpu")

    def ensemble(self, fits: Sequence[list[Model]], votes: Tensor) -> ModelList:
        shape = (len(fits), len(self.batch), self._n_classes, votes.shape[-1])
        return ModelList([model for models in fits for model in models], votes.view(shape))
