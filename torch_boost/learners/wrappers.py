"""Learners that stand for something else: another learner with settings of its own, or a trained model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_boost.data.targets import with_class_weights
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
class Adjusted(MetaLearner):
    """Balanced class weights are worked out on each member's own rows."""

    learner: Learner
    class_weight: Any = None
    seed: int | None = None

    def fit(self, data: Data, batch: Batch) -> Ensemble:
        if self.seed is not None:
            batch = replace(batch, seeds=torch.full_like(batch.seeds, self.seed))
        if self.class_weight is not None:
            classes, codes = batch.named_by(self.class_weight)
            pairs = zip(batch.masses().cpu().numpy(), codes.cpu().numpy(), strict=True)
            masses = np.stack([with_class_weights(own, self.class_weight, classes, y) for own, y in pairs])
            weights = torch.from_numpy(masses).to(data.device) / batch.counts.clamp(min=1)
            batch = replace(batch, counts=batch.counts * (weights > 0), weights=weights)
        return self.learner.fit(data, batch)


@dataclass(frozen=True)
class Prefit(Learner):
    """Every member of a batch is the same trained model."""

    model_for: Callable[[Data, np.ndarray], Model]  # given the table and the classes
    reads_numbers: bool = True

    def fit(self, data: Data, batch: Batch) -> ModelList:
        return ModelList.of([self.model_for(data, batch.classes)] * len(batch))
