"""What limits a Newton tree: the L1 penalty, each node's range of values, and the features that may interact."""

from functools import partial

import torch
from torch import Tensor

from torch_boost.kernels.trees import TreeParams


def newton_step(gradient: Tensor, curvature: Tensor, l1: Tensor | float, limits: Tensor) -> Tensor:
    """Return the value within `limits` [2, ...] that minimises `newton_score`. The `curvature` is `H + l2`."""
    shrunk_size = (gradient.abs() - l1).clamp(min=0)
    return (-gradient.sign() * shrunk_size / curvature).clamp(limits[0], limits[1])


def newton_score(gradient: Tensor, curvature: Tensor, l1: Tensor | float, step: Tensor) -> Tensor:
    """Return twice the change in loss that a `step` is expected to make, penalties included."""
    return step * (2 * gradient + curvature * step) + 2 * l1 * step.abs()


class Constraints:
    """The constraints of `TreeParams`, as tensors. A node's `path` says which features its ancestors split on."""

    def __init__(self, params: TreeParams, device: torch.device) -> None:
        as_tensor = partial(torch.tensor, dtype=torch.int64, device=device)
        self._directions = as_tensor([*params.monotone, 0])  # without constraints, every feature reads the 0

        # One entry for each feature of each group.
        grouped = [feature for group in params.interactions for feature in group]
        self._grouped_feature = as_tensor(grouped)
        self._group = as_tensor([number for number, group in enumerate(params.interactions) for _ in group])
        self._n_groups = len(params.interactions)
        self._features = torch.arange(max(grouped, default=-1) + 1, device=device)

    def direction(self, feature: Tensor) -> Tensor:
        """Return 1 where values must not fall as a `feature` rises, -1 where they must not rise, or else 0."""
        return self._directions[feature.clamp(max=len(self._directions) - 1)]

    def root_paths(self, n_nodes: int) -> Tensor:
        """Return empty paths [nodes, features], which have no columns if all features may interact."""
        return self._features.new_zeros((n_nodes, len(self._features)), dtype=torch.bool)

    def child_paths(self, paths: Tensor, feature: Tensor) -> Tensor:
        """Return the paths of the children of nodes that split on `feature`."""
        return (paths | (self._features == feature[:, None])).repeat_interleave(2, 0)

    def usable(self, paths: Tensor) -> Tensor:
        """Say which features share a group with the whole of each path [nodes, features]."""
        on_path = paths.int()
        n_on_path = on_path.new_zeros((len(paths), self._n_groups))
        n_on_path.index_add_(1, self._group, on_path[:, self._grouped_feature])
        has_whole_path = (n_on_path == on_path.sum(1, keepdim=True)).int()
        return torch.zeros_like(on_path).index_add_(1, self._grouped_feature, has_whole_path[:, self._group]) > 0

    def child_limits(self, limits: Tensor, feature: Tensor, values: Tensor) -> Tensor:
        """Return the range [2, 2 * nodes] of each child, given its parent's and the children's own `values`."""
        middle = (values.view(-1, 2) / 2).sum(1, keepdim=True)
        side = self.direction(feature)[:, None] * (2 * torch.arange(2, device=feature.device) - 1)  # 1 for the upper
        lower = torch.where(side > 0, middle, limits[0, :, None])
        upper = torch.where(side < 0, middle, limits[1, :, None])
        return torch.stack([lower, upper]).flatten(1)
