"""Splitting the few nodes of a shallow level with the stump search."""

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.sorted import Ordinals
from torch_boost.kernels.interface import FEATURE, HIGH_ROW, LOW_ROW, Backend, Problem, feature_mask
from torch_boost.kernels.trees.interface import Growth, Sample
from torch_boost.kernels.trees.nodes import Level


def split_by_search(
    backend: Backend, ranks: Ordinals, growth: Growth, sample: Sample, level: Level
) -> tuple[Tensor, Tensor]:
    """Split the nodes of `level`. For regression `backend` holds the table twice, once for each part of a row."""
    (n_features, n_rows), n_classes = ranks.of_row.shape, level.total.shape[1]
    members, owner, sizes = level.member.unique_consecutive(return_inverse=True, return_counts=True)
    own_number = torch.arange(len(owner), device=owner.device) - ragged.starts(sizes)[owner]
    node, n_parts = level.entries.node, len(level.units)
    units, slots = level.units, (own_number * n_classes).index_select(0, node) + level.classes
    if len(members) > 1 or len(node) < n_rows:
        firsts = n_rows * torch.arange(n_parts, device=node.device)[:, None]
        cells = (owner * n_parts * n_rows).index_select(0, node) + level.entries.row + firsts
        size = len(members) * n_parts * n_rows
        units, slots = (part.new_zeros(size).scatter_(0, cells.flatten(), part.flatten()) for part in (units, slots))

    allowed = feature_mask(sample.features[members], n_features)
    problem = Problem(growth.criterion, n_classes, allow_constant=False, allowed=allowed)
    splits = backend.search(problem, units.view(len(members), -1), slots.view(len(members), -1), int(sizes.max()))
    where, sets = splits.where[owner, own_number], splits.left_categories[owner, own_number]
    where[:, LOW_ROW : HIGH_ROW + 1].fmod_(n_rows)
    set_sizes = ranks.n_categories[where[:, FEATURE]] * (where[:, FEATURE] >= 0)
    return where, sets[torch.arange(sets.shape[1], device=sets.device) < set_sizes[:, None]]
