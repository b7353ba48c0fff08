"""What an analysis requires of a fitted model, and the error that it raises when the model does not qualify."""

from typing import Any

from torch import Tensor

from torch_boost.estimators.base import fitted
from torch_boost.models.adaboost import BoostedValues
from torch_boost.models.blend import Blend
from torch_boost.models.gradient_boosting import GradientBoosted
from torch_boost.models.offset import OffsetColumn
from torch_boost.models.trees import Trees


class NotApplicableError(ValueError):
    """The analysis is not defined for this kind of model."""


def not_applicable(caller: str, needs: str, model: Any, hint: str = "") -> NotApplicableError:
    """Return the error that says which kind of model the public function `caller` needs."""
    return NotApplicableError(f"{caller} needs {needs}, which this {type(model).__name__} is not. {hint}".strip())


def sum_of_trees(caller: str, model: Any, needs: str = "a sum or mean of trees") -> Trees:
    """Return trees that add up to the model's raw score, less any offset, or raise `NotApplicableError`."""
    module = fitted(model).module
    trees = module.additive_terms()
    if isinstance(trees, Trees):
        return trees

    hint = ""
    if isinstance(module, BoostedValues):
        hint = "It takes a median, which cannot be split among the features. Use gradient boosting or bagging."
    elif isinstance(module, GradientBoosted):
        hint = "It sorts its quantiles so that they never cross. Fit a model for each level."
    elif isinstance(module, Blend) and hasattr(model, "nets"):
        hint = "Fit it with nets=False."
    elif isinstance(module, Blend) and getattr(model, "blend_on", None) == "proba":
        hint = "A blend of boosted trees is one with blend_on='logits'."
    raise not_applicable(caller, needs, model, hint)


def add_offsets(parts: Tensor, model: Any, X: Any, reference: Any) -> None:
    """Credit each offset column with what it adds, in `parts` [rows, features + 1, scores] of a `sum_of_trees`.

    Its mean over any `reference` rows goes to the constant, which is the last part.
    """
    fitted_model = fitted(model)
    for position, weight in fitted_model.module.offset_weights().items():
        read_offsets = OffsetColumn(position, parts.device)
        parts[:, position] += weight * read_offsets(fitted_model.rows(X))
        if reference is not None:
            mean = weight * read_offsets(fitted_model.rows(reference)).mean()
            parts[:, position] -= mean
            parts[:, -1] += mean


def has_one_score(model: Any) -> bool:
    """Say whether the model's raw scores have no axis for classes or targets."""
    module = fitted(model).module
    if isinstance(module, Blend) and module.has_link:
        return module.link_name == "logit"
    return model.module_.flat and sum_of_trees("has_one_score", model).n_outputs == 1
