"""The random part of gradient boosting: each round's rows, and the keys by which its nodes draw features.

A draw depends only on the member's seed, the round, and the row's number among the member's rows on all ranks.
"""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral

import torch
from torch import Tensor

from torch_boost.kernels.cpu.boosting.subsample import Subsample
from torch_boost.kernels.cpu.trees.engine import count_threads
from torch_boost.kernels.hashing import Stream, child_seeds, hashed
from torch_boost.kernels.trees import Sample
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.tree import TreeLearner, count_rows

_ROUNDS_AT_ONCE = 128  # whose keys are hashed together, since that takes some fifty torch operations
_SURE_DRAWS = 50  # among rows of which so many are expected to be drawn, none is with a probability of e**-50
_HASHES_AT_ONCE = 2**20


class RoundSampler:
    """Writes each round's draws into one `sample`, which has a tree for each of the batch's members and outputs."""

    def __init__(self, learner: TreeLearner, subsample: float, data: Data, batch: Batch, sample: Sample) -> None:
        self.sample = sample
        self.draws_rows = subsample < 1
        self._draws_features = learner.max_features is not None
        self._learner = learner
        self._batch = batch
        self._n_outputs = len(sample.keys) // len(batch)
        self._hashed_rounds = range(0)  # those whose keys are in hand
        if self.draws_rows:
            self._prepare_row_draws(subsample, data)

    def _prepare_row_draws(self, subsample: float, data: Data) -> None:
        self._subsample = subsample
        self._n_present = data.ranks.sum(self._batch.counts.count_nonzero(1))
        self._max_present = int(self._n_present.max())

        # What a round overwrites must be the sample's own, and not a view of the batch.
        counts = self.sample.counts.clone(memory_format=torch.contiguous_format)
        self.sample = self.sample._replace(counts=counts)
        self._min_leaf_is_fraction = not isinstance(self._learner.min_samples_leaf, Integral)
        if self._min_leaf_is_fraction:
            self.sample = self.sample._replace(min_leaf=torch.ones_like(self.sample.min_leaf))
        self._draw_rows = _row_drawer(data, self._batch.counts, counts)

    def draw(self, round_number: int) -> None:
        """Overwrite the sample with the draws of this round."""
        if not self.draws_rows and not self._draws_features:
            return
        if round_number not in self._hashed_rounds:
            self._hash_keys(range(round_number, round_number + _ROUNDS_AT_ONCE))

        index = round_number - self._hashed_rounds.start
        if self._draws_features:
            self.sample.keys.copy_(self._node_keys[index])
        if self.draws_rows:
            self._draw_rows(self._row_draws[index])
            if self._min_leaf_is_fraction:
                min_leaf = count_rows(self._learner.min_samples_leaf, self.sample.counts, self._batch.ranks)
                self.sample.min_leaf.copy_(min_leaf)

    def _hash_keys(self, rounds: range) -> None:
        """Work out the keys [rounds, trees] for nodes and for rows. A member's trees all draw the same rows."""
        device = self._batch.seeds.device
        round_numbers = torch.arange(rounds.start, rounds.stop, device=device)
        round_seeds = child_seeds(self._batch.seeds, Stream.ROUNDS, round_numbers[:, None])
        tree_seeds = child_seeds(round_seeds[..., None], Stream.MEMBERS, torch.arange(self._n_outputs, device=device))

        self._node_keys = hashed(tree_seeds, Stream.NODES).flatten(1)
        if self.draws_rows:
            keys = hashed(round_seeds, Stream.ROWS)
            self._row_draws = torch.stack([keys, self._hash_limits(keys)], 2).repeat_interleave(self._n_outputs, 1)
        self._hashed_rounds = rounds

    def _hash_limits(self, keys: Tensor) -> Tensor:
        """Return the hash below which a row is drawn [rounds, members]. A member that would draw none takes all."""
        limit = int(self._subsample * 2.0**63)
        n_tried = min(self._max_present, math.ceil(_SURE_DRAWS / self._subsample))
        numbers = torch.arange(1, n_tried + 1, device=keys.device)
        draws_any = []
        for some_keys in keys.split(max(1, _HASHES_AT_ONCE // (keys.shape[1] * n_tried + 1))):
            is_drawn = hashed(some_keys[..., None], numbers) < limit
            draws_any.append((is_drawn & (numbers <= self._n_present[:, None])).any(2))
        return torch.where(torch.cat(draws_any), limit, torch.iinfo(torch.int64).max)


def _row_drawer(data: Data, member_counts: Tensor, counts: Tensor) -> Callable[[Tensor], None]:
    """Return a function that overwrites the trees' `counts`, given each tree's key and limit [trees, 2]."""

    def number_rows() -> Tensor:
        return data.ranks.numbered(member_counts > 0)

    if data.on_cpu_kernels:
        n_threads = count_threads(len(counts), data.n_rows, data.n_features)
        return Subsample(member_counts.contiguous().numpy(), number_rows().numpy(), counts.numpy(), n_threads).draw
    if data.has_round_kernels:
        from torch_boost.kernels.cuda.boosting.subsample import draw_rows

        has_every_row = member_counts.stride(1) == 0 and not data.ranks.are_several
        return partial(draw_rows, counts, member_counts=member_counts, numbers=None if has_every_row else number_rows())

    numbers = number_rows()
    by_member = counts.unflatten(0, (len(member_counts), -1))

    def draw_in_torch(draws: Tensor) -> None:
        keys, limits = draws[:: by_member.shape[1], None].unbind(2)
        by_member.copy_((member_counts * (hashed(keys, numbers.long()) < limits))[:, None])

    return draw_in_torch
