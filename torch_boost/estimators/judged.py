"""What blending and stacking share: they learn from predictions on held-out rows."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils.validation import check_is_fitted

from torch_boost.ensembles.blending import CrossFitted
from torch_boost.ensembles.folds import Splitting
from torch_boost.estimators.heterogeneous import HeterogeneousEstimator
from torch_boost.estimators.training import Task, Training
from torch_boost.models.base import require


class CrossFittedEstimator(HeterogeneousEstimator):
    cv: Any
    _training_only = ("cv", "scoring")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Train on `X` [rows, features] and `y`. Rows with the same entry of `groups` are held out together."""
        return self._train(X, y, sample_weight, groups=groups)

    @property
    def oof_predictions_(self) -> np.ndarray:
        """The held-out predictions [members, rows], with classes as a third axis. NaN where a row has none."""
        check_is_fitted(self)
        found = self._model.out_of_fold.predictions.numpy()
        return found[..., 0] if self._regression else found

    def _is_prefit(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "prefit"

    def _splitting(self) -> Splitting:
        return Splitting([] if self._is_prefit() else self.cv)

    def _start(self, learner: CrossFitted, task: Task, groups: Any = None) -> Training:
        if groups is not None:
            learner = replace(learner, splitting=replace(learner.splitting, groups=_group_codes(groups, task)))
        return super()._start(learner, task)

    def _restore(self, state: dict[str, Any], device: torch.device) -> None:
        super()._restore(state, device)
        require(self._model.out_of_fold is not None, "it has no held-out predictions")


def _group_codes(groups: Any, task: Task) -> np.ndarray:
    groups = groups.numpy(force=True) if isinstance(groups, torch.Tensor) else np.asarray(groups)
    if groups.shape not in ((task.data.n_rows,), (task.data.n_rows, 1)):
        raise ValueError(f"groups has the shape {groups.shape}, but X has {task.data.n_rows} rows.")
    codes = pd.factorize(groups.ravel(), sort=True)[0]
    if (codes < 0).any():
        raise ValueError(f"groups is missing in row {codes.argmin()}. Give every row a group.")
    return codes
