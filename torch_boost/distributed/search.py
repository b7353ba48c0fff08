"""Any back end's search, over the columns of all ranks.

The ranks choose each stump as `agreement.py` describes. Every rank keeps the weights of all the rows, and changes
them alike.
"""

from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data.sorted import SortedColumns
from torch_boost.distributed.agreement import best_of_ranks
from torch_boost.distributed.columns import LocalColumns
from torch_boost.distributed.group import Group
from torch_boost.distributed.messages import broadcastable, pack_bits, unpack_bits, zeroed_outside
from torch_boost.distributed.trees import DistributedTreeEngine, SortedColumnGrowth
from torch_boost.kernels.cpu.stumps.running_sums import RunningSums
from torch_boost.kernels.interface import FEATURE, Backend, BoostedWeights, Problem, SplitInfo
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.reference.tree.scan import Ordinals, find_ordinals
from torch_boost.kernels.trees import Grower, Sample, TreeParams


class BestRank:
    """An `AllreduceBest` that remembers which rank won."""

    winners: Tensor  # [members]: the rank that picks each split of the last search

    def __init__(self, group: Group) -> None:
        self._group = group

    def __call__(self, lowest: Tensor, slack: Tensor) -> Tensor:
        best_score, ties = best_of_ranks(self._group, lowest, slack, draw=torch.zeros_like(lowest))
        self.winners = first_true(ties)  # stumps take the features in order, and so the ranks
        return best_score.where(self.winners == self._group.rank, -torch.inf)  # which no split of another rank reaches


class DistributedBackend:
    """A `Backend` whose splits name features of the whole table. Its `columns` are only this rank's."""

    def __init__(self, local: LocalColumns, backend: Backend) -> None:
        self.local = local
        self._backend = backend
        self.name = backend.name
        self.columns = backend.columns
        self.max_categories = int(local.schema.n_categories.max())

    def search(self, problem: Problem, weights: Tensor, labels: Tensor) -> SplitInfo:
        problem = self._local_problem(problem, BestRank(self.local.group))
        splits, _ = self.merged(self._backend.search(problem, weights, labels))
        return splits

    def boost(self, problem: Problem, log_weights: Tensor, labels: Tensor) -> BoostedWeights:
        best_rank = BestRank(self.local.group)
        problem = self._local_problem(problem, best_rank)
        weights = self.local.group.together(lambda: self._backend.boost(problem, log_weights, labels))
        if isinstance(weights, RunningSums):
            return _DistributedRunningSums(self, weights, best_rank)
        return _DistributedLogWeights(self, weights)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        if self.name == "numba":
            return self._cpu_engine.grower(params, sample)
        return self.local.group.together(lambda: SortedColumnGrowth(self.local, self._ordinals, params, sample))

    @cached_property
    def _cpu_engine(self) -> DistributedTreeEngine:
        return self.local.group.together(partial(DistributedTreeEngine, self.local, self.columns))

    @cached_property
    def _ordinals(self) -> Ordinals:
        assert isinstance(self.columns, SortedColumns)
        return find_ordinals(self.columns)

    def _local_problem(self, problem: Problem, best_rank: BestRank) -> Problem:
        """Return `problem` for this rank's features alone."""
        problem = problem._replace(allreduce_best=best_rank)
        if problem.allowed is None:
            return problem
        features = self.local.features or range(1)  # a rank without features has one constant column
        return problem._replace(allowed=problem.allowed[:, features.start : features.stop].contiguous())

    def _with_global_features(self, splits: SplitInfo) -> SplitInfo:
        """Return this rank's splits with the whole table's feature numbers and width of sets."""
        where = splits.where.clone()
        features = where[..., FEATURE]
        where[..., FEATURE] = torch.where(features >= 0, features + self.local.features.start, features)
        n_padding = self.max_categories - splits.left_categories.shape[-1]
        return SplitInfo(where, pad(splits.left_categories, (0, n_padding)), splits.class_weights)

    def merged(self, splits: SplitInfo, *extras: Tensor) -> tuple[SplitInfo, list[Tensor]]:
        """Return each member's split, and `extras` [members, ...], from the rank that has one. Nothing is read."""
        has_split = splits.where[..., FEATURE] >= 0
        local_parts = (*self._with_global_features(splits), *extras)
        sent = [zeroed_outside(has_split, part) for part in local_parts]
        any_has_split, *received_parts = self.local.group.merged(has_split, *sent)

        # Where no rank has a split, all have found the same constant stump.
        parts = []
        for received, local in zip(received_parts, local_parts, strict=True):
            parts.append(torch.where(broadcastable(any_has_split, local), received, local))
        where, left_categories, class_weights, *merged_extras = parts
        return SplitInfo(where, left_categories, class_weights), merged_extras


