"""The random part of gradient boosting: each round's rows, and the keys by which its nodes draw features.

A draw depends only on the member's seed, the round, and the row's number among the member's rows.
"""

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


class RoundSampler:
    """Writes each round's draws into one `sample`, which has a tree for each of the batch's members and outputs."""

    def __init__(self, learner: TreeLearner, subsample: float, data: Data, batch: Batch, sample: Sample) -> None:
        self._learner = learner
        self._batch = batch
        self._n_outputs = len(sample.keys) // len(batch)
        self._first_round = -_ROUNDS_AT_ONCE  # of the keys in hand
        self.draws_rows = subsample < 1
        self.sample = sample
        if not self.draws_rows:
            return

        self._limit = int(subsample * 2.0**63)
        self._numbers = (batch.counts > 0).cumsum(1, dtype=torch.int32)
        self._follows_rows = not isinstance(learner.min_samples_leaf, Integral)
        counts = sample.counts.clone(memory_format=torch.contiguous_format)
        min_leaf = torch.ones_like(sample.min_leaf) if self._follows_rows else sample.min_leaf
        self.sample = sample._replace(counts=counts, min_leaf=min_leaf)
        self._kernel = None
        if data.on_cpu_kernels:
            given = batch.counts.contiguous().numpy()
            n_threads = count_threads(len(counts), data.n_rows, data.n_features)
            self._kernel = Subsample(given, self._numbers.numpy(), counts.numpy(), self._limit, n_threads)

    def draw(self, number: int) -> None:
        """Make the sample that of the round with this number."""
        draws_features = self._learner.max_features is not None
        if not self.draws_rows and not draws_features:
            return
        if number >= self._first_round + _ROUNDS_AT_ONCE:
            self._hash_keys(number)
        if draws_features:
            self.sample.keys.copy_(self._node_keys[number - self._first_round])
        if self.draws_rows:
            self._draw_rows(self._row_keys[number - self._first_round])

    def _hash_keys(self, first_round: int) -> None:
        device = self._batch.seeds.device
        rounds = torch.arange(first_round, first_round + _ROUNDS_AT_ONCE, device=device)
        seeds = child_seeds(self._batch.seeds, Stream.ROUNDS, rounds[:, None])
        tree_seeds = child_seeds(seeds[..., None], Stream.MEMBERS, torch.arange(self._n_outputs, device=device))
        self._first_round = first_round
        self._node_keys = hashed(tree_seeds, Stream.NODES).flatten(1)
        self._row_keys = hashed(seeds, Stream.ROWS).repeat_interleave(self._n_outputs, 1)

    def _draw_rows(self, keys: Tensor) -> None:
        """A tree needs a row, so a member that draws none takes all."""
        counts = self.sample.counts
        if self._kernel is None or not self._kernel.draw(keys.numpy()):
            given = self._batch.counts
            drawn = given * (hashed(keys[:: self._n_outputs, None], self._numbers.long()) < self._limit)
            drawn = drawn.where(drawn.any(1, keepdim=True), given)
            counts.unflatten(0, (len(given), self._n_outputs)).copy_(drawn[:, None])
        if self._follows_rows:
            self.sample.min_leaf.copy_(count_rows(self._learner.min_samples_leaf, counts))
