"""The splits of stumps and trees: which side each sends a row to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data import ragged
from torch_boost.data.columns import exact_tensor
from torch_boost.data.limits import MAX_CATEGORIES
from torch_boost.data.rows import Input, numeric
from torch_boost.data.schema import Schema
from torch_boost.data.sorted import midpoints
from torch_boost.data.sparse import Matrix, SparseMatrix
from torch_boost.kernels.interface import FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT
from torch_boost.models.base import FittedModule
from torch_boost.models.checks import require, require_tensor
from torch_boost.models.search import binary_search, entries_at

_PER_SPLIT = ("feature", "threshold", "missing_left", "needs_float64", "set_sizes")
_BUFFERS = (*_PER_SPLIT, "sets", "n_categories", "categories")


class Splits(FittedModule):
    """A list of splits. A number goes left if it is at most the threshold, and a missing value if `missing_left`.

    A category goes where missing values go, unless it is in its split's set. So a set holds only categories that the
    split's node saw, however many the feature has.
    """

    feature: Tensor  # [splits], int64
    threshold: Tensor  # [splits], float64; minus infinity on a categorical feature
    missing_left: Tensor  # [splits], bool
    needs_float64: Tensor  # [splits], bool: float32 may not keep apart the training values beside the threshold
    set_sizes: Tensor  # [splits], int64
    sets: Tensor  # int32: for each split in turn, its set, as ascending indices into the feature's categories
    n_categories: Tensor  # [features], int64; 0 for a numeric feature
    categories: Tensor  # float64: for each feature in turn, its categories' values in ascending order

    def __init__(
        self,
        feature: Tensor,
        threshold: Tensor,
        missing_left: Tensor,
        needs_float64: Tensor,
        set_sizes: Tensor,
        sets: Tensor,
        n_categories: Tensor,
        categories: Tensor,
    ) -> None:
        super().__init__()
        self.register_buffer("feature", feature)
        self.register_buffer("threshold", threshold)
        self.register_buffer("missing_left", missing_left)
        self.register_buffer("needs_float64", needs_float64)
        self.register_buffer("set_sizes", set_sizes)
        self.register_buffer("sets", sets)
        self.register_buffer("n_categories", n_categories)
        self.register_buffer("categories", categories)

    @classmethod
    def between(cls, schema: Schema, where: Tensor, beside: Tensor, set_sizes: Tensor, sets: Tensor) -> "Splits":
        """Return the splits `where` [splits, 5], with thresholds between the values `beside` them [splits, 2]."""
        threshold = midpoints(beside[:, 0], beside[:, 1])
        threshold = threshold.where(where[:, HIGH_ROW] >= 0, torch.inf)
        threshold = threshold.where(where[:, LOW_ROW] >= 0, -torch.inf)
        n_categories, categories = schema.joined_categories()
        return cls(
            feature=where[:, FEATURE].clamp(min=0),
            threshold=threshold,
            missing_left=where[:, MISSING_LEFT] == 1,
            needs_float64=_needs_float64(beside, threshold),
            set_sizes=set_sizes,
            sets=sets,
            n_categories=n_categories.to(where.device),
            categories=categories.to(where.device),
        )

    @classmethod
    def joined(cls, parts: Sequence["Splits"]) -> "Splits":
        """Return one list of all the splits of `parts`, which are on the same table."""
        buffers = {name: torch.cat([getattr(part, name) for part in parts]) for name in (*_PER_SPLIT, "sets")}
        return parts[0]._replace(**buffers)

    def _replace(self, **changes: Tensor) -> "Splits":
        """Return new splits that have these buffers, and share the others."""
        buffers: dict[str, Any] = self._buffers | changes
        return Splits(**buffers)

    def on_cpu(self) -> "Splits":
        """Return the same splits on the CPU. Unlike `cpu`, this leaves the module itself where it is."""
        return Splits(**{name: getattr(self, name).cpu() for name in _BUFFERS})

    def take(self, numbers: Tensor) -> "Splits":
        """Return the splits with these numbers."""
        per_split = {name: getattr(self, name)[numbers] for name in _PER_SPLIT}
        set_entries = ragged.indices(self.set_sizes, numbers)
        return self._replace(**per_split, sets=self.sets[set_entries])

    def chunks(self, sizes: Tensor) -> list["Splits"]:
        """Return consecutive lists of these sizes."""
        split_bounds = pad(sizes.cumsum(0), (1, 0))
        set_bounds = pad(self.set_sizes.cumsum(0), (1, 0))[split_bounds]
        pieces = {name: getattr(self, name).split(sizes.tolist()) for name in _PER_SPLIT}
        pieces["sets"] = self.sets.split(set_bounds.diff().tolist())
        return [self._replace(**{name: pieces[name][chunk] for name in pieces}) for chunk in range(len(sizes))]

    def extend_categories(self, schema: Schema) -> None:
        """Take each feature's categories from `schema`, which has the present ones. No row changes its side."""
        extended = schema.category_values()
        new_indices = [self.feature.new_empty(0)]
        for feature, present in self.categories_by_feature().items():
            new_indices.append(torch.searchsorted(extended[feature].to(present), present))
        feature_starts = ragged.starts(self.n_categories)[self.feature].repeat_interleave(self.set_sizes)
        self.sets = torch.cat(new_indices)[feature_starts + self.sets].int()

        n_categories, categories = schema.joined_categories()
        self.n_categories = n_categories.to(self.feature.device)
        self.categories = categories.to(self.feature.device)

    def with_sets(self, changes: dict[int, tuple[bool, Tensor]]) -> "Splits":
        """Return the same splits, of which those with some numbers have another `missing_left` and another set."""
        if not changes:
            return self
        missing_left = self.missing_left.tolist()
        sets = list(self.sets.split(self.set_sizes.tolist()))
        for number, (goes_left, listed) in changes.items():
            missing_left[number] = goes_left
            sets[number] = listed
        return self._replace(
            missing_left=self.missing_left.new_tensor(missing_left),
            set_sizes=self.set_sizes.new_tensor([listed.numel() for listed in sets]),
            sets=torch.cat(sets),
        )

    def on_added_columns(self, n_added: int, column: Tensor, threshold: Tensor) -> "Splits":
        """Return splits for a table with further numeric columns. A split whose `column` is not -1 cuts that one."""
        is_moved = column >= 0
        return self._replace(
            feature=torch.where(is_moved, len(self.n_categories) + column, self.feature),
            threshold=torch.where(is_moved, threshold, self.threshold),
            set_sizes=self.set_sizes.masked_fill(is_moved, 0),
            sets=self.sets[ragged.indices(self.set_sizes, (~is_moved).nonzero()[:, 0])],
            n_categories=pad(self.n_categories, (0, n_added)),
        )

    def narrowed(self) -> tuple[Tensor, "Splits"]:
        """Return the features that are read, and the same splits for a table of only those."""
        features, renumbered = pad(self.feature, (1, 0)).unique(return_inverse=True)  # a leaf reads the first feature
        return features, self._replace(
            feature=renumbered[1:],
            n_categories=self.n_categories[features],
            categories=self.categories[ragged.indices(self.n_categories, features)],
        )

    def categories_by_feature(self) -> dict[int, Tensor]:
        """Return the categories of each feature that has any."""
        features = self.n_categories.nonzero()[:, 0]
        categories = self.categories.split(self.n_categories[features].tolist())
        return dict(zip(features.tolist(), categories, strict=True))

    def left_categories(self, number: int) -> Tensor:
        """Say which of its feature's categories one split sends left."""
        start = int(self.set_sizes[:number].sum())
        in_set = self.sets[start : start + int(self.set_sizes[number])]
        missing_left = self.missing_left[number]
        goes_left = missing_left.repeat(int(self.n_categories[self.feature[number]]))
        goes_left[in_set] = ~missing_left
        return goes_left

    def left_of_listed(self, number: int, schema: Schema) -> np.ndarray:
        """Say which of its feature's `listed_categories` one split sends left, whether they are ordered or not."""
        levels = schema.levels.get(int(self.feature[number]))
        if levels is None:
            return self.left_categories(number).cpu().numpy()
        return levels.codes.astype(np.float64) <= float(self.threshold[number])

    def with_levels_as_sets(self, schema: Schema) -> "Splits":
        """Return the same splits for a reader that takes each ordered column as categorical."""
        if not schema.levels:
            return self

        splits = self.on_cpu()
        categories = schema.category_values()
        threshold = splits.threshold.clone()
        sets = list(splits.sets.split(splits.set_sizes.tolist()))
        for feature, levels in schema.levels.items():
            categories[feature] = torch.from_numpy(levels.codes).double()
            for number in (splits.feature == feature).nonzero()[:, 0].tolist():
                goes_left = categories[feature] <= threshold[number]
                sets[number] = (goes_left != splits.missing_left[number]).nonzero()[:, 0].int()
            threshold[splits.feature == feature] = -torch.inf

        return splits._replace(
            threshold=threshold,
            set_sizes=splits.set_sizes.new_tensor([len(in_set) for in_set in sets]),
            sets=torch.cat([splits.sets[:0], *sets]),
            n_categories=splits.n_categories.new_tensor([len(values) for values in categories]),
            categories=torch.cat(categories),
        ).to(self.feature.device)

    def by_feature(self, amounts: Tensor) -> Tensor:
        """Add up `amounts` [splits] for each feature, on the CPU."""
        return torch.bincount(self.feature.cpu(), amounts, len(self.n_categories)).double()

    def checked(self, X: Input) -> Matrix:
        """Return `X` as floats, if it has the model's columns and is on its device."""
        X = numeric(X)
        if X.ndim != 2 or X.shape[1] != len(self.n_categories):
            raise ValueError(f"X must have the shape [rows, {len(self.n_categories)}], not {list(X.shape)}.")
        if X.device != self.feature.device:
            raise ValueError(f"X is on {X.device}, but the model is on {self.feature.device}. Move one with .to().")
        if isinstance(X, SparseMatrix):
            return X
        return X.detach().double() if torch.compiler.is_compiling() else exact_tensor(X)

    def coded(self, X: Tensor) -> Tensor:
        """Return `X` with each category as its index in the feature's list, or NaN if it is not there."""
        if not len(self.categories):
            return X
        if torch.compiler.is_compiling():
            index, is_known = _find(self.categories, ragged.starts(self.n_categories), self.n_categories, X)
            codes = torch.where(is_known, index.double(), torch.nan)
            return torch.where(self.n_categories > 0, codes, X)

        X = X.to(torch.float64, copy=True)
        for feature, categories in self.categories_by_feature().items():
            column = X[:, feature].contiguous()
            index = torch.searchsorted(categories, column).clamp(max=len(categories) - 1)
            X[:, feature] = torch.where(categories[index] == column, index, torch.nan)
        return X

    def goes_left(self, values: Tensor, numbers: Tensor) -> Tensor:
        """Say whether the splits with these `numbers` send `values` left, each `coded` and of its split's feature."""
        # Masks are combined with & and |, since onnxruntime has no `where` for booleans.
        values = values.double()
        by_threshold = values <= self.threshold[numbers]

        as_missing = values != values  # a category counts as missing too, but goes the other way if it is in the set
        if len(self.categories):
            as_missing = as_missing | (self.n_categories[self.feature[numbers]] > 0)
        missing_left = self.missing_left[numbers]
        if len(self.sets):
            _, in_set = _find(self.sets, ragged.starts(self.set_sizes)[numbers], self.set_sizes[numbers], values)
            missing_left = missing_left ^ in_set
        return by_threshold | (as_missing & missing_left)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Splits":
        """Check and rebuild a module from the entries of its `state_dict`."""
        splits = cls(**{name: state[name] for name in _BUFFERS})
        splits._validate_shapes()
        splits._validate_values()
        splits._validate_sets()
        return splits

    def _validate_shapes(self) -> None:
        require_tensor(self.feature, "feature", torch.int64, None)
        n_splits = len(self.feature)
        require_tensor(self.threshold, "threshold", torch.float64, n_splits)
        require_tensor(self.missing_left, "missing_left", torch.bool, n_splits)
        require_tensor(self.needs_float64, "needs_float64", torch.bool, n_splits)
        require_tensor(self.set_sizes, "set_sizes", torch.int64, n_splits)
        require_tensor(self.n_categories, "n_categories", torch.int64, None)
        require_tensor(self.categories, "categories", torch.float64, sum(self.n_categories.tolist()))

    def _validate_values(self) -> None:
        require((self.n_categories >= 0).all(), "a feature has a negative number of categories")
        require(((self.feature >= 0) & (self.feature < len(self.n_categories))).all(), "a feature is out of range")
        require(not self.threshold.isnan().any(), "a threshold is NaN")
        for categories in self.categories_by_feature().values():
            is_ascending = (categories[1:] > categories[:-1]).all()
            require(is_ascending and not categories.isnan().any(), "categories are out of order")

    def _validate_sets(self) -> None:
        n_categories = self.n_categories[self.feature]  # [splits]
        require(((self.set_sizes >= 0) & (self.set_sizes <= n_categories)).all(), "the size of a set is out of range")
        require_tensor(self.sets, "sets", torch.int32, int(self.set_sizes.sum()))
        require((self.threshold[n_categories > 0] == -torch.inf).all(), "a split on categories has a threshold")

        split_of_entry = torch.repeat_interleave(self.set_sizes)
        require(((self.sets >= 0) & (self.sets < n_categories[split_of_entry])).all(), "a category is out of range")
        require(((self.sets.diff() > 0) | (split_of_entry.diff() > 0)).all(), "a set is out of order")


