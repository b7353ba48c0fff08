"""Reading the public data sets, each of which is NAME_train.csv.gz and NAME_test.csv.gz with the target last."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd


class Rows(NamedTuple):
    X: Any
    y: Any


def file_names(name: str) -> list[str]:
    """Return the names of a data set's training file and test file."""
    return [f"{name}_train.csv.gz", f"{name}_test.csv.gz"]


def read_split(folder: Path, name: str) -> tuple[Rows, Rows]:
    """Return a data set's training rows and test rows."""
    train_file, test_file = file_names(name)
    return _read_rows(folder / train_file), _read_rows(folder / test_file)


def _read_rows(path: Path) -> Rows:
    frame = pd.read_csv(path)
    return Rows(frame.iloc[:, :-1], frame.iloc[:, -1])
