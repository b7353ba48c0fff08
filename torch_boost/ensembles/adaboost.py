"""AdaBoost on classes, for a batch of members."""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.limits import check_memory
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.rules import RULES, Terms, as_array
from torch_boost.kernels.cpu.runtime.threads import serial_torch
from torch_boost.kernels.interface import Array, tolerance
from torch_boost.learners.batch import Batch
from torch_boost.learners.boosted import BoostedAny, BoostedTrees
from torch_boost.learners.checks import check_choice
from torch_boost.learners.data import Data
from torch_boost.learners.interface import BoostedLearner
from torch_boost.learners.stump import BoostedStumps, StumpLearner
from torch_boost.learners.tree import TreeLearner
from torch_boost.models.base import likeliest
from torch_boost.models.boosted import Boosted, BoostedClasses
from torch_boost.models.history import AdaBoostHistory, outvoting, starting_from


@dataclass(frozen=True)
class AdaBoostParams(BoostingParams):
    stops_by_itself = True

    def __post_init__(self) -> None:
        check_choice("algorithm", self.variant, RULES)
        super().__post_init__()

    def one_against_rest(self, n_classes: int) -> bool:
        """Say whether each class is a two-class member of its own."""
        return n_classes > 2 and RULES[self.variant].two_classes_only

    def start(self, data: Data, batch: Batch, earlier: AdaBoostHistory | None) -> "AdaBoost":
        return AdaBoost(self, data, batch, earlier)

    def validation_errors(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        predicted = likeliest(model.link(raw.flatten(0, 1))).view(raw.shape[:2])
        return (weights * (predicted != y)).sum(1) / weights.sum()

    def member_bytes(self, data: Data, n_classes: int) -> int:
        if self.one_against_rest(n_classes):
            return n_classes * self.learner.member_bytes(data, 2)
        return self.learner.member_bytes(data, n_classes)

    def boosted(self, data: Data, batch: Batch, log_weights: Tensor, first_round: int) -> BoostedLearner:
        """Return the learner, with the weights that it is boosted from."""
        if isinstance(self.learner, StumpLearner):
            problem = self.learner.problem(data, batch, RULES[self.variant].criterion)
            return BoostedStumps(data, problem, log_weights, batch.y)
        if isinstance(self.learner, TreeLearner):
            return BoostedTrees(self.learner, data, batch, log_weights, first_round)
        return BoostedAny(self.learner, data, batch, log_weights, first_round)


class _Round(NamedTuple):
    fit: Any
    class_weights: Array
    margins: Array
    error: Array
    mistakes: Array  # the error that is left once the learner is reversed, if it is


class AdaBoost:
    """A `Variant`. Everything that a round touches stays on the data's device."""

    def __init__(self, params: AdaBoostParams, data: Data, batch: Batch, earlier: AdaBoostHistory | None) -> None:
        self._params = params
        self._batch = batch
        self._is_warm = bool(earlier)
        self._log_start: Tensor | None = None  # of the total weight that earlier rounds leave on these rows
        if params.one_against_rest(batch.n_classes):
            needed = 36 * len(batch) * batch.n_classes * data.n_rows
            check_memory(f"Boosting {batch.n_classes:,} classes against the rest", needed, data.device)
            batch = batch.against_the_rest()
        log_weights = batch.log_masses()
        running = torch.ones(len(batch), dtype=torch.bool, device=data.device)
        if earlier is not None:
            margins = _margins(data, earlier, batch.y)
            log_total = log_weights.logsumexp(1)
            log_weights = log_weights - margins
            self._log_start = (log_weights.logsumexp(1) - log_total).cpu()
            still_right = ((margins > 0) | log_weights.isinf()).all(1)
            running = ~(earlier.perfect().to(data.device) & still_right)
            if earlier:  # on rows of one class a constant is perfect, and would outvote all that has been learned
                running &= batch.live_classes().sum(1) > 1

        self.learner = params.boosted(data, batch, log_weights, len(earlier or ()))
        self._n_classes = max(batch.n_classes, 2)
        self._device = data.device
        xp = self.learner.xp
        n_rows = batch.counts.sum(1).double()
        n_live = batch.live_classes().sum(1).clamp(min=2) if batch.n_classes > 2 else torch.full_like(n_rows, 2)
        slack = tolerance(data.n_rows)
        fixed = self.learner.leaves_are_classes
        terms = Terms(float(params.learning_rate), self._n_classes, n_live.double(), n_rows, slack, fixed)
        self.rule = RULES[params.variant](terms, xp)
        self.running = as_array(running, xp)
        self._chance = as_array(1 - 1 / terms.live_classes - slack, xp)
        # Threads that share a large tree's sum over leaves round it differently, and later rounds magnify that.
        self._in_one_order = serial_torch if xp is torch and data.device.type == "cpu" else nullcontext

    def fit_round(self) -> _Round:
        fit, class_weights = self.learner.fit()
        with self._in_one_order():
            margins, error, mistakes = self.rule.vote(class_weights)  # [members, leaves, classes], then [members] twice
        useful = self.running & (mistakes < self._chance)
        margins = margins * useful[:, None, None]
        self.running = useful & (mistakes > 0)
        self.learner.scale(-margins, self.running)
        return _Round(fit, class_weights, margins, error, mistakes)

    @cached_property
    def _live(self) -> Tensor:
        # All the rows have all the classes, and so had the rows of the first fit.
        if len(self._batch) == 1 and (self._batch.counts.stride() == (0, 0) or self._is_warm):
            return torch.ones((1, self._batch.n_classes), dtype=torch.bool, device=self._device)
        return self._batch.live_classes()

    def model(self, history: AdaBoostHistory, member: int, stop_reason: str) -> BoostedClasses:
        return BoostedClasses(history, self._params.variant, stop_reason, self._live[member])

    def history(self, rounds: list[_Round], earlier: AdaBoostHistory | None) -> AdaBoostHistory:
        n_members = len(self.running)
        class_weights, margins = (self._joined([each[part] for each in rounds], self._n_classes) for part in (1, 2))
        errors, mistakes = (self._joined([each[part] for each in rounds], n_members) for part in (3, 4))
        widths = torch.tensor([each.margins.shape[1] for each in rounds], dtype=torch.int64, device="cpu")
        widths = widths.repeat_interleave(n_members)
        owner = torch.repeat_interleave(widths)  # of each leaf: its learner's number

        def by_learner(values: Tensor, how: str) -> Tensor:
            found = values.new_zeros(len(errors) * n_members).scatter_reduce_(0, owner, values, how, include_self=False)
            return found.view(-1, n_members)

        alphas = by_learner(margins.abs().amax(1), "amax")
        perfect = (mistakes == 0) & (alphas > 0)
        alphas = outvoting(alphas, perfect, earlier)
        whole = perfect.flatten()[owner]
        margins[whole] = margins[whole].sign() * alphas.flatten()[owner[whole], None]
        shrinks = (class_weights.log() - margins).logsumexp(1)
        largest = by_learner(shrinks, "amax")
        log_shrinks = largest + by_learner((shrinks - largest.flatten()[owner]).exp(), "sum").log()
        strengths = by_learner((class_weights * margins.abs()).sum(1), "sum")

        voted = alphas > 0
        n_rounds = int(alphas.any(1).sum())
        log_shrinks = starting_from(self._log_start, log_shrinks * voted, earlier)
        self._log_start = None
        record = (strengths, errors * voted, alphas.where(errors == mistakes, -alphas), log_shrinks)
        fits = [each.fit for each in rounds[:n_rounds]]
        counts = self.learner.leaf_counts(fits)
        leaves = ragged.spans(ragged.starts(widths)[: len(counts)], counts)
        leaf_values = margins[leaves, 1:] if self._n_classes == 2 else margins[leaves].clamp_(min=0)
        model = self.learner.ensemble(fits, leaf_values.to(self._device))
        strengths, errors, alphas, log_shrinks = (part[:n_rounds] for part in record)
        return AdaBoostHistory(model, strengths, errors, alphas, log_shrinks, class_weights[leaves])

    def _joined(self, parts: list[Array], width: int) -> Tensor:
        if not parts:
            return torch.empty((0, width), dtype=torch.float64, device="cpu")
        return torch.as_tensor(self.learner.xp.concatenate([part.reshape(-1, width) for part in parts]), device="cpu")


def _margins(data: Data, earlier: AdaBoostHistory, labels: Tensor) -> Tensor:
    """Return the sum of each row's margins over the `earlier` rounds [members, rows]."""
    scores = data.of_all_rows(earlier.ensemble.to(data.device).on(data.rows))
    if earlier.ensemble.leaf_values.shape[-1] == 1:
        return scores.T * (2 * labels - 1)
    return 2 * scores.T.gather(0, labels.long()) - scores.sum(1)
