"""Reproduce published results, and write ours beside theirs."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from experiments import markdown
from experiments.reproductions.published_runs import FILES, PARTS, Setting
from experiments.reproductions.verdicts import Result
from torch_boost.cli.flags import positive_integer
from torch_boost.io.atomic import replacing

HEADER = ("Source", "Quantity", "Theirs", "Ours", "Verdict")


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    setting = Setting(options.data, options.out, options.most_rounds)

    tables = {}
    for part in options.only:
        print(f"Running {part}...", file=sys.stderr)
        tables[part] = [_cells(result) for result in PARTS[part](setting)]
        _write(tables, options.out)  # after each part, so that an interrupted run leaves its results
    print((options.out / "results.md").read_text(encoding="utf-8"), end="")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m experiments.reproductions.published", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public files; see the README.md beside this script")
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder for the tables and plots")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the data sets to run")
    parser.add_argument("--most-rounds", type=positive_integer, default=1000, help="cut ensembles short, for a trial")
    options = parser.parse_args(arguments)

    needed = [name for part in options.only for name in FILES[part]]
    missing = [name for name in needed if not (options.data / name).is_file()]
    if missing:
        parser.error(f"{options.data} lacks {', '.join(missing)}. experiments/reproductions/README.md has the sources")
    if not _is_new_or_empty(options.out):
        parser.error(f"--out {options.out} is in use. Name a new or empty folder")
    return options


def _is_new_or_empty(folder: Path) -> bool:
    if not folder.exists():
        return True
    return folder.is_dir() and not any(folder.iterdir())


def _cells(result: Result) -> tuple[str, ...]:
    return result.source, result.quantity, result.published, f"{result.ours:.{result.decimals}f}", result.verdict


def _write(tables: dict[str, list[tuple[str, ...]]], out: Path) -> None:
    all_rows = [(part, *row) for part, rows in tables.items() for row in rows]
    with replacing(out / "results.csv") as scratch:
        pd.DataFrame(all_rows, columns=["Data", *HEADER]).to_csv(scratch, index=False)

    sections = [f"### {part.capitalize()}\n\n{markdown.table(HEADER, rows)}\n" for part, rows in tables.items()]
    with replacing(out / "results.md") as scratch:
        scratch.write_text("\n".join(sections), encoding="utf-8")


if __name__ == "__main__":
    main()
