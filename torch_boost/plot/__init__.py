"""Matplotlib figures of what `torch_boost.analysis` finds, and a page of all those that apply to a model.

Each function returns its figure. `ax` is the axes to draw on, or an empty figure to fill; by default pyplot makes one.

Other arguments are those of the analysis that a function draws. Names and labels are drawn as they are, so "$" starts
no formula, but long ones lose their middle.
"""

from torch_boost.plot.curves import bounds, error_curves, loss_curves, out_of_bag_curve
from torch_boost.plot.features import contributions, importances
from torch_boost.plot.members import ambiguity, disagreement
from torch_boost.plot.nodes import tree
from torch_boost.plot.page import report
from torch_boost.plot.plane import decision_boundary
from torch_boost.plot.probabilities import calibration_curve, precision_recall_curve, roc_curve
from torch_boost.plot.rows import hardest_rows, margins, predictions, residuals
from torch_boost.plot.shap import shap_row, shap_values
from torch_boost.plot.shapes import shape_functions

__all__ = [
    "ambiguity",
    "bounds",
    "calibration_curve",
    "contributions",
    "decision_boundary",
    "disagreement",
    "error_curves",
    "hardest_rows",
    "importances",
    "loss_curves",
    "margins",
    "out_of_bag_curve",
    "precision_recall_curve",
    "predictions",
    "report",
    "residuals",
    "roc_curve",
    "shap_row",
    "shap_values",
    "shape_functions",
    "tree",
]
