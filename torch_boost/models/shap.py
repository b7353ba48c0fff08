"""Path-dependent SHAP values of a sum of trees."""

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.data.sparse import dense
from torch_boost.kernels.cpu.prediction import shap as cpu
from torch_boost.kernels.paths import Paths
from torch_boost.kernels.reference import shap as reference
from torch_boost.models.chunks import CHUNK_CELLS
from torch_boost.models.nodes import Nodes
from torch_boost.models.predictor import pack_trees
from torch_boost.models.splits import Splits
from torch_boost.models.trees import Trees


class TreeShap:
    """Explains trees whose leaves have these `covers`. It reads only the `features` that they split on."""

    def __init__(self, trees: Trees, covers: Tensor) -> None:
        self._trees = trees
        self._nodes = Nodes.of(trees, covers)
        self.features, self._splits = trees.splits.narrowed()
        self._paths = _paths(trees, self._nodes, self._splits)

        weighted_values = self._nodes.cover[:, None] * self._nodes.values
        means = weighted_values.new_zeros((trees.shape[1], weighted_values.shape[1]))
        self.expected_value = means.index_add_(0, self._paths.member, weighted_values).flatten()

        self.packed = None  # the CPU kernel's table
        if trees.device.type == "cpu":
            self.packed = pack_trees(self._splits, trees.is_split, trees.sizes.flatten())

    def __call__(self, X: Input) -> Tensor:
        """Return the values [rows, `features`, outputs]."""
        columns = dense(self._trees.splits.checked(X), columns=self.features)
        X = self._splits.coded(columns.double().contiguous())

        n_members = self._trees.shape[1]
        shap_values = X.new_zeros((len(self.features), n_members, self._paths.values.shape[1], len(X)))
        if self._trees.depth:
            self._add_values(X, shap_values)
        return shap_values.flatten(1, 2).permute(2, 0, 1)

    def _add_values(self, X: Tensor, shap_values: Tensor) -> None:
        """Add the values of the coded rows to `shap_values` [features, members, outputs, rows]."""
        paths = self._paths
        if self.packed is not None:
            path_arrays = Paths(*(tensor.numpy() for tensor in paths))
            cpu.add_shap_values(self.packed, path_arrays, X.numpy(), shap_values.numpy())
            return

        chunk_rows = max(1, CHUNK_CELLS // (8 * len(paths.parent) * len(paths.points)))
        for rows, chunk in zip(X.split(chunk_rows), shap_values.split(chunk_rows, 3), strict=True):
            reference.add_shap_values(paths, self._follows(rows), chunk)

    def _follows(self, X: Tensor) -> Tensor:
        """Say whether each node's parent sends the coded rows to it [nodes, rows]."""
        nodes = self._nodes
        goes_left = self._splits.goes_left(X[:, self._paths.feature], nodes.split[nodes.parent])
        is_left_child = nodes.left[nodes.parent] == torch.arange(len(nodes.left), device=X.device)
        return (goes_left == is_left_child).T


def _paths(trees: Trees, nodes: Nodes, splits: Splits) -> Paths:
    """Return what the kernels read of `trees`, with the features numbered as in `splits`."""
    parent = nodes.parent
    split_feature = torch.zeros_like(parent).masked_scatter(trees.is_split, splits.feature)
    feature = split_feature[parent]
    member = nodes.tree % trees.shape[1]
    earlier = _last_ancestor_on_feature(parent, feature)

    fraction = nodes.cover / nodes.cover[parent]
    passing = fraction.clone()
    depth = torch.zeros_like(parent)
    n_features = torch.zeros_like(parent)  # the distinct ones on the path to each node
    for level_depth, level in enumerate(nodes.levels[1:], 1):
        depth[level] = level_depth
        passing[level] *= passing[earlier[level]]
        is_new_feature = depth[earlier[level]] == 0
        n_features[level] = n_features[parent[level]] + is_new_feature.long()

    max_features = int(n_features.max()) if len(n_features) else 0
    points, weights = _quadrature(max(1, (max_features + 1) // 2), like=fraction)
    return Paths(parent, depth, feature, member, earlier, fraction, passing, nodes.values, points, weights)


def _last_ancestor_on_feature(parent: Tensor, feature: Tensor) -> Tensor:
    """Return, for each node, the nearest node above it that has the same `feature`, or else the root."""
    ancestor = parent.clone()
    searching = torch.arange(len(parent), device=parent.device)
    while len(searching):
        candidate = ancestor[searching]
        is_root = parent[candidate] == candidate
        searching = searching[(feature[candidate] != feature[searching]) & ~is_root]
        ancestor[searching] = parent[ancestor[searching]]
    return ancestor


def _quadrature(n_points: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return the points and weights of Gauss-Legendre quadrature from 0 to 1."""
    points, weights = np.polynomial.legendre.leggauss(n_points)
    return like.new_tensor((points + 1) / 2), like.new_tensor(weights / 2)
