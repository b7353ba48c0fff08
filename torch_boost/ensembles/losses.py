"""The losses of gradient boosting. Raw scores are [members, outputs, rows], and targets [members, rows]."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from torch_boost.kernels.cpu import gradients
from torch_boost.kernels.cpu.jit import Kernel

CERTAIN = 1000.0  # the raw score that sets a class without rows apart; its exponential underflows to exactly 0


class Derivatives(NamedTuple):
    """Each row's loss [members, rows], and its first and second derivative by each raw score."""

    losses: Tensor
    gradients: Tensor
    hessians: Tensor


class Loss:
    """A loss, for targets of `n_classes` classes, or for values if that is 0."""

    large_step = 1.0  # beyond this, a Newton step may raise the loss
    longest_step = 30.0
    kernel: Kernel | None = None  # the CPU's own `derivatives`, from `kernels.cpu.gradients`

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

    def __init__(self, n_classes: int) -> None:
        super().__init__(n_classes)
        self.kernel = gradients.softmax if n_classes > 2 else gradients.logistic

    def baseline(self, y: Tensor, shares: Tensor) -> Tensor:
        logs = torch.stack([shares.where(y == k, 0.0).sum(1) for k in range(max(self.n_classes, 2))], 1).log()
        return (logs if self.n_classes > 2 else logs.diff()).clamp(-CERTAIN, CERTAIN)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        if self.n_classes > 2:
            logs, own = raw.log_softmax(1), y.long()[:, None]
            shares = logs.exp()
            hessians = shares.addcmul(shares, shares, value=-1).mul_(2)  # twice the diagonal bounds the whole matrix
            return Derivatives(-logs.gather(1, own)[:, 0], shares.scatter_(1, own, shares.gather(1, own) - 1), hessians)
        signs = y.double().mul_(-2).add_(1)[:, None]
        against = raw * signs
        wrong = against.sigmoid()
        return Derivatives(
            softplus(against[:, 0], threshold=40), signs.mul_(wrong), wrong.mul_(against.neg_().sigmoid_())
        )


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
