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
from torch_boost.learners.checks import check_choice, check_leaf_fraction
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
        check_leaf_fraction(self.min_weight_fraction_leaf)

    def problem(self, data: Data, batch: Batch, preferred: Criterion | None = None) -> Problem:
        """Return what the search is asked. A `preferred` criterion replaces "auto"."""
        if self.criterion != "auto":
            criterion = CRITERIA[self.criterion]
        elif preferred is not None:
            criterion = preferred
        else:
            criterion = Criterion.ERROR if batch.n_classes <= 2 else Criterion.GINI
        allowed = feature_mask(batch.features, data.n_features)
        return Problem(criterion, max(batch.n_classes, 2), float(self.min_weight_fraction_leaf), allowed)

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return super().member_bytes(data, n_classes) + 32 * (n_classes + 2) * data.n_features  # a few bins of each

    def fit(self, data: Data, batch: Batch) -> Stumps:
        if data.fits_singly and len(batch) > 1:
            return Stumps.joined([self.fit(data, member) for member in batch.singles()])

        problem = self.problem(data, batch)
        with data.between_kernels():
            weights = _fixed_point_weights(batch)
        splits = data.backend(problem.n_classes).search(problem, weights, batch.y)

        probabilities = leaf_probabilities(splits.class_weights, tolerance(data.n_rows))
        sides = probabilities[:, None, :, : batch.n_classes]
        return _stumps(data, splits.where, splits.left_categories, sides, covers=splits.class_weights.sum(-1))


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
        device = leaf_values.device
        sides = leaf_values.view(len(fits), self._n_members, 2, leaf_values.shape[-1])
        if not fits:
            where = torch.empty((0, 5), dtype=torch.int64, device=device)
            left_categories = torch.empty((0, 0), dtype=torch.bool, device=device)
            return _stumps(self._data, where, left_categories, sides, covers=sides.sum(-1))

        where = torch.as_tensor(self.xp.concatenate([fit.where for fit in fits]), device=device)
        left_categories = torch.as_tensor(self.xp.concatenate([fit.left_categories for fit in fits]), device=device)
        class_weights = self.xp.concatenate([fit.class_weights for fit in fits])
        covers = torch.as_tensor(class_weights.sum(-1), device=device)
        return _stumps(self._data, where, left_categories, sides, covers)


def _fixed_point_weights(batch: Batch) -> Tensor:
    """Return the rows' weights times their counts as integers [members, rows]."""
    if batch.weights is None:
        # Counts are whole already. With fewer than 2**31 of them in all, 2**30 for each cannot overflow.
        return batch.counts.long().mul_(2**30)
    return quantise(batch.counted_weights())


def _stumps(data: Data, where: Tensor, left_categories: Tensor, sides: Tensor, covers: Tensor) -> Stumps:
    """Return the model of the splits that a search has found, with `sides` [rounds, members, 2, outputs]."""
    set_sizes, sets = as_sets(where, left_categories, data.n_categories)
    splits = data.splits(where, set_sizes, sets)

    # The constant stump has no training row on its left, but must answer alike for any row that gets there.
    is_constant = (where[:, FEATURE] < 0).view(*sides.shape[:2], 1, 1)
    right_side = sides[:, :, 1:]
    return Stumps.of(splits, torch.where(is_constant, right_side, sides), covers)
