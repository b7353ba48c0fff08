"""A sum of stumps is one step function per feature, whose cost to evaluate hardly grows with the stumps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.kernels.cpu.lookup import Steps, sum_steps
from torch_boost.kernels.cuda.check import check_lookup, trusted
from torch_boost.models.splits import Splits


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
        if X.device.type == "cuda" and trusted(check_lookup, X.device):
            return self.by_triton(X)
        return look_up(self._steps, X)

    def by_triton(self, X: Tensor) -> Tensor:
        """Evaluate with the Triton kernel, from a copy of the functions that stays on the device."""
        from torch_boost.kernels.cuda import lookup

        if not self._on_device or self._on_device[0].device != X.device:
            self._on_device = [torch.from_numpy(part).contiguous().to(X.device) for part in self._steps]
        return lookup.sum_steps(self._on_device, X)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_on_device": []}  # so that a model moved to the CPU unpickles where there is no GPU


def tabulate(splits: Splits, votes: Tensor) -> Steps:
    """Return the step functions of stumps with `votes` [rounds, members, 2 sides, outputs]."""
    n_rounds, n_members, _, n_outputs = votes.shape
    lists = {name: buffer.cpu().numpy() for name, buffer in splits.named_buffers()}
    set_starts = splits.set_starts().cpu().numpy()
    categories = np.split(lists["categories"], np.cumsum(lists["n_categories"]))
    flat_votes = votes.cpu().numpy().reshape(n_rounds * n_members, 2, n_outputs)

    features = np.unique(lists["feature"])
    edges, heights = [np.empty(0)], [np.empty((0, n_members * n_outputs))]
    for feature in features:
        asked = np.flatnonzero(lists["feature"] == feature)
        sides = np.zeros((2, len(asked), n_members, n_outputs))
        sides[:, np.arange(len(asked)), asked % n_members] = flat_votes[asked].swapaxes(0, 1)
        left, right = sides.reshape(2, len(asked), -1)
        missing = np.where(lists["missing_left"][asked, None], left, right).sum(0, keepdims=True)
        if len(known := categories[feature]):
            in_set = lists["sets"][set_starts[asked, None] + np.arange(len(known))]
            cuts, levels = _category_steps(known, in_set, left, right, missing)
        else:
            cuts, levels = _threshold_steps(lists["threshold"][asked], left, right)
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
    known: np.ndarray, in_set: np.ndarray, left: np.ndarray, right: np.ndarray, missing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each category a step as narrow as a float64, and the values between them the height of missing."""
    cuts = np.stack([np.nextafter(known, -np.inf), known], 1).ravel()
    levels = missing.repeat(len(cuts) + 1, 0)
    levels[1::2] = np.einsum("qc,qo->co", in_set, left) + np.einsum("qc,qo->co", ~in_set, right)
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
