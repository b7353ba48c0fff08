"""Path-dependent SHAP values of a sum of trees."""

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.rows import Input
from torch_boost.data.sparse import dense
from torch_boost.kernels.cpu.prediction import shap as cpu
from torch_boost.kernels.paths import Paths
from torch_boost.kernels.reference import shap as reference
from torch_boost.models.base import CHUNK_CELLS
from torch_boost.models.nodes import Nodes
from torch_boost.models.predictor import pack_trees
from torch_boost.models.trees import Trees


class TreeShap:
    """Explains trees whose leaves have these `covers`. It reads only the `features` that they split on."""

    def __init__(self, trees: Trees, covers: Tensor) -> None:
        self._trees = trees
        self._nodes = (nodes := Nodes.of(trees, covers))
        self.features, self._splits = trees.splits.narrowed()
        feature = torch.zeros_like(nodes.parent).masked_scatter(trees.is_split, self._splits.feature)[nodes.parent]
        self._paths = _paths(nodes, feature, nodes.tree % trees.shape[1])
        means = nodes.values.new_zeros((trees.shape[1], nodes.values.shape[1]))
        self.expected_value = means.index_add_(0, self._paths.member, nodes.cover[:, None] * nodes.values).flatten()
        self.packed = None  # the CPU kernel's table
        if trees.device.type == "cpu":
            self.packed = pack_trees(self._splits, trees.is_split, trees.sizes.flatten())

    def __call__(self, X: Input) -> Tensor:
        """Return the values [rows, `features`, outputs]."""
        trees = self._trees
        paths = self._paths
        X = self._splits.coded(dense(trees.splits.checked(X), columns=self.features).double().contiguous())
        out = X.new_zeros((len(self.features), trees.shape[1], paths.values.shape[1], len(X)))
        if trees.depth and self.packed is not None:
            cpu.add_shap_values(self.packed, Paths(*(part.numpy() for part in paths)), X.numpy(), out.numpy())
        elif trees.depth:
            step = max(1, CHUNK_CELLS // (8 * len(paths.parent) * len(paths.points)))
            for rows, own in zip(X.split(step), out.split(step, 3), strict=True):
                reference.add_shap_values(paths, self._follows(rows), own)
        return out.flatten(1, 2).permute(2, 0, 1)

    def _follows(self, X: Tensor) -> Tensor:
        """Say whether each node's parent sends the coded rows to it [nodes, rows]."""
        nodes = self._nodes
        goes_left = self._splits.goes_left(X[:, self._paths.feature], nodes.split[nodes.parent])
        return (goes_left == (nodes.left[nodes.parent] == torch.arange(len(nodes.left), device=X.device))).T


def _paths(nodes: Nodes, feature: Tensor, member: Tensor) -> Paths:
    parent = nodes.parent
    earlier = nodes.parent.clone()
    depth = torch.zeros_like(nodes.parent)
    searching = torch.arange(len(parent), device=parent.device)
    while len(searching):
        above = earlier[searching]
        searching = searching[(feature[above] != feature[searching]) & (parent[above] != above)]
        earlier[searching] = parent[earlier[searching]]

    share = nodes.cover / nodes.cover[parent]
    passing = share.clone()
    n_features = torch.zeros_like(depth)
    for number, level in enumerate(nodes.levels[1:], 1):
        depth[level] = number
        passing[level] *= passing[earlier[level]]
        n_features[level] = n_features[parent[level]] + (depth[earlier[level]] == 0)
    most = int(n_features.max()) if len(n_features) else 0
    points, weights = map(share.new_tensor, np.polynomial.legendre.leggauss(max(1, (most + 1) // 2)))
    return Paths(parent, depth, feature, member, earlier, share, passing, nodes.values, (points + 1) / 2, weights / 2)
