"""Figures that judge a classifier's probabilities: how well they rank the rows, and whether they come true."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn import calibration, metrics

from torch_boost.analysis.fitted import NotApplicableError, labelled, refusal
from torch_boost.estimators.base import fitted
from torch_boost.learners.checks import whole_number
from torch_boost.plot import canvas
from torch_boost.plot.canvas import ABOVE, GREY, SIZE, Where, axes, figure_of, percent
from torch_boost.plot.rows import spread_evenly

MOST_CLASSES = 6
Curve = tuple[np.ndarray, np.ndarray, str]  # across, up, and the figure that sums it up


def roc_curve(model: Any, X: Any, y: Any, *, ax: Where = None) -> Figure:
    """Draw the share of a class that is found against the share of the other rows that is taken for it.

    Of two classes, the second is drawn. Of more, each of the six commonest is set against the rest.

    Examples
    --------
    >>> import torch_boost as tb
    >>> X, y = [[0], [1], [2], [3]], ["a", "b", "b", "a"]
    >>> figure = roc_curve(tb.DecisionStumpClassifier().fit(X, y), X, y, ax=Figure())
    >>> [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    ['b: AUC 0.750']
    """

    def curve(is_own: np.ndarray, shares: np.ndarray) -> Curve:
        false, true, _ = metrics.roc_curve(is_own, shares)
        return false, true, f"AUC {metrics.auc(false, true):.3f}"

    ax = _draw("roc_curve", model, (X, y), curve, ax, "lower right")
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    return figure_of(ax)


def precision_recall_curve(model: Any, X: Any, y: Any, *, ax: Where = None) -> Figure:
    """Draw precision against recall for the classes of `roc_curve`, with each one's average precision."""

    def curve(is_own: np.ndarray, shares: np.ndarray) -> Curve:
        precision, recall, _ = metrics.precision_recall_curve(is_own, shares)
        return recall, precision, f"AP {metrics.average_precision_score(is_own, shares):.3f}"

    ax = _draw("precision_recall_curve", model, (X, y), curve, ax, "lower left", drawstyle="steps-post")
    ax.set(xlabel="recall", ylabel="precision")
    return figure_of(ax)


def calibration_curve(model: Any, X: Any, y: Any, *, n_bins: int = 10, ax: Where = None) -> Figure:
    """Draw how often the classes of `roc_curve` occur against their predicted probability, in bins of equal counts."""
    whole_number("n_bins", n_bins)

    def curve(is_own: np.ndarray, shares: np.ndarray) -> Curve:
        observed, predicted = calibration.calibration_curve(is_own, shares, n_bins=n_bins, strategy="quantile")
        return predicted, observed, f"Brier {np.mean((shares - is_own) ** 2):.3f}"

    ax = _draw("calibration_curve", model, (X, y), curve, ax, "upper left", marker=".")
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle=":")
    ax.set(xlabel="predicted probability", ylabel="observed share")
    return figure_of(ax)


def _draw(
    what: str, model: Any, data: tuple[Any, Any], curve: Callable[..., Curve], where: Where, corner: str, **style: Any
) -> Axes:
    if fitted(model).is_regression:
        raise refusal(what, "a classifier", model, "residuals draws a regressor's misses.")
    truth = labelled(model, *data).y.cpu().numpy()
    n_classes = len(model.classes_)
    counts = np.bincount(truth[truth >= 0], minlength=n_classes)
    places = np.array([1]) if n_classes == 2 else np.sort(np.argsort(-counts, kind="stable")[:MOST_CLASSES])
    if not len(places := places[(counts[places] > 0) & (counts[places] < len(truth))]):
        raise NotApplicableError(f"{what} needs rows of at least two classes, but y has only one.")
    shares = fitted(model).scores(data[0], lambda scores: scores[:, places].clamp(0, 1)).numpy(force=True)
    is_alone = len(places) == 1  # several curves leave no corner free, so their legend goes above them
    ax = axes(where, (SIZE[0], SIZE[1] + (0 if is_alone else 0.18 * len(places))))
    lines = []
    labels = []
    colours = canvas.class_colours(n_classes)[places if n_classes > 2 else [0]]
    for place, own, name, colour in zip(
        places, shares.T, canvas.told_apart(model.classes_[places]), colours, strict=True
    ):
        across, up, summary = curve(truth == place, own)
        kept = spread_evenly(len(across))
        lines += ax.plot(across[kept], up[kept], color=colour, **style)
        labels.append(f"{name}: {summary}")
    canvas.legend(ax, lines, labels, handlelength=1, **({"loc": corner} if is_alone else ABOVE))
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    ax.xaxis.set_major_formatter(percent)
    ax.yaxis.set_major_formatter(percent)
    return ax
