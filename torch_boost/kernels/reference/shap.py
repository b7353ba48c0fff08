"""SHAP values in plain torch, a level of all trees at a time. `kernels/paths.py` has the mathematics."""

import torch
from torch import Tensor

from torch_boost.kernels.paths import Paths


def add_shap_values(paths: Paths, follows: Tensor, out: Tensor) -> None:
    """Add to `out` [features, members, outputs, rows], given whether each parent sends a row on [nodes, rows]."""
    levels = paths.depth.argsort(stable=True).split(paths.depth.bincount().tolist())[1:]
    followed = torch.ones_like(follows)
    for level in levels:
        followed[level] = follows[level] & followed[paths.earlier[level]]

    t = paths.points
    o = followed[..., None]
    z = paths.passing[:, None, None]
    factors = z * (1 - t) + o * t  # [nodes, rows, points]
    slopes = torch.where(o, (1 - z) / factors, -1 / (1 - t))
    slopes = (slopes - slopes[paths.earlier]) * paths.weights
    products = torch.where(o[paths.earlier], factors / factors[paths.earlier], paths.cover_fraction[:, None, None])
    for level in levels:
        products[level] *= products[paths.parent[level]]

    targets = paths.feature * out.shape[1] + paths.member
    for output, values in enumerate(paths.values.T):
        sums = products * values[:, None, None]
        for level in reversed(levels):
            sums.index_add_(0, paths.parent[level], sums[level])
        out.flatten(0, 1)[:, output].index_add_(0, targets, (sums * slopes).sum(2))
