"""Reproduce published results, and write ours beside theirs: `python -m experiments.published DATA --out DIR`."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from experiments.published_runs import FILES, PARTS, Result, Setting
from torch_boost.cli.flags import positive_integer
from torch_boost.io.atomic import replacing


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public files; see docs/published-results.md")
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder for the tables and plots")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the data sets to run")
    parser.add_argument("--most-rounds", type=positive_integer, default=1000, help="cut ensembles short, for a trial")
    options = parser.parse_args(arguments)
    if lacking := [name for part in options.only for name in FILES[part] if not (options.data / name).is_file()]:
        parser.error(f"{options.data} lacks {', '.join(lacking)}. docs/published-results.md says where they come from")
    if options.out.exists() and (not options.out.is_dir() or any(options.out.iterdir())):
        parser.error(f"--out {options.out} is in use. Name a new or empty folder")
    options.out.mkdir(parents=True, exist_ok=True)

    setting = Setting(options.data, options.out, options.most_rounds)
    tables = {}
    for part in options.only:
        print(f"Running {part}...", file=sys.stderr)
        tables[part] = pd.DataFrame(map(_cells, PARTS[part](setting)))
        with replacing(options.out / "results.csv") as scratch:
            pd.concat(tables, names=["Data"]).droplevel(1).to_csv(scratch)
        with replacing(options.out / "results.md") as scratch:
            scratch.write_text("\n".join(_markdown(name, table) for name, table in tables.items()), encoding="utf-8")
    print((options.out / "results.md").read_text(encoding="utf-8"), end="")


def _cells(result: Result) -> dict[str, str]:
    ours = f"{result.ours:.{result.decimals}f}"
    named = {"Source": result.source, "Quantity": result.quantity, "Theirs": result.theirs, "Ours": ours}
    return {**named, "Verdict": result.verdict}


def _markdown(part: str, table: pd.DataFrame) -> str:
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return f"### {part.capitalize()}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    main()
