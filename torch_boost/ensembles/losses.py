"""The losses of gradient boosting. Raw scores are [members, outputs, rows], and targets [members, rows]."""

from typing import NamedTuple

import torch
from torch import Tensor

CERTAIN = 1000.0  # the raw score that sets a class without rows apart; its exponential underflows to exactly 0
LEAST_PROBABILITY = 1e-300


class Derivatives(NamedTuple):
    """Each row's loss [members, rows], and its first and second derivative by each raw score."""

    losses: Tensor
    gradients: Tensor
    hessians: Tensor


class Loss:
    """A loss, for targets of `n_classes` classes, or for values if that is 0."""

    large_step = 1.0  # beyond this, a Newton step may raise the loss
    longest_step = 30.0

    def __init__(self, n_classes: int) -> None:
        self.n_classes, self.n_outputs = n_classes, n_classes if n_classes > 2 else 1

    def baseline(self, y: Tensor, shares: Tensor) -> Tensor:
        """Return the constant raw scores of least loss [members, outputs], where the rows' `shares` sum to 1."""
        raise NotImplementedError

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        """Return new tensors, which the caller may change."""
        raise NotImplementedError


class LogLoss(Loss):
    """The raw score is the log odds of the second of two classes; beyond two, each class's logit."""

    def baseline(self, y: Tensor, shares: Tensor) -> Tensor:
        logs = torch.stack([shares.where(y == k, 0.0).sum(1) for k in range(max(self.n_classes, 2))], 1).log()
        return (logs if self.n_classes > 2 else logs.diff()).clamp(-CERTAIN, CERTAIN)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        if self.n_classes > 2:
            shares, own = raw.softmax(1), y.long()[:, None]
            right = shares.gather(1, own)
            hessians = shares.addcmul(shares, shares, value=-1).mul_(2)  # twice the diagonal bounds the whole matrix
            gradients = shares.scatter_(1, own, right - 1)
        else:
            signs = y.double().mul_(2).sub_(1)[:, None]
            right = (raw * signs).sigmoid_()
            hessians, gradients = right.addcmul(right, right, value=-1), signs.mul_(right - 1)
        return Derivatives(right[:, 0].clamp_(min=LEAST_PROBABILITY).log_().neg_(), gradients, hessians)


class SquaredError(Loss):
    """The derivatives are those of half the squared error, so that a row's Hessian is its weight."""

    large_step = longest_step = torch.inf

    def baseline(self, y: Tensor, shares: Tensor) -> Tensor:
        rough = (shares * y).sum(1, keepdim=True)
        return rough + (shares * (y - rough)).sum(1, keepdim=True)  # exact for equal targets

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        misses = raw - y[:, None]
        return Derivatives(misses[:, 0].square(), misses, torch.ones_like(misses))


CLASS_LOSSES: dict[str, type[Loss]] = {"log_loss": LogLoss}
VALUE_LOSSES: dict[str, type[Loss]] = {"squared_error": SquaredError}
