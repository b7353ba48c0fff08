"""The splits of stumps and trees: which side each sends a row to."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data import ragged
from torch_boost.data.columns import exact_tensor
from torch_boost.data.limits import MAX_CATEGORIES
from torch_boost.data.rows import Input, numeric
from torch_boost.data.sorted import midpoints
from torch_boost.data.sparse import Matrix, SparseMatrix
from torch_boost.data.table import Schema
from torch_boost.kernels.interface import FEATURE, HIGH_ROW, LOW_ROW, MISSING_LEFT
from torch_boost.models.base import FittedModule, require, require_tensor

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
    sets: Tensor  # int32: for each split in turn, its set, as ascending places in the feature's categories
    n_categories: Tensor  # [features], int64; 0 for a numeric feature
    categories: Tensor  # float64: for each feature in turn, its categories' values in ascending order

    def __init__(self, *buffers: Tensor) -> None:
        """Take the buffers in the order in which they are declared."""
        super().__init__()
        for name, buffer in zip(_BUFFERS, buffers, strict=True):
            self.register_buffer(name, buffer)

    @classmethod
    def between(cls, schema: Schema, where: Tensor, beside: Tensor, set_sizes: Tensor, sets: Tensor) -> "Splits":
        """Return the splits `where` [splits, 5], with thresholds between the values `beside` them [splits, 2]."""
        n_categories, categories = (part.to(where.device) for part in schema.joined_categories())
        threshold = midpoints(beside[:, 0], beside[:, 1])
        threshold = threshold.where(where[:, HIGH_ROW] >= 0, torch.inf)
        threshold = threshold.where(where[:, LOW_ROW] >= 0, -torch.inf)
        feature = where[:, FEATURE].clamp(min=0)
        close = _needs_float64(beside, threshold)
        return cls(feature, threshold, where[:, MISSING_LEFT] == 1, close, set_sizes, sets, n_categories, categories)

    @classmethod
    def joined(cls, parts: Sequence["Splits"]) -> "Splits":
        """Return one list of all the splits of `parts`, which are on the same table."""
        lists = (torch.cat([getattr(part, name) for part in parts]) for name in (*_PER_SPLIT, "sets"))
        return cls(*lists, parts[0].n_categories, parts[0].categories)

    def take(self, numbers: Tensor) -> "Splits":
        """Return the splits with these numbers."""
        lists = (getattr(self, name)[numbers] for name in _PER_SPLIT)
        sets = ragged.places(self.set_sizes, numbers)
        return Splits(*lists, self.sets[sets], self.n_categories, self.categories)

    def chunks(self, sizes: Tensor) -> list["Splits"]:
        """Return consecutive lists of these sizes."""
        set_ends = pad(self.set_sizes.cumsum(0), (1, 0))[pad(sizes.cumsum(0), (1, 0))]
        lists = [getattr(self, name).split(sizes.tolist()) for name in _PER_SPLIT]
        lists.append(self.sets.split(set_ends.diff().tolist()))
        return [Splits(*own, self.n_categories, self.categories) for own in zip(*lists, strict=True)]

    def extend_categories(self, schema: Schema) -> None:
        """Take each feature's categories from `schema`, which has the present ones. No row changes its side."""
        n_categories, categories = (part.to(self.feature.device) for part in schema.joined_categories())
        values = schema.category_values()
        places = [torch.searchsorted(values[feature].to(old), old) for feature, old in self._known().items()]
        first = ragged.starts(self.n_categories)[self.feature].repeat_interleave(self.set_sizes)
        self.sets = torch.cat([first[:0], *places])[first + self.sets].int()
        self.n_categories = n_categories
        self.categories = categories

    def narrowed(self) -> tuple[Tensor, "Splits"]:
        """Return the features that are read, and the same splits for a table of only those."""
        features, places = pad(self.feature, (1, 0)).unique(return_inverse=True)  # a leaf reads the first feature
        lists = (*map(self.get_buffer, _PER_SPLIT[1:]), self.sets, self.n_categories[features])
        return features, Splits(places[1:], *lists, self.categories[ragged.places(self.n_categories, features)])

    def _known(self) -> dict[int, Tensor]:
        """Return the categories of each feature that has any."""
        features = self.n_categories.nonzero()[:, 0]
        return dict(zip(features.tolist(), self.categories.split(self.n_categories[features].tolist()), strict=True))

    def left_categories(self, number: int) -> Tensor:
        """Say which of its feature's categories one split sends left."""
        first = int(self.set_sizes[:number].sum())
        missing_left = self.missing_left[number]
        left = missing_left.repeat(int(self.n_categories[self.feature[number]]))
        left[self.sets[first : first + int(self.set_sizes[number])]] = ~missing_left
        return left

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
        """Return `X` with each category as its place in the feature's list, or NaN if it is not there."""
        if not len(self.categories):
            return X
        if torch.compiler.is_compiling():
            place, known = _find(self.categories, ragged.starts(self.n_categories), self.n_categories, X)
            return torch.where(self.n_categories > 0, torch.where(known, place.double(), torch.nan), X)
        X = X.to(torch.float64, copy=True)
        for feature, known in self._known().items():
            column = X[:, feature].contiguous()
            place = torch.searchsorted(known, column).clamp(max=len(known) - 1)
            X[:, feature] = torch.where(known[place] == column, place, torch.nan)
        return X

    def goes_left(self, values: Tensor, numbers: Tensor) -> Tensor:
        """Say whether the splits with these `numbers` send `values` left, each `coded` and of its split's feature."""
        # Masks are combined with & and |, since onnxruntime has no `where` for booleans.
        values = values.double()
        missing_left = self.missing_left[numbers]
        left = values <= self.threshold[numbers]
        as_missing = values != values
        if len(self.categories):
            as_missing = as_missing | (self.n_categories[self.feature[numbers]] > 0)
        if len(self.sets):
            in_set = _find(self.sets, ragged.starts(self.set_sizes)[numbers], self.set_sizes[numbers], values)[1]
            missing_left = missing_left ^ in_set
        return left | (as_missing & missing_left)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Splits":
        """Check and rebuild a module from the entries of its `state_dict`."""
        splits = cls(*(state[name] for name in _BUFFERS))
        splits._validate()
        return splits

    def _validate(self) -> None:
        require_tensor(self.feature, "feature", torch.int64, None)
        require_tensor(self.threshold, "threshold", torch.float64, len(self.feature))
        require_tensor(self.missing_left, "missing_left", torch.bool, len(self.feature))
        require_tensor(self.needs_float64, "needs_float64", torch.bool, len(self.feature))
        require_tensor(self.set_sizes, "set_sizes", torch.int64, len(self.feature))
        require_tensor(self.n_categories, "n_categories", torch.int64, None)
        require_tensor(self.categories, "categories", torch.float64, sum(self.n_categories.tolist()))
        require((self.n_categories >= 0).all(), "a feature has a negative number of categories")
        require(((self.feature >= 0) & (self.feature < len(self.n_categories))).all(), "a feature is out of range")
        require(not self.threshold.isnan().any(), "a threshold is NaN")
        for known in self._known().values():
            require((known[1:] > known[:-1]).all() and not known.isnan().any(), "categories are out of order")

        most = self.n_categories[self.feature]
        require(((self.set_sizes >= 0) & (self.set_sizes <= most)).all(), "the size of a set is out of range")
        require_tensor(self.sets, "sets", torch.int32, int(self.set_sizes.sum()))
        require((self.threshold[most > 0] == -torch.inf).all(), "a split on categories has a threshold")
        owner = torch.repeat_interleave(self.set_sizes)
        require(((self.sets >= 0) & (self.sets < most[owner])).all(), "a category is out of range")
        require(((self.sets.diff() > 0) | (owner.diff() > 0)).all(), "a set is out of order")


