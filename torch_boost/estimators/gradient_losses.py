"""Gradient boosting's `loss` argument, and the arguments that belong to one loss, as a `Loss`."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from torch.distributions import Distribution

from torch_boost.ensembles.likelihood import Likelihood
from torch_boost.ensembles.losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES, Loss, named_loss
from torch_boost.ensembles.torch_loss import TorchClassificationLoss, TorchRegressionLoss
from torch_boost.estimators.storage import check_stored
from torch_boost.learners.checks import check_choice, check_positive, whole_number
from torch_boost.models.families import TORCH_FAMILIES, Family, is_family
from torch_boost.models.gradient_boosting import LIKELIHOOD

LOSS_OF_ARGUMENT = {"quantile": "quantile", "huber_delta": "huber", "tweedie_power": "tweedie"}


class LossArguments(NamedTuple):
    """A regressor's arguments that belong to one loss each, with their defaults."""

    quantile: Any = 0.5
    huber_delta: float | None = None
    tweedie_power: float = 1.5
    n_outputs: int | None = None


class CheckedLoss(NamedTuple):
    """A loss, and what a model records of it."""

    loss: Loss
    name: str
    quantile: float | list[float] | None = None
    tweedie_power: float | None = None


def checked_loss(loss: Any, regression: bool, arguments: LossArguments) -> CheckedLoss:
    """Check the `loss` argument and those that go with it."""
    if isinstance(loss, str):
        loss = TORCH_FAMILIES.get(loss.removeprefix("torch.distributions."), loss)
    name = _loss_name(loss, regression)
    n_outputs = _checked_n_outputs(arguments.n_outputs, name)
    quantile = _checked_quantile(arguments.quantile)
    huber_delta = _checked_huber_delta(arguments.huber_delta)
    tweedie_power = _checked_tweedie_power(arguments.tweedie_power)
    _refuse_unused(LossArguments(quantile, huber_delta, tweedie_power), name)

    if name == LIKELIHOOD:
        return CheckedLoss(Likelihood(Family(loss)), name)
    if name == "torch":
        return CheckedLoss(TorchRegressionLoss(loss, n_outputs) if regression else TorchClassificationLoss(loss), name)
    levels = tuple(np.ravel(quantile).tolist())
    return CheckedLoss(
        named_loss(name, levels, huber_delta, tweedie_power),
        name,
        quantile=quantile if name == "quantile" else None,
        tweedie_power=tweedie_power if name == "tweedie" else None,
    )


def _loss_name(loss: Any, regression: bool) -> str:
    if isinstance(loss, Distribution):
        raise TypeError(
            f"loss is one distribution. Pass its class, {type(loss).__name__}, whose parameters are fitted."
        )
    if is_family(loss):
        if not regression:
            raise ValueError(f"loss={loss.__name__} is a distribution of numbers. Use GradientBoostingRegressor.")
        return LIKELIHOOD
    if callable(loss):
        return "torch"

    check_stored("loss", loss)
    if regression:
        check_choice("loss, unless it is a torch function or a distribution such as 'Normal',", loss, REGRESSION_LOSSES)
    else:
        check_choice("loss, unless it is a torch function,", loss, CLASSIFICATION_LOSSES)
    return loss


def _checked_n_outputs(n_outputs: Any, loss_name: str) -> int | None:
    if n_outputs is None:
        return None
    if loss_name != "torch":
        raise ValueError("n_outputs is for a torch function as the loss. Any other loss sets its own, so leave it out.")
    return whole_number("n_outputs", n_outputs)


def _refuse_unused(arguments: LossArguments, loss_name: str) -> None:
    """Raise for an argument of another loss, which would be ignored."""
    for argument, its_loss in LOSS_OF_ARGUMENT.items():
        is_set = getattr(arguments, argument) != getattr(LossArguments(), argument)
        if is_set and loss_name != its_loss:
            raise ValueError(f"{argument} has no effect on this loss. Set loss={its_loss!r} too, or leave it out.")


def _checked_quantile(quantile: Any) -> float | list[float]:
    plain = quantile.tolist() if hasattr(quantile, "tolist") else quantile
    is_list = isinstance(plain, list | tuple)
    levels = list(plain) if is_list else [plain]
    if not levels or not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise ValueError(f"quantile must be a level between 0 and 1, or a list of such, not {quantile!r}.")
    if len(set(levels)) < len(levels):
        raise ValueError(f"quantile names a level twice: {quantile!r}.")
    return [float(level) for level in levels] if is_list else float(plain)


def _checked_huber_delta(delta: Any) -> float | None:
    if delta is None:
        return None
    check_positive("huber_delta", delta, np.inf)
    return float(delta)


def _checked_tweedie_power(power: Any) -> float:
    if not isinstance(power, Real) or not 1 <= float(power) <= 2:
        raise ValueError(f"tweedie_power must be from 1 (Poisson) to 2 (gamma), not {power!r}.")
    return float(power)
