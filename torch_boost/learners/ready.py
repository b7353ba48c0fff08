"""A member that needs no training."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from torch_boost.learners.batch import Batch
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.models.base import Model
from torch_boost.models.model_list import ModelList


@dataclass(frozen=True)
class Prefit(Learner):
    """Every member of a batch is the same trained model."""

    model_for: Callable[[Data, np.ndarray], Model]  # given the table and the classes
    reads_numbers: bool = True

    def fit(self, data: Data, batch: Batch) -> ModelList:
        return ModelList.of([self.model_for(data, batch.classes)] * len(batch))
