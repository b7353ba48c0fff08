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
from torch_boost.kernels.reference.tree.grow import row_bytes
from torch_boost.kernels.trees import Grower, Sample, TreeArrays, TreeParams
from torch_boost.learners.batch import Batch
from torch_boost.learners.checks import (
    check_amount,
    check_choice,
    check_leaf_share,
    check_not_negative,
    count_features,
    whole_number,
)
from torch_boost.learners.data import Data
from torch_boost.learners.interface import CRITERIA, Learner
from torch_boost.models.ensemble import leaf_probabilities
from torch_boost.models.trees import Trees

CLASS_CRITERIA = {**CRITERIA, "log_loss": Criterion.ENTROPY}
VALUE_CRITERIA = {"squared_error": Criterion.SQUARED_ERROR}
MOST_PADDED = 2**16  # nodes and entries of sets, beyond which the memory is worth a wait for the device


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
            whole_number("max_leaf_nodes", self.max_leaf_nodes, least=2)
        check_amount("min_samples_split", self.min_samples_split, least=2)
        check_amount("min_samples_leaf", self.min_samples_leaf)
        check_leaf_share(self.min_weight_fraction_leaf)
        count_features(self.max_features, None)
        whole_number("min_samples_category", self.min_samples_category)
        if self.max_bins is not None and not (isinstance(self.max_bins, Integral) and 2 <= self.max_bins <= MAX_BINS):
            raise ValueError(
                f"max_bins must be a whole number from 2 to {MAX_BINS}, or None for every threshold, "
                f"not {self.max_bins!r}."
            )
        for name in ("category_smoothing", "min_child_weight", "l1_regularization", "l2_regularization", "min_gain"):
            check_not_negative(name, getattr(self, name))

    @property
    def has_classes(self) -> bool:
        return self.criterion < Criterion.SQUARED_ERROR

    def fit(self, data: Data, batch: Batch) -> Trees:
        if data.fits_singly and len(batch) > 1:
            return Trees.joined([self.fit(data, member) for member in batch.singles()])
        with data.between_kernels():
            trees = self.model(data, self.grow(data, batch, batch.masses()))
        if not self.has_classes:
            return trees
        shares = leaf_probabilities(trees.leaf_values, tolerance(data.n_rows))
        return trees.with_leaf_values(shares[:, : batch.n_classes])

    def member_bytes(self, data: Data, n_classes: int) -> int:
        return data.n_rows * (64 if data.on_cpu_kernels else row_bytes(n_classes))

    def grow(self, data: Data, batch: Batch, weights: Tensor) -> list[TreeArrays]:
        """Grow each member's tree on its `y` and counts, and on the rows' whole `weights`."""
        return trimmed(data, self.grower(data, self.sample(batch, weights), batch.n_classes)())

    def sample(self, batch: Batch, weights: Tensor) -> Sample:
        """Return what each member's tree is grown on."""
        return Sample(
            y=batch.y,
            weights=weights,
            counts=batch.counts,
            features=batch.features,
            keys=hashed(batch.seeds, Stream.NODES),
            min_split=count_rows(self.min_samples_split, batch.counts),
            min_leaf=count_rows(self.min_samples_leaf, batch.counts),
            group_cost=weights.new_zeros(len(batch)),
        )

    def grower(self, data: Data, sample: Sample, n_classes: int, routes_absent: bool = False) -> Grower:
        """Return a function that does not wait for the device. Until it is `trimmed`, a tree may have spare nodes."""
        params = TreeParams(
            criterion=self.criterion,
            n_classes=max(n_classes, 2) if self.has_classes else 0,
            max_depth=min(int(self.max_depth or MAX_ROWS), data.n_rows),
            max_leaves=min(int(self.max_leaf_nodes or 0), data.n_rows + 1),
            n_drawn=count_features(self.max_features, sample.features.shape[1]),
            min_share=float(self.min_weight_fraction_leaf),
            min_weight=float(self.min_child_weight),
            l2=float(self.l2_regularization),
            min_gain=float(self.min_gain),
            category_smoothing=float(self.category_smoothing),
            min_category_count=min(int(self.min_samples_category), 2**61),
            l1=float(self.l1_regularization),
            monotone=self.monotone,
            interactions=self.interactions,
            routes_absent=routes_absent,
        )
        grow = data.for_trees(self.max_bins).grower(params, sample)

        def grow_within_memory() -> list[TreeArrays]:
            trees = grow()
            return trees if len(trees[0].where) + len(trees[0].sets) <= MOST_PADDED else trimmed(data, trees)

        return grow_within_memory if data.backend_name == "triton" else grow

    def model(self, data: Data, grown: Sequence[TreeArrays], n_members: int = 1) -> Trees:
        """Return the trees as one module."""
        where, set_sizes, sets, weight, value = map(torch.cat, zip(*(tree[:-1] for tree in grown), strict=True))
        is_split = where[:, FEATURE] >= 0
        sizes = where.new_tensor([len(tree.where) // 2 for tree in grown])
        gains = self._gains(*(part.cpu() for part in (is_split, sizes, weight, value))).to(data.device)
        splits = data.splits(where[is_split], set_sizes[is_split], sets, self.max_bins)
        return Trees(splits, is_split, sizes.view(-1, n_members), gains, weight[~is_split], value[~is_split])

    def _gains(self, is_split: Tensor, sizes: Tensor, weight: Tensor, value: Tensor) -> Tensor:
        """Return each split's share of its tree's gain."""
        tree = torch.repeat_interleave(sizes)
        left = 2 * torch.arange(len(tree), device="cpu") + tree + 1

        def relative(amounts: Tensor) -> Tensor:  # to the largest in their tree, or their squares might overflow
            largest = amounts.new_zeros(len(sizes)).scatter_reduce_(0, tree, amounts.abs().amax(0), "amax")
            return (amounts / largest[tree]).nan_to_num()

        if self.criterion == Criterion.NEWTON:
            roots = value[:, 0] * (weight + self.l2_regularization).sqrt()
            scores = relative(torch.stack([roots[left], roots[left + 1], roots[is_split]])).square()
            gains = (scores[0] + scores[1] - scores[2]).clamp(min=0)
        elif self.criterion == Criterion.SQUARED_ERROR:
            gap = relative((value[left] / 2 - value[left + 1] / 2).T)[0]
            gains = weight[left] * (weight[left + 1] / weight[is_split]) * gap.square()
        else:
            mass = weight * _IMPURITIES[self.criterion](value)
            gains = mass[is_split] - mass[left] - mass[left + 1]
            gains *= gains > 1e-12 * weight[is_split]  # a split that gains only rounding error
        return (gains / gains.new_zeros(len(sizes)).index_add_(0, tree, gains)[tree]).nan_to_num()


_IMPURITIES = {
    Criterion.ERROR: lambda shares: 1 - shares.amax(1),
    Criterion.GINI: lambda shares: 1 - shares.square().sum(1),
    Criterion.ENTROPY: lambda shares: -shares.xlogy(shares).sum(1),
}


def trimmed(data: Data, trees: list[TreeArrays]) -> list[TreeArrays]:
    """Return `trees` without the spare nodes that the Triton engine gives them. This reads the device once."""
    if data.backend_name != "triton":
        return trees
    sizes = [torch.stack([2 * (tree.where[:, FEATURE] >= 0).sum() + 1, tree.set_sizes.sum()]) for tree in trees]
    return [
        TreeArrays(where[:n], set_sizes[:n], sets[:n_listed].clone(), weight[:n], value[:n], node_of_row)
        for (where, set_sizes, sets, weight, value, node_of_row), (n, n_listed) in zip(
            trees, torch.stack(sizes).tolist(), strict=True
        )
    ]


def named_criterion(name: str, regression: bool) -> Criterion:
    """Return the criterion that a tree's argument names."""
    choices = VALUE_CRITERIA if regression else CLASS_CRITERIA
    check_choice("criterion", name, choices)
    return choices[name]


def count_rows(amount: Any, counts: Tensor) -> Tensor:
    """Return a count, or a fraction of each member's `counts` [members, rows], as a count [members]."""
    if isinstance(amount, Integral):
        return counts.new_full(counts.shape[:1], min(int(amount), 2**61), dtype=torch.int64)
    return (counts.sum(1).double() * amount).ceil().long()
