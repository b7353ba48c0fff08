"""Drucker's AdaBoost.R2, for a batch of members."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.ensembles.adaboost_history import with_perfect_votes, with_warm_start
from torch_boost.ensembles.driver import BoostingParams
from torch_boost.ensembles.validation import RowErrors
from torch_boost.kernels.interface import tolerance
from torch_boost.learners.batch import Batch, exact_sums
from torch_boost.learners.boosted import RoundWeights
from torch_boost.learners.checks import check_choice
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.adaboost import BoostedValues
from torch_boost.models.boosted import Boosted
from torch_boost.models.ensemble import Ensemble, ModelList
from torch_boost.models.history import AdaBoostHistory

# Each takes the size of a residual relative to the round's largest, from 0 to 1.
LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda residual: residual,
    "square": torch.square,
    "exponential": lambda residual: -(-residual).expm1(),
}
MIN_FIRST_ALPHA = 1e-300  # a first learner keeps a vote even if it does not beat chance, so that there is a prediction
SMALL_TABLE_ROWS = 200


@dataclass(frozen=True)
class R2Params(BoostingParams):
    """`variant` names one of the `LOSSES`."""

    small_table_learner: Learner | None = None  # replaces `learner` for a member with fewer than `SMALL_TABLE_ROWS`
    stops_by_itself = True

    def __post_init__(self) -> None:
        check_choice("loss", self.variant, LOSSES)
        super().__post_init__()

    def start(self, data: Data, batch: Batch, earlier: AdaBoostHistory | None) -> "AdaBoostR2":
        learner = self.learner
        if self.small_table_learner is not None and _is_small(batch).all():
            learner = self.small_table_learner
        return AdaBoostR2(replace(self, learner=learner), data, batch, earlier)

    def fit(self, data: Data, batch: Batch) -> ModelList:
        if self.small_table_learner is None or len(_is_small(batch).unique()) == 1:
            return super().fit(data, batch)
        return ModelList.of([self.fit(data, member).singles()[0] for member in batch.singles()])

    def validation_errors(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> RowErrors:
        residuals = raw[..., 0] - y
        return RowErrors(weights * residuals.square(), weights.sum())


def _is_small(batch: Batch) -> Tensor:
    """Say which members [members] have few rows."""
    return batch.counts.sum(1) < SMALL_TABLE_ROWS


class _Round(NamedTuple):
    ensemble: Ensemble  # one round of all members
    error: Tensor  # [members], as are the next two
    alpha: Tensor
    log_shrink: Tensor


class AdaBoostR2:
    """A `Variant`. Learners get weights, not resamples."""

    def __init__(self, params: R2Params, data: Data, batch: Batch, earlier: AdaBoostHistory | None) -> None:
        self._params = params
        self._batch = batch
        self._data = data
        self._weights = RoundWeights(data, batch, batch.log_counted_weights(), len(earlier or ()))
        self.running = torch.ones(len(batch), dtype=torch.bool, device=data.device)
        self._starting_log_shrink = None if earlier is None else self._replay(earlier)

    def _replay(self, earlier: AdaBoostHistory) -> Tensor:
        """Reweight the rows by each of the `earlier` rounds, and return the logarithm of the total weight's change."""
        data = self._data
        log_shrink = torch.zeros(len(self._batch), dtype=torch.float64, device="cpu")
        rounds = earlier.ensemble.to(data.device).round_outputs(data.rows)
        for predictions, alpha in zip(rounds, earlier.alphas.to(data.device), strict=True):
            losses = self._losses(predictions)
            log_shrink += self._reweight(losses, alpha).cpu()
            self.running = losses.any(1)
        return log_shrink

    def fit_round(self) -> _Round:
        """Fit one learner per member, and shift weight onto the rows with the largest residuals."""
        min_alpha = MIN_FIRST_ALPHA if self._weights.round == 0 else 0.0
        learners = self._params.learner.fit_in_chunks(self._data, self._weights.next_batch())
        ensemble = learners.take(learners.numbers().T)

        losses = self._losses(ensemble.chunked_scores(self._data.rows))
        weights = self._weights.values
        error = exact_sums(weights * losses) / exact_sums(weights)
        alpha = self._params.learning_rate / 2 * ((1 - error) / (error + 1e-300)).log()

        # A member stops at a learner that is no better than chance, which gets no vote, or at a perfect one.
        has_vote = self.running & (error < 0.5 - tolerance(self._data.n_rows))
        self.running = has_vote & (error > 0)
        alpha = alpha.where(has_vote, 0.0)

        log_shrink = self._reweight(losses, alpha.where(self.running, 0.0))
        return _Round(ensemble, error, alpha.clamp(min=min_alpha), log_shrink)

    def _losses(self, predictions: Tensor) -> Tensor:
        """Return each row's loss [members, rows], from 0 to 1, given the `predictions` [rows, members]."""
        predictions = self._data.of_all_rows(predictions)
        residuals = (predictions.T / 2 - self._batch.y / 2).abs_()  # halved, since the difference could overflow
        residuals = residuals * (self._batch.counts > 0)
        relative = (residuals / residuals.amax(1, keepdim=True)).nan_to_num_()
        return LOSSES[self._params.variant](relative)

    def _reweight(self, losses: Tensor, alpha: Tensor) -> Tensor:
        """Multiply each weight by `beta ** (1 - loss)`, and return the logarithm of the total weight's change."""

        def log_factors(member: int, rows: slice) -> Tensor:
            log_beta = -2 * alpha[member]
            return log_beta * (1 - losses[member, rows])

        total_before = exact_sums(self._weights.values)
        log_rescaling = self._weights.scale_rows(log_factors)
        total_after = exact_sums(self._weights.values)
        return log_rescaling + (total_after / total_before).log()

    def model(self, history: AdaBoostHistory, member: int, stop_reason: str) -> BoostedValues:
        return BoostedValues(history, self._params.variant, stop_reason)

    def history(self, rounds: list[_Round], earlier: AdaBoostHistory | None) -> AdaBoostHistory:
        ensemble = rounds[0].ensemble.joined([record.ensemble for record in rounds])
        errors = torch.stack([record.error for record in rounds]).cpu()

        alphas = torch.stack([record.alpha for record in rounds]).cpu()
        is_perfect = (errors == 0) & (alphas > 0)
        alphas = with_perfect_votes(alphas, is_perfect, earlier)

        log_shrinks = torch.stack([record.log_shrink for record in rounds]).cpu()
        log_shrinks = with_warm_start(self._starting_log_shrink, log_shrinks, earlier)
        self._starting_log_shrink = None

        n_leaves = int(ensemble.leaf_counts().sum())
        history = AdaBoostHistory(
            ensemble=ensemble,
            strengths=alphas,
            errors=errors * (alphas > 0),
            alphas=alphas,
            log_shrinks=log_shrinks,
            leaf_weights=errors.new_empty((n_leaves, 0)),  # regression has no classes
        )
        return history.part(len(rounds))  # which drops the rounds at the end in which no member voted
