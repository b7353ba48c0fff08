"""The built-in losses of gradient boosting.

Raw scores are [members, outputs, rows]. Targets are [members, 1 or outputs, rows], and weights [members, 1, rows].
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import softplus

from torch_boost.ensembles.line_search import Slopes, least_loss, quantiles
from torch_boost.kernels.cpu.boosting import losses as kernels
from torch_boost.kernels.cpu.runtime.jit import Kernel

CERTAIN = 1000.0  # the raw score that sets a class without rows apart; its exponential underflows to exactly 0
LOG_OF_NOTHING = -100.0  # the starting score under a log link if every target is 0
LARGEST_TARGET = 1e150  # whose square is still a float
HUBER_LEVEL = 0.9


class Derivatives(NamedTuple):
    """Each row's loss [members, 1 or outputs, rows], and its first and second derivative by each raw score."""

    losses: Tensor
    gradients: Tensor
    hessians: Tensor


class Loss:
    """Outputs that are targets or quantiles each have a loss of their own, and classes share one."""

    large_step = 1.0  # beyond this, a Newton step may raise the loss
    longest_step = 30.0
    is_foreign = False  # if so, a step of any size may raise it
    refits_leaves = False  # whether it is split with h = 1, after which a leaf takes its step of least loss

    def n_outputs(self, n_classes: int, n_targets: int) -> int:
        """Return how many raw scores a row has. `n_classes` is 0 for regression."""
        return n_classes if n_classes > 2 else n_targets

    def check_targets(self, y: Tensor) -> None:
        """Raise unless all of `y`, which has any shape, lies in the loss's domain."""
        if (largest := float(y.abs().max())) > LARGEST_TARGET:
            raise ValueError(f"y holds {largest:g}, whose loss would overflow. Scale it to at most {LARGEST_TARGET:g}.")

    def kernel(self, n_outputs: int) -> Kernel | None:
        """Return the CPU's own `derivatives`, if `kernels.cpu.boosting.losses` has them."""
        return None

    def adapted(self, raw: Tensor, y: Tensor, weights: Tensor) -> Self:
        """Return the loss for these rows as they now stand."""
        return self

    def baseline(self, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        """Return the constants [members, outputs] to add to `offset` for the least loss. The `shares` sum to 1."""
        raise NotImplementedError

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        """Return tensors that the caller must not change."""
        raise NotImplementedError

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        return self.derivatives(raw, y).losses

    def slopes(self, raw: Tensor, y: Tensor) -> Slopes:
        """Return what a line search adds up."""
        _, first, second = self.derivatives(raw, y)
        return first, second, first.abs()

    def refitted(self, gradients: Tensor, hessians: Tensor) -> Tensor:
        """Say for which outputs [members, outputs] these rows need refitted leaves."""
        return gradients.new_full(gradients.shape[:2], self.refits_leaves, dtype=torch.bool)

    def _searched(self, start: Tensor, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        """Return the `baseline` that lies downhill from `start`, for each output by itself."""

        def slopes(point: Tensor) -> Slopes:
            return [(shares * part).sum(2) for part in self.slopes(offset + point[..., None], y)]

        return least_loss(slopes, start, 1e-15)

    def _searched_for_classes(self, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        """Return the `baseline` that lies downhill from the classes' shares."""
        start = _log_odds(y, shares, offset.shape[1]) - (shares * offset).sum(2)
        if offset.shape[1] == 1:
            return self._searched(start, offset, y, shares)

        def slope(point: np.ndarray, own: slice) -> tuple[float, np.ndarray]:
            losses, first, _ = self.derivatives(offset[own] + offset.new_tensor(point)[:, None], y[own])
            return float((shares[own] * losses).sum()), (shares[own] * first).sum(2)[0].cpu().numpy()

        for member, point in enumerate(start):  # each logit changes the others' slopes, so they move together
            own = slice(member, member + 1)
            limits = {"gtol": 1e-12, "ftol": 1e-16, "maxiter": 100}
            found = minimize(slope, point.cpu().numpy(), (own,), "L-BFGS-B", jac=True, options=limits)
            point.copy_(point.new_tensor(found.x))
        return start


def _log_odds(y: Tensor, shares: Tensor, n_outputs: int) -> Tensor:
    logs = torch.cat([shares.where(y == k, 0.0).sum(2) for k in range(max(n_outputs, 2))], 1).log()
    return (logs if n_outputs > 1 else logs.diff()).clamp(-CERTAIN, CERTAIN)


class _ClassLoss(Loss):
    """The raw score is the log odds of the second of two classes; beyond two, each class's logit."""

    def baseline(self, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        return self._searched_for_classes(offset, y, shares) if offset.any() else _log_odds(y, shares, offset.shape[1])


class LogLoss(_ClassLoss):
    def kernel(self, n_outputs: int) -> Kernel:
        return kernels.softmax if n_outputs > 1 else kernels.logistic

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        if raw.shape[1] > 1:
            logs = raw.log_softmax(1)
            own = y.long()
            shares = logs.exp()
            hessians = shares.addcmul(shares, shares, value=-1).mul_(2)  # twice the diagonal bounds the whole matrix
            return Derivatives(-logs.gather(1, own), shares.scatter_(1, own, shares.gather(1, own) - 1), hessians)
        signs = y.double().mul_(-2).add_(1)
        against = raw * signs
        wrong = against.sigmoid()
        return Derivatives(softplus(against, threshold=40), signs.mul_(wrong), wrong.mul_(against.neg_().sigmoid_()))


class Exponential(_ClassLoss):
    """AdaBoost's loss, whose margin is half the log odds."""

    def n_outputs(self, n_classes: int, n_targets: int) -> int:
        if n_classes > 2:
            raise ValueError(f"loss='exponential' is for two classes, but y has {n_classes}. Use 'log_loss'.")
        return 1

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        halves = 0.5 - y.double()
        losses = (raw * halves).exp_()
        return Derivatives(losses, halves.mul_(losses), losses / 4)


class SquaredError(Loss):
    """The derivatives are those of half the squared error, so that a row's Hessian is its weight."""

    large_step = longest_step = torch.inf

    def kernel(self, n_outputs: int) -> Kernel:
        return kernels.squared_error

    def baseline(self, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        rest = y - offset
        rough = (shares * rest).sum(2)
        return rough + (shares * (rest - rough[..., None])).sum(2)  # exact for equal targets

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        misses = raw - y
        return Derivatives(misses.square(), misses, misses.new_ones(()).expand_as(misses))


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, times `scale`. A row that is hit exactly pulls neither way, so tied targets can be split."""

    levels: tuple[float, ...]
    scale: float = 1.0
    large_step = longest_step = torch.inf
    refits_leaves = True

    def n_outputs(self, n_classes: int, n_targets: int) -> int:
        if len(self.levels) > 1 and n_targets > 1:
            raise ValueError(f"Several quantiles need one target, but y has {n_targets}. Fit a model for each.")
        return len(self.levels) * n_targets

    def kernel(self, n_outputs: int) -> Kernel:
        return kernels.pinball

    def baseline(self, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        return quantiles(y - offset, shares, self.levels)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        misses = raw - y
        levels = raw.new_tensor(self.levels)[:, None]
        slopes = misses.sign().clamp_(-levels, 1 - levels).mul_(self.scale)
        return Derivatives(misses.mul_(slopes), slopes, raw.new_zeros(()).expand_as(raw))


@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared error up to a miss of `delta`, and a straight line beyond."""

    delta: float | None  # None follows the misses
    limits: Tensor | None = None  # [members, outputs, 1]: `delta` for the rows that it was adapted to
    large_step = longest_step = torch.inf
    refits_leaves = True

    def adapted(self, raw: Tensor, y: Tensor, weights: Tensor) -> Self:
        if self.delta is not None:
            return replace(self, limits=raw.new_tensor(self.delta))
        sizes = (raw - y).abs_()
        limits = quantiles(sizes, weights, [HUBER_LEVEL])
        if not limits.all():  # most rows are hit exactly, and with a limit of 0 the others would not pull at all
            least = sizes.where((sizes > 0) & (weights > 0), torch.inf).amin(2)
            limits = limits.where(limits > 0, least.nan_to_num(posinf=0))
        return replace(self, limits=limits[..., None])

    def baseline(self, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        median = quantiles(y - offset, shares, [0.5])
        return self.adapted(offset + median[..., None], y, shares)._searched(median, offset, y, shares)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        assert self.limits is not None
        misses = raw - y
        slopes = misses.clamp(-self.limits, self.limits)
        return Derivatives(misses.add(slopes, alpha=-0.5).mul_(slopes), slopes, (slopes == misses).double())


@dataclass(frozen=True)
class Tweedie(Loss):
    """The deviance under a log link, with the derivatives of half of it. Poisson has the power 1, and gamma 2."""

    power: float

    def check_targets(self, y: Tensor) -> None:
        super().check_targets(y)
        if (least := float(y.min())) < 0 or (least == 0 and self.power == 2):
            name = {1.0: "Poisson", 2.0: "gamma"}.get(self.power, "Tweedie")
            domain = "above 0" if self.power == 2 else "of at least 0"
            other = "'tweedie' with a power below 2" if least == 0 else "another loss"
            raise ValueError(f"y holds {least:g}, but the {name} loss needs targets {domain}. Use {other}.")

    def kernel(self, n_outputs: int) -> Kernel | None:
        return kernels.poisson if self.power == 1 else None

    def baseline(self, offset: Tensor, y: Tensor, shares: Tensor) -> Tensor:
        logs = shares.log() + (1 - self.power) * offset
        return ((logs + y.log()).logsumexp(2) - (logs + offset).logsumexp(2)).nan_to_num(neginf=LOG_OF_NOTHING)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        if self.power == 1:
            means = raw.exp()
            logs = y.clamp(min=torch.finfo(y.dtype).tiny).log_()
            misses = means - y
            return Derivatives(misses.addcmul(y, logs.sub_(raw)).mul_(2), misses, means)
        if self.power == 2:
            logs = y.log().sub_(raw)
            ratios = logs.exp()
            return Derivatives((ratios - logs).sub_(1).mul_(2), 1 - ratios, ratios)
        down = self.power - 1
        up = 2 - self.power
        seen = (raw * -down).exp_().mul_(y)
        expected = (raw * up).exp_()
        losses = (seen / down).add_(expected, alpha=1 / up).sub_(y**up, alpha=1 / (down * up)).mul_(2)
        return Derivatives(losses, expected - seen, (seen * down).add_(expected, alpha=up))


CLASS_LOSSES = ("log_loss", "exponential")
VALUE_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")


def named_loss(name: str, levels: tuple[float, ...], huber_delta: float | None, tweedie_power: float) -> Loss:
    """Return one of the `CLASS_LOSSES` or `VALUE_LOSSES`."""
    return {
        "log_loss": LogLoss(),
        "exponential": Exponential(),
        "squared_error": SquaredError(),
        "absolute_error": Quantile((0.5,), scale=2.0),
        "huber": Huber(huber_delta),
        "quantile": Quantile(levels),
        "poisson": Tweedie(1.0),
        "gamma": Tweedie(2.0),
        "tweedie": Tweedie(tweedie_power),
    }[name]
