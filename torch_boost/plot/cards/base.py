"""What a card is made from, and what it holds."""

from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from torch_boost.estimators.base import fitted


class Card(NamedTuple):
    """A captioned figure or table. Its words are plain text, which the page escapes."""

    title: str
    text: str
    content: Figure | pd.DataFrame
    wide: bool = False


class Dataset(NamedTuple):
    X: Any
    y: Any
    name: str  # what the page calls these rows


class Subject(NamedTuple):
    """The model and the rows that a report is about."""

    model: Any
    training: Dataset  # any labelled rows will do, but the training rows are best
    held_out: Dataset | None

    @property
    def evaluation(self) -> Dataset:
        """The rows on which predictions are evaluated: the held-out ones, if there are any."""
        return self.training if self.held_out is None else self.held_out

    @property
    def is_regression(self) -> bool:
        return fitted(self.model).is_regression

    def format_error(self, error: float) -> str:
        """Write a mean squared error as a number, and an error rate as a percentage."""
        return f"{error:.4g}" if self.is_regression else f"{error:.2%}"
