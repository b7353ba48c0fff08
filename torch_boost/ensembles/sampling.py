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
        self._hash_limit = int(subsample * 2.0**63)  # a row is drawn if its hash is below this
        self._row_numbers = (self._batch.counts > 0).cumsum(1, dtype=torch.int32)

        # What a round overwrites must be the sample's own, and not a view of the batch.
        counts = self.sample.counts.clone(memory_format=torch.contiguous_format)
        self.sample = self.sample._replace(counts=counts)
        self._min_leaf_is_fraction = not isinstance(self._learner.min_samples_leaf, Integral)
        if self._min_leaf_is_fraction:
            self.sample = self.sample._replace(min_leaf=torch.ones_like(self.sample.min_leaf))

        self._kernel = None
        if data.on_cpu_kernels:
            all_counts = self._batch.counts.contiguous().numpy()
            n_threads = count_threads(len(counts), data.n_rows, data.n_features)
            self._kernel = Subsample(all_counts, self._row_numbers.numpy(), counts.numpy(), self._hash_limit, n_threads)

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
            self._draw_rows(self._row_keys[index])

    def _hash_keys(self, rounds: range) -> None:
        """Work out the keys [rounds, trees] for nodes and for rows. A member's trees all draw the same rows."""
        device = self._batch.seeds.device
        round_numbers = torch.arange(rounds.start, rounds.stop, device=device)
        round_seeds = child_seeds(self._batch.seeds, Stream.ROUNDS, round_numbers[:, None])
        tree_seeds = child_seeds(round_seeds[..., None], Stream.MEMBERS, torch.arange(self._n_outputs, device=device))

        self._node_keys = hashed(tree_seeds, Stream.NODES).flatten(1)
        self._row_keys = hashed(round_seeds, Stream.ROWS).repeat_interleave(self._n_outputs, 1)
        self._hashed_rounds = rounds

    def _draw_rows(self, keys: Tensor) -> None:
        counts = self.sample.counts
        every_tree_has_rows = self._kernel is not None and self._kernel.draw(keys.numpy())
        if not every_tree_has_rows:
            all_counts = self._batch.counts
            is_drawn = hashed(keys[:: self._n_outputs, None], self._row_numbers.long()) < self._hash_limit
            drawn = all_counts * is_drawn
            drawn = drawn.where(drawn.any(1, keepdim=True), all_counts)  # a member that draws no row takes them all
            counts.unflatten(0, (len(all_counts), self._n_outputs)).copy_(drawn[:, None])

        if self._min_leaf_is_fraction:
            self.sample.min_leaf.copy_(count_rows(self._learner.min_samples_leaf, counts))
