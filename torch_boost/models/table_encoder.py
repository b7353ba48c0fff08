"""A table as the default network reads it: bounded numbers, and a row of the embedding table for each category."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.sparse import Matrix, dense
from torch_boost.models.base import FittedModule
from torch_boost.models.checks import require, require_numbers, require_tensor
from torch_boost.models.search import binary_search

MAX_Z_SCORE = 3.0  # which the soft clip approaches


class Encoded(NamedTuple):
    """What a `TableEncoder` makes of some rows."""

    numbers: Tensor  # [rows, n_numbers]: z-scores, flags of missing values, and last the normal scores
    codes: Tensor  # [rows, categorical columns], int64: rows of the embedding table


class TableEncoder(FittedModule):
    """It holds nothing that was learned from a label. The rows of `quantiles` and `categories` ascend."""

    numeric_columns: Tensor  # [numeric]: the features that are read as z-scores
    scaling: Tensor  # [2, numeric]: their means and standard deviations
    flagged_columns: Tensor  # [flagged]: those that also have a flag for a missing value
    ranked_columns: Tensor  # [ranked]: those that also have a normal score
    quantiles: Tensor  # [ranked, quantiles]
    normal_scores: Tensor  # [ranked, quantiles]: the standard normal quantile that each of those stands for
    categorical_columns: Tensor  # [categorical]
    categories: Tensor  # [categorical, the most of any]: those that have an embedding; a short row repeats its last
    n_categories: Tensor  # [categorical]

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor)

    @property
    def n_numbers(self) -> int:
        return len(self.numeric_columns) + len(self.flagged_columns) + len(self.ranked_columns)

    @property
    def n_codes(self) -> int:
        """The rows of the embedding table: each column's categories, and then one for all its other values."""
        return int((self.n_categories + 1).sum())

    def forward(self, X: Matrix) -> Encoded:
        # Empty parts are left out, since ONNX's operators do not all take them.
        parts = []
        if len(self.numeric_columns):
            parts.append(self._z_scores(dense(X, columns=self.numeric_columns).double()))
        if len(self.flagged_columns):
            parts.append(dense(X, columns=self.flagged_columns).double().isnan().double())
        if len(self.ranked_columns):
            parts.append(self._normal_scores(dense(X, columns=self.ranked_columns).double()))
        numbers = torch.cat(parts, 1) if parts else self.scaling.new_zeros((X.shape[0], 0))

        if len(self.categorical_columns):
            return Encoded(numbers, self.codes(X))
        return Encoded(numbers, self.n_categories.new_zeros((X.shape[0], 0)))

    def _z_scores(self, X: Tensor) -> Tensor:
        mean, spread = self.scaling
        z = ((X.where(X == X, mean) - mean) / spread).clamp(-1000.0, 1000.0)  # infinity would give NaN below
        return z / (1 + (z / MAX_Z_SCORE).square()).sqrt()

    def _normal_scores(self, X: Tensor) -> Tensor:
        """Interpolate between the quantiles. A missing value gets 0."""
        is_present = X == X
        X = X.where(is_present, 0.0).clamp(self.quantiles[:, 0], self.quantiles[:, -1])
        above = first_not_below(self.quantiles, X)
        below = (above - 1).clamp(min=0)

        low = _entries(self.quantiles, below)
        gap = _entries(self.quantiles, above) - low
        fraction = (X - low) / gap.where(gap > 0, 1.0)
        low_score = _entries(self.normal_scores, below)
        scores = low_score + fraction * (_entries(self.normal_scores, above) - low_score)
        return scores.where(is_present, 0.0)

    def codes(self, table: Matrix) -> Tensor:
        """Return each category's row of the embedding table [rows, categorical columns]."""
        X = dense(table, columns=self.categorical_columns).double()
        index = first_not_below(self.categories, X)
        is_known = (_entries(self.categories, index) == X) & (index < self.n_categories)
        return ragged.starts(self.n_categories + 1) + index.where(is_known, self.n_categories)

    def check_columns(self, n_features: int) -> None:
        """Raise unless a table with this many features has all the columns."""
        columns = torch.cat([self.numeric_columns, self.flagged_columns, self.ranked_columns, self.categorical_columns])
        require(((columns >= 0) & (columns < n_features)).all(), "a column is out of range")

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Check and rebuild an encoder from the entries of its `state_dict`."""
        column_lists = ("numeric_columns", "flagged_columns", "ranked_columns", "categorical_columns")
        for name in column_lists:
            require_tensor(state[name], name, torch.int64, None)

        scaling = require_numbers(state["scaling"], "scaling", 2, len(state["numeric_columns"]))
        require((scaling[1] > 0).all(), "an input's spread is not positive")
        quantiles = require_numbers(state["quantiles"], "quantiles", len(state["ranked_columns"]), None)
        require_numbers(state["normal_scores"], "normal_scores", *quantiles.shape)
        require(quantiles.shape[1] and _ascends(quantiles), "the quantiles do not ascend")

        n_categories = state["n_categories"]
        require_tensor(n_categories, "n_categories", torch.int64, len(state["categorical_columns"]))
        require_tensor(state["categories"], "categories", torch.float64, len(n_categories), None)
        in_range = (n_categories > 0) & (n_categories <= state["categories"].shape[1])
        require(in_range.all(), "a number of categories is out of range")
        require(_ascends(state["categories"]), "the categories do not ascend")

        others = ("scaling", "quantiles", "normal_scores", "categories", "n_categories")
        return cls(**{name: state[name] for name in (*column_lists, *others)})


def first_not_below(ascending: Tensor, X: Tensor) -> Tensor:
    """Return where each cell of `X` [rows, columns] belongs in `ascending` [columns, entries], at most the last."""
    n_columns, n_entries = ascending.shape
    if torch.compiler.is_compiling():
        starts = n_entries * torch.arange(n_columns, device=X.device)
        return binary_search(ascending.flatten(), starts, n_entries, X, max_size=n_entries)
    return torch.searchsorted(ascending, X.detach().T.contiguous()).T.clamp(max=n_entries - 1)


def _ascends(by_column: Tensor) -> bool:
    return bool((by_column[:, 1:] >= by_column[:, :-1]).all())


def _entries(by_column: Tensor, index: Tensor) -> Tensor:
    """Return the entries of `by_column` [columns, entries] at `index` [rows, columns]."""
    return by_column.T.gather(0, index)