def as_sets(where: Tensor, left_categories: Tensor, n_categories: Tensor) -> tuple[Tensor, Tensor]:
    """Return `set_sizes` and `sets` for splits that say of every category whether it goes left [splits, most]."""
    exists = torch.arange(left_categories.shape[1], device=where.device) < n_categories[where[:, FEATURE], None]
    in_set = exists & (left_categories != (where[:, MISSING_LEFT, None] == 1))
    return in_set.sum(1), in_set.nonzero()[:, 1].int()


def values_beside(values: Matrix, where: Tensor) -> Tensor:
    """Return the values [splits, 2] of the rows on either side of the splits `where`; any, where there is no row."""
    rows = where[:, [LOW_ROW, HIGH_ROW]].clamp(min=0).to(values.device)
    features = where[:, FEATURE, None].clamp(min=0).to(values.device)
    return values[rows, features].to(where.device)


def _needs_float64(beside: Tensor, threshold: Tensor) -> Tensor:
    """Say where float32 rounds a value `beside` a threshold, and cannot tell one of the two from it."""
    rounded = beside.float()
    return threshold.isfinite() & (rounded != beside).any(1) & (rounded == threshold.float()[:, None]).any(1)


def _find(lists: Tensor, first: Tensor, size: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Return the place of each `wanted` in the ascending `lists[first : first + size]`, and whether it is there.

    No loop depends on values, and there is no `searchsorted`, which ONNX lacks.
    """
    place = torch.zeros_like(wanted, dtype=torch.int64)
    last = len(lists) - 1
    for bit in reversed(range(min(last, MAX_CATEGORIES).bit_length())):
        further = place + 2**bit
        reached = (further < size) & (lists[(first + further).clamp(max=last)].double() <= wanted)
        place = torch.where(reached, further, place)
    return place, (size > 0) & (lists[(first + place).clamp(max=last)].double() == wanted)
