"""What an analysis requires of a fitted model, and the error that it raises when the model does not qualify."""

from typing import Any

from torch_boost.estimators.base import fitted
from torch_boost.models.boosted import BoostedValues, GradientBoosted
from torch_boost.models.trees import Trees


class NotApplicableError(ValueError):
    """The analysis is not defined for this kind of model."""


def not_applicable(caller: str, needs: str, model: Any, hint: str = "") -> NotApplicableError:
    """Return the error that says which kind of model the public function `caller` needs."""
    return NotApplicableError(f"{caller} needs {needs}, which this {type(model).__name__} is not. {hint}".strip())


def sum_of_trees(caller: str, model: Any, needs: str = "a sum or mean of trees") -> Trees:
    """Return trees that add up to the model's raw score, or raise `NotApplicableError`."""
    module = fitted(model).module
    trees = module.additive_terms()
    if isinstance(trees, Trees):
        return trees

    hint = ""
    if isinstance(module, BoostedValues):
        hint = "It takes a median, which cannot be split among the features. Use gradient boosting or bagging."
    elif isinstance(module, GradientBoosted):
        hint = "It sorts its quantiles so that they never cross. Fit a model for each level."
    raise not_applicable(caller, needs, model, hint)


def has_one_score(model: Any) -> bool:
    """Say whether the model's raw scores have no axis for classes or targets."""
    return model.module_.flat and model.module_.n_outputs == 1
