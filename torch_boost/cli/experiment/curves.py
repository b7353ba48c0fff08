"""The plot of a run's metrics, by the number of rounds or members."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import is_regressor

from torch_boost.analysis.measures import LOSS_MEASURES

MAX_MARKED_POINTS = 29


def plot_curves(history: pd.DataFrame, estimator: Any) -> Figure:
    panels = _panels(history, estimator)
    figure = Figure(figsize=(5.5 * len(panels), 4), layout="constrained")
    figure.suptitle(type(estimator).__name__)
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, metrics) in zip(all_axes, panels.items(), strict=True):
        _draw_panel(axes, title, metrics, history.set_index("n_estimators"))
    return figure


def _panels(history: pd.DataFrame, estimator: Any) -> dict[str, list[str]]:
    """Return the metrics that each panel may show, by its title."""
    error_title = "mean squared error" if is_regressor(estimator) else "error rate"
    panels = {error_title: ["train_error", "val_error", "test_error", "cv_error"]}
    if "val_auc" in history or "cv_auc" in history:
        panels["AUC"] = ["train_auc", "val_auc", "test_auc", "cv_auc"]
    if "train_loss" in history:
        loss_title = "total weight U, and each round's error" if "learner_error" in history else "mean loss"
        loss_metric = LOSS_MEASURES.get(str(getattr(estimator, "loss", None)))
        panels[loss_title] = [
            "train_loss",
            *(f"{part}_{loss_metric}" for part in ("val", "test", "cv")),
            "learner_error",
        ]
    return panels


def _draw_panel(axes: Axes, title: str, metrics: list[str], history: pd.DataFrame) -> None:
    curves = {name: history[name].dropna() for name in metrics if name in history}
    if len(history) == 1 and "train_loss" not in metrics:  # a model that is fitted in one step has no curve
        bars = axes.bar([*curves], [curve.iloc[0] for curve in curves.values()])
        axes.bar_label(bars, fmt="%.4g")
    else:
        for name, curve in curves.items():
            marker = "o" if len(curve) <= MAX_MARKED_POINTS else ""
            axes.plot(curve.index, curve, label=name, color=f"C{metrics.index(name)}", marker=marker, markersize=4)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.set_xlabel("rounds" if "train_loss" in history else "members")
        axes.legend()

    axes.set_ylabel(title)
    if title != "AUC" and min(curve.min() for curve in curves.values()) >= 0:  # a loss may be negative
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
