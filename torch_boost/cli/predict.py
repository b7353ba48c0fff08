"""Write a saved model's prediction for each row, as CSV."""

import argparse
import csv
import gzip
import re
import signal
import sys
import threading
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

import torch_boost as tb
from torch_boost.cli import evaluate
from torch_boost.cli.flags import check_destination
from torch_boost.cli.saved_flags import options_for
from torch_boost.data.containers import take_rows
from torch_boost.estimators.base import fitted
from torch_boost.io import Unlabelled
from torch_boost.io.atomic import replacing

WRITTEN_CELLS = 1 << 20  # at a time, since a block of short rows may have thousands of classes
FIGURES = r"[-+][-+\d\s.,:'/()%]*"  # an amount or a telephone number, which can neither call a function nor name a cell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--proba", action="store_true", help="add a column with each class's probability")
    add("--keep", action="append", default=[], metavar="COLUMNS", help="columns to copy as written, comma-separated")
    add("--no-escape", action="store_true", help="put no ' before text that a spreadsheet would run as a formula")
    add("--out", type=Path, metavar="FILE", help="write here, not to stdout; gzipped if the name ends in .gz")
    evaluate.add_arguments(parser, target_help="a column of labels to pass over, where columns are taken in order")


def run(args: argparse.Namespace) -> None:
    if args.out:
        check_destination(args.out, [args.model, args.data])
    model = tb.load(args.model, device=args.device)
    if args.proba and not hasattr(model, "predict_proba"):
        raise ValueError(f"--proba does not apply to this {type(model).__name__}, which gives no probabilities.")
    columns = evaluate.model_columns(model, args)
    blocks = columns.feature_blocks(args.data, options_for(args.data, args, model.read_options_, columns), args.keep)
    tables = _scored(model, blocks, proba=args.proba, escape=not args.no_escape)
    if not args.out:
        _write(tables, sys.stdout)
        return
    opener = gzip.open if args.out.suffix.lower() == ".gz" else open
    with (
        _exit_on_sigterm(),
        replacing(args.out) as scratch,
        opener(scratch, "wt", encoding="utf-8", newline="") as file,
    ):
        _write(tables, file)


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind when told to stop, so that no half-written file stays behind."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            undo.callback(signal.signal, signal.SIGTERM, earlier)
        yield


def escape_formula(label: object) -> str:
    """Write a label so that a spreadsheet shows it and does not run it.

    >>> escape_formula("=SUM(A:A)"), escape_formula("-1"), escape_formula("<=50K")
    ("'=SUM(A:A)", '-1', '<=50K')
    """
    text = str(label)
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text)
    visible = unicodedata.normalize("NFKC", text).lstrip()
    is_formula = visible.startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and not is_number else text


def _scored(model: Any, blocks: Iterable[Unlabelled], *, proba: bool, escape: bool) -> Iterator[pd.DataFrame]:
    """Yield the rows of the output, a part at a time."""
    classes = model.classes_.tolist() if is_classifier(model) else []
    warned_of = set[object]()
    written = {label: escape_formula(label) if escape else str(label) for label in classes}
    # The prefix also keeps a class's name from starting a formula.
    headers = [f"proba_{label}" for label in classes] if proba else []
    step = WRITTEN_CELLS // (1 + len(headers))
    for block in blocks:
        kept = [_as_plain_text(column, warned_of) for column in block.kept] if escape else block.kept
        for own in (slice(start, start + step) for start in range(0, block.X.shape[0], step)):
            X = take_rows(block.X, own)
            added = {} if block.offset is None else {"offset": block.offset.iloc[own]}
            predicted = model.predict(X, **added)
            cells = [written[label] for label in predicted.tolist()] if classes else predicted
            parts = [column.iloc[own].reset_index(drop=True) for column in kept]
            parts.append(pd.DataFrame(cells, columns=_prediction_headers(model, predicted)))
            if proba:
                parts.append(pd.DataFrame(model.predict_proba(X, **added), columns=headers))
            yield pd.concat(parts, axis="columns")


def _prediction_headers(model: Any, predicted: np.ndarray) -> list[str]:
    if predicted.ndim == 1:
        return ["prediction"]
    if fitted(model).has_quantile_axis:
        return [f"quantile_{level}" for level in fitted(model).levels]
    return [f"prediction_{target}" for target in range(predicted.shape[1])]


def _as_plain_text(column: pd.Series, warned_of: set[object]) -> pd.Series:
    """Escape the formulas in a kept column. That changes keys that may be joined on, so say so once."""
    escaped = column.map(lambda cell: cell if re.fullmatch(FIGURES, cell) else escape_formula(cell))
    if len(changed := column[escaped != column]) and column.name not in warned_of:
        warned_of.add(column.name)
        warnings.warn(
            f"Column {column.name!r} has cells that a spreadsheet would run as formulas, first on {changed.index.name} "
            f"{changed.index[0]}. They get a leading '. To copy them exactly, pass --no-escape.",
            stacklevel=2,
        )
    return escaped.rename(escape_formula(column.name))


def _write(tables: Iterable[pd.DataFrame], file: TextIO) -> None:
    for position, table in enumerate(tables):
        if len(taken := table.columns[table.columns.duplicated()]):
            raise ValueError(f"--keep {taken[0]}: the output has a column of that name. Rename it in the input.")
        # Minimal quoting knows only the characters of our own line end, while a reader also ends a row at a lone CR.
        texts = [table.columns, *(column.to_numpy() for _, column in table.items() if column.dtype.kind == "O")]
        quoting = csv.QUOTE_NONNUMERIC if any("\r" in "".join(text) for text in texts) else csv.QUOTE_MINIMAL
        table.to_csv(file, index=False, header=position == 0, lineterminator="\n", quoting=quoting)
