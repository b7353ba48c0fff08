"""A one-way analysis of variance, which says how far the means of a column's categories can be trusted."""

import math
from typing import NamedTuple

from torch import Tensor

SHRINKAGE_RANGE = (0.5, 50.0)  # in rows
CHANCE_DEVIATIONS = 3.0  # the standard deviations by which the F ratio must exceed 1


class Variances(NamedTuple):
    """Sums of squares and their degrees of freedom. A category's folds are its observations."""

    between: float
    between_degrees: int
    within: float
    within_degrees: int
    weight: float
    concentration: float  # the sum of the categories' squared fractions of the weight

    @classmethod
    def of(cls, targets: Tensor, weights: Tensor) -> "Variances":
        """Analyse the sums of the weighted `targets` and of the `weights` [folds, categories]."""
        category_weights = weights.sum(0).double()
        n_categories = int(category_weights.count_nonzero())
        between = _explained_squares(targets.sum(0), category_weights)
        return cls(
            between=between,
            between_degrees=n_categories - 1,
            within=_explained_squares(targets, weights) - between,
            within_degrees=int(weights.count_nonzero()) - n_categories,
            weight=float(weights.sum()),
            concentration=float((category_weights / weights.sum()).square().sum()),
        )

    def is_chance(self) -> bool:
        """Say whether the means are seen to differ no more than noise would make them."""
        if not self.between_degrees or not self.within_degrees:
            return False
        deviation = math.sqrt(2 / self.between_degrees + 2 / self.within_degrees)
        noise = self.within / self.within_degrees
        return self.between / self.between_degrees <= noise * (1 + CHANCE_DEVIATIONS * deviation)

    def shrinkage(self, n_rows: int) -> float:
        """Return the weight to add to each category: the variance within categories, over that between them."""
        lowest, highest = (limit * self.weight / n_rows for limit in SHRINKAGE_RANGE)
        if not self.between_degrees or not self.within_degrees:
            return highest
        noise = self.within / self.within_degrees
        excess = self.between - self.between_degrees * noise
        if excess <= 0:
            return highest
        return min(max(noise * self.weight * (1 - self.concentration) / excess, lowest), highest)


def _explained_squares(targets: Tensor, weights: Tensor) -> float:
    """Return the sum of squares that the means of some cells explain, beyond their overall mean."""
    squares = (targets.double().square() / weights).where(weights > 0, 0.0)
    return float(squares.sum()) - float(targets.sum()) ** 2 / float(weights.sum())