class _DistributedLogWeights:
    """`BoostedWeights` over those of the torch and Triton back ends."""

    xp: ModuleType = torch

    def __init__(self, backend: DistributedBackend, weights: Any) -> None:
        self._backend = backend
        self._weights = weights

    def best_splits(self) -> SplitInfo:
        local_splits = self._weights.best_splits()
        goes_right = self._weights.goes_right()
        splits, (bits,) = self._backend.merged(local_splits, pack_bits(goes_right))
        self._goes_right = unpack_bits(bits, goes_right.shape[1])
        return splits

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        self._weights.scale_sides(log_factors, self._goes_right)

    def log_weights(self) -> Tensor:
        return self._weights.log_weights()


class _DistributedRunningSums:
    """`BoostedWeights` over Numba's. The winner's marks take the place of this rank's in the usual update."""

    xp: ModuleType = np

    def __init__(self, backend: DistributedBackend, weights: RunningSums, best_rank: BestRank) -> None:
        self._local = backend.local
        self._weights = weights
        self._best_rank = best_rank

        state = weights.state
        self._update_inputs = {
            "sums": state.splits.side_sums,
            "side": state.changes.marked_side,
            "marks": state.changes.marks,
        }

        # A message has one record for each member: its split, and then what the update reads.
        n_members, *class_weights_shape = state.splits.side_sums.shape
        layout = [
            ("where", np.int64, (5,)),
            ("left_categories", bool, (backend.max_categories,)),
            ("class_weights", np.float64, tuple(class_weights_shape)),
            *((name, array.dtype, array.shape[1:]) for name, array in self._update_inputs.items()),
        ]
        self._message = np.zeros(n_members, np.dtype(layout, align=True))
        self._words = self._message.view(np.int64).reshape(n_members, -1)

    def best_splits(self) -> SplitInfo:
        local_splits = self._weights.best_splits()
        group = self._local.group
        winners = self._best_rank.winners.numpy()
        if group.rank in winners:
            self._write_message(local_splits)

        if len(winners) == 1:
            group.broadcast(torch.from_numpy(self._words), int(winners[0]))
        else:
            self._words[winners != group.rank] = 0
            group.merge_bits(torch.from_numpy(self._words))

        for name, array in self._update_inputs.items():
            array[:] = self._message[name]
        return SplitInfo(*(self._message[name].copy() for name in SplitInfo._fields))

    def _write_message(self, splits: SplitInfo) -> None:
        features = splits.where[..., FEATURE]
        features[features >= 0] += self._local.features.start

        message = self._message
        message["where"] = splits.where
        message["class_weights"] = splits.class_weights
        message["left_categories"] = 0
        message["left_categories"][..., : splits.left_categories.shape[-1]] = splits.left_categories
        for name, array in self._update_inputs.items():
            message[name] = array

    def scale(self, log_factors: np.ndarray, running: np.ndarray) -> None:
        self._weights.scale(log_factors, running)

    def log_weights(self) -> Tensor:
        return self._weights.log_weights()
