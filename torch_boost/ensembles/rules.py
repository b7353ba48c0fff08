"""The variants of AdaBoost. Each is a split criterion, and a rule that turns a leaf's class weights into a vote.

A vote is given as *margins* [members, leaves, classes]: how far it moves a row of each class toward being right.
The row's weight is then multiplied by `exp(-margin)`. Arithmetic is spelled so that NumPy and torch both run it.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.kernels.interface import Array, Criterion

_TINY = 1e-300  # keeps a ratio finite when a weight is 0
_MIN_LOG = -600.0  # the same, for a weight's logarithm


class RuleContext(NamedTuple):
    """What a rule needs to know about the members that it is used for."""

    learning_rate: float
    n_classes: int
    live_classes: Tensor  # [members], float64: how many classes have weight, and at least 2
    n_rows: Tensor  # [members], float64: how many rows have weight
    tolerance: float  # the relative difference within which two weights tie
    leaves_are_classes: bool  # whether leaf `k` holds the rows that the learner predicts as class `k`


class Vote(NamedTuple):
    """What a rule makes of one round's learners."""

    margins: Array  # [members, leaves, classes]
    error: Array  # [members]: the learner's weighted error
    effective_error: Array  # [members]: the same, but of the reversed learner if its vote is negative


def as_array(tensor: Tensor, xp: ModuleType) -> Array:
    """Return `tensor` as the kind of array that `xp` computes on."""
    return tensor if xp is torch else tensor.numpy()


class Discrete:
    """Each leaf votes for its class, all with one strength `alpha`. Beyond two classes this is SAMME.

    The leaves of a stump or tree choose their majority class. Any other learner has chosen already, and may be wrong
    more often than not; with two classes its `alpha` is then negative.
    """

    criterion: Criterion | None = None  # None leaves the choice to the learner
    two_classes_only = False

    def __init__(self, context: RuleContext, xp: ModuleType) -> None:
        self._xp = xp
        self._half_rate = context.learning_rate / 2
        self._tie_ratio = 1 - context.tolerance
        self._n_other_classes = as_array(context.live_classes - 1, xp)
        self._classes = as_array(torch.arange(context.n_classes, device=context.n_rows.device), xp)
        self._leaves_are_classes = context.leaves_are_classes

    def vote(self, class_weights: Array) -> Vote:
        """Return the vote of leaves with these `class_weights` [members, leaves, classes]. A member's sum to 1."""
        if self._leaves_are_classes:
            return self._vote_for_predicted_class(class_weights)

        xp = self._xp
        ties_for_majority = class_weights >= xp.amax(class_weights, -1)[..., None] * self._tie_ratio
        majority_class = (ties_for_majority * 1).argmax(-1)  # torch has no argmax of booleans
        is_correct = majority_class[..., None] == self._classes

        error = (class_weights * ~is_correct).sum((1, 2))
        odds = (1 - error) * self._n_other_classes / (error + _TINY)
        alpha = (self._half_rate * xp.log(odds))[:, None, None]
        return Vote(xp.where(is_correct, alpha, -alpha), error, error)

    def _vote_for_predicted_class(self, confusion: Array) -> Vote:
        """Return the vote of learners with these `confusion` matrices [members, predicted class, true class]."""
        xp = self._xp
        is_correct = self._classes[:, None] == self._classes
        error = (confusion * ~is_correct).sum((1, 2))
        accuracy = (confusion * is_correct).sum((1, 2))

        odds = (accuracy * self._n_other_classes + _TINY) / (error + _TINY)
        alpha = (self._half_rate * xp.log(odds))[:, None, None]
        margins = xp.where(is_correct, alpha, -alpha)

        error = xp.where(accuracy > 0, error, 1.0)  # exactly 1 for a learner that is always wrong
        if len(self._classes) == 2:
            return Vote(margins, error, xp.minimum(error, accuracy))
        return Vote(margins, error, error)


class Gentle:
    """Each leaf votes its weighted mean label (Friedman, Hastie and Tibshirani). Least squares on ±1 is Gini."""

    criterion: Criterion | None = Criterion.GINI
    two_classes_only = True

    def __init__(self, context: RuleContext, xp: ModuleType) -> None:
        self._xp = xp
        self._signed_rates = as_array(context.n_rows.new_tensor([-context.learning_rate, context.learning_rate]), xp)

    def vote(self, class_weights: Array) -> Vote:
        """Return the vote of leaves with these `class_weights` [members, leaves, 2]. The error is that of its sign."""
        negative = class_weights[..., 0]
        positive = class_weights[..., 1]
        margins = self._leaf_votes(negative, positive)[..., None] * self._signed_rates
        error = self._xp.minimum(negative, positive).sum(1)
        return Vote(margins, error, error)

    def _leaf_votes(self, negative: Array, positive: Array) -> Array:
        return (positive - negative) / (positive + negative + _TINY)


class Real(Gentle):
    """Each leaf votes half the log ratio of its class weights, each plus `1 / (2N)` (Schapire and Singer)."""

    criterion = Criterion.EXPONENTIAL

    def __init__(self, context: RuleContext, xp: ModuleType) -> None:
        super().__init__(context, xp)
        self._smoothing = as_array(0.5 / context.n_rows[:, None], xp)

    def _leaf_votes(self, negative: Array, positive: Array) -> Array:
        return self._xp.log((positive + self._smoothing) / (negative + self._smoothing)) / 2


class SmoothedReal(Real):
    """`Real` for trees, whose pure leaves would otherwise drive the probabilities to 0 and 1.

    Each class of a leaf is given more rows, at their *starting* weight. As the rounds shrink the total weight, those
    count for more, so the scores grow only with the logarithm of the rounds. A tree of one split votes as a stump does.
    """

    def __init__(self, context: RuleContext, added_rows: Callable[[], Tensor], log_total: Tensor) -> None:
        """`added_rows` gives those of the latest trees [members, leaves]. The total weight [members] starts at 1."""
        super().__init__(context, torch)
        self._added_rows = added_rows
        self._n_rows = context.n_rows
        self._log_total = log_total

    def vote(self, class_weights: Tensor) -> Vote:
        """Return the vote of the latest trees, and follow its effect on the total weight."""
        as_stump = super().vote(class_weights)
        is_leaf = class_weights.any(2)  # the others are padding
        is_stump = is_leaf.sum(1) <= 2

        total_in_rows = self._n_rows * self._log_total.clamp(_MIN_LOG, 0).exp()
        smoothing = (self._added_rows() + 0.5) / total_in_rows[:, None]
        logs = (class_weights / smoothing[..., None]).log1p()  # a plain ratio could round to 1
        leaf_votes = (logs[..., 1:] - logs[..., :1]) / 2
        margins = torch.where(is_stump[:, None, None], as_stump.margins, leaf_votes * self._signed_rates)
        self._log_total = self._log_total + (class_weights.log() - margins).logsumexp((1, 2))

        # A tree without mistakes may only have memorised its rows, and later trees improve on it. So it counts as
        # perfect only if its votes are all of one size, which leaves the weights, and so the next tree, unchanged.
        sizes = leaf_votes[..., 0].abs()
        votes_alike = ((sizes == sizes.amax(1, keepdim=True)) | ~is_leaf).all(1)
        error = torch.where(is_stump | votes_alike, as_stump.error, as_stump.error.clamp(min=_TINY))
        return Vote(margins, error, error)


RULES: dict[str, type[Discrete | Gentle]] = {"discrete": Discrete, "SAMME": Discrete, "real": Real, "gentle": Gentle}
