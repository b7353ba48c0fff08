"""Write one HTML page that explains a saved model on labelled rows."""

import argparse
import sys
from pathlib import Path

import torch_boost as tb
from torch_boost.cli import evaluate
from torch_boost.cli.experiment.files import MODEL
from torch_boost.cli.flags import check_destination
from torch_boost.importers.files import load_any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    evaluate.add_arguments(parser)
    add = parser.add_argument
    add("--test", type=Path, metavar="DATA", help="a test set, whose error is shown beside DATA's")
    add("--out", type=Path, default=Path("report.html"), metavar="FILE", help="the page (default: report.html)")


def run(args: argparse.Namespace) -> None:
    check_destination(args.out, [args.model, args.data, args.test])
    model = load_any(args.model, args.device)
    X, y, offset = evaluate.read_labelled(model, args.data, args)
    if offset is not None:
        raise ValueError(
            f"This model was not fitted with the offset {offset.name!r} among its columns, so a report cannot add it. "
            "Train it again with fit --offset, or pass --offset none to see it without any."
        )
    test_set = evaluate.read_labelled(model, args.test, args)[:2] if args.test else None

    title = _with_folder(args.model) if args.model.name == MODEL else args.model.name  # every run's has that name
    tb.plot.report(model, X, y, args.out, eval_set=test_set, title=title, names=_file_labels(args.data, args.test))
    print(f"Saved {args.out}", file=sys.stderr)


def _file_labels(data: Path, test: Path | None) -> tuple[str, str]:
    """Return the shortest names that tell the two files apart."""
    if test is None:
        return data.name, ""
    if data.name == test.name:
        return _with_folder(data), _with_folder(test)
    return data.name, test.name


def _with_folder(path: Path) -> str:
    """Name a file by its own folder too. The whole path is not for a page that will be passed on."""
    return Path(path.parent.name, path.name).as_posix()
