"""Drucker's AdaBoost.R2, for a batch of members."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.ensembles.driver import BoostingDriver, BoostingParams, Validation
from torch_boost.kernels.interface import tolerance
from torch_boost.learners.batch import Batch, exact_sums
from torch_boost.learners.boosted import RoundWeights
from torch_boost.learners.checks import check_choice
from torch_boost.learners.data import Data
from torch_boost.models.boosted import BoostedValues, weighted_median
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.history import PERFECT_VOTE, History

LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda miss: miss,
    "square": torch.square,
    "exponential": lambda miss: -(-miss).expm1(),
}
LONE_VOTE = 1e-300  # of a first learner that does not beat chance, which is kept so that there is a prediction


@dataclass(frozen=True)
class R2Params(BoostingParams):
    def __post_init__(self) -> None:
        check_choice("loss", self.variant, LOSSES)
        super().__post_init__()

    def start(self, data: Data, batch: Batch, earlier: History | None = None) -> "MedianBoosting":
        return MedianBoosting(data, self, batch, earlier)

    def validation(self, X: Input, y: Tensor, patience: int | None) -> Validation:
        return _SquaredError(X, y, patience)


class _Round(NamedTuple):
    ensemble: Ensemble
    error: Tensor
    alpha: Tensor
    log_shrink: Tensor


class MedianBoosting(BoostingDriver):
    """A row's loss is its miss, relative to the round's largest. Learners are fitted on weights, not on resamples."""

    def __init__(self, data: Data, params: R2Params, batch: Batch, earlier: History | None) -> None:
        super().__init__(params, batch, earlier)
        self._data, self._weights = data, RoundWeights(data, batch, batch.log_masses(), len(earlier or ()))
        self.running = torch.ones(len(batch), dtype=torch.bool, device=data.device)
        if earlier is not None:
            rounds = earlier.model.to(data.device).round_outputs(data.rows)
            for values, alpha in zip(rounds, earlier.alphas.to(data.device), strict=True):
                losses = self._losses(values)
                self._reweight(losses, alpha)
                self.running = losses.any(1)

    def step(self) -> None:
        is_first = self._weights.round == 0
        fitted = self.params.learner.fit_in_chunks(self._data, self._weights.next_batch())
        ensemble = fitted.take(fitted.numbers().T)
        losses, masses = self._losses(ensemble.on(self._data.rows)), self._weights.masses()
        error = exact_sums(masses * losses) / exact_sums(masses)
        useful = self.running & (error < 0.5 - tolerance(self._data.n_rows))
        alpha = (self.params.learning_rate / 2 * ((1 - error) / (error + 1e-300)).log()).where(useful, 0.0)
        self.running = useful & (error > 0)
        log_shrink = self._reweight(losses, alpha * self.running)
        self._recent.append(_Round(ensemble, error, alpha.clamp(min=LONE_VOTE * is_first), log_shrink))

    def log_weights(self) -> Tensor:
        return self._weights.logs

    def _losses(self, values: Tensor) -> Tensor:
        values = self._data.of_all_rows(values)
        misses = (values.T / 2 - self.batch.y / 2).abs_() * (self.batch.counts > 0)
        return LOSSES[self.params.variant]((misses / misses.amax(1, keepdim=True)).nan_to_num_())

    def _reweight(self, losses: Tensor, alpha: Tensor) -> Tensor:
        """Multiply each weight by `beta ** (1 - loss)`, and return the logarithm of the total's change."""
        weights = self._weights
        before, logs = exact_sums(weights.masses()), weights.logs - 2 * alpha[:, None] * (1 - losses)
        weights.logs = logs - (largest := logs.amax(1, keepdim=True))
        return largest[:, 0] + (exact_sums(weights.masses()) / before).log()

    def _model(self, rounds: History, member: int, stop_reason: str) -> BoostedValues:
        return BoostedValues(rounds, self.params.variant, stop_reason)

    def _summarise(self, earlier_reach: Tensor | float) -> History:
        grids, *record = zip(*self._recent, strict=True)
        errors, alphas, log_shrinks = (torch.stack(column).cpu() for column in record)
        perfect = (errors == 0) & (alphas > 0)
        alphas = torch.where(perfect, earlier_reach + (alphas * ~perfect).sum(0) + PERFECT_VOTE, alphas)
        model = grids[0].joined(grids)
        no_classes = errors.new_empty((int(model.leaf_counts().sum()), 0))
        return History(model, errors * (alphas > 0), alphas, log_shrinks, alphas, no_classes).part(len(errors))


class _SquaredError(Validation):
    _values: Tensor | None = None  # [rows, rounds so far]

    def _later_errors(self, model: BoostedValues) -> Iterator[Tensor]:
        values = model.ensemble.part(len(self.errors), len(model.rounds)).each(self._X)[..., 0]
        self._values = values = values if self._values is None else torch.cat([self._values, values], 1)
        for end in range(len(self.errors) + 1, len(model.rounds) + 1):
            yield (weighted_median(values[:, :end], model.alphas[:end])[:, 0] - self._y).square().mean()
