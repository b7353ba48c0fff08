"""Bagging: the members' draws are a batch of counts over the one table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import MAX_ROWS, check_members, check_memory
from torch_boost.data.weights import class_factors
from torch_boost.kernels.draws import draw_features
from torch_boost.kernels.hashing import Stream, child_seeds
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_amount, check_choice, check_flag, count_features, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.bagged import MAX_SAMPLING_WEIGHT, BaggedModel, Draws
from torch_boost.models.ensemble import Ensemble, ModelList

MEMBER_BYTES = 128  # a lower bound: a seed, a leaf, and their copies while the members are joined
COPIES = 2  # of the fitted members, while they are joined


@dataclass(frozen=True)
class Bagging(Learner):
    """Rows that have weight are drawn uniformly, or by `class_weight`. They keep their weights, with a mean of 1.

    A member's draws depend only on the seed and its number, never on the chunk that it is fitted in.
    """

    learner: Learner
    n_members: int
    max_samples: Any = None
    max_features: Any = None
    bootstrap: bool = True
    voting: str = "soft"
    memory_budget: int | None = None
    class_weight: Any = None  # only with `bootstrap`
    max_chunk_size: int | None = None  # members in a chunk

    def __post_init__(self) -> None:
        whole_number("n_estimators", self.n_members)
        if self.max_samples is not None:
            check_amount("max_samples", self.max_samples, max_fraction=MAX_ROWS)
        count_features(self.max_features, None)
        check_flag("bootstrap", self.bootstrap)
        check_choice("voting", self.voting, ("soft", "hard"))
        if self.memory_budget is not None:
            whole_number("memory_budget", self.memory_budget)

    @property
    def reads_numbers(self) -> bool:
        return self.learner.reads_numbers

    def with_usable_features(self, data: Data, batch: Batch) -> Batch:
        batch = self.learner.with_usable_features(data, batch)
        n_features = batch.features.shape[1]
        if not data.schema.identifiers or count_features(self.max_features, n_features) == n_features:
            return batch

        # An identifier is blank, so a member that drew one would have drawn a feature too few.
        is_usable = ~torch.isin(batch.features, batch.features.new_tensor(data.schema.identifiers))
        n_usable = is_usable.sum(1).unique().tolist()
        n_needed = int(self.max_features) if isinstance(self.max_features, Integral) else 1
        if len(n_usable) > 1 or n_usable[0] < n_needed:
            return batch
        return replace(batch, features=batch.features[is_usable].view(len(batch), -1))

    def fit(self, data: Data, batch: Batch) -> ModelList:
        """Fit a *bag* of `n_members` for each member of `batch`."""
        check_members(self.n_members, "members", len(batch) * _min_member_bytes(batch))
        batch = self.with_usable_features(data, batch)
        draws = [self.plan(batch, bag) for bag in range(len(batch))]
        parts = [self.fit_members(data, batch, draws, chunk) for chunk in self.member_chunks(data, batch, draws)]
        members = parts[0].joined(parts)

        bags = []
        for numbers, bag_draws in zip(members.numbers().split(self.n_members), draws, strict=True):
            bags.append(self.model([members.take(numbers)], [bag_draws]))
        return ModelList.of(bags)

    def plan(self, batch: Batch, bag: int, first: int = 0) -> Draws:
        """Return the draws of one bag, from its member number `first` on."""
        copies = batch.counts[bag]
        size = self._draw_size(int(copies.sum()))

        features = batch.features[bag].cpu()
        n_features = count_features(self.max_features, len(features))
        draws_features = n_features < len(features)
        feature_bytes = 24 * len(features) if draws_features else 0
        check_members(self.n_members, "members", _min_member_bytes(batch) + feature_bytes)

        member_numbers = torch.arange(first, self.n_members, device="cpu")
        seeds = child_seeds(batch.seeds[bag].cpu(), Stream.MEMBERS, member_numbers)
        if draws_features:
            features = draw_features(features, n_features, seeds)
        features = features.expand(len(seeds), -1)

        not_once = (copies != 1).nonzero()[:, 0]
        odd_rows = torch.stack([not_once, copies[not_once]]).cpu()
        sampling_weights = self._sampling_weights(batch, bag)
        return Draws(seeds, features, size, bool(self.bootstrap), len(copies), odd_rows, sampling_weights)

    def _draw_size(self, n_rows: int) -> int:
        """Return how many rows a member draws, of `n_rows` that have weight."""
        if self.max_samples is None:
            size = n_rows
        elif isinstance(self.max_samples, Integral):
            size = int(self.max_samples)
        else:
            size = max(1, round(self.max_samples * n_rows))

        if size > MAX_ROWS:
            raise ValueError(f"max_samples asks for {size:,} rows in each draw; the limit is {MAX_ROWS:,}.")
        if size > n_rows and not self.bootstrap:
            raise ValueError(
                f"max_samples asks for {size:,} different rows, but only {n_rows:,} have weight. Draw fewer, or set "
                "bootstrap=True."
            )
        return size

    def _sampling_weights(self, batch: Batch, bag: int) -> Tensor | None:
        """Return whole numbers in proportion to the rows' sampling probabilities; None if those are all equal.

        Class weights steer the draws because, as weights, they change nothing in a pure leaf, and a full tree has no
        others.
        """
        if self.class_weight is None:
            return None

        member = batch.take(torch.tensor([bag], device="cpu"))
        classes, codes = member.named_by(self.class_weight)
        y = codes[0].cpu().numpy()
        weights = member.counted_weights()[0].cpu().numpy()
        has_weight = weights > 0
        factors = np.where(has_weight, class_factors(self.class_weight, classes, y, weights)[y], 0.0)
        if not factors.any():
            raise ValueError("class_weight leaves every row with zero weight.")

        rounded = np.rint(factors / factors.max() * MAX_SAMPLING_WEIGHT).astype(np.int32)
        rounded[(rounded == 0) & (factors > 0)] = 1  # rounding must not rule a row out
        if (rounded[has_weight] == MAX_SAMPLING_WEIGHT).all():
            return None
        return torch.from_numpy(rounded)

    def member_chunks(self, data: Data, batch: Batch, draws: Sequence[Draws]) -> Iterator[range]:
        """Cut the members, numbered through all the bags, into chunks that fit the memory budget."""
        members = range(len(draws) * len(draws[0].seeds))
        return self.learner.chunks(data, batch.n_classes, members, self.memory_budget, self.max_chunk_size)

    def fit_members(self, data: Data, batch: Batch, draws: Sequence[Draws], chunk: range) -> Ensemble:
        """Fit one chunk of members as one batch."""
        bag_size = len(draws[0].seeds)
        counts = []
        features = []
        seeds = []
        for bag in range(chunk[0] // bag_size, chunk[-1] // bag_size + 1):
            bag_start = bag * bag_size
            in_chunk = slice(max(0, chunk.start - bag_start), chunk.stop - bag_start)
            with data.between_kernels():
                counts.append(draws[bag].counts(in_chunk, data.device))
            features.append(draws[bag].features[in_chunk])
            seeds.append(draws[bag].seeds[in_chunk])

        if batch.weights is not None:
            weights = batch.counted_weights()
            batch = batch.weighted(weights.div_(weights.amax(1, keepdim=True)))
        bag_of_member = torch.tensor(chunk, device="cpu") // bag_size
        members = replace(
            batch.take(bag_of_member),
            counts=_concatenated(counts, data.device),
            features=_concatenated(features, data.device),
            seeds=_concatenated(seeds, data.device),
        )
        fitted = self.learner.fit(data, members)
        if chunk.start == 0:
            _check_all_members_fit(fitted, len(chunk), len(draws) * bag_size, data.device)
        return fitted

    def model(self, parts: Sequence[Ensemble], draws: Sequence[Draws]) -> BaggedModel:
        """Return the fitted chunks as one model."""
        members = parts[0] if len(parts) == 1 else parts[0].joined(parts)
        return BaggedModel(members, self.voting == "hard", draws)

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return 16 * data.n_rows  # its own members are chunked by themselves


def _min_member_bytes(batch: Batch) -> int:
    """Return the size of a member that has one leaf for each target."""
    return batch.n_targets * MEMBER_BYTES + COPIES * 8 * batch.n_classes


def _check_all_members_fit(first: Ensemble, n_fitted: int, n_members: int, device: torch.device) -> None:
    """Refuse `n_members` like the `first`. Only a fit shows how many leaves, or members of its own, a member has."""
    leaf_bytes = sum(values.nbytes for name, values in first.named_buffers() if name.endswith("leaf_values"))
    n_bytes = leaf_bytes * (COPIES * n_members / n_fitted - 1)  # the first are held already
    check_memory(f"Holding {n_members:,} members like the first", n_bytes, device, "Lower n_estimators.")


def _concatenated(parts: list[Tensor], device: torch.device) -> Tensor:
    joined = parts[0] if len(parts) == 1 else torch.cat(parts)  # `cat` would copy even a single part
    return joined.to(device)
