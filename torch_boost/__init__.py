"""Ensemble learning on PyTorch tensors."""

from importlib import import_module
from types import ModuleType

from torch_boost import analysis as analysis
from torch_boost.compat import install_import_hook
from torch_boost.ensembles.booster import Booster
from torch_boost.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from torch_boost.estimators.auto import AutoClassifier, AutoRegressor
from torch_boost.estimators.bagging import BaggingClassifier, BaggingRegressor
from torch_boost.estimators.blending import BlendingClassifier, BlendingRegressor
from torch_boost.estimators.forest import RandomForestClassifier, RandomForestRegressor
from torch_boost.estimators.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from torch_boost.estimators.net import NetClassifier, NetRegressor
from torch_boost.estimators.raw_weights import blend_weights
from torch_boost.estimators.stacking import StackingClassifier, StackingRegressor
from torch_boost.estimators.storage import load, unpickle_estimator
from torch_boost.estimators.stump import DecisionStumpClassifier
from torch_boost.estimators.trained import Trained
from torch_boost.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
from torch_boost.estimators.voting import VotingClassifier, VotingRegressor
from torch_boost.export.onnx import to_onnx
from torch_boost.export.xgboost import to_xgboost
from torch_boost.importers.lightgbm import from_lightgbm
from torch_boost.importers.xgboost import from_xgboost
from torch_boost.models.base import unpickle_model

# Pickles name these two, so they go by this path wherever they are defined.
unpickle_estimator.__module__ = unpickle_model.__module__ = __name__
install_import_hook()

__version__ = "0.1.0"
__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AutoClassifier",
    "AutoRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "BlendingClassifier",
    "BlendingRegressor",
    "Booster",
    "DecisionStumpClassifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "NetClassifier",
    "NetRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "StackingClassifier",
    "StackingRegressor",
    "Trained",
    "VotingClassifier",
    "VotingRegressor",
    "blend_weights",
    "from_lightgbm",
    "from_xgboost",
    "load",
    "to_onnx",
    "to_xgboost",
]


def __getattr__(name: str) -> ModuleType:
    """Import `plot` and `lightning` when they are first used, since their libraries are slow to load."""
    if name in ("lightning", "plot"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
