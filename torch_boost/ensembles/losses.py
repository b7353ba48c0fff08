"""The built-in losses of gradient boosting. A new one is a subclass of `Loss`, and an entry in `named_loss`.

Raw scores are [members, outputs, rows]. Targets are [members, 1 or outputs, rows], and weights [members, 1, rows].
The rows are this rank's, so whatever combines them goes through `ranks`.
The derivatives are worked out in place where they can be, since they run on every row in every round.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn.functional import softplus

from torch_boost.ensembles.line_search import Slopes, find_minima, nonzero_medians, quantiles
from torch_boost.kernels.cpu.boosting import losses as kernels
from torch_boost.kernels.cpu.runtime.jit import Kernel
from torch_boost.learners.ranks import Ranks
from torch_boost.models.families import Family

MAX_LOGIT = 1000.0  # the raw score that sets a class without rows apart; its exponential underflows to exactly 0
LOG_OF_ZERO = -100.0  # the starting score under a log link if every target is 0
MAX_TARGET = 1e150  # whose square is still a float
HUBER_LEVEL = 0.9  # the quantile of the residuals' sizes that Huber's `delta` is by default
BASELINE_PRECISION = 1e-15  # relative, where it is searched for


class Derivatives(NamedTuple):
    """Each row's loss [members, 1 or outputs, rows], and its first and second derivative by each raw score."""

    losses: Tensor
    gradients: Tensor
    hessians: Tensor


def is_multiclass(raw: Tensor, y: Tensor) -> bool:
    """Say whether a classifier's raw scores are the logits of one label's classes, and not each label's log odds."""
    return raw.shape[1] > y.shape[1]


