"""Faster forms of a sum of trees, derived from it to predict.

Numbered through all trees, split `j` of tree `t` has the left child `2j + t + 1`. A sum of stumps is one step
function per feature, whose cost to evaluate hardly grows with the stumps.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.kernels.cpu.prediction.lookup import Steps, sum_steps
from torch_boost.kernels.cpu.prediction.predictor import (
    BY_SET,
    FLAG_BITS,
    MISSING_RIGHT,
    SET_SIZE_BITS,
    PackedTrees,
    UnpackedTrees,
    find_leaves,
    sum_leaves,
    unpack,
)
from torch_boost.kernels.cpu.prediction.shallow import (
    MAX_SHALLOW_SPLITS,
    MIN_SHALLOW_ROWS,
    ShallowTrees,
    shallow_trees,
    sum_shallow,
)
from torch_boost.kernels.cuda.check import check_prediction, trusted
from torch_boost.models.splits import Splits


def pack_trees(splits: Splits, is_split: Tensor, sizes: Tensor) -> PackedTrees:
    """Return the kernels' table, on the host, for trees with `sizes` [trees] splits."""
    splits = splits.on_cpu()
    is_inner = is_split.cpu().numpy()
    n_nodes = len(is_inner)

    # A leaf sends every row left, to itself.
    table = np.empty((n_nodes, 2), np.int64)
    table[:, 0] = np.arange(n_nodes) << 32
    table[:, 1] = np.array(np.inf).view(np.int64)

    feature = splits.feature.numpy()
    tree = np.arange(len(sizes)).repeat(sizes.cpu().numpy())
    left_child = 2 * np.arange(len(feature)) + tree + 1
    by_set = splits.n_categories.numpy()[feature] > 0
    flags = np.where(by_set, BY_SET, 0) | np.where(splits.missing_left.numpy(), 0, MISSING_RIGHT)
    table[is_inner, 0] = left_child << 32 | feature << FLAG_BITS | flags

    set_spans = ragged.starts(splits.set_sizes) << SET_SIZE_BITS | splits.set_sizes
    threshold_bits = splits.threshold.numpy().view(np.int64)
    table[is_inner, 1] = np.where(by_set, set_spans.numpy(), threshold_bits)

    leaf_numbers = (~is_inner).cumsum(dtype=np.int32) - 1
    return PackedTrees(table, leaf_numbers, splits.sets.numpy())


class HostTrees:
    """Packed trees for the CPU kernels, with all else that does not depend on the rows."""

    def __init__(self, splits: Splits, is_split: Tensor, sizes: Tensor) -> None:
        self._packed = pack_trees(splits, is_split, sizes.flatten())
        self._unpacked: dict[np.dtype, UnpackedTrees] = {}
        self._shallow: dict[np.dtype, ShallowTrees] = {}
        self._roots = ragged.starts(2 * sizes.flatten() + 1).view(sizes.shape).numpy()
        self._are_shallow = bool((sizes <= MAX_SHALLOW_SPLITS).all())
        self._categories = {feature: values.numpy() for feature, values in splits.categories_by_feature().items()}

    def sum_leaves(self, X: Tensor, leaf_values: Tensor) -> Tensor:
        """Return `leaf_values` summed over the rounds [rows, members * outputs]."""
        values = self._coded(X)
        if self._suits_shallow(X):
            return torch.from_numpy(sum_shallow(self._shallow_for(values), self._roots, values, leaf_values.numpy()))
        return torch.from_numpy(sum_leaves(self._trees_for(values), self._roots, values, leaf_values.numpy()))

    def find_leaves(self, roots: Tensor, X: Tensor) -> Tensor:
        """Return the leaf that each row reaches from each of these `roots` [rows, trees]."""
        values = self._coded(X)
        if not (self._suits_shallow(X) and len(roots)):
            return torch.from_numpy(find_leaves(self._trees_for(values), roots.numpy(), values))
        # Each tree is a member of its own, and a leaf's value is its number.
        numbers = np.arange(self._packed.leaf[-1] + 1, dtype=np.float64)[:, None]
        return torch.from_numpy(sum_shallow(self._shallow_for(values), roots.numpy()[None], values, numbers)).long()

    def _trees_for(self, values: np.ndarray) -> UnpackedTrees:
        if values.dtype not in self._unpacked:
            self._unpacked[values.dtype] = unpack(self._packed, values.dtype)
        return self._unpacked[values.dtype]

    def _shallow_for(self, values: np.ndarray) -> ShallowTrees:
        if values.dtype not in self._shallow:
            self._shallow[values.dtype] = shallow_trees(self._trees_for(values))
        return self._shallow[values.dtype]

    def _suits_shallow(self, X: Tensor) -> bool:
        return self._are_shallow and X.shape[0] >= MIN_SHALLOW_ROWS

    def _coded(self, X: Tensor) -> np.ndarray:
        """Return `Splits.coded(X)`. Torch's cost for each call would show on a single row."""
        if not self._categories:
            return X.numpy()
        values = X.numpy().astype(np.float64)
        for feature, categories in self._categories.items():
            column = values[:, feature]
            index = categories[:-1].searchsorted(column)
            values[:, feature] = np.where(categories[index] == column, index, np.nan)
        return values


