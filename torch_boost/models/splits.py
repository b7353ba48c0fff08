"""The yes-or-no splits that stumps and trees ask about a row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data import ragged
from torch_boost.data.limits import MAX_CATEGORIES
from torch_boost.data.numbers import exact_tensor
from torch_boost.data.rows import Input, numeric
from torch_boost.data.sorted import thresholds
from torch_boost.data.table import Table
from torch_boost.kernels.interface import FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT
from torch_boost.models.base import FittedModule, require, require_tensor

_LISTS = ("feature", "threshold", "missing_left", "sets")


class Splits(FittedModule):
    """A list of splits. A row goes left if its value is at most the threshold, or is one of a set of categories.

    A missing value, and a category that is not in `categories`, goes left if `missing_left`.
    """

    feature: Tensor  # [splits], int64
    threshold: Tensor  # [splits], float64; minus infinity for a set of categories
    missing_left: Tensor  # [splits], bool
    sets: Tensor  # bool: for each question on a categorical feature in turn, whether each category goes left
    n_categories: Tensor  # [features], int64; 0 for a numeric feature
    categories: Tensor  # float64: for each feature in turn, its categories' values in ascending order

    def __init__(
        self,
        feature: Tensor,
        threshold: Tensor,
        missing_left: Tensor,
        sets: Tensor,
        n_categories: Tensor,
        categories: Tensor,
    ) -> None:
        super().__init__()
        self.register_buffer("feature", feature)
        self.register_buffer("threshold", threshold)
        self.register_buffer("missing_left", missing_left)
        self.register_buffer("sets", sets)
        self.register_buffer("n_categories", n_categories)
        self.register_buffer("categories", categories)

    @classmethod
    def from_splits(cls, table: Table, where: Tensor, sets: Tensor) -> "Splits":
        """Turn a search's rows `where` [splits, 5] into thresholds. `sets` is flat, or padded [splits, most]."""
        values = table.schema.category_values()
        n_categories = torch.tensor([len(found) for found in values], device=where.device)
        feature = where[:, FEATURE].clamp(min=0)
        if sets.ndim == 2:
            sets = sets[torch.arange(sets.shape[1], device=where.device) < n_categories[feature, None]]
        threshold = thresholds(table.values, feature, where[:, LOW_ROW], where[:, HIGH_ROW])
        return cls(
            feature, threshold, where[:, MISSING_LEFT] == 1, sets, n_categories, torch.cat(values).to(where.device)
        )

    @classmethod
    def joined(cls, parts: Sequence["Splits"]) -> "Splits":
        """Return one list of all the splits of `parts`, which are about the same table."""
        lists = {name: torch.cat([part.get_buffer(name) for part in parts]) for name in _LISTS}
        return cls(**lists, n_categories=parts[0].n_categories, categories=parts[0].categories)

    def take(self, numbers: Tensor) -> "Splits":
        """Return the splits with these numbers."""
        sets = self.sets[ragged.places(self.n_categories[self.feature], numbers)]
        lists = (self.feature[numbers], self.threshold[numbers], self.missing_left[numbers])
        return Splits(*lists, sets, self.n_categories, self.categories)

    def split(self, sizes: Tensor) -> list["Splits"]:
        """Return consecutive lists of these sizes."""
        set_ends = pad(self.n_categories[self.feature].cumsum(0), (1, 0))[pad(sizes.cumsum(0), (1, 0))]
        lists = [
            self.get_buffer(name).split((set_ends.diff() if name == "sets" else sizes).tolist()) for name in _LISTS
        ]
        return [Splits(a, b, c, d, self.n_categories, self.categories) for a, b, c, d in zip(*lists, strict=True)]

    def set_starts(self) -> Tensor:
        """Return where each question's set begins in `sets`."""
        return ragged.starts(self.n_categories[self.feature])

    def by_feature(self, amounts: Tensor) -> Tensor:
        """Add up `amounts` [splits] for each feature, on the CPU."""
        return torch.bincount(self.feature.cpu(), amounts, len(self.n_categories)).double()

    def check_columns(self, n_categories: list[int]) -> None:
        """Raise unless the splits are about features with these numbers of categories."""
        require(n_categories == self.n_categories.tolist(), "the columns do not match the model")

    def checked(self, X: Input) -> Tensor:
        """Return `X` as floats, if it has the model's columns and is on its device."""
        X = numeric(X)
        if X.ndim != 2 or X.shape[1] != len(self.n_categories):
            raise ValueError(f"X must have the shape [rows, {len(self.n_categories)}], not {list(X.shape)}.")
        if X.device != self.feature.device:
            raise ValueError(f"X is on {X.device}, but the model is on {self.feature.device}. Move one with .to().")
        return X.detach().double() if torch.compiler.is_compiling() else exact_tensor(X)

    def coded(self, X: Tensor) -> Tensor:
        """Return `X` with each category as its place in the feature's list, or NaN if it is not there."""
        if not len(self.categories):
            return X
        if torch.compiler.is_compiling():
            return self._coded_by_halving(X)
        X = X.to(torch.float64, copy=True)
        for feature, known in enumerate(self.categories.split(self.n_categories.tolist())):
            if len(known):
                column = X[:, feature].contiguous()
                place = torch.searchsorted(known, column).clamp(max=len(known) - 1)
                X[:, feature] = torch.where(known[place] == column, place, torch.nan)
        return X

    def _coded_by_halving(self, X: Tensor) -> Tensor:
        """Search with no loop that depends on values, and without `searchsorted`, which ONNX lacks."""
        first, last = ragged.starts(self.n_categories), len(self.categories) - 1
        place = torch.zeros_like(X, dtype=torch.int64)
        for bit in reversed(range(min(last, MAX_CATEGORIES).bit_length())):
            further = place + 2**bit
            reached = (further < self.n_categories) & (self.categories[(first + further).clamp(max=last)] <= X)
            place = torch.where(reached, further, place)
        known = self.categories[(first + place).clamp(max=last)] == X
        return torch.where(self.n_categories > 0, torch.where(known, place.double(), torch.nan), X)

    def goes_left(self, values: Tensor, asked: Tensor) -> Tensor:
        """Answer the splits numbered `asked` about `values`, each `coded` and of its question's feature."""
        # Masks are combined with & and |, since onnxruntime has no `where` for booleans.
        left, missing = values.double() <= self.threshold[asked], values != values
        if len(self.sets):
            by_set = (self.n_categories[self.feature[asked]] > 0) & ~missing
            place = torch.where(by_set, self.set_starts()[asked] + values.double(), 0.0).long()
            left = (by_set & self.sets[place]) | (~by_set & left)
        return left | (missing & self.missing_left[asked])

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Splits":
        """Check and rebuild a module from the entries of its `state_dict`."""
        splits = cls(*(state[name] for name in (*_LISTS, "n_categories", "categories")))
        splits._validate()
        return splits

    def _validate(self) -> None:
        require_tensor(self.feature, "feature", torch.int64, None)
        require_tensor(self.threshold, "threshold", torch.float64, len(self.feature))
        require_tensor(self.missing_left, "missing_left", torch.bool, len(self.feature))
        require_tensor(self.n_categories, "n_categories", torch.int64, None)
        require_tensor(self.categories, "categories", torch.float64, sum(self.n_categories.tolist()))
        require((self.n_categories >= 0).all(), "a feature has a negative number of categories")
        require(((self.feature >= 0) & (self.feature < len(self.n_categories))).all(), "a feature is out of range")
        require_tensor(self.sets, "sets", torch.bool, int(self.n_categories[self.feature].sum()))
        require(not self.threshold.isnan().any(), "a threshold is NaN")
        for known in self.categories.split(self.n_categories.tolist()):
            require((known[1:] > known[:-1]).all() and not known.isnan().any(), "categories are out of order")
