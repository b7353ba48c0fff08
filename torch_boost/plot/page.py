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
from torch_boost.plot.cards import TOPICS, Card, Subject

# Figures keep their text as text, so that the browser's fonts show any alphabet. The salt makes the page repeatable.
DRAWING = {"svg.fonttype": "none", "svg.hashsalt": "report", "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"]}
STOPS = {"early_stopping": "stopped early", "perfect": "ended by a perfect learner", "chance": "ended at chance"}
CLASS_MEASURES = {"error": ("Error", ".2%"), "log_loss": ("log loss", ".4f"), "auc": ("AUC", ".4f")}
VALUE_MEASURES = {
    "pinball_loss": ("Pinball loss", ".6g"),
    "rmse": ("RMSE", ".6g"),
    "mae": ("MAE", ".6g"),
    "r2": ("R²", ".4f"),
}
SHORT_CELL = 9  # letters; a longer cell may wrap, so that its table fits a phone
FACT = "<div><dt>{}</dt><dd>{}</dd><dd><small>{}</small></dd></div>"
DOT = " \N{MIDDLE DOT} "
STYLE = """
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
        Labelled rows: best those of training, which out-of-bag errors need.
    eval_set : (X_val, y_val), optional
        Held-out rows, whose error is shown beside theirs, and on which predictions and probabilities are judged.
    title : str
    names : (str, str)
        What the page calls the two sets of rows.
    """
    fitted(model)
    if eval_set is not None and not (isinstance(eval_set, tuple | list) and len(eval_set) == 2):
        raise ValueError("eval_set must be one pair, (X_val, y_val).")
    subject = Subject(model, X, y, eval_set, names)
    title = escape(title)
    with replacing(path) as scratch, style.context(["default", DRAWING]), warnings.catch_warnings(), torch.no_grad():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        facts = "".join(FACT.format(*map(_text, fact)) for fact in _measures(subject))
        lines = [
            '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{title}</title><style>{STYLE}</style></head>",
            f"<body><main><h1>{title}</h1><p>{escape(_description(model))}</p><dl>{facts}</dl>",
            *_sections(subject),
            "</main></body></html>\n",
        ]
        scratch.write_text("\n".join(lines), encoding="utf-8", errors="replace")


def _description(model: Any) -> str:
    module = fitted(model).module
    facts = [f"features: {model.n_features_in_:,}"]
    if module.n_stages is not None:
        stop = STOPS.get(getattr(model, "stop_reason_", ""))
        size = f"{module.stage_name.removesuffix('s')}s: {module.n_stages:,}"
        facts.insert(0, f"{size}, {stop}" if stop else size)
    if not fitted(model).is_regression:
        facts.append(f"classes: {len(model.classes_):,}")
    if model.target_name_ is not None:
        facts.append(f"target: {short(model.target_name_, 60)}")
    return DOT.join([type(model).__name__, *facts])


def _measures(it: Subject) -> Iterator[tuple[str, str, str]]:
    """Yield, for each set of rows, its title, its main measure and the others."""
    shown = VALUE_MEASURES if fitted(it.model).is_regression else CLASS_MEASURES
    for name, (X, y) in zip(it.names, [(it.X, it.y), *([] if it.eval_set is None else [it.eval_set])], strict=False):
        found = measure(it.model, X, y)
        (title, first), *others = (
            (title, format(found[key], form)) for key, (title, form) in shown.items() if key in found
        )
        yield f"{title} on {name} ({len(fitted(it.model).rows(X)):,} rows)", first, DOT.join(map(" ".join, others))


def _sections(subject: Subject) -> Iterator[str]:
    for topic, makers in TOPICS.items():
        cards: list[str] = []
        for make in makers:
            with suppress(NotApplicableError):
                cards.extend(map(_card, make(subject)))
        if cards:
            yield from (f'<section><h2>{topic}</h2><div class="cards">', *cards, "</div></section>")


def _card(card: Card) -> str:
    shown = _image(card.shown, card.title) if isinstance(card.shown, Figure) else _table(card.shown)
    opening = '<article class="wide">' if card.wide else "<article>"
    return f'{opening}<h3>{_text(card.title)}</h3><p>{escape(card.text)}</p><div class="shown">{shown}</div></article>'


def _image(figure: Figure, title: str) -> str:
    drawing = io.BytesIO()
    figure.savefig(drawing, format="svg", dpi=150, metadata={"Date": None})
    return f'<img alt="{_text(title)}" src="data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}">'


def _table(table: pd.DataFrame) -> str:
    head = "".join(f"<th>{_text(name)}</th>" for name in table.columns)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in table.itertuples(index=False))
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _cell(value: Any) -> str:
    if isinstance(value, str) and len(value) > SHORT_CELL:
        return f'<td title="{escape(value)}">{_text(value, 40).replace("_", "_<wbr>")}</td>'
    if isinstance(value, str):
        return f"<td>{_text(value)}</td>"
    return f"<td>{value:.6g}</td>" if isinstance(value, float) else f"<td>{value:,}</td>"


def _text(words: Any, most: int = 80) -> str:
    return escape(short(words, most))
