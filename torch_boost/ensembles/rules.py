"""The variants of AdaBoost. Each is a split criterion, and a rule that turns a leaf's class weights into a vote.

A vote is given as *margins* [members, leaves, classes]: how far it moves a row of each class toward being right.
The row's weight is then multiplied by `exp(-margin)`. Arithmetic is spelled so that NumPy and torch both run it.
"""

from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.kernels.interface import Array, Criterion

_TINY = 1e-300


class Terms(NamedTuple):
    """What a rule knows of its members, as tensors."""

    learning_rate: float
    n_classes: int
    live_classes: Tensor  # [members], float64: how many of them have weight, and at least 2
    n_rows: Tensor  # [members], float64: the rows that have weight
    tolerance: float
    leaves_are_classes: bool


def as_array(tensor: Tensor, xp: ModuleType) -> Array:
    """Return `tensor` as the kind of array that `xp` computes on."""
    return tensor if xp is torch else tensor.numpy()


class Discrete:
    """Each leaf votes for its class, all with one strength `alpha`. Beyond two classes this is SAMME.

    The leaves of a stump or tree choose their heaviest class. Any other learner has chosen already, and may be wrong
    more often than not; with two classes its `alpha` is then negative.
    """

    criterion: Criterion | None = None  # the learner's own
    two_classes_only = False

    def __init__(self, terms: Terms, xp: ModuleType) -> None:
        self._xp = xp
        self._half_rate = terms.learning_rate / 2
        self._tie = 1 - terms.tolerance
        self._wrong_classes = as_array(terms.live_classes - 1, xp)
        self._classes = as_array(torch.arange(terms.n_classes, device=terms.n_rows.device), xp)
        self._chosen = terms.leaves_are_classes

    def vote(self, class_weights: Array) -> tuple[Array, Array, Array]:
        """Return the margins, the learners' errors [members], and their errors once reversed where that is better."""
        xp = self._xp
        if self._chosen:
            return self._vote_as_chosen(class_weights)
        heaviest = class_weights >= xp.amax(class_weights, -1)[..., None] * self._tie
        right = (heaviest * 1).argmax(-1)[..., None] == self._classes
        error = (class_weights * ~right).sum((1, 2))
        alpha = (self._half_rate * xp.log((1 - error) * self._wrong_classes / (error + _TINY)))[:, None, None]
        return xp.where(right, alpha, -alpha), error, error

    def _vote_as_chosen(self, class_weights: Array) -> tuple[Array, Array, Array]:
        xp = self._xp
        right = self._classes[:, None] == self._classes
        error = (class_weights * ~right).sum((1, 2))
        hits = (class_weights * right).sum((1, 2))
        alpha = (self._half_rate * xp.log((hits * self._wrong_classes + _TINY) / (error + _TINY)))[:, None, None]
        error = xp.where(hits > 0, error, 1.0)
        return xp.where(right, alpha, -alpha), error, xp.minimum(error, hits) if len(right) == 2 else error


class Gentle:
    """Each leaf votes its weighted mean label (Friedman, Hastie and Tibshirani). Least squares on ±1 is Gini."""

    criterion: Criterion | None = Criterion.GINI
    two_classes_only = True

    def __init__(self, terms: Terms, xp: ModuleType) -> None:
        self._xp = xp
        self._signs = as_array(terms.n_rows.new_tensor([-terms.learning_rate, terms.learning_rate]), xp)

    def vote(self, class_weights: Array) -> tuple[Array, Array, Array]:
        """Return the margins, and twice over the errors of the votes' signs [members]."""
        negative = class_weights[..., 0]
        positive = class_weights[..., 1]
        margins = self._leaf_votes(negative, positive)[..., None] * self._signs
        error = self._xp.minimum(negative, positive).sum(1)
        return margins, error, error

    def _leaf_votes(self, negative: Array, positive: Array) -> Array:
        return (positive - negative) / (positive + negative + _TINY)


class Real(Gentle):
    """Each leaf votes half the log ratio of its class weights, each plus `1 / (2N)` (Schapire and Singer)."""

    criterion = Criterion.EXPONENTIAL

    def __init__(self, terms: Terms, xp: ModuleType) -> None:
        super().__init__(terms, xp)
        self._smoothing = as_array(0.5 / terms.n_rows[:, None], xp)

    def _leaf_votes(self, negative: Array, positive: Array) -> Array:
        return self._xp.log((positive + self._smoothing) / (negative + self._smoothing)) / 2


RULES: dict[str, type[Discrete | Gentle]] = {"discrete": Discrete, "SAMME": Discrete, "real": Real, "gentle": Gentle}
