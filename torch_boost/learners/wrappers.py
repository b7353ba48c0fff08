"""Learners that stand for something else: another learner with settings of its own, or a trained model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_boost.data.weights import class_factors, with_class_weights
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner, MetaLearner
from torch_boost.models.base import Model
from torch_boost.models.ensemble import Ensemble, ModelList


@dataclass(frozen=True)
class EachTarget(MetaLearner):
    """Fits each of several targets by itself, with the same draws. Its models are a grid [members, targets]."""

    learner: Learner
    n_targets: int

    def fit(self, data: Data, batch: Batch) -> Ensemble:
        models = self.learner.fit_in_chunks(data, batch.by_target())
        return models.take(models.numbers().view(-1, self.n_targets))

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return self.n_targets * self.learner.member_bytes(data, n_classes)


@dataclass(frozen=True)
class WithClassWeightAndSeed(MetaLearner):
    """A learner with its own class weights or seed. Balanced weights are computed on each member's rows."""

    learner: Learner
    class_weight: Any = None
    seed: int | None = None

    def fit(self, data: Data, batch: Batch) -> Ensemble:
        if self.seed is not None:
            batch = replace(batch, seeds=torch.full_like(batch.seeds, self.seed))
        if self.class_weight is not None:
            batch = self._with_class_weights(batch, data.device)
        return self.learner.fit(data, batch)

    def _with_class_weights(self, batch: Batch, device: torch.device) -> Batch:
        classes, y = batch.named_by(self.class_weight)
        counted_weights = [
            with_class_weights(member_weights, self.class_weight, classes, member_y)
            for member_weights, member_y in zip(batch.counted_weights().cpu().numpy(), y.cpu().numpy(), strict=True)
        ]
        weights = torch.from_numpy(np.stack(counted_weights)).to(device) / batch.counts.clamp(min=1)
        counts = batch.counts.where(weights > 0, 0)
        if batch.held_out is not None:
            weights = torch.where(batch.held_out, self._held_out_weights(batch), weights)
        return replace(batch, counts=counts, weights=weights)

    def _held_out_weights(self, batch: Batch) -> torch.Tensor:
        """Return every row's weight [members, rows] under the class weights that its member trains with."""
        classes, y = batch.named_by(self.class_weight)
        by_member = zip(y.cpu().numpy(), batch.counted_weights().cpu().numpy(), strict=True)
        factors = np.stack([class_factors(self.class_weight, classes, codes, weights) for codes, weights in by_member])
        by_row = torch.from_numpy(factors / factors.max()).to(y.device).gather(1, y.long())
        return by_row if batch.weights is None else by_row * batch.weights


@dataclass(frozen=True)
class Prefit(Learner):
    """Every member of a batch is the same trained model."""

    model_for: Callable[[Data, np.ndarray], Model]  # given the table and the classes
    reads_numbers: bool = True

    def fit(self, data: Data, batch: Batch) -> ModelList:
        return ModelList.of([self.model_for(data, batch.classes)] * len(batch))
