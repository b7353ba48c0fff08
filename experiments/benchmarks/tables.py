"""The generated tables that several parts share."""

from typing import Any, NamedTuple

import numpy as np

from experiments.benchmarks.size import Size
from torch_boost.data.synthetic import make_table


class Split(NamedTuple):
    """Training rows and test rows, as arrays, frames, sparse matrices or tensors."""

    X: Any
    y: Any
    X_test: Any
    y_test: Any

    @classmethod
    def at(cls, n_train: int, X: Any, y: Any) -> "Split":
        """Take the first `n_train` rows for training, and the rest for testing."""
        return cls(X[:n_train], y[:n_train], X[n_train:], y[n_train:])

    def head(self, n_rows: int) -> "Split":
        """Return at most `n_rows` of the training rows, and of the test rows."""
        return Split(self.X[:n_rows], self.y[:n_rows], self.X_test[:n_rows], self.y_test[:n_rows])

    def accuracy(self, model: Any) -> float:
        """Return a fitted classifier's accuracy on the test rows."""
        return model.score(self.X_test, self.y_test)

    def dimensions(self) -> str:
        """Return the training rows and columns, for a heading."""
        n_rows, n_columns = self.X.shape
        return f"{n_rows:,} x {n_columns:,}"


def generated(n_train: int, n_test: int, n_features: int = 28) -> Split:
    """Return the library's generated table, which has two noisy classes."""
    return Split.at(n_train, *make_table(n_train + n_test, n_features))


class TiedTable(NamedTuple):
    """A generated table whose features are rounded to at most 16 integers, so that most values tie."""

    title: str
    n_rows: int
    n_features: int
    steps_per_unit: float

    def make(self, size: Size) -> Split:
        X, y = make_table(size.rows(2 * self.n_rows), self.n_features)
        rounded = np.round(X * self.steps_per_unit).clip(-8, 7)
        return Split.at(len(y) // 2, rounded, y)


TIED_TABLES = (
    TiedTable("Small integers", n_rows=50_000, n_features=800, steps_per_unit=3.0),
    TiedTable("Few values", n_rows=300_000, n_features=8, steps_per_unit=1.0),
)
