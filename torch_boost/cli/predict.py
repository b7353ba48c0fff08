"""Write a saved model's prediction for each row, as CSV."""

import argparse
import csv
import gzip
import re
import signal
import sys
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import pandas as pd
from sklearn.base import is_classifier

import torch_boost as tb
from torch_boost.cli import evaluate
from torch_boost.cli.flags import check_destination, read_options
from torch_boost.io import ModelColumns
from torch_boost.io.atomic import replacing

WRITTEN_CELLS = 1 << 20  # at a time, since a block of short rows may have thousands of classes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--proba", action="store_true", help="add a column with each class's probability")
    add("--out", type=Path, metavar="FILE", help="write here, not to stdout; gzipped if the name ends in .gz")
    evaluate.add_arguments(parser, target_help="a column of labels to pass over, where columns are taken in order")


def run(args: argparse.Namespace) -> None:
    if args.out:
        check_destination(args.out, [args.model, args.data])
    model = tb.load(args.model, device=args.device)
    if args.proba and not hasattr(model, "predict_proba"):
        raise ValueError(f"--proba does not apply to this {type(model).__name__}, which gives no probabilities.")
    blocks = ModelColumns.of_model(model, args.target).feature_blocks(args.data, read_options(args))
    if not args.out:
        _write(model, blocks, sys.stdout, proba=args.proba)
        return
    opener = gzip.open if args.out.suffix.lower() == ".gz" else open
    with (
        _exit_on_sigterm(),
        replacing(args.out) as scratch,
        opener(scratch, "wt", encoding="utf-8", newline="") as file,
    ):
        _write(model, blocks, file, proba=args.proba)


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


def _write(model: Any, blocks: Iterable[pd.DataFrame], file: TextIO, *, proba: bool) -> None:
    written = {label: escape_formula(label) for label in model.classes_.tolist()} if is_classifier(model) else None
    # The prefix also keeps a class's name from starting a formula.
    headers = [f"proba_{label}" for label in model.classes_.tolist()] if proba else []
    # Minimal quoting knows only the characters of our own line end, while a reader also ends a row at a lone CR.
    quoting = csv.QUOTE_NONNUMERIC if any("\r" in text for text in (written or {}).values()) else csv.QUOTE_MINIMAL
    step = WRITTEN_CELLS // (1 + len(headers))
    chunks = (X.iloc[start : start + step] for X in blocks for start in range(0, len(X), step))
    for position, X in enumerate(chunks):
        rows, predicted = pd.DataFrame(model.predict_proba(X) if proba else None, columns=headers), model.predict(X)
        rows.insert(0, "prediction", predicted if written is None else [written[label] for label in predicted.tolist()])
        rows.to_csv(file, index=False, header=position == 0, lineterminator="\n", quoting=quoting)
