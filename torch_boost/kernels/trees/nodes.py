"""The nodes of one level of a batch of trees, and the rows in them."""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.sorted import Ordinals
from torch_boost.kernels.interface import FEATURE, LOW_ROW, MISSING_LEFT
from torch_boost.kernels.trees.interface import NODE_POWER


class Entries(NamedTuple):
    """One entry for each row with weight in each tree that it has not yet left."""

    node: Tensor  # int64: numbered through the level, tree after tree
    row: Tensor  # int64
    y: Tensor
    weight: Tensor
    count: Tensor  # type: ignore[assignment]  # int64

    def subset(self, kept: Tensor) -> "Entries":
        """Return the entries of the nodes that are `kept` [nodes], with those nodes numbered anew."""
        if kept.all():
            return self
        return self.take(kept, self.places(kept))

    def places(self, kept: Tensor) -> Tensor:
        """Return the places of the entries of the nodes that are `kept` [nodes]."""
        return kept.index_select(0, self.node).nonzero()[:, 0]

    def take(self, kept: Tensor, places: Tensor) -> "Entries":
        """As `subset`, given those places."""
        node, *rest = (column.index_select(0, places) for column in self)
        return Entries((kept.cumsum(0) - 1).index_select(0, node), *rest)


class Weighed(NamedTuple):
    """The entries' weights as units. An entry has one part, or two for regression."""

    classes: Tensor  # [parts, entries], int64
    units: Tensor  # [parts, entries], int64
    total: Tensor  # [nodes, classes], int64
    count: Tensor  # type: ignore[assignment]  # [nodes], int64
    weight: Tensor  # [nodes], float64
    value: Tensor  # [nodes, outputs], float64


class Level(NamedTuple):
    """Nodes to be split."""

    entries: Entries
    classes: Tensor
    units: Tensor
    total: Tensor
    count: Tensor  # type: ignore[assignment]
    member: Tensor  # [nodes]
    key: Tensor  # [nodes]
    least_share: Tensor  # [nodes], float64: of the node's weight, on each side

    def subset(self, kept: Tensor) -> "Level":
        """Return the nodes that are `kept` [nodes]."""
        if kept.all():
            return self
        places, by_node = self.entries.places(kept), (column[kept] for column in self[3:])
        classes, units = (part.gather(1, places.expand(len(part), -1)) for part in (self.classes, self.units))
        return Level(self.entries.take(kept, places), classes, units, *by_node)


def reduced(values: Tensor, node: Tensor, n_nodes: int, how: str) -> Tensor:
    """Return the "sum", "amin" or "amax" of each node's `values`. Only integers are summed, in any order."""
    return values.new_zeros(n_nodes).scatter_reduce_(0, node, values, how, include_self=how == "sum")


def weigh(entries: Entries, n_nodes: int, n_classes: int) -> Weighed:
    """Give each node units of its own."""
    node = entries.node
    largest = reduced(entries.weight, node, n_nodes, "amax")
    relative = entries.weight / largest[node]
    bound = reduced((relative * 2.0**30).ceil().long(), node, n_nodes, "sum")
    scale = 2.0 ** (NODE_POWER + 30) / bound.double()
    exact = relative * scale[node]
    if n_classes:
        classes, units = entries.y.long()[None], (exact + 0.5).long().clamp_(min=1)[None]
    else:
        low, high = (reduced(entries.y, node, n_nodes, how) for how in ("amin", "amax"))
        half_range = high / 2 - low / 2
        upper = (entries.y / 2 - low[node] / 2) / half_range.where(half_range > 0, 1.0)[node]
        shares = torch.stack([1 - upper, upper])
        units = torch.maximum((exact * shares + 0.5).long(), shares > 0)
        classes = torch.arange(2, device=node.device)[:, None].expand_as(units)
    width = n_classes or 2
    total = reduced(units.flatten(), (node * width + classes).flatten(), n_nodes * width, "sum").view(n_nodes, width)
    whole = total.sum(1).double()
    value = total / whole[:, None]
    if not n_classes:
        value = (low + half_range * value[:, 1] + half_range * value[:, 1])[:, None]
    count = reduced(entries.count, node, n_nodes, "sum")
    return Weighed(classes, units, total, count, whole / scale * largest, value)


def goes_right(ranks: Ordinals, entries: Entries, where: Tensor, sets: Tensor) -> Tensor:
    """Say which side each entry takes. Every node has a split."""
    feature, node = where[:, FEATURE], entries.node
    rank = ranks.of_row.take((feature * ranks.of_row.shape[1])[node] + entries.row)
    left = rank <= ranks.of_row[feature, where[:, LOW_ROW]][node]
    if len(sets):
        sizes = ranks.n_categories[feature]
        in_set = sets[(ragged.starts(sizes)[node] + rank).clamp_(max=len(sets) - 1)]
        left = torch.where((sizes > 0)[node], in_set, left)
    return ~torch.where(rank == ranks.missing[feature][node], (where[:, MISSING_LEFT] == 1)[node], left)
