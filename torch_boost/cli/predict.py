"""Write a saved model's prediction for each row, as CSV."""

import argparse
import bz2
import csv
import gzip
import lzma
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from torch_boost.cli import evaluate
from torch_boost.cli.flags import check_destination
from torch_boost.cli.offsets import OffsetSource
from torch_boost.cli.saved_flags import options_for
from torch_boost.cli.spreadsheets import escape_copied_cell, escape_formula
from torch_boost.data.containers import take_rows
from torch_boost.data.user_warnings import warn
from torch_boost.estimators.base import fitted
from torch_boost.importers.files import load_any
from torch_boost.io import Unlabelled
from torch_boost.io.atomic import replacing

CELLS_PER_WRITE = 1 << 20  # a block of short rows may have thousands of classes
COMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
OTHER_FORMATS = (".xlsx", ".xls", ".parquet", ".npy")  # under these names, no program would open CSV


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--proba", action="store_true", help="add a column with each class's probability")
    add("--keep", action="append", default=[], metavar="COLUMNS", help="columns to copy as written, comma-separated")
    add("--no-escape", action="store_true", help="put no ' before text that a spreadsheet would run as a formula")
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="write here, not to stdout; compressed if .gz, .bz2 or .xz. An earlier file's permissions are kept",
    )
    evaluate.add_arguments(parser, target_help="a column of labels to skip, where columns are taken in order")


def run(args: argparse.Namespace) -> None:
    if args.out:
        check_destination(args.out, [args.model, args.data])
        if args.out.suffix.lower() in OTHER_FORMATS:
            raise ValueError(f"--out {args.out}: predictions are written as CSV. End the name in .csv.")
    model = load_any(args.model, args.device)
    if args.proba and not hasattr(model, "predict_proba"):
        raise ValueError(f"--proba does not apply to this {type(model).__name__}, which gives no probabilities.")

    offsets = OffsetSource(model, args.offset)
    columns = offsets.columns(args.target)
    options = options_for(args.data, args, model.read_options_, columns)
    blocks = map(offsets.for_model, columns.feature_blocks(args.data, options, args.keep))
    output = _Output(model, proba=args.proba, escape=not args.no_escape)
    with _open_destination(args.out) as file:
        _write_csv(output.tables(blocks), file)


class _Output:
    """Turns blocks of input rows into tables of kept columns, predictions and probabilities."""

    def __init__(self, model: Any, *, proba: bool, escape: bool) -> None:
        self._model = model
        self._escape = escape
        classes = model.classes_.tolist() if is_classifier(model) else []
        self._label_texts = {label: escape_formula(label) if escape else str(label) for label in classes}
        # The prefix also keeps a class's name from starting a formula.
        self._proba_headers = [f"proba_{label}" for label in classes] if proba else []
        self._warned_columns: set[object] = set()

    def tables(self, blocks: Iterable[Unlabelled]) -> Iterator[pd.DataFrame]:
        rows_per_write = CELLS_PER_WRITE // (1 + len(self._proba_headers))
        for block in blocks:
            kept_columns = [self._escaped(column) for column in block.kept] if self._escape else block.kept
            for start in range(0, block.X.shape[0], rows_per_write):
                rows = slice(start, start + rows_per_write)
                copies = [column.iloc[rows].reset_index(drop=True) for column in kept_columns]
                yield pd.concat([*copies, *self._predictions(block, rows)], axis="columns")

    def _predictions(self, block: Unlabelled, rows: slice) -> list[pd.DataFrame]:
        X = take_rows(block.X, rows)
        arguments = {} if block.offset is None else {"offset": block.offset.iloc[rows]}

        predicted = self._model.predict(X, **arguments)
        headers = _prediction_headers(self._model, predicted)
        if self._label_texts:
            predicted = [self._label_texts[label] for label in predicted.tolist()]
        tables = [pd.DataFrame(predicted, columns=headers)]

        if self._proba_headers:
            tables.append(pd.DataFrame(self._model.predict_proba(X, **arguments), columns=self._proba_headers))
        return tables

    def _escaped(self, column: pd.Series) -> pd.Series:
        """Escape the formulas in a kept column. That changes keys that may be joined on, so warn once."""
        escaped = column.map(escape_copied_cell)
        changed_rows = column.index[escaped != column]
        if len(changed_rows) and column.name not in self._warned_columns:
            self._warned_columns.add(column.name)
            warn(
                f"Column {column.name!r} has cells that a spreadsheet would run as formulas, first on "
                f"{changed_rows.name} {changed_rows[0]}. They get a leading '. To copy them exactly, pass --no-escape."
            )
        return escaped.rename(escape_formula(column.name))


def _prediction_headers(model: Any, predicted: np.ndarray) -> list[str]:
    if predicted.ndim == 1:
        return ["prediction"]
    if fitted(model).has_quantile_axis:
        return [f"quantile_{level}" for level in fitted(model).levels]
    return [f"prediction_{target}" for target in range(predicted.shape[1])]


@contextmanager
def _open_destination(path: Path | None) -> Iterator[TextIO]:
    """Yield stdout, or a file that appears at `path` only once it is complete."""
    if path is None:
        yield sys.stdout
        return
    opener = COMPRESSORS.get(path.suffix.lower(), open)
    with _exit_on_sigterm(), replacing(path) as scratch, opener(scratch, "wt", encoding="utf-8", newline="") as file:
        yield file


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Unwind when told to stop, so that no half-written file stays behind."""
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            undo.callback(signal.signal, signal.SIGTERM, previous_handler)
        yield


def _write_csv(tables: Iterable[pd.DataFrame], file: TextIO) -> None:
    for index, table in enumerate(tables):
        repeated = table.columns[table.columns.duplicated()]
        if len(repeated):
            raise ValueError(f"--keep {repeated[0]}: the output has a column of that name. Rename it in the input.")

        # Minimal quoting knows only the characters of our own line end, while a reader also ends a row at a lone CR.
        quoting = csv.QUOTE_NONNUMERIC if _has_carriage_return(table) else csv.QUOTE_MINIMAL
        table.to_csv(file, index=False, header=index == 0, lineterminator="\n", quoting=quoting)


def _has_carriage_return(table: pd.DataFrame) -> bool:
    text_columns = [column.to_numpy() for _, column in table.items() if column.dtype.kind == "O"]
    return any("\r" in "".join(cells) for cells in (table.columns, *text_columns))
