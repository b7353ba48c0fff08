"""The models that `fit --model` offers. Each takes the flags that its classes have arguments for."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch_boost as tb
from torch_boost.cli.model.description import Description
from torch_boost.ensembles import adaboost_r2
from torch_boost.ensembles.losses import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from torch_boost.estimators.adaboost import REGRESSION_TREE
from torch_boost.models.families import TORCH_FAMILIES

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Preset:
    """A classifier and a regressor of one family."""

    classifier: type
    regressor: type
    # For an ensemble that takes its tree as an argument: describes that, from a tree's arguments and the task.
    describe_member: Callable[[Arguments, bool], Description | None] | None = None
    classification_losses: tuple[str, ...] = ()
    regression_losses: tuple[str, ...] = ()

    def estimator_class(self, regression: bool) -> type:
        return self.regressor if regression else self.classifier

    def losses(self, regression: bool) -> tuple[str, ...]:
        return self.regression_losses if regression else self.classification_losses

    def all_losses(self) -> tuple[str, ...]:
        return self.classification_losses + self.regression_losses

    def all_argument_names(self) -> set[str]:
        return self.argument_names(regression=False) | self.argument_names(regression=True)

    def argument_names(self, regression: bool) -> set[str]:
        """Return the arguments that `describe` takes for a task."""
        names = _parameters(self.estimator_class(regression))
        if self.describe_member:
            names |= TREE.argument_names(regression)
        return names

    def describe(self, arguments: Arguments, regression: bool) -> Description:
        """Describe the estimator for a task. The `arguments` that it does not take itself go to its member."""
        cls = self.estimator_class(regression)
        if self.describe_member:
            parameters = _parameters(cls)
            of_member = {name: value for name, value in arguments.items() if name not in parameters}
            arguments = {name: value for name, value in arguments.items() if name in parameters}
            arguments["estimator"] = self.describe_member(of_member, regression)
        return {"class_path": cls.__name__, "init_args": arguments}


class _StumpPreset(Preset):
    """Regression has no class for a stump, so it gets a tree of depth 1, with only a stump's arguments."""

    def argument_names(self, regression: bool) -> set[str]:
        return super().argument_names(regression) & _parameters(self.classifier)

    def describe(self, arguments: Arguments, regression: bool) -> Description:
        if regression:
            arguments = {**arguments, "max_depth": 1}
        return super().describe(arguments, regression)


def _parameters(cls: type) -> set[str]:
    return set(signature(cls).parameters)


def _describe_weak_learner(arguments: Arguments, regression: bool) -> Description | None:
    """Describe AdaBoost's member: a tree, the faster stump where that is the same model, or None for its default."""
    arguments = dict(arguments)
    if arguments.get("max_bins") is None:  # the default, and what a stump does too
        arguments.pop("max_bins", None)
    if regression and not arguments:
        return None

    has_size = "max_depth" in arguments or "max_leaf_nodes" in arguments
    if not has_size:
        default = REGRESSION_TREE if regression else {"max_depth": 1}
        arguments = default | arguments

    if arguments.get("max_depth") == 1 and arguments.keys() <= {"max_depth", "criterion"}:
        del arguments["max_depth"]
        return STUMP.describe(arguments, regression)
    return TREE.describe(arguments, regression)


STUMP = _StumpPreset(tb.DecisionStumpClassifier, tb.DecisionTreeRegressor)
TREE = Preset(tb.DecisionTreeClassifier, tb.DecisionTreeRegressor)
PRESETS = {
    "auto": Preset(tb.AutoClassifier, tb.AutoRegressor),
    "adaboost": Preset(
        tb.AdaBoostClassifier,
        tb.AdaBoostRegressor,
        describe_member=_describe_weak_learner,
        regression_losses=tuple(adaboost_r2.LOSSES),
    ),
    "gradient-boosting": Preset(
        tb.GradientBoostingClassifier,
        tb.GradientBoostingRegressor,
        classification_losses=tuple(CLASSIFICATION_LOSSES),
        regression_losses=(*REGRESSION_LOSSES, *TORCH_FAMILIES),
    ),
    "stump": STUMP,
    "tree": TREE,
    "bagging": Preset(tb.BaggingClassifier, tb.BaggingRegressor, describe_member=TREE.describe),
    "forest": Preset(tb.RandomForestClassifier, tb.RandomForestRegressor),
}
