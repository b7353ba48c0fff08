"""The decision tree: what the back end is asked to grow, and the model that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from torch_boost.data.limits import MAX_ROWS
from torch_boost.kernels.bins import MAX_BINS
from torch_boost.kernels.hashing import Stream, hashed
from torch_boost.kernels.interface import FEATURE, Criterion, tolerance
from torch_boost.kernels.reference.tree.growth import row_bytes
from torch_boost.kernels.trees import Grower, Sample, TreeArrays, TreeParams
from torch_boost.learners.batch import Batch
from torch_boost.learners.binned import TreeTable
from torch_boost.learners.checks import (
    check_amount,
    check_choice,
    check_leaf_fraction,
    check_not_negative,
    count_features,
    whole_number,
)
from torch_boost.learners.data import Data
from torch_boost.learners.interface import CRITERIA, Learner
from torch_boost.learners.ranks import Ranks
from torch_boost.models.ensemble import leaf_probabilities
from torch_boost.models.trees import Trees

CLASS_CRITERIA = {**CRITERIA, "log_loss": Criterion.ENTROPY}
REGRESSION_CRITERIA = {"squared_error": Criterion.SQUARED_ERROR}
MAX_PADDED = 2**16  # nodes and entries of sets, beyond which the memory is worth a wait for the device
MAX_COUNT = 2**61  # a larger limit on rows means the same, and might overflow in a kernel


@dataclass(frozen=True)
class TreeLearner(Learner):
    """The fields are the estimators' arguments of the same names. Those from `min_child_weight` on serve NEWTON."""

    criterion: Criterion
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: Any = 2
    min_samples_leaf: Any = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: Any = None
    category_smoothing: float = 0.0
    min_samples_category: int = 1
    max_bins: int | None = None
    min_child_weight: float = 0.0
    l2_regularization: float = 0.0
    min_gain: float = 0.0
    l1_regularization: float = 0.0
    monotone: tuple[int, ...] = ()  # as in `TreeParams`, and so is the next
    interactions: tuple[tuple[int, ...], ...] = ()
    model_type = Trees

    def __post_init__(self) -> None:
        if self.max_depth is not None:
            whole_number("max_depth", self.max_depth)
        if self.max_leaf_nodes is not None:
            whole_number("max_leaf_nodes", self.max_leaf_nodes, minimum=2)
        check_amount("min_samples_split", self.min_samples_split, minimum=2)
        check_amount("min_samples_leaf", self.min_samples_leaf)
        check_leaf_fraction(self.min_weight_fraction_leaf)
        count_features(self.max_features, None)
        whole_number("min_samples_category", self.min_samples_category)
        if self.max_bins is not None:
            _check_max_bins(self.max_bins)
        for name in ("category_smoothing", "min_child_weight", "l1_regularization", "l2_regularization", "min_gain"):
            check_not_negative(name, getattr(self, name))

    @property
    def has_classes(self) -> bool:
        return self.criterion < Criterion.SQUARED_ERROR

    def fit(self, data: Data, batch: Batch) -> Trees:
        if data.fits_singly and len(batch) > 1:
            return Trees.joined([self.fit(data, member) for member in batch.singles()])

        with data.between_kernels():
            trees = self.model(data, self.grow(data, batch, batch.counted_weights()))
        if not self.has_classes:
            return trees
        probabilities = leaf_probabilities(trees.leaf_values, tolerance(data.n_rows))
        return trees.with_leaf_values(probabilities[:, : batch.n_classes])

    def member_bytes(self, data: Data, n_classes: int) -> int:
        bytes_per_row = 64 if data.on_cpu_kernels else row_bytes(n_classes)
        return data.n_rows * bytes_per_row

    def grow(self, data: Data, batch: Batch, weights: Tensor) -> list[TreeArrays]:
        """Grow each member's tree on its `y` and counts, and on `weights`, which include the counts."""
        grower = self.grower(data, self.sample(batch, weights), batch.n_classes)
        return trimmed(data, grower())

    def sample(self, batch: Batch, weights: Tensor) -> Sample:
        """Return what each member's tree is grown on."""
        return Sample(
            y=batch.y,
            weights=weights,
            counts=batch.counts,
            features=batch.features,
            keys=hashed(batch.seeds, Stream.NODES),
            min_split=count_rows(self.min_samples_split, batch.counts, batch.ranks),
            min_leaf=count_rows(self.min_samples_leaf, batch.counts, batch.ranks),
            group_cost=weights.new_zeros(len(batch)),
        )

    def grower(
        self, data: Data, sample: Sample, n_classes: int, routes_absent: bool = False, table: TreeTable | None = None
    ) -> Grower:
        """Return a function that does not wait for the device. Until it is `trimmed`, a tree may have spare nodes."""
        params = TreeParams(
            criterion=self.criterion,
            n_classes=max(n_classes, 2) if self.has_classes else 0,
            max_depth=min(int(self.max_depth or MAX_ROWS), data.n_total_rows),
            max_leaves=min(int(self.max_leaf_nodes or 0), data.n_total_rows + 1),
            n_drawn=count_features(self.max_features, sample.features.shape[1]),
            min_weight_fraction=float(self.min_weight_fraction_leaf),
            min_weight=float(self.min_child_weight),
            l2=float(self.l2_regularization),
            min_gain=float(self.min_gain),
            category_smoothing=float(self.category_smoothing),
            min_category_count=min(int(self.min_samples_category), MAX_COUNT),
            l1=float(self.l1_regularization),
            monotone=self.monotone,
            interactions=self.interactions,
            routes_absent=routes_absent,
        )
        grow = (table or data.for_trees(self.max_bins)).grower(params, sample)
        if data.backend_name != "triton":
            return grow

        def grow_within_memory() -> list[TreeArrays]:
            trees = grow()
            padded_size = len(trees[0].where) + len(trees[0].sets)
            return trees if padded_size <= MAX_PADDED else trimmed(data, trees)

        return grow_within_memory

    def model(self, data: Data, grown: Sequence[TreeArrays], n_members: int = 1) -> Trees:
        """Return the trees as one module."""
        where = torch.cat([tree.where for tree in grown])
        set_sizes = torch.cat([tree.set_sizes for tree in grown])
        sets = torch.cat([tree.sets for tree in grown])
        weight = torch.cat([tree.weight for tree in grown])
        value = torch.cat([tree.value for tree in grown])

        is_split = where[:, FEATURE] >= 0
        sizes = where.new_tensor([len(tree.where) // 2 for tree in grown])
        gains = self._gain_fractions(is_split.cpu(), sizes.cpu(), weight.cpu(), value.cpu())
        return Trees(
            splits=data.splits(where[is_split], set_sizes[is_split], sets, self.max_bins),
            is_split=is_split,
            sizes=sizes.view(-1, n_members),
            gains=gains.to(data.device),
            covers=weight[~is_split],
            leaf_values=value[~is_split],
        )

    def _gain_fractions(self, is_split: Tensor, sizes: Tensor, weight: Tensor, value: Tensor) -> Tensor:
        """Return each split's fraction of its tree's gain, given the nodes' `weight` and `value`."""
        tree = torch.repeat_interleave(sizes)
        left = 2 * torch.arange(len(tree), device="cpu") + tree + 1
        right = left + 1

        def relative(amounts: Tensor) -> Tensor:  # to the largest in their tree, or their squares might overflow
            largest = amounts.new_zeros(len(sizes)).scatter_reduce_(0, tree, amounts.abs().amax(0), "amax")
            return (amounts / largest[tree]).nan_to_num()

        if self.criterion == Criterion.NEWTON:
            sqrt_scores = value[:, 0] * (weight + self.l2_regularization).sqrt()
            by_split = torch.stack([sqrt_scores[left], sqrt_scores[right], sqrt_scores[is_split]])
            left_score, right_score, parent_score = relative(by_split).square()
            gains = (left_score + right_score - parent_score).clamp(min=0)
        elif self.criterion == Criterion.SQUARED_ERROR:
            half_gap = value[left] / 2 - value[right] / 2  # the whole gap might overflow
            gains = weight[left] * (weight[right] / weight[is_split]) * relative(half_gap.T)[0].square()
        else:
            weighted_impurity = weight * _IMPURITIES[self.criterion](value)
            gains = weighted_impurity[is_split] - weighted_impurity[left] - weighted_impurity[right]
            is_rounding_error = gains <= 1e-12 * weight[is_split]
            gains[is_rounding_error] = 0.0

        tree_gains = gains.new_zeros(len(sizes)).index_add_(0, tree, gains)
        return (gains / tree_gains[tree]).nan_to_num()


_IMPURITIES = {
    Criterion.ERROR: lambda probabilities: 1 - probabilities.amax(1),
    Criterion.GINI: lambda probabilities: 1 - probabilities.square().sum(1),
    Criterion.ENTROPY: lambda probabilities: -probabilities.xlogy(probabilities).sum(1),
}


def trimmed(data: Data, trees: list[TreeArrays]) -> list[TreeArrays]:
    """Return `trees` without the spare nodes that the Triton engine gives them. This reads the device once."""
    if data.backend_name != "triton":
        return trees
    sizes = torch.stack([_used_sizes(tree) for tree in trees]).tolist()
    return [_cut(tree, n_nodes, n_set_entries) for tree, (n_nodes, n_set_entries) in zip(trees, sizes, strict=True)]


def _used_sizes(tree: TreeArrays) -> Tensor:
    """Return the number of nodes and of entries of sets that a padded tree really has [2], on its device."""
    n_splits = (tree.where[:, FEATURE] >= 0).sum()
    return torch.stack([2 * n_splits + 1, tree.set_sizes.sum()])


def _cut(tree: TreeArrays, n_nodes: int, n_set_entries: int) -> TreeArrays:
    return tree._replace(
        where=tree.where[:n_nodes],
        set_sizes=tree.set_sizes[:n_nodes],
        sets=tree.sets[:n_set_entries].clone(),
        weight=tree.weight[:n_nodes],
        value=tree.value[:n_nodes],
    )


def _check_max_bins(max_bins: Any) -> None:
    if not isinstance(max_bins, Integral) or not 2 <= int(max_bins) <= MAX_BINS:
        raise ValueError(
            f"max_bins must be a whole number from 2 to {MAX_BINS}, or None for every threshold, not {max_bins!r}."
        )


def named_criterion(name: str, regression: bool) -> Criterion:
    """Return the criterion that a tree's argument names."""
    choices = REGRESSION_CRITERIA if regression else CLASS_CRITERIA
    check_choice("criterion", name, choices)
    return choices[name]


def count_rows(amount: Any, counts: Tensor, ranks: Ranks) -> Tensor:
    """Return a count, or a fraction of each member's `counts` [members, rows], as a count [members]."""
    if isinstance(amount, Integral):
        return counts.new_full(counts.shape[:1], min(int(amount), MAX_COUNT), dtype=torch.int64)
    return (ranks.sum(counts.sum(1)).double() * amount).ceil().long()
