"""The last step of an import: trees, columns and a loss become a fitted estimator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import BaseEstimator, is_classifier

from torch_boost.estimators.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from torch_boost.estimators.storage import NOT_STORED, argument_state, estimator_from_state, is_placeholder
from torch_boost.importers.columns import Columns
from torch_boost.importers.source import UnsupportedModelError
from torch_boost.importers.trees import LinkedTree, as_history
from torch_boost.models.checks import require
from torch_boost.models.gradient_boosting import GradientBoosted
from torch_boost.models.stored_schema import array_state, schema_state


class Objective(NamedTuple):
    """A library's objective, as the arguments that choose the same loss here."""

    name: str
    arguments: dict[str, Any]
    is_multilabel: bool = False  # whether each output is the log odds of a label of its own

    @classmethod
    def without_loss(cls, name: str) -> "Objective":
        """Return an objective that predicts its raw scores. Like a torch loss, it must be supplied to train on."""
        return cls(name, {"loss": f"{NOT_STORED} {name}>"})

    @property
    def is_classification(self) -> bool:
        return self.arguments["loss"] == "log_loss"


class ImportedModel(NamedTuple):
    """All that is kept of another library's model."""

    by_output: Sequence[Sequence[LinkedTree]]
    base_scores: np.ndarray  # [outputs], as raw scores
    columns: Columns
    objective: Objective
    arguments: dict[str, Any]  # the training settings that have a counterpart here


def fitted_estimator(imported: ImportedModel, source: Any, device: torch.device) -> Any:
    """Return the estimator for a model that was read from `source`, which knows the labels if it is a classifier."""
    classes = _classes(imported, source)
    module = _module(imported, len(classes))
    schema = imported.columns.schema

    estimator_class = GradientBoostingClassifier if len(classes) else GradientBoostingRegressor
    estimator = estimator_class(
        n_estimators=module.n_stages,
        categorical_features=list(schema.categorical) or None,
        **imported.objective.arguments,
        **imported.arguments,
    )

    # This is the way in for a model file too, so the trees pass the same checks before any kernel reads them.
    fitted = schema_state(schema) | {
        "classes": array_state(classes),
        "model": module.state(),
        "target": None,
        "backend": "torch",
        "seed": None,
    }
    return estimator_from_state({**argument_state(estimator), "fitted": fitted}, device)


def _classes(imported: ImportedModel, source: Any) -> np.ndarray:
    objective = imported.objective
    is_wrapper = isinstance(source, BaseEstimator)
    if is_wrapper and is_classifier(source) != objective.is_classification:
        kind = "classifier" if objective.is_classification else "regressor"
        raise UnsupportedModelError(
            f"with the objective {objective.name!r} it would become a {kind}, whose predict differs. If that will do, "
            "pass its booster."
        )

    if not objective.is_classification:
        return np.empty(0)
    if objective.is_multilabel:
        return np.arange(2)
    n_classes = max(2, len(imported.by_output))
    if is_wrapper and len(source.classes_) == n_classes:  # its rows may have lacked a class
        return np.asarray(source.classes_)
    return np.arange(n_classes)


def _module(imported: ImportedModel, n_classes: int) -> GradientBoosted:
    by_output = imported.by_output
    base_scores = imported.base_scores
    require(len(by_output) == len(base_scores), "its base scores do not match its outputs")
    is_multilabel = imported.objective.is_multilabel
    if n_classes == len(by_output) == 2 and not is_multilabel:  # a softmax of two is the sigmoid of their difference
        pairs = zip(*by_output, strict=True)
        by_output = [[tree for first, second in pairs for tree in (first.scaled(-1.0), second)]]
        base_scores = np.diff(base_scores)

    arguments = imported.objective.arguments
    return GradientBoosted(
        as_history(by_output, base_scores, imported.columns),
        variant="torch" if is_placeholder(arguments["loss"]) else arguments["loss"],
        stop_reason="n_estimators",
        n_classes=n_classes,
        quantile=arguments.get("quantile"),
        tweedie_power=arguments.get("tweedie_power"),
        n_targets=len(by_output) if is_multilabel else None,
    )


def monotone_signs(text: str) -> list[int] | None:
    """Return the constraints that both libraries write with commas between, or None if all features are free.

    >>> monotone_signs("(1,0,-1)"), monotone_signs("")
    ([1, 0, -1], None)
    """
    signs = [int(sign) for sign in text.strip("()[]").split(",") if sign.strip()]
    return signs if any(signs) else None
