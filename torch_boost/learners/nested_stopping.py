"""Predictions for the fold on which a member stops early, each at a round or epoch that other rows chose."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torch_boost.learners.batch import Batch
from torch_boost.models.base import Model
from torch_boost.models.ensemble import ModelList

INNER_FOLDS = 5
MAX_LOSS = 1e300  # stands for an infinite or undefined one, which times zero would spoil the other rows' sums


class NestedStopping:
    """Cuts a fold into inner folds, and keeps for each the raw scores of the step that is best on the others.

    The step that is best on the whole fold was chosen by the labels that it is then scored on, so on random labels it
    would seem to beat chance. The whole fold still decides how many steps there are to choose from. Steps are compared
    by their loss, whatever scorer the member stops by, and a fold of one row gets the first.
    """

    raw_scores: Tensor  # [held-out rows, outputs], from the first step on

    def __init__(self, member: Batch, groups: np.ndarray | None) -> None:
        """`member` is a batch of one that has `held_out` rows. `groups` are those of the whole table."""
        self._inner_fold = _inner_folds(member, groups)
        numbers = torch.arange(INNER_FOLDS, device=self._inner_fold.device)
        self._is_outside = (self._inner_fold[:, None] != numbers).double()  # [rows, inner folds]
        self._lowest: Tensor | None = None  # [inner folds]: the others' loss at the kept step

    def add(self, raw_scores: Tensor, losses: Tensor) -> None:
        """Take further steps' `raw_scores` [steps, rows, outputs] and weighted `losses` [steps, rows]."""
        of_others = losses.nan_to_num(nan=MAX_LOSS, posinf=MAX_LOSS) @ self._is_outside
        lowest, best_step = of_others.min(0)  # the earliest of equals
        best = raw_scores.take_along_dim(best_step[self._inner_fold][None, :, None], 0)[0]
        if self._lowest is not None:
            is_better = lowest < self._lowest
            lowest = lowest.where(is_better, self._lowest)
            best = best.where(is_better[self._inner_fold, None], self.raw_scores)
        self._lowest = lowest
        self.raw_scores = best


def _inner_folds(member: Batch, groups: np.ndarray | None) -> Tensor:
    """Return each held-out row's inner fold. Rows are dealt round-robin by class or, if there are several, groups are.

    Unlike `held_out_folds`, this puts every row in a fold, and splits a lone group: no model is trained on the rest.
    """
    assert member.held_out is not None
    is_held_out = member.held_out[0]
    if groups is not None:
        own_groups = torch.from_numpy(groups).to(is_held_out.device)[is_held_out]
        distinct, group_index = own_groups.unique(return_inverse=True)
        if len(distinct) > 1:
            return group_index % INNER_FOLDS

    if member.n_classes:
        return member.y[0][is_held_out].argsort(stable=True).argsort() % INNER_FOLDS
    return torch.arange(int(is_held_out.sum()), device=is_held_out.device) % INNER_FOLDS


class StoppedEarly(ModelList):
    """The models of members that may have stopped on their `Batch.held_out` rows, with `NestedStopping`'s scores."""

    held_out_scores: Sequence[Tensor | None]  # for each model [held-out rows, outputs]; None if it did not stop on them

    @classmethod
    def with_scores(cls, fits: Sequence[tuple[Model, Tensor | None]]) -> "StoppedEarly":
        """Return the list of the models, each of which comes with its scores."""
        models, scores = zip(*fits, strict=True)
        stopped = cls.of(models)
        assert isinstance(stopped, cls)
        stopped.held_out_scores = scores
        return stopped
