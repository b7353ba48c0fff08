"""A learner with class weights, or a seed, of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_boost.data.targets import with_class_weights
from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.ensemble import Ensemble


@dataclass(frozen=True)
class Adjusted(Learner):
    """Balanced class weights are worked out on each member's own rows."""

    learner: Learner
    class_weight: Any = None
    seed: int | None = None

    @property
    def reads_numbers(self) -> bool:  # type: ignore[override]
        return self.learner.reads_numbers

    def fit(self, data: Data, batch: Batch) -> Ensemble:
        if self.seed is not None:
            batch = replace(batch, seeds=torch.full_like(batch.seeds, self.seed))
        if self.class_weight is not None:
            by_label = isinstance(self.class_weight, Mapping)
            classes, codes = batch.labels if batch.labels and by_label else (batch.classes, batch.y)
            pairs = zip(batch.masses().cpu().numpy(), codes.cpu().expand(len(batch), -1).numpy(), strict=True)
            masses = np.stack([with_class_weights(own, self.class_weight, classes, y) for own, y in pairs])
            weights = torch.from_numpy(masses).to(data.device) / batch.counts.clamp(min=1)
            batch = replace(batch, counts=batch.counts * (weights > 0), weights=weights)
        return self.learner.fit(data, batch)

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return self.learner.member_bytes(data, n_classes)

    def budget(self, data: Data) -> int:
        return self.learner.budget(data)
