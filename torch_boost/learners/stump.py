"""The decision stump."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_boost.kernels.interface import (
    FEATURE,
    Array,
    Criterion,
    Problem,
    SplitInfo,
    feature_mask,
    quantise,
    tolerance,
)
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_choice, check_leaf_share
from torch_boost.learners.data import Data
from torch_boost.learners.interface import CRITERIA, Learner
from torch_boost.models.ensemble import leaf_probabilities
from torch_boost.models.splits import as_sets
from torch_boost.models.trees import Stumps


@dataclass(frozen=True)
class StumpLearner(Learner):
    """The best single split. Its leaves' values are each side's class probabilities."""

    criterion: str = "auto"
    min_weight_fraction_leaf: float = 0.0
    model_type = Stumps

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, ("auto", *CRITERIA))
        check_leaf_share(self.min_weight_fraction_leaf)

    def problem(self, data: Data, batch: Batch, preferred: Criterion | None = None) -> Problem:
        """Return what the search is asked. A `preferred` criterion takes the place of "auto"."""
        usual = Criterion.ERROR if batch.n_classes <= 2 else Criterion.GINI
        criterion = CRITERIA.get(self.criterion, usual if preferred is None else preferred)
        allowed = feature_mask(batch.features, data.n_features)
        return Problem(criterion, max(batch.n_classes, 2), float(self.min_weight_fraction_leaf), allowed)

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return super().member_bytes(data, n_classes) + 32 * (n_classes + 2) * data.n_features  # a few bins of each

    def fit(self, data: Data, batch: Batch) -> Stumps:
        if data.fits_singly and len(batch) > 1:
            return Stumps.joined([self.fit(data, member) for member in batch.singles()])
        problem = self.problem(data, batch)
        with data.between_kernels():
            # Counts are whole already. With fewer than 2**31 of them in all, 2**30 for each cannot overflow.
            fixed = batch.counts.long().mul_(2**30) if batch.weights is None else quantise(batch.masses())
        splits = data.backend(problem.n_classes).search(problem, fixed, batch.y)
        shares = leaf_probabilities(splits.class_weights, tolerance(data.n_rows))[..., : batch.n_classes]
        return _module(data, splits.where, splits.left_categories, shares[:, None], splits.class_weights.sum(-1))


class BoostedStumps:
    """The stump as a `BoostedLearner`. The back end keeps the weights, so that it can update its sums with them."""

    leaves_are_classes = False

    def __init__(self, data: Data, problem: Problem, log_weights: Tensor, labels: Tensor) -> None:
        self._data = data
        self._n_members = len(labels)
        self._weights = data.backend(problem.n_classes).boost(problem, log_weights, labels)
        self.xp = self._weights.xp

    def fit(self) -> tuple[SplitInfo, Array]:
        splits = self._weights.best_splits()
        return splits, splits.class_weights

    def scale(self, log_factors: Array, running: Array) -> None:
        self._weights.scale(log_factors, running)

    def log_weights(self) -> Tensor:
        return self._weights.log_weights()

    def leaf_counts(self, fits: Sequence[SplitInfo]) -> Tensor:
        return torch.full((len(fits) * self._n_members,), 2, device="cpu")

    def ensemble(self, fits: Sequence[SplitInfo], leaf_values: Tensor) -> Stumps:
        leaf_values = leaf_values.view(len(fits), self._n_members, 2, leaf_values.shape[-1])
        if not fits:
            none = torch.empty((0, 5), dtype=torch.int64, device=leaf_values.device)
            return _module(self._data, none, none[..., :0].bool(), leaf_values, leaf_values.sum(-1))
        where = torch.as_tensor(self.xp.concatenate([fit.where for fit in fits]), device=leaf_values.device)
        sets = torch.as_tensor(self.xp.concatenate([fit.left_categories for fit in fits]), device=leaf_values.device)
        covers = self.xp.concatenate([fit.class_weights for fit in fits]).sum(-1)
        return _module(self._data, where, sets, leaf_values, torch.as_tensor(covers, device=leaf_values.device))


def _module(data: Data, where: Tensor, left_categories: Tensor, sides: Tensor, covers: Tensor) -> Stumps:
    # The constant stump has no training row on its left, but must answer alike for any row that gets there.
    constant = (where[:, FEATURE] < 0).view(*sides.shape[:2], 1, 1)
    splits = data.splits(where, *as_sets(where, left_categories, data.n_categories))
    return Stumps.of(splits, torch.where(constant, sides[:, :, 1:], sides), covers)
