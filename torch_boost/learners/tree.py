"""The decision tree: which builder grows it, and the model that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.limits import MAX_ROWS
from torch_boost.kernels.cpu.tree import grow_depth_first
from torch_boost.kernels.hashing import Stream, hashed
from torch_boost.kernels.interface import FEATURE, MISSING_LEFT, Criterion, tolerance
from torch_boost.kernels.trees.by_search import split_by_search
from torch_boost.kernels.trees.by_sorting import best_by_sorting, split_by_sorting
from torch_boost.kernels.trees.interface import Grown, Growth, Sample
from torch_boost.kernels.trees.levels import grow_levels
from torch_boost.kernels.trees.nodes import Level
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import check_amount, check_choice, check_leaf_share, count_features, whole_number
from torch_boost.learners.data import Data
from torch_boost.learners.interface import CRITERIA, Learner
from torch_boost.models.ensemble import leaf_probabilities
from torch_boost.models.trees import Trees

CLASS_CRITERIA = {**CRITERIA, "log_loss": Criterion.ENTROPY}
VALUE_CRITERIA = {"squared_error": Criterion.GINI}
# The search costs more with every node and class. These are the most of them, in a level, at which it beats a sort.
SEARCH_SLOTS = {"numba": 256, "torch": 8, "triton": 32}
FEWEST_SEARCHED_CELLS = 50_000  # on the CPU; a smaller table is sorted in less time than a level's calls take


@dataclass(frozen=True)
class TreeLearner(Learner):
    """Every builder grows the same tree, so the choice among them is one of speed alone."""

    regression: bool
    criterion: str
    max_depth: int | None = None
    min_samples_split: Any = 2
    min_samples_leaf: Any = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: Any = None
    model_type = Trees

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, VALUE_CRITERIA if self.regression else CLASS_CRITERIA)
        if self.max_depth is not None:
            whole_number("max_depth", self.max_depth)
        check_amount("min_samples_split", self.min_samples_split, least=2)
        check_amount("min_samples_leaf", self.min_samples_leaf)
        check_leaf_share(self.min_weight_fraction_leaf)
        count_features(self.max_features, None)

    def fit(self, data: Data, batch: Batch) -> Trees:
        if data.fits_singly and len(batch) > 1:
            return Trees.joined([self.fit(data, member) for member in batch.singles()])
        with data.between_kernels():
            trees = self.model(data, self.grow(data, batch, batch.masses()))
        if self.regression:
            return trees
        return trees.with_leaf_values(
            leaf_probabilities(trees.leaf_values, tolerance(data.n_rows))[:, : batch.n_classes]
        )

    def member_bytes(self, data: Data, n_classes: int) -> int:
        by_sorting = data.backend(max(n_classes, 2)).name != "numba"
        return data.n_rows * (300 + 80 * max(n_classes, 2) if by_sorting else 64)

    def ask(self, data: Data, batch: Batch, masses: Tensor) -> tuple[Growth, Sample]:
        """Return what a builder is asked, given the rows' whole weights."""
        growth = Growth(
            (CLASS_CRITERIA | VALUE_CRITERIA)[self.criterion],
            0 if self.regression else max(batch.n_classes, 2),
            min(int(self.max_depth or MAX_ROWS), data.n_rows),
            float(self.min_weight_fraction_leaf),
            count_features(self.max_features, batch.features.shape[1]),
        )
        min_split, min_leaf = (_rows(amount, batch) for amount in (self.min_samples_split, self.min_samples_leaf))
        keys = hashed(batch.seeds, Stream.NODES)
        return growth, Sample(batch.y, masses, batch.counts, batch.features, keys, min_split, min_leaf)

    def grow(self, data: Data, batch: Batch, masses: Tensor) -> list[Grown]:
        """Grow each member's tree with the fastest builder."""
        growth, sample = self.ask(data, batch, masses)
        width = growth.n_classes or 2
        backend, ranks = data.backend(width), data.ordinals
        # The search counts no rows, and looks at the same features in every node.
        searchable = growth.n_drawn == batch.features.shape[1] and not growth.min_share
        most_nodes = SEARCH_SLOTS[backend.name] // width if searchable and (sample.min_leaf == 1).all() else 0
        numba = backend.name == "numba"
        shared = data.levels
        deep_or_small = growth.max_depth > most_nodes.bit_length() or ranks.of_row.numel() < FEWEST_SEARCHED_CELLS
        if numba and deep_or_small and not shared:
            return grow_depth_first(ranks, growth, sample)

        def split(level: Level) -> tuple[Tensor, Tensor]:
            if level.member.bincount().max() > most_nodes:
                return split_by_sorting(ranks, growth, sample, level, shared.best if shared else best_by_sorting)
            return split_by_search(data.doubled if self.regression else backend, ranks, growth, sample, level)

        return grow_levels(ranks, growth, sample, split, numba, shared.goes_right if shared else None)

    def model(self, data: Data, grown: Sequence[Grown], n_members: int = 1) -> Trees:
        """Return the trees as a module whose leaves vote their values."""
        where, sets, weight, value = (torch.cat(column) for column in zip(*(tree[:4] for tree in grown), strict=True))
        is_split, sizes = where[:, FEATURE] >= 0, where.new_tensor([len(tree.where) // 2 for tree in grown])
        gains = self._gains(*(part.cpu() for part in (is_split, sizes, weight, value))).to(data.device)
        where = where[is_split]
        n_categories = data.n_categories[where[:, FEATURE]]
        owner = torch.repeat_interleave(n_categories)
        places = (sets != (where[owner, MISSING_LEFT] == 1)).nonzero()[:, 0]
        in_sets = (places - ragged.starts(n_categories)[owner[places]]).int()
        splits = data.splits(where, owner[places].bincount(minlength=len(where)), in_sets)
        return Trees(splits, is_split, sizes.view(-1, n_members), gains, value[~is_split])

    def _gains(self, is_split: Tensor, sizes: Tensor, weight: Tensor, value: Tensor) -> Tensor:
        """Return each split's share of its tree's fall in impurity."""
        tree = torch.repeat_interleave(sizes)
        left = 2 * torch.arange(len(tree), device="cpu") + tree + 1
        if self.regression:
            gap = value[left, 0] / 2 - value[left + 1, 0] / 2
            widest = gap.new_zeros(len(sizes)).scatter_reduce_(0, tree, gap.abs(), "amax")  # or its square may overflow
            gains = weight[left] * (weight[left + 1] / weight[is_split]) * (gap / widest[tree]).nan_to_num().square()
        else:
            mass = weight * _IMPURITIES[CLASS_CRITERIA[self.criterion]](value)
            gains = mass[is_split] - mass[left] - mass[left + 1]
            gains *= gains > 1e-12 * weight[is_split]  # a split that gains only rounding error
        return (gains / gains.new_zeros(len(sizes)).index_add_(0, tree, gains)[tree]).nan_to_num()


_IMPURITIES = {
    Criterion.ERROR: lambda shares: 1 - shares.amax(1),
    Criterion.GINI: lambda shares: 1 - shares.square().sum(1),
    Criterion.ENTROPY: lambda shares: -shares.xlogy(shares).sum(1),
}


def _rows(amount: Any, batch: Batch) -> Tensor:
    """Return a count, or a share of each member's rows, as a count [members]."""
    if isinstance(amount, Integral):
        return torch.full_like(batch.seeds, min(int(amount), 2**62))
    return (batch.counts.sum(1).double() * amount).ceil().long()
