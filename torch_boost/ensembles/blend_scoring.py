"""The score by which a blend judges its members."""

from typing import Any

import torch
from torch import Tensor

from torch_boost.ensembles.scoring import Scorer
from torch_boost.learners.batch import Batch


def loss_scoring(regression: bool) -> str:
    """Return scikit-learn's name for the RMSE or the log loss, the two that are worked out on the device."""
    return "neg_root_mean_squared_error" if regression else "neg_log_loss"


def blend_scorer(member: Batch, scoring: Any) -> Scorer:
    """Return the scorer of one member's rows."""
    if scoring == loss_scoring(regression=not member.n_classes):
        return _LossScorer(member.y[0], member.counted_weights()[0], member.classes, None)
    return Scorer(member.y[0], member.counted_weights()[0], member.classes, scoring)


class _LossScorer(Scorer):
    """scikit-learn's log loss or RMSE, worked out on the device, since greedy selection asks hundreds of times."""

    @property
    def metric(self) -> str:
        return loss_scoring(self.is_regression)

    def __call__(self, outputs: Tensor) -> float:
        fractions = self.weights / self.weights.sum()
        if self.is_regression:
            residuals = (outputs[:, 0] - self.y) * fractions.sqrt()
            largest = residuals.abs().max()  # taken out of the squares, which might overflow
            return -float((residuals / largest).nan_to_num().norm() * largest)

        likelihoods = outputs.gather(1, self.y.long()[:, None])[:, 0]
        return float(fractions @ likelihoods.clamp(min=torch.finfo(torch.float64).eps).log())
