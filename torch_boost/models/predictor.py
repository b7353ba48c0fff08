"""Faster forms of a sum of trees, derived from it to predict.

Numbered through all trees, split `j` of tree `t` has the left child `2j + t + 1`. A sum of stumps is one step
function per feature, whose cost to evaluate hardly grows with the stumps.
"""

import numpy as np
import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.kernels.cpu.prediction.lookup import Steps, sum_steps
from torch_boost.kernels.cpu.prediction.predictor import BY_SET, FLAG_BITS, MISSING_RIGHT, SIZE_BITS, PackedTrees
from torch_boost.kernels.cuda.check import check_prediction, trusted
from torch_boost.models.splits import Splits


def pack_trees(splits: Splits, is_split: Tensor, sizes: Tensor) -> PackedTrees:
    """Return the kernels' table, on the host, for trees with `sizes` [trees] splits."""
    splits = Splits(*(buffer.cpu() for buffer in splits.state_dict().values()))
    sizes = sizes.cpu()
    inner = is_split.cpu().numpy()
    feature = splits.feature.numpy()
    table = np.empty((len(inner), 2), np.int64)
    table[:, 0] = np.arange(len(inner)) << 32
    table[:, 1] = np.array(np.inf).view(np.int64)
    by_set = splits.n_categories.numpy()[feature] > 0
    child = 2 * np.arange(len(feature)) + np.arange(1, len(sizes) + 1).repeat(sizes.numpy())
    flags = BY_SET * by_set | MISSING_RIGHT * ~splits.missing_left.numpy()
    spans = (ragged.starts(splits.set_sizes) << SIZE_BITS | splits.set_sizes).numpy()
    table[inner, 0] = child << 32 | feature << FLAG_BITS | flags
    table[inner, 1] = np.where(by_set, spans, splits.threshold.numpy().view(np.int64))
    return PackedTrees(table, (~inner).cumsum(dtype=np.int32) - 1, splits.sets.numpy())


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
        from torch_boost.kernels.cuda import predictor

        return predictor.sum_leaves(self._packed, roots, X, leaf_values)


def descend(splits: Splits, is_split: Tensor, start: tuple[Tensor, Tensor], depth: int, X: Tensor) -> Tensor:
    """Return the leaves [rows, trees] that the `coded` rows reach. `start` has the trees' numbers and their roots."""
    trees, roots = start
    splits_before = is_split.long().cumsum(0) - is_split.long()
    node = roots.expand(X.shape[0], -1)
    for _ in range(depth):
        numbers = splits_before[node].clamp(max=len(splits.feature) - 1)
        left = splits.goes_left(X.gather(1, splits.feature[numbers]), numbers)
        node = torch.where(is_split[node], 2 * numbers + trees + 2 - left.long(), node)
    return node - splits_before[node]


class StepTable:
    """Step functions, evaluated by the fastest kernel for the device of the rows."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._on_device: list[Tensor] = []

    def __reduce__(self) -> tuple[type, tuple[Steps]]:
        return StepTable, (self._steps,)  # without the copy on a device, which the reader may not have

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
        from torch_boost.kernels.cuda import lookup

        if not self._on_device or self._on_device[0].device != X.device:
            self._on_device = [torch.from_numpy(part).contiguous().to(X.device) for part in self._steps]
        return lookup.sum_steps(self._on_device, X)


def tabulate(splits: Splits, sides: Tensor) -> Steps:
    """Return the step functions of stumps with `sides` [rounds, members, 2 sides, outputs]."""
    n_rounds, n_members, _, n_outputs = sides.shape
    lists = {name: buffer.cpu().numpy() for name, buffer in splits.named_buffers()}
    ends = np.cumsum(lists["n_categories"])
    flat_sides = sides.cpu().numpy().reshape(n_rounds * n_members, 2, n_outputs)

    features = np.unique(lists["feature"])
    edges = [np.empty(0)]
    heights = [np.empty((0, n_members * n_outputs))]
    for feature in features:
        own = np.flatnonzero(lists["feature"] == feature)
        wide = np.zeros((2, len(own), n_members, n_outputs))
        wide[:, np.arange(len(own)), own % n_members] = flat_sides[own].swapaxes(0, 1)
        left, right = wide.reshape(2, len(own), -1)
        missing = np.where(lists["missing_left"][own, None], left, right).sum(0, keepdims=True)
        if len(known := lists["categories"][ends[feature] - lists["n_categories"][feature] : ends[feature]]):
            chosen = splits.take(torch.from_numpy(own).to(sides.device)).cpu()
            goes_left = chosen.missing_left.numpy()[:, None].repeat(len(known), 1)
            goes_left[np.arange(len(own)).repeat(chosen.set_sizes.numpy()), chosen.sets.numpy()] ^= True
            cuts, levels = _category_steps(known, goes_left, left, right, missing)
        else:
            cuts, levels = _threshold_steps(lists["threshold"][own], left, right)
        edges.append(np.append(cuts, [np.inf, np.inf]))
        heights.append(np.concatenate([levels, missing]))
    return Steps(features, np.cumsum([len(part) for part in edges]), np.concatenate(edges), np.concatenate(heights))


def _threshold_steps(thresholds: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cuts, place = np.unique(thresholds, return_inverse=True)
    below, above = np.zeros((2, len(cuts) + 1, left.shape[1]))
    np.add.at(below, place, left)
    np.add.at(above, place + 1, right)
    return cuts, below[::-1].cumsum(0)[::-1] + above.cumsum(0)


def _category_steps(
    known: np.ndarray, goes_left: np.ndarray, left: np.ndarray, right: np.ndarray, missing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each category a step as narrow as a float64, and the values between them the height of missing."""
    cuts = np.stack([np.nextafter(known, -np.inf), known], 1).ravel()
    levels = missing.repeat(len(cuts) + 1, 0)
    levels[1::2] = np.einsum("sc,so->co", goes_left, left) + np.einsum("sc,so->co", ~goes_left, right)
    if known[0] == -np.inf:  # no edge can lie below it
        levels[0] = levels[1]
    return cuts, levels


def look_up(steps: Steps, X: Tensor) -> Tensor:
    """Evaluate `steps` on the device of `X`, in plain torch."""
    edges, heights = (torch.from_numpy(part).to(X.device) for part in (steps.edges, steps.heights))
    out = heights.new_zeros((len(X), heights.shape[1]))
    for feature, first, last in zip(steps.features.tolist(), steps.first[:-1], steps.first[1:], strict=True):
        column = X[:, feature].double().contiguous()
        place = torch.searchsorted(edges[first:last], column).masked_fill(column.isnan(), int(last - first - 1))
        out += heights[first:last][place]
    return out
