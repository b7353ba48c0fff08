"""Growing a batch of trees level by level, on any device."""

from collections.abc import Callable

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.sorted import Ordinals
from torch_boost.kernels.cpu import levels as on_cpu
from torch_boost.kernels.hashing import hashed
from torch_boost.kernels.interface import FEATURE, tolerance
from torch_boost.kernels.trees import nodes
from torch_boost.kernels.trees.interface import Grown, Growth, Sample
from torch_boost.kernels.trees.nodes import Entries, Level

# Returns `where` [nodes, 5] and `sets`, as in `Grown`.
Splitter = Callable[[Level], tuple[Tensor, Tensor]]
Router = Callable[[Ordinals, Entries, Tensor, Tensor], Tensor]  # as `nodes.goes_right`


def grow_levels(
    ranks: Ordinals, growth: Growth, sample: Sample, split: Splitter, numba: bool = False, route: Router | None = None
) -> list[Grown]:
    """Grow one tree per member. With `numba`, the passes over the rows run as CPU kernels."""
    passes = on_cpu if numba else nodes
    weigh, goes_right = passes.weigh, route or passes.goes_right
    (n_members, n_rows), device = sample.weights.shape, sample.weights.device
    owner, row = sample.weights.nonzero().unbind(1)
    cell = owner * n_rows + row
    entries = Entries(
        owner.contiguous(),
        row.contiguous(),
        sample.y.take(cell),
        sample.weights.take(cell),
        sample.counts.take(cell).long(),
    )
    member, key, sides = torch.arange(n_members, device=device), sample.keys, torch.arange(2, device=device)
    node_of_row, n_earlier = torch.zeros((n_members, n_rows), dtype=torch.int64, device=device), 0
    found = []
    for depth in range(growth.max_depth + 1):
        weighed = weigh(entries, len(member), growth.n_classes)
        if depth == 0:
            root_weight = weighed.weight
        share = (growth.min_share * root_weight[member] / weighed.weight - tolerance(n_rows)).clamp(min=0)
        wanted = ((weighed.total > 0).sum(1) > 1) & (weighed.count >= sample.min_split[member]) & (share <= 0.5)
        where, sets = member.new_full((len(member), 5), -1), wanted[:0]
        if depth < growth.max_depth and wanted.any():
            level = Level(entries, weighed.classes, weighed.units, weighed.total, weighed.count, member, key, share)
            where[wanted], sets = split(level.subset(wanted))
        found.append((member, where, sets, weighed.weight, weighed.value))

        is_split = where[:, FEATURE] >= 0
        if not is_split.all():
            cells = (member * n_rows).index_select(0, entries.node).add_(entries.row)
            node_of_row.view(-1).scatter_(0, cells, entries.node + n_earlier)
        if not is_split.any():
            break
        n_earlier += len(member)
        entries = entries.subset(is_split)
        entries = entries._replace(
            node=torch.add(goes_right(ranks, entries, where[is_split], sets), entries.node, alpha=2)
        )
        member, key = member[is_split].repeat_interleave(2), hashed(key[is_split, None], sides).flatten()
    return _by_tree(ranks, [torch.cat(column) for column in zip(*found, strict=True)], node_of_row, sample.weights)


def _by_tree(ranks: Ordinals, columns: list[Tensor], node_of_row: Tensor, weights: Tensor) -> list[Grown]:
    member, where, sets, weight, value = columns
    if len(weights) == 1:
        return [Grown(where, sets, weight, value, node_of_row[0])]
    order, sizes = member.argsort(stable=True), member.bincount()
    set_sizes = ranks.n_categories[where[:, FEATURE]] * (where[:, FEATURE] >= 0)
    tree_sets = sets[ragged.places(set_sizes, order)].split(
        nodes.reduced(set_sizes, member, len(sizes), "sum").tolist()
    )
    own_number = order.argsort() - ragged.starts(sizes)[member]
    wheres, node_weights, values = (column[order].split(sizes.tolist()) for column in (where, weight, value))
    parts = (wheres, tree_sets, node_weights, values, own_number[node_of_row] * (weights > 0))
    return [Grown(*tree) for tree in zip(*parts, strict=True)]
