"""The axes, colours and text that all the figures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torch_boost.estimators.base import fitted
from torch_boost.models.text import display_name

Where = Axes | Figure | None

SIZE = (4.4, 3.0)  # inches; text stays readable when a phone shows the whole width
BLUE, ORANGE, GREY, RED = "#1f77b4", "#e8710a", "#6b7280", "#c5221f"
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # for users' words, whose $ is no formula
ABOVE: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}  # a legend's place
LARGEST = 1e300  # matplotlib overflows on a range near the largest float
MOST_LEGEND_ENTRIES = 12


def new_figure(where: Figure | None, size: tuple[float, float]) -> Figure:
    """Return `where`, or a new figure of pyplot's, at this size."""
    if where is None:
        from matplotlib import pyplot  # which a caller who brings a figure need not have load a window system

        where = pyplot.figure()
    where.set_size_inches(size)
    where.set_layout_engine("constrained")
    return where


def axes(where: Where, size: tuple[float, float] = SIZE) -> Axes:
    """Return the axes to draw on."""
    ax = where if isinstance(where, Axes) else new_figure(where, size).add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def figure_of(ax: Axes) -> Figure:
    """Return the whole figure, also from axes in a subfigure."""
    return ax.figure.figure


def short(text: Any, most: int = 28) -> str:
    """Return `text` as one printable line. A long one loses its middle, since names often differ at their ends."""
    line = "".join(letter if letter.isprintable() else " " for letter in str(text))
    return line if len(line) <= most else f"{line[: most // 2]}…{line[-((most - 1) // 2) :]}"


def told_apart(texts: Iterable[Any], most: int = 28) -> list[str]:
    """Return each of `texts`, `short`. Those that then read alike are numbered in their order."""
    lines = [short(text, most) for text in texts]
    return [
        f"{line} ({lines[: at + 1].count(line)})" if lines.count(line) > 1 else line for at, line in enumerate(lines)
    ]


def legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str], **options: Any) -> None:
    """Add a legend that shows `labels` as they are."""
    # The words go in afterwards, since matplotlib hides an entry that starts with an underscore.
    box = ax.legend(handles, ["-"] * len(handles), **{"fontsize": "small", "frameon": False, **options})
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL)


def class_legend(ax: Axes, handles: Sequence[Artist], classes: Sequence[Any]) -> None:
    """Name the classes to the right of the axes, as far as there is room."""
    shown = min(len(handles), MOST_LEGEND_ENTRIES)
    title = f"{shown} of {len(handles)}" if shown < len(handles) else None
    options = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 1, "borderaxespad": 0.2, "title": title}
    legend(ax, handles[:shown], told_apart(classes[:shown], 20), title_fontsize="small", **options)


def class_colours(n_classes: int) -> np.ndarray:
    """Return a colour for each class [classes, 4]."""
    if n_classes <= 10:
        return colormaps["tab10"](np.arange(n_classes))
    return colormaps["turbo"](np.arange(n_classes) * 0.382 % 1)  # the golden section keeps neighbours apart


def percent(share: float, _place: float | None = None) -> str:
    """Write a tick as a percentage."""
    return f"{100 * share:g}%"


def whole_ticks(axis: Any, most: int) -> None:
    """Tick an axis that counts rounds or members."""
    axis.set_major_locator(MaxNLocator(most, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def feature_name(model: Any, place: int) -> str:
    return display_name(fitted(model).schema.name_of(int(place)))


def category_name(category: Any) -> Any:
    """Write a category that is a number without a trailing zero."""
    return f"{category:.15g}" if isinstance(category, float) else category


def padding(low: float, high: float, parts: int) -> float:
    """Return the room to leave beside a range: one of so many `parts` of it, or some if it is a single value."""
    return (high - low) / parts or max(abs(high) * 1e-6, 1.0)


def error_name(model: Any) -> str:
    return "mean squared error" if fitted(model).is_regression else "error"


def error_axis(ax: Axes, model: Any) -> None:
    """Label the vertical axis with what `model`'s errors are measured in."""
    ax.set_ylabel(error_name(model))
    ax.set_ylim(bottom=0)
    ax.grid(axis="y", alpha=0.25)
    if not fitted(model).is_regression:
        ax.yaxis.set_major_formatter(percent)


def bars(ax: Axes, labels: Sequence[str], lengths: Any, colours: Any, form: str) -> None:
    """Draw named horizontal bars from the top down, with their lengths written beside them."""
    drawn = ax.barh(range(len(labels)), lengths, color=colours)
    ax.bar_label(drawn, [format(length, form) for length in lengths], padding=2, fontsize="small")
    ax.set_yticks(range(len(labels)), labels, fontsize="small", **LITERAL)
    ax.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    ax.use_sticky_edges = bool(min(lengths, default=0) >= 0)
    ax.margins(x=0.25 if ax.use_sticky_edges else 0.35)


def bars_size(n_bars: int) -> tuple[float, float]:
    """Return the size of a figure of `bars`."""
    return SIZE[0], 0.9 + 0.22 * max(n_bars, 3)


def date_axis(axis: Any) -> None:
    """Write the ticks of an axis of `days` as dates."""
    locator = AutoDateLocator(minticks=2, maxticks=6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def days(microseconds: np.ndarray) -> np.ndarray:
    """Return a model's dates as matplotlib's."""
    return microseconds / 86_400e6 + date2num(np.datetime64(0, "us"))
