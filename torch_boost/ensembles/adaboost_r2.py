"""Drucker's AdaBoost.R2, for a batch of members."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.ensembles.driver import BoostingParams
from torch_boost.kernels.interface import tolerance
from torch_boost.learners.batch import Batch, exact_sums
from torch_boost.learners.boosted import RoundWeights
from torch_boost.learners.checks import check_choice
from torch_boost.learners.data import Data
from torch_boost.models.boosted import Boosted, BoostedValues
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.history import AdaBoostHistory, outvoting, starting_from

LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda miss: miss,
    "square": torch.square,
    "exponential": lambda miss: -(-miss).expm1(),
}
LONE_VOTE = 1e-300  # of a first learner that does not beat chance, which is kept so that there is a prediction


@dataclass(frozen=True)
class R2Params(BoostingParams):
    stops_by_itself = True

    def __post_init__(self) -> None:
        check_choice("loss", self.variant, LOSSES)
        super().__post_init__()

    def start(self, data: Data, batch: Batch, earlier: AdaBoostHistory | None) -> "AdaBoostR2":
        return AdaBoostR2(self, data, batch, earlier)

    def validation_errors(self, model: Boosted, raw: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        return (weights * (raw[..., 0] - y).square()).sum(1) / weights.sum()


class _Round(NamedTuple):
    ensemble: Ensemble
    error: Tensor
    alpha: Tensor
    log_shrink: Tensor


class AdaBoostR2:
    """A `Variant`. A row's loss is its miss, relative to the round's largest. Learners get weights, not resamples."""

    def __init__(self, params: R2Params, data: Data, batch: Batch, earlier: AdaBoostHistory | None) -> None:
        self._params = params
        self._batch = batch
        self._data = data
        self._weights = RoundWeights(data, batch, batch.log_masses(), len(earlier or ()))
        self.running = torch.ones(len(batch), dtype=torch.bool, device=data.device)
        self._log_start: Tensor | None = None  # of the total weight that earlier rounds leave on these rows
        if earlier is not None:
            self._log_start = torch.zeros(len(batch), dtype=torch.float64, device="cpu")
            rounds = earlier.ensemble.to(data.device).round_outputs(data.rows)
            for values, alpha in zip(rounds, earlier.alphas.to(data.device), strict=True):
                losses = self._losses(values)
                self._log_start += self._reweight(losses, alpha).cpu()
                self.running = losses.any(1)

    def fit_round(self) -> _Round:
        is_first = self._weights.round == 0
        fitted = self._params.learner.fit_in_chunks(self._data, self._weights.next_batch())
        ensemble = fitted.take(fitted.numbers().T)
        losses = self._losses(ensemble.on(self._data.rows))
        masses = self._weights.masses
        error = exact_sums(masses * losses) / exact_sums(masses)
        useful = self.running & (error < 0.5 - tolerance(self._data.n_rows))
        alpha = (self._params.learning_rate / 2 * ((1 - error) / (error + 1e-300)).log()).where(useful, 0.0)
        self.running = useful & (error > 0)
        log_shrink = self._reweight(losses, alpha * self.running)
        return _Round(ensemble, error, alpha.clamp(min=LONE_VOTE * is_first), log_shrink)

    def _losses(self, values: Tensor) -> Tensor:
        values = self._data.of_all_rows(values)
        misses = (values.T / 2 - self._batch.y / 2).abs_() * (self._batch.counts > 0)
        return LOSSES[self._params.variant]((misses / misses.amax(1, keepdim=True)).nan_to_num_())

    def _reweight(self, losses: Tensor, alpha: Tensor) -> Tensor:
        """Multiply each weight by `beta ** (1 - loss)`, and return the logarithm of the total's change."""
        before = exact_sums(self._weights.masses)
        largest = self._weights.scale_rows(lambda member, rows: -2 * alpha[member] * (1 - losses[member, rows]))
        return largest + (exact_sums(self._weights.masses) / before).log()

    def model(self, history: AdaBoostHistory, member: int, stop_reason: str) -> BoostedValues:
        return BoostedValues(history, self._params.variant, stop_reason)

    def history(self, rounds: list[_Round], earlier: AdaBoostHistory | None) -> AdaBoostHistory:
        grids, *record = zip(*rounds, strict=True)
        errors, alphas, log_shrinks = (torch.stack(column).cpu() for column in record)
        alphas = outvoting(alphas, (errors == 0) & (alphas > 0), earlier)
        log_shrinks = starting_from(self._log_start, log_shrinks, earlier)
        self._log_start = None
        model = grids[0].joined(grids)
        no_classes = errors.new_empty((int(model.leaf_counts().sum()), 0))
        return AdaBoostHistory(model, alphas, errors * (alphas > 0), alphas, log_shrinks, no_classes).part(len(errors))
