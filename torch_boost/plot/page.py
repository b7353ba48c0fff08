"""The report: every card that applies to a model, as one HTML page that needs no other file and runs no script."""

import base64
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from typing import Any

import pandas as pd
import torch
from matplotlib import style
from matplotlib.figure import Figure

from torch_boost.analysis.fitted import NotApplicableError
from torch_boost.analysis.measures import measure
from torch_boost.estimators.base import fitted
from torch_boost.io.atomic import replacing
from torch_boost.plot.canvas import short
from torch_boost.plot.cards import SECTIONS
from torch_boost.plot.cards.base import Card, Dataset, Subject

# Figures keep their text as text, so that the browser's fonts show any alphabet. The salt makes the page repeatable.
RC_PARAMS = {"svg.fonttype": "none", "svg.hashsalt": "report", "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"]}
STOP_REASONS = {"early_stopping": "stopped early", "perfect": "ended by a perfect learner", "chance": "ended at chance"}

# Each measure's title and format. The first that the rows define is the headline.
CLASSIFICATION_MEASURES = {
    "error": ("Error", ".2%"),
    "log_loss": ("log loss", ".4f"),
    "auc": ("AUC", ".4f"),
}
REGRESSION_MEASURES = {
    "negative_log_likelihood": ("Negative log-likelihood", ".6g"),
    "pinball_loss": ("Pinball loss", ".6g"),
    "deviance": ("Deviance", ".6g"),
    "rmse": ("RMSE", ".6g"),
    "mae": ("MAE", ".6g"),
    "r2": ("R²", ".4f"),
}
MAX_UNWRAPPED_CELL = 9  # characters; a longer cell may wrap, so that its table fits a phone
SEPARATOR = " \N{MIDDLE DOT} "
CSS = """
* { box-sizing: border-box; }
body { margin: 0 auto; max-width: 1280px; padding: 1rem clamp(.6rem, 3vw, 2rem) 3rem; background: #f5f6f8;
  color: #1f2430; font: 16px/1.45 system-ui, sans-serif; }
h1, h3, p, dt, dd { overflow-wrap: anywhere; }
h1 { margin: .8rem 0 0; font-size: clamp(1.2rem, 4vw, 1.6rem); }
h2 { margin: 1.8rem 0 .7rem; font-size: 1.25rem; }
h3 { margin: 0; font-size: 1rem; }
p, dt { margin: .2rem 0 .7rem; color: #525a69; font-size: .875rem; }
dl { display: flex; flex-wrap: wrap; gap: .6rem; margin: 0; }
dt, dd { margin: 0; }
dd { font-size: 1.15rem; font-weight: 600; }
small { font-size: .875rem; font-weight: 400; }
dl div, article { padding: .7rem .9rem; border: 1px solid #dfe2e8; border-radius: 8px; background: white; }
dl div { flex: 1 1 auto; }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 340px), 1fr)); gap: .8rem; }
article { min-width: 0; break-inside: avoid; }
.wide { grid-column: 1 / -1; }
.shown { overflow-x: auto; }
img { display: block; width: 100%; }
.wide img { width: auto; }
table { width: 100%; border-collapse: collapse; font-size: .8rem; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .35rem; border-bottom: 1px solid #e8eaee; text-align: right; }
td { white-space: nowrap; }
td[title] { white-space: normal; overflow-wrap: anywhere; }
th:first-child, td:first-child { text-align: left; }
"""


def report(
    model: Any,
    X: Any,
    y: Any,
    path: str | os.PathLike[str],
    *,
    eval_set: Any = None,
    title: str = "Model report",
    names: tuple[str, str] = ("X", "eval_set"),
) -> None:
    """Write one self-contained HTML page of all the figures and tables that apply to `model`.

    Parameters
    ----------
    X, y
        Labelled rows, ideally the training rows, which out-of-bag errors need.
    path : str or Path
        The file to write.
    eval_set : (X_val, y_val), optional
        Held-out rows, whose error is shown too, and on which predictions and probabilities are evaluated.
    title : str
        The heading of the page.
    names : (str, str)
        What the page calls the two sets of rows.

    Notes
    -----
    The page names columns, classes and categories, plots up to 2,000 rows, and gives the label and the prediction of
    the ten hardest. It refers to a row by its line in a file or its position from 0, and not by a DataFrame's index,
    which may name people. A model of quantiles also shows the fraction of rows under each.
    """
    fitted(model)  # raises for a foreign or unfitted model, before any file is made
    held_out = None
    if eval_set is not None:
        if not isinstance(eval_set, tuple | list) or len(eval_set) != 2:
            raise ValueError("eval_set must be one pair, (X_val, y_val).")
        X_val, y_val = eval_set
        held_out = Dataset(X_val, y_val, names[1])
    subject = Subject(model, Dataset(X, y, names[0]), held_out)

    with replacing(path) as scratch, style.context(["default", RC_PARAMS]), warnings.catch_warnings(), torch.no_grad():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        scratch.write_text(_page(subject, title), encoding="utf-8", errors="replace")


