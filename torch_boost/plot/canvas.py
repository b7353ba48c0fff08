"""The axes, colours and text that all the figures share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torch_boost.estimators.base import fitted
from torch_boost.models.adaboost import BoostedClasses
from torch_boost.models.text import display_name

AxesOrFigure = Axes | Figure | None

# In inches. Text stays readable when a phone shows the whole width.
WIDTH = 4.4
HEIGHT = 3.0

BLUE = "#1f77b4"
ORANGE = "#e8710a"
GREY = "#6b7280"
RED = "#c5221f"

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for users' text, in which $ starts no formula
LEGEND_ABOVE: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
MAX_COORDINATE = 1e300  # matplotlib overflows on a range near the largest float
MAX_LEGEND_ENTRIES = 12
MICROSECONDS_PER_DAY = 86_400e6


def prepare_figure(figure: Figure | None, size: tuple[float, float]) -> Figure:
    """Return `figure`, or a new one from pyplot, at this size."""
    if figure is None:
        from matplotlib import pyplot  # only here, since it may load a window system

        figure = pyplot.figure()
    figure.set_size_inches(size)
    figure.set_layout_engine("constrained")
    return figure


def prepare_axes(ax: AxesOrFigure, size: tuple[float, float] = (WIDTH, HEIGHT)) -> Axes:
    """Return the axes to draw on: `ax` itself, or new ones that fill a figure of this size."""
    if not isinstance(ax, Axes):
        ax = prepare_figure(ax, size).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure, also from axes in a subfigure."""
    return ax.figure.figure


def short(text: Any, max_length: int = 28) -> str:
    """Return `text` as one printable line. A long one loses its middle, since names often differ at their ends."""
    line = "".join(character if character.isprintable() else " " for character in str(text))
    if len(line) <= max_length:
        return line
    n_head = max_length // 2
    n_tail = max_length - n_head - 1
    return f"{line[:n_head]}…{line[-n_tail:]}"


def distinct_labels(texts: Iterable[Any], max_length: int = 28) -> list[str]:
    """Shorten `texts`, and number those that then read the same."""
    labels = [short(text, max_length) for text in texts]
    totals = Counter(labels)
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        seen[label] += 1
        numbered.append(f"{label} ({seen[label]})" if totals[label] > 1 else label)
    return numbered


def percent(fraction: float, _tick_position: float | None = None) -> str:
    """Write a fraction as a percentage. It also serves as a tick formatter."""
    return f"{100 * fraction:g}%"


def feature_name(model: Any, feature: int) -> str:
    return display_name(fitted(model).schema.name_of(int(feature)))


def category_name(category: Any) -> Any:
    """Write a category that is a number without a trailing zero."""
    return f"{category:.15g}" if isinstance(category, float) else category


def error_name(model: Any) -> str:
    return "mean squared error" if fitted(model).is_regression else "error"


def score_name(model: Any, score: int, *, is_only_score: bool) -> str:
    """Name the model's raw score with this index."""
    fitted_model = fitted(model)
    module = fitted_model.module
    if fitted_model.family is not None:
        return list(fitted_model.family.scores)[score]
    if fitted_model.is_multilabel:
        return f"raw score of label {score}"
    if fitted_model.is_regression:
        name = "log of the prediction" if module.has_link else "prediction"
        return name if is_only_score else f"{name} of target {score}"

    class_name = short(model.classes_[-1 if is_only_score else score], 20)
    if isinstance(module, BoostedClasses):
        return f"votes for {class_name}"
    if module.has_link:
        return f"raw score of {class_name}"
    return f"probability of {class_name}"


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    """Add a legend that shows `labels` as they are."""
    # The labels go in afterwards, since matplotlib hides an entry that starts with an underscore.
    placeholders = ["-"] * len(handles)
    box = ax.legend(handles, placeholders, fontsize="small", frameon=False, **options)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)


def class_legend(ax: Axes, handles: Sequence[Artist], classes: Sequence[Any]) -> None:
    """Name the classes to the right of the axes, as far as there is room."""
    n_shown = min(len(handles), MAX_LEGEND_ENTRIES)
    legend(
        ax,
        handles[:n_shown],
        distinct_labels(classes[:n_shown], 20),
        title=f"{n_shown} of {len(handles)}" if n_shown < len(handles) else None,
        title_fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        handlelength=1,
        borderaxespad=0.2,
    )


def class_colours(n_classes: int) -> np.ndarray:
    """Return a colour for each class [classes, 4]."""
    if n_classes <= 10:
        return colormaps["tab10"](np.arange(n_classes))
    return colormaps["turbo"](np.arange(n_classes) * 0.382 % 1)  # the golden section keeps neighbours apart


def bars(ax: Axes, labels: Sequence[str], lengths: Any, colours: Any, number_format: str) -> None:
    """Draw named horizontal bars from the top down, with their lengths written beside them."""
    positions = range(len(labels))
    container = ax.barh(positions, lengths, color=colours)
    ax.bar_label(container, [format(length, number_format) for length in lengths], padding=2, fontsize="small")
    ax.set_yticks(positions, labels, fontsize="small", **LITERAL)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)

    # The margins are room for the numbers. Without negative bars, the axis sticks to zero on the left.
    starts_at_zero = bool(min(lengths, default=0) >= 0)
    ax.use_sticky_edges = starts_at_zero
    ax.margins(x=0.25 if starts_at_zero else 0.35)


def bars_size(n_bars: int) -> tuple[float, float]:
    """Return the size of a figure of `bars`."""
    return WIDTH, 0.9 + 0.22 * max(n_bars, 3)


def padding(low: float, high: float, divisor: int) -> float:
    """Return the room to leave beside a range: its length over `divisor`, or a little if it is a single value."""
    room = (high - low) / divisor
    return room or max(abs(high) * 1e-6, 1.0)


def integer_ticks(axis: Axis, max_ticks: int) -> None:
    """Tick an axis that counts rounds or members."""
    axis.set_major_locator(MaxNLocator(max_ticks, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def date_ticks(axis: Axis) -> None:
    """Write the ticks of an axis of `days` as dates."""
    locator = AutoDateLocator(minticks=2, maxticks=6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def days(microseconds: np.ndarray) -> np.ndarray:
    """Convert a model's dates to matplotlib's."""
    return microseconds / MICROSECONDS_PER_DAY + date2num(np.datetime64(0, "us"))
