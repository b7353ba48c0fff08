"""Any back end's search, over the columns of all ranks.

The ranks first tell each other their lowest scores. That fixes the score that counts as a tie, and the first rank
that reaches it picks the split, as one process would. It then sends the split and, in boosting, one bit for each row.
Every rank keeps the weights of all the rows, and changes them alike.
"""

from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data.sorted import SparseColumns
from torch_boost.distributed.columns import OwnColumns
from torch_boost.distributed.group import Group, only, packed, unpacked
from torch_boost.distributed.trees import DistributedTreeBuilder, DistributedTreeEngine
from torch_boost.kernels.cpu.stumps.search import RunningSums
from torch_boost.kernels.interface import FEATURE, Backend, BoostedWeights, Problem, SplitInfo
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.trees import Grower, Sample, TreeParams


class BestRank:
    """An `AllreduceBest` that remembers which rank won."""

    winners: Tensor  # [members]: the rank that picks each split of the last search

    def __init__(self, group: Group) -> None:
        self._group = group

    def __call__(self, lowest: Tensor, slack: Tensor) -> Tensor:
        by_rank = self._group.stacked(lowest).T
        lowest = by_rank.amin(1)
        self.winners = first_true(by_rank <= (lowest + slack)[:, None])
        return lowest.where(self.winners == self._group.rank, -torch.inf)


class DistributedBackend:
    """A `Backend` whose splits name features of the whole table. Its `columns` are only this rank's."""

    def __init__(self, own: OwnColumns, backend: Backend) -> None:
        self.own = own
        self._backend = backend
        self.name = backend.name
        self.columns = backend.columns
        self.most_categories = int(own.schema.n_categories.max())

    def search(self, problem: Problem, weights: Tensor, labels: Tensor) -> SplitInfo:
        problem = self._own_part(problem, BestRank(self.own.group))
        return self.merged(self._backend.search(problem, weights, labels))[0]

    def boost(self, problem: Problem, log_weights: Tensor, labels: Tensor) -> BoostedWeights:
        best_rank = BestRank(self.own.group)
        problem = self._own_part(problem, best_rank)
        weights = self.own.group.together(lambda: self._backend.boost(problem, log_weights, labels))
        return (
            _DistributedRunningSums(self, weights, best_rank)
            if isinstance(weights, RunningSums)
            else _DistributedLogWeights(self, weights)
        )

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._trees.grower(params, sample)

    @cached_property
    def _trees(self) -> DistributedTreeBuilder | DistributedTreeEngine:
        if self.name == "numba" or isinstance(columns := self.columns, SparseColumns):
            return self.own.group.together(partial(DistributedTreeEngine, self.own, self.columns))
        return self.own.group.together(partial(DistributedTreeBuilder, self.own, columns))

    def _own_part(self, problem: Problem, best_rank: BestRank) -> Problem:
        if problem.allowed is None:
            return problem._replace(allreduce_best=best_rank)
        features = self.own.features or range(1)
        return problem._replace(
            allreduce_best=best_rank, allowed=problem.allowed[:, features.start : features.stop].contiguous()
        )

    def _of_whole_table(self, found: SplitInfo) -> SplitInfo:
        """Return this rank's splits with the whole table's feature numbers and width of sets."""
        where = found.where.clone()
        sets = found.left_categories
        where[..., FEATURE] += self.own.features.start * (where[..., FEATURE] >= 0)
        return SplitInfo(where, pad(sets, (0, self.most_categories - sets.shape[-1])), found.class_weights)

    def merged(self, found: SplitInfo, *more: Tensor) -> tuple[SplitInfo, list[Tensor]]:
        """Return each member's split, and `more` [members, ...], from the rank that has one. Nothing is read."""
        mine = found.where[..., FEATURE] >= 0
        parts = (*self._of_whole_table(found), *more)
        taken, *theirs = self.own.group.merged(mine, *(only(mine, part) for part in parts))
        # Where no rank has a split, all have found the same constant stump.
        where, sets, shares, *rest = (
            torch.where(taken.view(-1, *[1] * (own.ndim - 1)), other, own)
            for other, own in zip(theirs, parts, strict=True)
        )
        return SplitInfo(where, sets, shares), rest


class _DistributedLogWeights:
    """`BoostedWeights` over those of the torch and Triton back ends."""

    xp: ModuleType = torch

    def __init__(self, backend: DistributedBackend, weights: Any) -> None:
        self._backend = backend
        self._weights = weights

    def best_splits(self) -> SplitInfo:
        found = self._weights.best_splits()
        goes_right = self._weights.goes_right()
        splits, (bits,) = self._backend.merged(found, packed(goes_right))
        self._goes_right = unpacked(bits, goes_right.shape[1])
        return splits

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        self._weights.scale_sides(log_factors, self._goes_right)

    def log_weights(self) -> Tensor:
        return self._weights.log_weights()


class _DistributedRunningSums:
    """`BoostedWeights` over Numba's. The winner's marks take the place of this rank's in the usual update."""

    xp: ModuleType = np

    def __init__(self, backend: DistributedBackend, weights: RunningSums, best_rank: BestRank) -> None:
        self._own = backend.own
        self._weights = weights
        self._best_rank = best_rank
        state = weights.state
        self._for_update = {
            "sums": state.found.side_sums,
            "side": state.changes.marked_side,
            "marks": state.changes.marks,
        }
        layout = [
            ("where", np.int64, (5,)),
            ("left_categories", bool, (backend.most_categories,)),
            ("class_weights", np.float64, state.found.side_sums.shape[1:]),
            *((name, part.dtype, part.shape[1:]) for name, part in self._for_update.items()),
        ]
        self._message = np.zeros(len(state.found.side_sums), np.dtype(layout, align=True))
        self._words = self._message.view(np.int64).reshape(len(self._message), -1)

    def best_splits(self) -> SplitInfo:
        found = self._weights.best_splits()
        message = self._message
        group = self._own.group
        winners = self._best_rank.winners.numpy()
        if group.rank in winners:
            found.where[..., FEATURE] += self._own.features.start * (found.where[..., FEATURE] >= 0)
            message["where"] = found.where
            message["class_weights"] = found.class_weights
            message["left_categories"] = 0
            message["left_categories"][..., : found.left_categories.shape[-1]] = found.left_categories
            for name, part in self._for_update.items():
                message[name] = part
        if len(winners) > 1:
            self._words[winners != group.rank] = 0
        group.spread(torch.from_numpy(self._words), int(winners[0]) if len(winners) == 1 else None)
        for name, part in self._for_update.items():
            part[:] = message[name]
        return SplitInfo(*(message[name].copy() for name in SplitInfo._fields))

    def scale(self, log_factors: np.ndarray, running: np.ndarray) -> None:
        self._weights.scale(log_factors, running)

    def log_weights(self) -> Tensor:
        return self._weights.log_weights()
