"""Boosting a learner that takes its weights anew in every round."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import ModuleType

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torch_boost.kernels.hashing import Stream, child_seeds, hashed
from torch_boost.kernels.interface import FEATURE, quantise_logs, tolerance
from torch_boost.kernels.trees import LEAST_WEIGHT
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
        self._least = (batch.counts > 0).double() * LEAST_WEIGHT
        self.masses = self.logs.exp().clamp_(min=self._least)  # the rows' whole weights, the largest of which is 1

    def next_batch(self, weighted: bool = True) -> Batch:
        """Return the next round's batch."""
        batch = replace(self.batch, seeds=child_seeds(self.batch.seeds, Stream.ROUNDS, self.round))
        self.round += 1
        return batch.weighted(self.masses.clone()) if weighted else batch

    def scale_rows(self, log_factors: Callable[[int, slice], Tensor]) -> Tensor:
        """Add `log_factors(member, rows)` to the logarithms, and return the largest [members], which is taken off."""

        def add(rows: slice) -> Tensor:
            for member, logs in enumerate(self.logs):
                logs[rows].add_(log_factors(member, rows))
            return self.logs[:, rows].amax(1, keepdim=True)

        def settle(rows: slice) -> None:  # the rows that matter stay near 0, where floats are dense
            torch.maximum(self.logs[:, rows].sub_(largest).exp(), self._least[:, rows], out=self.masses[:, rows])

        largest = torch.stack(self.data.by_chunks(add)).amax(0)
        self.data.by_chunks(settle)
        return largest[:, 0]

    def log_weights(self) -> Tensor:
        return self.logs


class BoostedTrees(RoundWeights):
    """The tree as a `BoostedLearner`."""

    leaves_are_classes = False

    def __init__(self, learner: TreeLearner, data: Data, batch: Batch, log_weights: Tensor, first_round: int) -> None:
        super().__init__(data, batch, log_weights, first_round)
        self._learner = learner
        self._sample = learner.sample(batch, self.masses)  # which `scale_rows` changes in place
        self._grower = learner.grower(data, self._sample, batch.n_classes)

    def fit(self) -> tuple[Trees, Tensor]:
        with self.data.between_kernels():
            return self._grow()

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        y = self.batch.y
        width = log_factors.shape[2]
        by_node = [own[leaves].flatten() for own, leaves in zip(log_factors, self._leaves, strict=True)]

        def of_rows(member: int, rows: slice) -> Tensor:
            return by_node[member].index_select(0, y[member, rows].add(self._nodes[member][rows], alpha=width))

        self.scale_rows(of_rows)

    def _grow(self) -> tuple[Trees, Tensor]:
        self._sample.keys.copy_(hashed(self.next_batch(weighted=False).seeds, Stream.NODES))
        grown = trimmed(self.data, self._grower())
        is_leaf = [tree.where[:, FEATURE] < 0 for tree in grown]
        shares = [
            (tree.value * (tree.weight / tree.weight[0])[:, None])[own]
            for tree, own in zip(grown, is_leaf, strict=True)
        ]
        self._leaves = [(own.cumsum(0) - 1).clamp_(min=0) for own in is_leaf]  # of each node
        self._nodes = [tree.node_of_row for tree in grown]
        trees = self._learner.model(self.data, grown, len(grown))
        trees.leaf_values = trees.leaf_values.new_empty((len(trees.leaf_values), 0))
        return trees, pad_sequence(shares, batch_first=True)

    def leaf_counts(self, fits: Sequence[Trees]) -> Tensor:
        return torch.cat([torch.empty(0, dtype=torch.int64, device="cpu"), *(fit.leaf_counts() for fit in fits)])

    def ensemble(self, fits: Sequence[Trees], votes: Tensor) -> Trees:
        if fits:
            return Trees.joined(fits).with_leaf_values(votes)
        none = torch.empty((0, 5), dtype=torch.int64, device=votes.device)
        splits = self.data.splits(none, none.flatten(), none.flatten().int())
        return Trees(
            splits, none.bool().flatten(), none.view(0, len(self.batch)), votes.flatten(), votes.flatten(), votes
        )


class BoostedAny(RoundWeights):
    """Any learner as a `BoostedLearner`. Its leaves are the classes that it predicts."""

    leaves_are_classes = True

    def __init__(self, learner: Learner, data: Data, batch: Batch, log_weights: Tensor, first_round: int) -> None:
        super().__init__(data, batch, log_weights, first_round)
        self._learner = learner
        self._width = max(batch.n_classes, 2)

    def fit(self) -> tuple[list[Model], Tensor]:
        models = self._learner.fit_in_chunks(self.data, self.next_batch()).singles()
        shares = self._confusion(models)
        if self.round == 1:  # without a first vote, the model would not even know the heaviest class
            n_live = (shares.sum(1) > 0).sum(1).clamp(min=2)
            edges = shares.diagonal(0, 1, 2).sum(1) - 1 / n_live.double()
            useless = (edges.abs() if self._width == 2 else edges) <= tolerance(self.data.n_rows)
            for member in useless.nonzero()[:, 0].tolist():
                models[member] = Constant(shares[member].sum(0)[: self.batch.n_classes], self.data.n_features)
            shares = self._confusion(models) if useless.any() else shares
        return models, shares

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        self.scale_rows(lambda member, rows: log_factors[member].take(self._cells[member, rows]))

    def _confusion(self, models: list[Model]) -> Tensor:
        choices = [self.data.of_all_rows(model.choices(self.data.rows)) for model in models]
        self._cells = torch.stack(choices) * self._width + self.batch.y
        units = quantise_logs(self.logs)
        sums = units.new_zeros((len(models), self._width**2)).scatter_add_(1, self._cells, units)
        return (sums.double() / sums.sum(1, keepdim=True).double()).view(-1, self._width, self._width)

    def leaf_counts(self, fits: Sequence[list[Model]]) -> Tensor:
        return torch.full((len(fits) * len(self.batch),), self._width, device="cpu")

    def ensemble(self, fits: Sequence[list[Model]], votes: Tensor) -> ModelList:
        shape = (len(fits), len(self.batch), self._width, votes.shape[-1])
        return ModelList([model for models in fits for model in models], votes.view(shape))
