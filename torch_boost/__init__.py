"""Ensemble learning on PyTorch tensors. The estimators work like scikit-learn's, and have the following in common.

Parameters
----------
categorical_features : list or mask, optional
    Columns to treat as categories although they hold numbers, by name or position.
device : str or torch.device, optional
    Where to train: any device that has float64. None is where `X` is, and "auto" is CUDA if there is one.
backend : {"auto", "numba", "triton", "torch"}
    Which code searches for splits: "numba" on the CPU, "triton" on CUDA, or "torch" anywhere. "auto" takes the fastest.
n_jobs : int, optional
    CPU threads for stumps and trees. The default is `torch.get_num_threads()`, and -1 takes all usable cores.
verbose : "auto" or bool
    "auto" shows a progress bar on a terminal once the work has taken a second. True always shows it, and False, 0 or -1
    never do.
random_state : int or NumPy generator, optional
    None draws from NumPy's global generator.

Attributes
----------
classes_, n_features_in_, feature_names_in_
    As in scikit-learn, where they apply. A class whose rows all have weight zero is left out.
categories_ : list
    Each column's categories, or None if it has none. An ordered column's run from low to high, and an identifier's are
    empty.
ordered_features_, identifier_features_ : tuple
    The columns of ordered categories, and those that were left out as identifiers.
date_features_, duration_features_, empty_features_ : tuple
    The columns that held dates, durations, or only missing cells.
target_name_ : str or None
    The name of `y`.
backend_ : str
    The back end that ran.

Notes
-----
**Members.** Inside an ensemble, the ensemble's `device`, `backend`, `n_jobs` and `verbose` apply, and all members share
one `categorical_features`. A member's `class_weight` names your labels, even where AdaBoost sets each class against the
rest. A member's `warm_start` or `oob_score` could not act, and is refused.

**Warm start.** With `warm_start=True`, boosting and bagging keep their rounds or members, and another `fit` adds to
them up to `n_estimators`. A fit that adds nothing warns. The rows may differ from the last fit's:

- A class that they lack stays in `classes_`. New rounds and members vote against it, and a perfect AdaBoost round
  decides alone. AdaBoost adds no round on rows of one class.
- All categories stay known. Earlier members treat a new one as missing.
- A new class, or other columns, are refused.
- `loss_curve_` holds each round's loss on the rows that it was fitted on. `oob_score` uses only the members that were
  drawn from the new rows, with a warning, and refuses another number of rows.

**Saving.** After `set_params`, `save` writes the new arguments with the old fit. It refuses a blend whose members have
since changed in name or kind.
"""

from importlib import import_module
from types import ModuleType

from torch_boost import analysis as analysis
from torch_boost.compat import install_import_hook
from torch_boost.ensembles.booster import Booster
from torch_boost.estimators.adaboost import AdaBoostClassifier, AdaBoostRegressor
from torch_boost.estimators.auto import AutoClassifier, AutoRegressor
from torch_boost.estimators.bagging import BaggingClassifier, BaggingRegressor
from torch_boost.estimators.blend_weights import blend_weights
from torch_boost.estimators.blending import BlendingClassifier, BlendingRegressor
from torch_boost.estimators.forest import RandomForestClassifier, RandomForestRegressor
from torch_boost.estimators.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from torch_boost.estimators.net import NetClassifier, NetRegressor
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

__version__ = "0.2.0"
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