def _page(subject: Subject, title: str) -> str:
    title = escape(title)
    measures = _measures(subject.model, subject.training)
    if subject.held_out is not None:
        measures += _measures(subject.model, subject.held_out)

    lines = [
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>{CSS}</style></head>",
        f"<body><main><h1>{title}</h1><p>{escape(_description(subject.model))}</p><dl>{measures}</dl>",
        *_sections(subject),
        "</main></body></html>\n",
    ]
    return "\n".join(lines)


def _description(model: Any) -> str:
    """Return the line under the title: the model's class and its sizes."""
    fitted_model = fitted(model)
    module = fitted_model.module
    facts = [type(model).__name__]
    if module.n_stages is not None:
        size = f"{module.stage_name}: {module.n_stages:,}"
        stop_reason = getattr(model, "stop_reason_", None)
        if stop_reason in STOP_REASONS:
            size += f", {STOP_REASONS[stop_reason]}"
        facts.append(size)

    facts.append(f"features: {model.n_features_in_:,}")
    if not fitted_model.is_regression:
        facts.append(f"classes: {len(model.classes_):,}")
    if model.target_name_ is not None:
        facts.append(f"target: {short(model.target_name_, 60)}")
    return SEPARATOR.join(facts)


def _measures(model: Any, data: Dataset) -> str:
    """Return the box for one set of rows: its headline measure, with the others below."""
    fitted_model = fitted(model)
    formats = REGRESSION_MEASURES if fitted_model.is_regression else CLASSIFICATION_MEASURES
    values = measure(model, data.X, data.y)
    shown = [(title, format(values[key], spec)) for key, (title, spec) in formats.items() if key in values]

    headline_title, headline_value = shown[0]
    heading = f"{headline_title} on {data.name} ({len(fitted_model.rows(data.X)):,} rows)"
    others = SEPARATOR.join(f"{title} {value}" for title, value in shown[1:])
    return (
        f"<div><dt>{_text(heading)}</dt><dd>{_text(headline_value)}</dd><dd><small>{_text(others)}</small></dd></div>"
    )


def _sections(subject: Subject) -> Iterator[str]:
    for heading, card_makers in SECTIONS.items():
        cards = []
        for make_cards in card_makers:
            with suppress(NotApplicableError):
                for card in make_cards(subject):
                    cards.append(_card(card))
        if cards:
            yield f'<section><h2>{heading}</h2><div class="cards">'
            yield from cards
            yield "</div></section>"


def _card(card: Card) -> str:
    content = _image(card.content, card.title) if isinstance(card.content, Figure) else _table(card.content)
    opening = '<article class="wide">' if card.wide else "<article>"
    caption = f"<h3>{_text(card.title)}</h3><p>{escape(card.text)}</p>"
    return f'{opening}{caption}<div class="shown">{content}</div></article>'


def _image(figure: Figure, title: str) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return f'<img alt="{_text(title)}" src="data:image/svg+xml;base64,{encoded}">'


def _table(table: pd.DataFrame) -> str:
    head = "".join(f"<th>{_text(name)}</th>" for name in table.columns)
    body = "".join(_row(cells) for cells in table.itertuples(index=False))
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _row(cells: tuple[Any, ...]) -> str:
    return "<tr>" + "".join(map(_cell, cells)) + "</tr>"


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"<td>{value:.6g}</td>"
    if not isinstance(value, str):
        return f"<td>{value:,}</td>"
    if len(value) <= MAX_UNWRAPPED_CELL:
        return f"<td>{_text(value)}</td>"

    breakable = _text(value, 40).replace("_", "_<wbr>")
    return f'<td title="{escape(value)}">{breakable}</td>'


def _text(value: Any, max_length: int = 80) -> str:
    """Return `value` as one short line of HTML text."""
    return escape(short(value, max_length))
