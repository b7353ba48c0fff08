"""Figures that evaluate a classifier's probabilities: how well they rank the rows, and how well they are calibrated."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn import calibration, metrics

from torch_boost.analysis.fitted import NotApplicableError, not_applicable
from torch_boost.analysis.labelled import encode_rows
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.plot import canvas
from torch_boost.plot.canvas import GREY, HEIGHT, LEGEND_ABOVE, WIDTH, AxesOrFigure
from torch_boost.plot.sampling import evenly_spaced

MAX_CLASSES = 6


class _OneVsRest(NamedTuple):
    """One class against all the others."""

    name: str
    colour: np.ndarray
    is_positive: np.ndarray  # [rows]
    probabilities: np.ndarray  # [rows]


class _Curve(NamedTuple):
    problem: _OneVsRest
    x: np.ndarray
    y: np.ndarray
    summary: str  # for the legend, such as the area under the curve


def roc_curve(model: Any, X: Any, y: Any, *, ax: AxesOrFigure = None) -> Figure:
    """Draw the true positive rate against the false positive rate.

    Of two classes, the second is drawn. Of more, each of the six commonest is set against the rest.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X, y = [[0], [1], [2], [3]], ["a", "b", "b", "a"]
    >>> figure = roc_curve(tb.DecisionStumpClassifier().fit(X, y), X, y, ax=Figure())
    >>> [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    ['b: AUC 0.750']
    """
    curves = []
    for problem in _one_vs_rest("roc_curve", model, X, y):
        false_rate, true_rate, _ = metrics.roc_curve(problem.is_positive, problem.probabilities)
        auc = metrics.auc(false_rate, true_rate)
        curves.append(_Curve(problem, false_rate, true_rate, f"AUC {auc:.3f}"))

    ax = _draw_curves(curves, ax, free_corner="lower right")
    _draw_diagonal(ax)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    return canvas.figure_of(ax)


def precision_recall_curve(model: Any, X: Any, y: Any, *, ax: AxesOrFigure = None) -> Figure:
    """Draw precision against recall for the classes of `roc_curve`, with each one's average precision."""
    curves = []
    for problem in _one_vs_rest("precision_recall_curve", model, X, y):
        precision, recall, _ = metrics.precision_recall_curve(problem.is_positive, problem.probabilities)
        average_precision = metrics.average_precision_score(problem.is_positive, problem.probabilities)
        curves.append(_Curve(problem, recall, precision, f"AP {average_precision:.3f}"))

    ax = _draw_curves(curves, ax, free_corner="lower left", drawstyle="steps-post")
    ax.set(xlabel="recall", ylabel="precision")
    return canvas.figure_of(ax)


def calibration_curve(model: Any, X: Any, y: Any, *, n_bins: int = 10, ax: AxesOrFigure = None) -> Figure:
    """Draw how often the classes of `roc_curve` occur against their predicted probability, in bins of equal counts."""
    whole_number("n_bins", n_bins)
    curves = []
    for problem in _one_vs_rest("calibration_curve", model, X, y):
        observed, predicted = calibration.calibration_curve(
            problem.is_positive, problem.probabilities, n_bins=n_bins, strategy="quantile"
        )
        brier_score = np.mean((problem.probabilities - problem.is_positive) ** 2)
        curves.append(_Curve(problem, predicted, observed, f"Brier {brier_score:.3f}"))

    ax = _draw_curves(curves, ax, free_corner="upper left", marker=".")
    _draw_diagonal(ax)
    ax.set(xlabel="predicted probability", ylabel="observed frequency")
    return canvas.figure_of(ax)


def _one_vs_rest(caller: str, model: Any, X: Any, y: Any) -> list[_OneVsRest]:
    """Return a binary problem for each class that is drawn."""
    fitted_model = fitted(model)
    if fitted_model.is_regression:
        raise not_applicable(caller, "a classifier", model, "For a regressor, see residuals.")

    codes = encode_rows(model, X, y).y.cpu().numpy()
    n_classes = len(model.classes_)
    shown = _shown_classes(codes, n_classes)
    if not len(shown):
        raise NotApplicableError(f"{caller} needs rows of at least two classes, but y has only one.")

    probabilities = fitted_model.scores(X, lambda scores: scores[:, shown].clamp(0, 1)).numpy(force=True)
    names = canvas.distinct_labels(model.classes_[shown])
    colours = canvas.class_colours(n_classes)[shown] if n_classes > 2 else canvas.class_colours(1)
    return [
        _OneVsRest(names[index], colours[index], codes == code, probabilities[:, index])
        for index, code in enumerate(shown)
    ]


def _shown_classes(codes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return the second of two classes, or else the commonest, as far as they have positive and negative rows."""
    counts = np.bincount(codes[codes >= 0], minlength=n_classes)
    if n_classes == 2:
        candidates = np.array([1])
    else:
        commonest_first = np.argsort(-counts, kind="stable")
        candidates = np.sort(commonest_first[:MAX_CLASSES])
    has_both = (counts > 0) & (counts < len(codes))
    return candidates[has_both[candidates]]


def _draw_curves(curves: list[_Curve], ax: AxesOrFigure, free_corner: str, **style: Any) -> Axes:
    """Draw `curves` in the unit square. Several leave no corner free, so their legend goes above them."""
    if len(curves) == 1:
        ax = canvas.prepare_axes(ax)
        legend_position = {"loc": free_corner}
    else:
        ax = canvas.prepare_axes(ax, (WIDTH, HEIGHT + 0.18 * len(curves)))
        legend_position = LEGEND_ABOVE

    lines = []
    for curve in curves:
        points = evenly_spaced(len(curve.x))
        lines += ax.plot(curve.x[points], curve.y[points], color=curve.problem.colour, **style)
    labels = [f"{curve.problem.name}: {curve.summary}" for curve in curves]
    canvas.legend(ax, lines, labels, handlelength=1, **legend_position)

    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.xaxis.set_major_formatter(canvas.percent)
    ax.yaxis.set_major_formatter(canvas.percent)
    return ax


def _draw_diagonal(ax: Axes) -> None:
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")
