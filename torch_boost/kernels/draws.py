"""Drawing rows and features for a batch of members. Every device makes the same draws."""

import numpy as np
import torch
from torch import Tensor

from torch_boost.kernels.cpu.draws import count_draws
from torch_boost.kernels.hashing import Stream, hashed

DRAWS_AT_ONCE = 2**24


def draw_rows(copies: Tensor, size: int, seeds: Tensor, replace: bool, draw_weights: Tensor | None = None) -> Tensor:
    """Return how often each member draws each row [members, rows], from a table that has `copies` [rows] of it.

    With replacement, each copy may be drawn in proportion to its row's whole number in `draw_weights` [rows].
    """
    keys = hashed(seeds, Stream.ROWS)
    if replace and copies.device.type == "cpu":
        return _bootstrap_on_cpu(copies, size, keys, draw_weights)
    pool = torch.arange(len(copies), device=copies.device).repeat_interleave(copies)
    ends = None if draw_weights is None else draw_weights[pool].cumsum(0)
    return count_in_torch(pool, len(copies), size, keys, replace, ends)


def _bootstrap_on_cpu(copies: Tensor, size: int, keys: Tensor, draw_weights: Tensor | None) -> Tensor:
    pool = np.arange(len(copies)).repeat(copies.numpy())
    ends = None if draw_weights is None else draw_weights.numpy()[pool].cumsum(dtype=np.int64)
    return torch.from_numpy(count_draws(pool, len(copies), size, keys.numpy(), ends))


def count_in_torch(
    pool: Tensor, n_rows: int, size: int, keys: Tensor, replace: bool, ends: Tensor | None = None
) -> Tensor:
    """Count `size` draws per key from the rows listed in `pool`, whose weights have the running sums `ends`."""
    counts = torch.zeros((len(keys), n_rows), dtype=torch.int32, device=pool.device)
    step = max(1, DRAWS_AT_ONCE // len(keys)) if replace else size
    for first in range(0, size, step):
        if replace:
            bits = hashed(keys[:, None], torch.arange(first, min(first + step, size), device=pool.device))
            drawn = bits % len(pool) if ends is None else torch.searchsorted(ends, bits % ends[-1], right=True)
        else:
            drawn = _draw_distinct(keys, len(pool), size)
        counts.scatter_add_(1, pool[drawn], counts.new_ones(()).expand_as(drawn))
    return counts


def draw_features(features: Tensor, size: int, seeds: Tensor) -> Tensor:
    """Return `size` distinct ones of `features` for each member, in ascending order."""
    drawn = _draw_distinct(hashed(seeds, Stream.FEATURES), len(features), size)
    return features[drawn].sort(1).values


def _draw_distinct(keys: Tensor, n_items: int, size: int) -> Tensor:
    """Return `size` distinct indices below `n_items` for each key [keys, size]."""
    priorities = hashed(keys[:, None], torch.arange(n_items, device=keys.device))
    return priorities.topk(size, 1, sorted=False).indices
