"""The numbers that explain a fitted model. `torch_boost.plot` draws them.

Each function takes a fitted `model`, and `X` and `y` in any form that the model takes. A *uniform ensemble* is bagging,
a forest, or a vote or blend with equal weights. The *error* is the fraction of wrong classes, or the mean squared
error: over all targets, or of the quantile nearest the median.

An `offset_column` counts everywhere. If `fit` was passed an `offset`, `measure` requires one too, and the other
functions that take `y` refuse the model.
"""

from torch_boost.analysis.additive import ShapeFunction, contributions, shape_functions
from torch_boost.analysis.curves import error_curves, loss_curves, out_of_bag_curve
from torch_boost.analysis.features import importances
from torch_boost.analysis.fitted import NotApplicableError
from torch_boost.analysis.hardness import hardest_rows, margins
from torch_boost.analysis.measures import measure
from torch_boost.analysis.members import Ambiguity, ambiguity, disagreement
from torch_boost.analysis.shap import shap_values
from torch_boost.analysis.vc import bounds

__all__ = [
    "Ambiguity",
    "NotApplicableError",
    "ShapeFunction",
    "ambiguity",
    "bounds",
    "contributions",
    "disagreement",
    "error_curves",
    "hardest_rows",
    "importances",
    "loss_curves",
    "margins",
    "measure",
    "out_of_bag_curve",
    "shap_values",
    "shape_functions",
]