def as_sets(where: Tensor, left_categories: Tensor, n_categories: Tensor) -> tuple[Tensor, Tensor]:
    """Return `set_sizes` and `sets` for splits that say of every category whether it goes left [splits, categories]."""
    exists = torch.arange(left_categories.shape[1], device=where.device) < n_categories[where[:, FEATURE], None]
    missing_left = where[:, MISSING_LEFT, None] == 1
    in_set = exists & (left_categories != missing_left)
    return in_set.sum(1), in_set.nonzero()[:, 1].int()


def values_beside(values: Matrix, where: Tensor) -> Tensor:
    """Return the values [splits, 2] of the rows on either side of the splits `where`; any, where there is no row."""
    rows = where[:, [LOW_ROW, HIGH_ROW]].clamp(min=0).to(values.device)
    features = where[:, FEATURE, None].clamp(min=0).to(values.device)
    return values[rows, features].to(where.device)


def _needs_float64(beside: Tensor, threshold: Tensor) -> Tensor:
    """Say where float32 rounds a value `beside` a threshold, and cannot tell one of the two from it."""
    rounded = beside.float()
    is_inexact = (rounded != beside).any(1)
    meets_threshold = (rounded == threshold.float()[:, None]).any(1)
    parts_rounded = (threshold.float() == threshold) & (rounded[:, 1] > threshold)
    return threshold.isfinite() & is_inexact & meets_threshold & ~parts_rounded


def _find(lists: Tensor, start: Tensor, size: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Return the index of each `wanted` in the ascending `lists[start : start + size]`, and whether it is there."""
    index = binary_search(lists, start, size, wanted, max_size=min(len(lists), MAX_CATEGORIES + 1))
    return index, (size > 0) & (entries_at(lists, start + index) == wanted)
