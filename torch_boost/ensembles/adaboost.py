"""AdaBoost for classification, for a batch of members."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.ensembles.adaboost_history import with_perfect_votes, with_warm_start
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.rules import RULES, RuleContext, SmoothedReal, as_array
from torch_boost.ensembles.validation import RowErrors
from torch_boost.kernels.cpu.runtime.threads import serial_torch
from torch_boost.kernels.interface import Array, tolerance
from torch_boost.learners.batch import Batch, exact_sums
from torch_boost.learners.boosted import BoostedAny, BoostedTrees
from torch_boost.learners.checks import check_choice, check_not_negative
from torch_boost.learners.data import Data
from torch_boost.learners.interface import BoostedLearner
from torch_boost.learners.stump import BoostedStumps, StumpLearner
from torch_boost.learners.tree import TreeLearner
from torch_boost.models.adaboost import BoostedClasses
from torch_boost.models.base import predicted_class
from torch_boost.models.boosted import Boosted
from torch_boost.models.history import AdaBoostHistory

# Under `smoothing`, each class of a leaf gets as many rows as the leaf holds, which restrains large pure leaves, and
# this many standard deviations of a class's size, which restrains small ones. More would slow learning on clean tables.
SMOOTHING_DEVIATIONS = 10.0


@dataclass(frozen=True)
class AdaBoostParams(BoostingParams):
    """`variant` names one of the `RULES`."""

    smoothing: float | str = 0.0
    stops_by_itself = True

    def __post_init__(self) -> None:
        check_choice("algorithm", self.variant, RULES)
        super().__post_init__()
        if isinstance(self.smoothing, str):
            check_choice("smoothing, if it is text,", self.smoothing, ("auto",))
            return

        check_not_negative("smoothing", self.smoothing)
        if self.smoothing and not self.is_smoothed:
            raise ValueError(
                "smoothing applies only to algorithm='real' on this package's DecisionTreeClassifier, with no "
                "class_weight of its own. Use those, or leave smoothing out."
            )

    @property
    def is_smoothed(self) -> bool:
        """Whether the votes are those of `SmoothedReal`."""
        return self.variant == "real" and isinstance(self.learner, TreeLearner) and bool(self.smoothing)

    def added_rows(self, batch: Batch, trees: BoostedTrees) -> Callable[[], Tensor]:
        """Return `SmoothedReal`'s function of that name, for a `batch` of two classes."""
        strength = float(self.learning_rate if self.smoothing == "auto" else self.smoothing)
        weights = batch.counted_weights()
        weights = weights / weights.amax(1, keepdim=True)
        positive_fraction = exact_sums(weights * batch.y) / exact_sums(weights)
        variance = batch.counts.sum(1) * positive_fraction * (1 - positive_fraction)
        fixed_rows = SMOOTHING_DEVIATIONS * variance.sqrt()[:, None]
        return lambda: strength * (trees.leaf_rows() + fixed_rows)

    def one_against_rest(self, n_classes: int) -> bool:
        """Say whether each class is a two-class member of its own."""
        return n_classes > 2 and RULES[self.variant].two_classes_only

    def start(self, data: Data, batch: Batch, earlier: AdaBoostHistory | None) -> "AdaBoost":
        return AdaBoost(self, data, batch, earlier)

    def validation_errors(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> RowErrors:
        probabilities = model.link(raw.flatten(0, 1))
        predicted = predicted_class(probabilities).view(raw.shape[:2])
        return RowErrors(weights * (predicted != y), weights.sum())

    def member_bytes(self, data: Data, n_classes: int) -> int:
        if self.one_against_rest(n_classes):
            return n_classes * self.learner.member_bytes(data, 2)
        return self.learner.member_bytes(data, n_classes)

    def boosted(self, data: Data, batch: Batch, log_weights: Tensor, first_round: int) -> BoostedLearner:
        """Return the learner, bound to row weights that start at `log_weights` [members, rows]."""
        if isinstance(self.learner, StumpLearner):
            problem = self.learner.problem(data, batch, RULES[self.variant].criterion)
            return BoostedStumps(data, problem, log_weights, batch.y)
        if isinstance(self.learner, TreeLearner):
            return BoostedTrees(self.learner, data, batch, log_weights, first_round)
        return BoostedAny(self.learner, data, batch, log_weights, first_round)


class _Round(NamedTuple):
    fit: Any  # the members' learners, as `BoostedLearner.fit` returns them
    class_weights: Array  # [members, leaves, classes]
    margins: Array  # this and the errors are as in `Vote`
    error: Array
    effective_error: Array


class _Start(NamedTuple):
    """The state before the first round of a fit."""

    log_weights: Tensor  # [members, rows]
    running: Tensor  # [members]
    log_shrink: Tensor | None  # [members]: of the factor by which earlier rounds change these rows' total weight


class AdaBoost:
    """A `Variant`. Everything that a round touches stays on the data's device."""

    def __init__(self, params: AdaBoostParams, data: Data, batch: Batch, earlier: AdaBoostHistory | None) -> None:
        self._params = params
        self._batch = batch
        self._device = data.device
        self._is_warm = bool(earlier)

        if params.one_against_rest(batch.n_classes):
            n_bytes = 36 * len(batch) * batch.n_classes * data.n_rows
            check_memory(f"Boosting {batch.n_classes:,} classes against the rest", n_bytes, data.device)
            batch = batch.against_the_rest()
        self._n_classes = max(batch.n_classes, 2)

        start = _cold_start(data, batch) if earlier is None else _warm_start(data, batch, earlier)
        self.learner = params.boosted(data, batch, start.log_weights, len(earlier or ()))
        xp = self.learner.xp
        self.running = as_array(start.running, xp)
        self._starting_log_shrink = start.log_shrink

        context = self._rule_context(data, batch)
        self.rule = RULES[params.variant](context, xp)
        if params.is_smoothed:
            assert isinstance(self.learner, BoostedTrees)
            log_total = torch.zeros_like(context.n_rows) if start.log_shrink is None else start.log_shrink
            self.rule = SmoothedReal(context, params.added_rows(batch, self.learner), log_total.to(data.device))
        self._chance_error = as_array(1 - 1 / context.live_classes - context.tolerance, xp)

        # Threads that share a large tree's sum over leaves round it differently, and later rounds magnify that.
        sums_on_threads = xp is torch and data.device.type == "cpu"
        self._repeatable_sums = serial_torch if sums_on_threads else nullcontext

    def _rule_context(self, data: Data, batch: Batch) -> RuleContext:
        n_rows = batch.counts.sum(1).double()
        if batch.n_classes > 2:
            live_classes = batch.live_classes().sum(1).clamp(min=2).double()
        else:
            live_classes = torch.full_like(n_rows, 2)
        return RuleContext(
            learning_rate=float(self._params.learning_rate),
            n_classes=self._n_classes,
            live_classes=live_classes,
            n_rows=n_rows,
            tolerance=tolerance(data.n_rows),
            leaves_are_classes=self.learner.leaves_are_classes,
        )

    def fit_round(self) -> _Round:
        """Fit one learner per member, and shift weight onto its mistakes."""
        fit, class_weights = self.learner.fit()
        with self._repeatable_sums():
            vote = self.rule.vote(class_weights)

        # A member stops at a learner that is no better than chance, which gets no vote, or at a perfect one.
        has_vote = self.running & (vote.effective_error < self._chance_error)
        self.running = has_vote & (vote.effective_error > 0)
        margins = vote.margins * has_vote[:, None, None]

        self.learner.scale(-margins, self.running)  # each row's weight is multiplied by exp(-margin)
        return _Round(fit, class_weights, margins, vote.error, vote.effective_error)

    def model(self, history: AdaBoostHistory, member: int, stop_reason: str) -> BoostedClasses:
        return BoostedClasses(history, self._params.variant, stop_reason, self._live_classes[member])

    @cached_property
    def _live_classes(self) -> Tensor:
        """Which classes each member can predict [members, classes]."""
        batch = self._batch
        has_every_row = batch.counts.stride() == (0, 0)
        # The whole table has every class, and so had the rows of the fit that a warm start continues.
        if len(batch) == 1 and (has_every_row or self._is_warm):
            return torch.ones((1, batch.n_classes), dtype=torch.bool, device=self._device)
        return batch.live_classes()

    def history(self, rounds: list[_Round], earlier: AdaBoostHistory | None) -> AdaBoostHistory:
        n_members = len(self.running)
        leaves = _LeafGroups(rounds, n_members)

        # The first two are [leaves, classes]. The errors, and what is reduced over leaves, are [rounds, members].
        class_weights = self._concatenated([record.class_weights for record in rounds], self._n_classes)
        margins = self._concatenated([record.margins for record in rounds], self._n_classes)
        errors = self._concatenated([record.error for record in rounds], n_members)
        effective_errors = self._concatenated([record.effective_error for record in rounds], n_members)

        # A perfect learner's vote would be infinite. It gets one that outvotes all the others together.
        alphas = leaves.reduce(margins.abs().amax(1), "amax")
        is_perfect = (effective_errors == 0) & (alphas > 0)
        alphas = with_perfect_votes(alphas, is_perfect, earlier)
        in_perfect = leaves.per_leaf(is_perfect)
        margins[in_perfect] = margins[in_perfect].sign() * leaves.per_leaf(alphas)[in_perfect, None]

        has_vote = alphas > 0
        log_shrinks = leaves.logsumexp((class_weights.log() - margins).logsumexp(1))
        log_shrinks = with_warm_start(self._starting_log_shrink, log_shrinks * has_vote, earlier)
        self._starting_log_shrink = None
        strengths = leaves.reduce((class_weights * margins.abs()).sum(1), "sum")
        signed_alphas = alphas.where(errors == effective_errors, -alphas)

        n_rounds = int(alphas.any(1).sum())  # without those at the end in which no member voted
        fits = [record.fit for record in rounds[:n_rounds]]
        real_leaves = leaves.without_padding(self.learner.leaf_counts(fits))
        return AdaBoostHistory(
            ensemble=self.learner.ensemble(fits, self._leaf_values(margins[real_leaves])),
            strengths=strengths[:n_rounds],
            errors=(errors * has_vote)[:n_rounds],
            alphas=signed_alphas[:n_rounds],
            log_shrinks=log_shrinks[:n_rounds],
            leaf_weights=class_weights[real_leaves],
        )

    def _leaf_values(self, margins: Tensor) -> Tensor:
        """Return what each leaf adds to the scores: one signed score for two classes, or else one for each class."""
        if self._n_classes == 2:
            return margins[:, 1:].clone().to(self._device)  # a view would keep the other column alive
        return margins.clamp(min=0).to(self._device)

    def _concatenated(self, parts: list[Array], width: int) -> Tensor:
        """Return the rounds' arrays as one tensor [any, width], on the CPU."""
        if not parts:
            return torch.empty((0, width), dtype=torch.float64, device="cpu")
        joined = self.learner.xp.concatenate([part.reshape(-1, width) for part in parts])
        return torch.as_tensor(joined, device="cpu")


class _LeafGroups:
    """The leaves of many rounds, end to end and grouped by learner. A round's learners are padded to equal size."""

    def __init__(self, rounds: list[_Round], n_members: int) -> None:
        sizes = torch.tensor([record.margins.shape[1] for record in rounds], dtype=torch.int64, device="cpu")
        self._sizes = sizes.repeat_interleave(n_members)  # [learners]
        self._learner_of_leaf = torch.repeat_interleave(self._sizes)
        self._n_members = n_members

    def reduce(self, values: Tensor, reduction: str) -> Tensor:
        """Reduce `values` [leaves] to one for each learner [rounds, members]."""
        reduced = values.new_zeros(len(self._sizes))
        reduced.scatter_reduce_(0, self._learner_of_leaf, values, reduction, include_self=False)
        return reduced.view(-1, self._n_members)

    def logsumexp(self, values: Tensor) -> Tensor:
        """Return `log(sum(exp(values)))` of each learner's leaves [rounds, members]."""
        largest = self.reduce(values, "amax")
        return largest + self.reduce((values - self.per_leaf(largest)).exp(), "sum").log()

    def per_leaf(self, values: Tensor) -> Tensor:
        """Repeat the learners' `values` [rounds, members] for each of their leaves."""
        return values.flatten()[self._learner_of_leaf]

    def without_padding(self, leaf_counts: Tensor) -> Tensor:
        """Return the indices of the real leaves of the first learners, which have `leaf_counts` of them."""
        return ragged.spans(ragged.starts(self._sizes)[: len(leaf_counts)], leaf_counts)


def _cold_start(data: Data, batch: Batch) -> _Start:
    running = torch.ones(len(batch), dtype=torch.bool, device=data.device)
    return _Start(batch.log_counted_weights(), running, None)


def _warm_start(data: Data, batch: Batch, earlier: AdaBoostHistory) -> _Start:
    """Return the state in which the `earlier` rounds leave these rows, which need not be those that they saw."""
    margins = _total_margins(data, earlier, batch.y)
    log_sample_weights = batch.log_counted_weights()
    log_weights = log_sample_weights - margins
    with serial_torch():  # whose sums are the same on every rank
        log_shrink = log_weights.logsumexp(1) - log_sample_weights.logsumexp(1)

    all_correct = ((margins > 0) | log_weights.isinf()).all(1)
    running = ~(earlier.perfect().to(data.device) & all_correct)
    if len(earlier) > 0:  # on rows of one class a constant is perfect, and would outvote all that has been learned
        running &= batch.live_classes().sum(1) > 1
    return _Start(log_weights, running, log_shrink.cpu())


def _total_margins(data: Data, earlier: AdaBoostHistory, labels: Tensor) -> Tensor:
    """Return the sum of each row's margins over the `earlier` rounds [members, rows]."""
    scores = data.of_all_rows(earlier.ensemble.to(data.device).chunked_scores(data.rows))
    if earlier.ensemble.leaf_values.shape[-1] == 1:
        return scores.T * (2 * labels - 1)
    true_class_scores = scores.T.gather(0, labels.long())
    return 2 * true_class_scores - scores.sum(1)  # the votes for its class, less those for the others
