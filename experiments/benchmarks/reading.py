"""Reading a clean CSV as `torch-boost fit` does, against `pandas.read_csv`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from experiments.benchmarks.measuring import race
from experiments.benchmarks.size import Size
from experiments.markdown import table
from torch_boost.data.synthetic import make_table
from torch_boost.io import read_training_table

TARGET = 1.5  # times pandas


def clean_csv(size: Size) -> Iterator[str]:
    X, y = make_table(size.rows(1_000_000))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clean.csv")
        pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv(path, index=False)
        megabytes = path.stat().st_size / 1e6

        readers = {
            "torch-boost fit": lambda: read_training_table(path, "label").describe(),
            "pandas.read_csv": lambda: pd.read_csv(path),
        }
        times = race(readers, size.repeats)

    rows = [(name, f"{time:.2f}", f"{time / times['pandas.read_csv']:.2f}") for name, time in times.items()]
    yield f"### Reading a clean CSV of {len(X):,} x {X.shape[1]} ({megabytes:,.0f} MB)"
    yield table(["Reader", "Seconds", f"Times pandas (target: at most {TARGET})"], rows)