class Loss:
    """Subclasses give `baseline` and `derivatives`. Each target or quantile has a loss, and classes share one."""

    safe_step = 1.0  # a Newton step beyond this may raise the loss, and so is checked
    max_step = 30.0  # steps are clipped to this
    is_custom = False  # whether it is a user's own, for which no step is safe
    refits_leaves = False  # whether trees are split with h = 1, after which a leaf takes its step of minimum loss
    family: Family | None = None  # whose parameters the raw scores stand for, if the loss is a likelihood

    def n_outputs(self, n_classes: int, n_targets: int) -> int:
        """Return how many raw scores a row has. `n_classes` is 0 for regression."""
        return n_classes if n_classes > 2 else n_targets

    def check_targets(self, y: Tensor) -> None:
        """Raise unless all of `y`, which has any shape, lies in the loss's domain."""
        largest = float(y.abs().max())
        if largest > MAX_TARGET:
            raise ValueError(f"y holds {largest:g}, whose loss would overflow. Scale it to at most {MAX_TARGET:g}.")

    def kernel(self, n_outputs: int) -> Kernel | None:
        """Return the compiled twin of `derivatives`, if `kernels.cpu.boosting.losses` has one."""
        return None

    def prepared(self, y: Tensor, n_outputs: int, ranks: Ranks) -> Self:
        """Return the loss with whatever it works out once for a fit."""
        return self

    def curvature_units(self, y: Tensor, weights: Tensor, n_outputs: int, ranks: Ranks) -> Tensor | None:
        """Return what the derivatives are divided by [members, outputs], if anything.

        The penalties and `min_child_weight` are measured against them, and must mean the same in any unit of `y`.
        """
        return None

    def adapted(self, raw: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Self:
        """Return the loss with any settings that depend on the current raw scores brought up to date."""
        return self

    def baseline(self, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        """Return the constants [members, outputs] to add to `offset` for the minimum loss. The `weights` sum to 1."""
        raise NotImplementedError

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        """Return each row's loss and derivatives, as tensors that the caller must not change."""
        raise NotImplementedError

    def losses(self, raw: Tensor, y: Tensor) -> Tensor:
        """Return each row's loss."""
        return self.derivatives(raw, y).losses

    def trial_losses(self, raw: Tensor, y: Tensor) -> Tensor:
        """Return each row's loss at raw scores that may never be taken, or NaN if the loss refuses them."""
        return self.losses(raw, y)

    def slopes(self, raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's terms of the `Slopes` that a line search follows."""
        _, gradients, hessians = self.derivatives(raw, y)
        return gradients, hessians, gradients.abs()

    def needs_line_search(self, gradients: Tensor, hessians: Tensor) -> Tensor:
        """Say for which outputs [members, outputs] a Newton step will not do on these rows."""
        return gradients.new_full(gradients.shape[:2], self.refits_leaves, dtype=torch.bool)

    def search_scale(self, like: Tensor) -> Tensor:
        """Return how far a line search first moves each raw score, in the shape of `like` [members, outputs]."""
        return torch.ones_like(like)

    def _search_baseline(self, start: Tensor, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        """Return the `baseline` that lies downhill from `start`, for each output by itself."""

        def summed_slopes(point: Tensor) -> Slopes:
            terms = ranks.together(lambda: self.slopes(offset + point[..., None], y))
            return [ranks.sum((weights * term).sum(2)) for term in terms]

        return find_minima(summed_slopes, start, self.search_scale(start), BASELINE_PRECISION)

    def _search_class_baseline(self, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        """Return the `baseline` that lies downhill from the class priors."""
        n_outputs = offset.shape[1]
        logits = _prior_logits(y, weights, n_outputs, ranks) - ranks.sum((weights * offset).sum(2))
        if not is_multiclass(offset, y):
            return self._search_baseline(logits, offset, y, weights, ranks)

        def loss_and_gradient(point: np.ndarray, member: slice) -> tuple[float, np.ndarray]:
            raw = offset[member] + offset.new_tensor(point)[:, None]
            losses, gradients, _ = ranks.together(lambda: self.derivatives(raw, y[member]))
            gradient = ranks.sum((weights[member] * gradients).sum(2)[0])
            return float(ranks.sum((weights[member] * losses).sum())), gradient.cpu().numpy()

        # Each logit changes the others' gradients, so they are searched together.
        options = {"gtol": 1e-12, "ftol": 1e-16, "maxiter": 100}
        for number, start in enumerate(logits):
            member = slice(number, number + 1)
            result = minimize(loss_and_gradient, start.cpu().numpy(), (member,), "L-BFGS-B", jac=True, options=options)
            logits[number] = logits.new_tensor(result.x)
        return logits


def _prior_logits(y: Tensor, weights: Tensor, n_outputs: int, ranks: Ranks) -> Tensor:
    """Return the raw scores [members, outputs] that give each class its fraction of the weight."""

    def log_prior(label: int) -> Tensor:
        return ranks.sum(weights.where(y == label, 0.0).sum(2)).log()

    if n_outputs == y.shape[1]:
        logits = log_prior(1) - log_prior(0)
    else:
        logits = torch.cat([log_prior(label) for label in range(n_outputs)], 1)
    return logits.clamp(-MAX_LOGIT, MAX_LOGIT)


class _ClassificationLoss(Loss):
    """The raw score is the log odds of the second of two classes, for each label; beyond two, each class's logit."""

    def baseline(self, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        if ranks.any(offset):
            return self._search_class_baseline(offset, y, weights, ranks)
        return _prior_logits(y, weights, offset.shape[1], ranks)


class LogLoss(_ClassificationLoss):
    """Cross-entropy: logistic for two classes, and softmax beyond."""

    def kernel(self, n_outputs: int) -> Kernel:
        return kernels.softmax if n_outputs > 1 else kernels.logistic

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        if is_multiclass(raw, y):
            labels = y.long()
            log_p = raw.log_softmax(1)
            p = log_p.exp()
            hessians = p.addcmul(p, p, value=-1).mul_(2)  # twice the diagonal, p (1 - p), bounds the whole matrix
            gradients = p.scatter_(1, labels, p.gather(1, labels) - 1)
            return Derivatives(-log_p.gather(1, labels), gradients, hessians)

        signs = y.double().mul(-2).add_(1)  # 1 for the first class, and -1 for the second
        wrong_logit = raw * signs
        losses = softplus(wrong_logit, threshold=40)
        p_wrong = wrong_logit.sigmoid()
        p_right = wrong_logit.neg_().sigmoid_()
        gradients = signs.mul_(p_wrong)
        hessians = p_wrong.mul_(p_right)
        return Derivatives(losses, gradients, hessians)


class Exponential(_ClassificationLoss):
    """AdaBoost's loss, whose margin is half the log odds."""

    def n_outputs(self, n_classes: int, n_targets: int) -> int:
        if n_classes > 2:
            raise ValueError(f"loss='exponential' is for two classes, but y has {n_classes}. Use 'log_loss'.")
        return n_targets

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        half_signs = 0.5 - y.double()
        losses = (raw * half_signs).exp_()
        return Derivatives(losses, half_signs.mul_(losses), losses / 4)


class SquaredError(Loss):
    """The derivatives are those of half the squared error, so that a row's Hessian is its weight."""

    safe_step = torch.inf
    max_step = torch.inf

    def kernel(self, n_outputs: int) -> Kernel:
        return kernels.squared_error

    def baseline(self, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        residuals = y - offset
        mean = ranks.sum((weights * residuals).sum(2))
        correction = ranks.sum((weights * (residuals - mean[..., None])).sum(2))
        return mean + correction  # which is exact for equal targets

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        residuals = raw - y
        return Derivatives(residuals.square(), residuals, residuals.new_ones(()).expand_as(residuals))


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, times `scale`. A row that is hit exactly pulls neither way, so tied targets can be split."""

    levels: tuple[float, ...]
    scale: float = 1.0

    safe_step = torch.inf
    max_step = torch.inf
    refits_leaves = True

    def n_outputs(self, n_classes: int, n_targets: int) -> int:
        if len(self.levels) > 1 and n_targets > 1:
            raise ValueError(f"Several quantiles need one target, but y has {n_targets}. Fit a model for each.")
        return len(self.levels) * n_targets

    def kernel(self, n_outputs: int) -> Kernel:
        return kernels.pinball

    def baseline(self, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        return quantiles(y - offset, weights, self.levels, ranks)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        residuals = raw - y
        levels = _column_on(raw.device, self.levels)
        gradients = residuals.sign().clamp_(-levels, 1 - levels).mul_(self.scale)
        return Derivatives(residuals.mul_(gradients), gradients, raw.new_zeros(()).expand_as(raw))


@lru_cache(maxsize=16)
def _column_on(device: torch.device, values: tuple[float, ...]) -> Tensor:
    """A copy from the host in every round would wait for the device."""
    return torch.tensor(values, dtype=torch.float64, device=device)[:, None]


@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared error up to a residual of `delta`, and a straight line beyond."""

    delta: float | None  # None follows the residuals
    current_deltas: Tensor | None = None  # [members, outputs, 1]: `delta` for the rows that it was adapted to

    safe_step = torch.inf
    max_step = torch.inf
    refits_leaves = True

    def adapted(self, raw: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Self:
        if self.delta is not None:
            return replace(self, current_deltas=raw.new_full((1, 1, 1), self.delta))

        sizes = (raw - y).abs_()
        deltas = quantiles(sizes, weights, [HUBER_LEVEL], ranks)
        if not deltas.all():  # most rows are hit exactly, and with a delta of 0 the others would not pull at all
            smallest = ranks.min(sizes.where((sizes > 0) & (weights > 0), torch.inf).amin(2))
            deltas = deltas.where(deltas > 0, smallest.nan_to_num(posinf=0))
        return replace(self, current_deltas=deltas[..., None])

    def search_scale(self, like: Tensor) -> Tensor:
        assert self.current_deltas is not None
        return self.current_deltas[..., 0].expand_as(like)

    def baseline(self, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        median = quantiles(y - offset, weights, [0.5], ranks)
        at_median = self.adapted(offset + median[..., None], y, weights, ranks)
        return at_median._search_baseline(median, offset, y, weights, ranks)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        assert self.current_deltas is not None
        residuals = raw - y
        gradients = residuals.clamp(-self.current_deltas, self.current_deltas)
        losses = residuals.add(gradients, alpha=-0.5).mul_(gradients)
        is_quadratic = gradients == residuals
        return Derivatives(losses, gradients, is_quadratic.double())


@dataclass(frozen=True)
class Tweedie(Loss):
    """The deviance under a log link, with the derivatives of half of it. Poisson has the power 1, and gamma 2."""

    power: float

    def check_targets(self, y: Tensor) -> None:
        super().check_targets(y)
        smallest = float(y.min())
        allows_zero = self.power != 2
        if smallest < 0 or (smallest == 0 and not allows_zero):
            name = {1.0: "Poisson", 2.0: "gamma"}.get(self.power, "Tweedie")
            domain = "of at least 0" if allows_zero else "above 0"
            alternative = "'tweedie' with a power below 2" if smallest == 0 else "another loss"
            raise ValueError(f"y holds {smallest:g}, but the {name} loss needs targets {domain}. Use {alternative}.")

    def kernel(self, n_outputs: int) -> Kernel | None:
        return kernels.poisson if self.power == 1 else None

    def curvature_units(self, y: Tensor, weights: Tensor, n_outputs: int, ranks: Ranks) -> Tensor | None:
        """Return the Hessian of the median positive target, predicted exactly. Of rare counts, that is one event."""
        if self.power == 2:
            return None
        return nonzero_medians(y, weights, ranks) ** (2 - self.power)

    def baseline(self, offset: Tensor, y: Tensor, weights: Tensor, ranks: Ranks) -> Tensor:
        log_weights = weights.log() + (1 - self.power) * offset
        log_observed = ranks.stacked((log_weights + y.log()).logsumexp(2)).logsumexp(0)
        log_expected = ranks.stacked((log_weights + offset).logsumexp(2)).logsumexp(0)
        return (log_observed - log_expected).nan_to_num(neginf=LOG_OF_ZERO)

    def derivatives(self, raw: Tensor, y: Tensor) -> Derivatives:
        if self.power == 1:
            means = raw.exp()
            log_ratios = y.clamp(min=torch.finfo(y.dtype).tiny).log_().sub_(raw)
            residuals = means - y
            losses = residuals.addcmul(y, log_ratios).mul_(2)
            return Derivatives(losses, residuals, means)

        if self.power == 2:
            log_ratios = y.log().sub_(raw)
            ratios = log_ratios.exp()
            losses = (ratios - log_ratios).sub_(1).mul_(2)
            return Derivatives(losses, 1 - ratios, ratios)

        # Half the deviance is y * mean**-a / a + mean**b / b - y**b / (a * b).
        a = self.power - 1
        b = 2 - self.power
        observed = (raw * -a).exp_().mul_(y)
        expected = (raw * b).exp_()
        losses = (observed / a).add_(expected, alpha=1 / b).sub_(y**b, alpha=1 / (a * b)).mul_(2)
        hessians = (observed * a).add_(expected, alpha=b)
        return Derivatives(losses, expected - observed, hessians)


CLASSIFICATION_LOSSES = ("log_loss", "exponential")
REGRESSION_LOSSES = ("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")


def named_loss(name: str, levels: tuple[float, ...], huber_delta: float | None, tweedie_power: float) -> Loss:
    """Return one of the `CLASSIFICATION_LOSSES` or `REGRESSION_LOSSES`."""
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
