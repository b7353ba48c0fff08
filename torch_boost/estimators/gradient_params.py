"""Gradient boosting's arguments, checked and turned into its learner."""

from typing import Any

from torch_boost.ensembles.auto_limits import AUTO_DIVISORS
from torch_boost.ensembles.gradient_boosting import GradientParams
from torch_boost.estimators.foreign_names import refuse_foreign_values
from torch_boost.estimators.gradient_losses import CheckedLoss, LossArguments, checked_loss
from torch_boost.estimators.tree import COMMON_TREE_ARGUMENTS
from torch_boost.kernels.interface import Criterion
from torch_boost.learners.checks import check_choice
from torch_boost.learners.tree import TreeLearner
from torch_boost.models.families import Family, Role

NEWTON_ARGUMENTS = ("min_child_weight", "l1_regularization", "l2_regularization", "min_gain")
SPREAD_SUBSAMPLE = 0.5  # delays the overfitting of a distribution's spread, which would stop the fit early


def gradient_params(estimator: Any) -> GradientParams:
    """Check the arguments of a gradient boosting `estimator`, and return them as a learner."""
    refuse_foreign_values(estimator)
    loss = checked_loss(estimator.loss, estimator._regression, loss_arguments(estimator))
    _check_suits_loss(estimator, loss)

    auto_limits = tuple(name for name in AUTO_DIVISORS if isinstance(getattr(estimator, name), str))
    for name in auto_limits:
        check_choice(f"{name}, if it is text,", getattr(estimator, name), ["auto"])

    newton_arguments = {name: getattr(estimator, name) for name in NEWTON_ARGUMENTS}
    return GradientParams(
        TreeLearner(Criterion.NEWTON, **tree_arguments(estimator), **newton_arguments),
        estimator.n_estimators,
        estimator.learning_rate,
        variant=loss.name,
        loss=loss.loss,
        quantile=loss.quantile,
        tweedie_power=loss.tweedie_power,
        subsample=_subsample(estimator.subsample, loss.loss.family),
        monotonic_cst=estimator.monotonic_cst,
        interaction_cst=estimator.interaction_cst,
        auto_limits=auto_limits,
        offset_column=estimator.offset_column,
        target_statistics=estimator.target_statistics,
    )


def tree_arguments(estimator: Any) -> dict[str, Any]:
    """Return the arguments that a single tree has too, but for the limits that depend on the table."""
    arguments = {name: getattr(estimator, name) for name in COMMON_TREE_ARGUMENTS}
    for name in AUTO_DIVISORS:
        if isinstance(arguments[name], str):
            del arguments[name]
    return arguments


def loss_arguments(estimator: Any) -> LossArguments:
    """Return the arguments that belong to one loss each. A classifier has none, and gets the defaults."""
    if not estimator._regression:
        return LossArguments()
    return LossArguments(*(getattr(estimator, name) for name in LossArguments._fields))


def has_several_levels(quantile: float | list[float] | None) -> bool:
    return isinstance(quantile, list) and len(quantile) > 1


def _check_suits_loss(estimator: Any, loss: CheckedLoss) -> None:
    if isinstance(estimator.scoring, str) and has_several_levels(loss.quantile):
        raise ValueError(
            f"scoring={estimator.scoring!r} scores one prediction a row, but there are several quantiles. Leave it out "
            "to watch their mean pinball loss, or pass a function."
        )
    family = loss.loss.family
    if estimator.monotonic_cst is not None and family is not None and len(family) > 1:
        raise ValueError(
            f"monotonic_cst would bind every parameter of the {family.name} distribution, its spread too. Leave it "
            "out, or use a loss with one raw score."
        )


def _subsample(subsample: float | str, family: Family | None) -> float:
    if not isinstance(subsample, str):
        return subsample
    check_choice("subsample, if it is text,", subsample, ["auto"])
    has_spread = family is not None and Role.LOG_SPREAD in family.scores.values()
    return SPREAD_SUBSAMPLE if has_spread else 1.0