class DeviceTrees:
    """Packed trees on a device, for the Triton kernel."""

    def __init__(self, packed: PackedTrees, device: torch.device) -> None:
        self.device = device
        self._packed = [torch.from_numpy(part).to(device) for part in packed]

    @staticmethod
    def serve(X: Tensor) -> bool:
        """Say whether the kernel can take these rows."""
        return X.is_cuda and not torch.compiler.is_compiling() and trusted(check_prediction, X.device)

    def sum_leaves(self, roots: Tensor, X: Tensor, leaf_values: Tensor) -> Tensor:
        """Return `leaf_values` summed over `roots` [rounds, members], for the `coded` rows `X`."""
        from torch_boost.kernels.cuda import predictor  # needs Triton, which may not be installed

        return predictor.sum_leaves(self._packed, roots, X, leaf_values)


def descend(splits: Splits, is_split: Tensor, start: tuple[Tensor, Tensor], depth: int, X: Tensor) -> Tensor:
    """Return the leaves [rows, trees] that the `coded` rows reach. `start` has the trees' numbers and their roots."""
    trees, roots = start
    splits_before = is_split.long().cumsum(0) - is_split.long()
    node = roots.expand(X.shape[0], -1)
    for _ in range(depth):
        numbers = splits_before[node].clamp(max=len(splits.feature) - 1)
        goes_left = splits.goes_left(X.gather(1, splits.feature[numbers]), numbers)
        left_child = 2 * numbers + trees + 1
        child = torch.where(goes_left, left_child, left_child + 1)
        node = torch.where(is_split[node], child, node)
    return node - splits_before[node]


class StepTable:
    """Step functions, evaluated by the fastest kernel for the device of the rows."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._on_device: list[Tensor] = []

    def __call__(self, X: Tensor) -> Tensor:
        """Return the sum of the functions [rows, outputs] on the floats `X` [rows, features]."""
        if X.device.type == "cpu":
            self._on_device = []
            return torch.from_numpy(sum_steps(self._steps, X.numpy()))
        if X.device.type == "cuda" and trusted(check_prediction, X.device):
            return self.by_triton(X)
        return look_up(self._steps, X)

    def by_triton(self, X: Tensor) -> Tensor:
        """Evaluate with the Triton kernel, from a copy of the functions that stays on the device."""
        from torch_boost.kernels.cuda import lookup  # needs Triton, which may not be installed

        if not self._on_device or self._on_device[0].device != X.device:
            self._on_device = [torch.from_numpy(part).contiguous().to(X.device) for part in self._steps]
        return lookup.sum_steps(self._on_device, X)


class _Outputs(NamedTuple):
    """What the stumps on one feature add to the model's outputs."""

    left: np.ndarray  # [stumps, members * outputs]
    right: np.ndarray  # [stumps, members * outputs]
    missing: np.ndarray  # [1, members * outputs]: all of them together, for a missing value


def tabulate(splits: Splits, sides: Tensor) -> Steps:
    """Return the step functions of stumps with `sides` [rounds, members, 2 sides, outputs]."""
    _, n_members, _, n_outputs = sides.shape
    splits = splits.on_cpu()
    side_values = sides.cpu().numpy()
    feature_of_stump = splits.feature.numpy()
    thresholds = splits.threshold.numpy()
    missing_left = splits.missing_left.numpy()
    categories = splits.categories_by_feature()

    features = np.unique(feature_of_stump)
    edges = [np.empty(0)]
    heights = [np.empty((0, n_members * n_outputs))]
    for feature in features.tolist():
        stumps = np.flatnonzero(feature_of_stump == feature)
        outputs = _stump_outputs(side_values, missing_left, stumps)
        if feature in categories:
            feature_splits = splits.take(torch.from_numpy(stumps))
            cuts, levels = _category_steps(feature_splits, categories[feature].numpy(), outputs)
        else:
            cuts, levels = _threshold_steps(thresholds[stumps], outputs)
        edges.append(np.append(cuts, [np.inf, np.inf]))
        heights.append(np.concatenate([levels, outputs.missing]))

    first = np.cumsum([len(part) for part in edges])
    return Steps(features, first, np.concatenate(edges), np.concatenate(heights))


def _stump_outputs(sides: np.ndarray, missing_left: np.ndarray, stumps: np.ndarray) -> _Outputs:
    """Return the outputs of the stumps with these numbers. Each has zeros in the columns of other members."""
    _, n_members, _, n_outputs = sides.shape
    rounds, members = np.divmod(stumps, n_members)
    by_member = np.zeros((2, len(stumps), n_members, n_outputs))
    by_member[:, np.arange(len(stumps)), members] = sides[rounds, members].swapaxes(0, 1)

    left, right = by_member.reshape(2, len(stumps), -1)
    missing = np.where(missing_left[stumps, None], left, right).sum(0, keepdims=True)
    return _Outputs(left, right, missing)


def _threshold_steps(thresholds: np.ndarray, outputs: _Outputs) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct thresholds, and the sum of the stumps below, between and above them."""
    cuts, cut_of_stump = np.unique(thresholds, return_inverse=True)
    below, above = np.zeros((2, len(cuts) + 1, outputs.left.shape[1]))
    np.add.at(below, cut_of_stump, outputs.left)
    np.add.at(above, cut_of_stump + 1, outputs.right)
    return cuts, below[::-1].cumsum(0)[::-1] + above.cumsum(0)


def _category_steps(splits: Splits, categories: np.ndarray, outputs: _Outputs) -> tuple[np.ndarray, np.ndarray]:
    """Give each category a step as narrow as a float64, and the values between them the height of missing."""
    goes_left = splits.missing_left.numpy()[:, None].repeat(len(categories), 1)  # [stumps, categories]
    stump_of_entry = np.arange(len(goes_left)).repeat(splits.set_sizes.numpy())
    goes_left[stump_of_entry, splits.sets.numpy()] ^= True

    cuts = np.stack([np.nextafter(categories, -np.inf), categories], 1).ravel()
    levels = outputs.missing.repeat(len(cuts) + 1, 0)
    levels[1::2] = np.einsum("sc,so->co", goes_left, outputs.left) + np.einsum("sc,so->co", ~goes_left, outputs.right)
    if categories[0] == -np.inf:  # no edge can lie below it
        levels[0] = levels[1]
    return cuts, levels


def look_up(steps: Steps, X: Tensor) -> Tensor:
    """Evaluate `steps` on the device of `X`, in plain torch."""
    edges = torch.from_numpy(steps.edges).to(X.device)
    heights = torch.from_numpy(steps.heights).to(X.device)
    totals = heights.new_zeros((len(X), heights.shape[1]))
    for feature, start, stop in zip(steps.features.tolist(), steps.first[:-1], steps.first[1:], strict=True):
        column = X[:, feature].double().contiguous()
        missing_step = int(stop - start - 1)
        step = torch.searchsorted(edges[start:stop], column).masked_fill(column.isnan(), missing_step)
        totals += heights[start:stop][step]
    return totals
