"""The rows of some nodes as fixed-point lanes, each node on a scale of its own, and the criteria that read them."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.kernels.interface import SHARE_STEPS, Criterion, tolerance
from torch_boost.kernels.reference.scores import impurity
from torch_boost.kernels.reference.tree.constraints import Constraints, newton_score, newton_step
from torch_boost.kernels.trees import MEAN_STEPS, NODE_TOTAL, Sample, TreeParams

WEIGHT, COUNT = -2, -1  # the last two lanes. Those before them are the classes' weights, or else the gradient
STRIPES = {"cuda": 1024}  # places for each node in a scatter: on few addresses, a GPU's compare-and-swap loops collide


class Entries(NamedTuple):
    """One entry for each present row of each tree."""

    node: Tensor  # int64
    row: Tensor  # int64
    y: Tensor
    weight: Tensor
    count: Tensor  # type: ignore[assignment]  # int64


class Nodes(NamedTuple):
    """Nodes and their entries. Scores are in fixed point."""

    node: Tensor  # [entries]
    row: Tensor  # [entries]
    lanes: Tensor  # [lanes, entries], int64
    total: Tensor  # [lanes, nodes], int64
    weight: Tensor  # [nodes], float64
    value: Tensor  # [outputs, nodes]
    size: Tensor  # [nodes]: of the gradients in all, or half the targets' range; for classes, 1 if there are several
    spread: Tensor  # [nodes]: the sum of the gradient lane's sizes
    limits: Tensor  # [2, nodes]: the least and the greatest value that a Newton node may have

    def subset(self, kept: Tensor) -> "Nodes":
        """Return the nodes that are `kept` [nodes], numbered anew."""
        places = kept[self.node].nonzero()[:, 0]
        by_entry = ((kept.cumsum(0) - 1)[self.node[places]], self.row[places], self.lanes[:, places])
        return Nodes(*by_entry, *(part[..., kept] for part in self[3:]))


def reduced(values: Tensor, node: Tensor, n_nodes: int, how: str) -> Tensor:
    """Return the "sum", "amin" or "amax" of each node's `values` [..., entries]. A sum must be exact."""
    n_stripes = min(STRIPES.get(values.device.type, 1), len(node) // max(1, n_nodes))
    if n_stripes > 1:
        far = torch.inf if values.is_floating_point() else torch.iinfo(values.dtype).max
        found = values.new_full((*values.shape[:-1], n_nodes * n_stripes), {"sum": 0, "amin": far, "amax": -far}[how])
        striped = node * n_stripes + torch.arange(len(node), device=node.device) % n_stripes
        found.scatter_reduce_(-1, striped.expand_as(values), values, how)
        return getattr(found.unflatten(-1, (n_nodes, n_stripes)), how)(-1)
    found = values.new_zeros((*values.shape[:-1], n_nodes))
    return found.scatter_reduce_(-1, node.expand_as(values), values, how, include_self=how == "sum")


def repeatable_sums(values: Tensor, node: Tensor, n_nodes: int) -> Tensor:
    """Return the sum of each node's floats, which are added as integers: a GPU's atomics come in any order."""
    finite = values.nan_to_num(0.0, 0.0, 0.0)
    largest = reduced(finite.abs(), node, n_nodes, "amax").clamp(min=torch.finfo(values.dtype).tiny)
    steps = finite / largest[node] * 2.0**30
    parts = torch.stack([steps.trunc(), (steps.frac() * 2.0**30).round()]).long()
    high, low = reduced(parts, node, n_nodes, "sum").double()
    return (high + low * 2.0**-30) * 2.0**-30 * largest + reduced(values - finite, node, n_nodes, "sum")


def _scaled(values: Tensor, node: Tensor, n_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return `values` with sizes that sum to about `NODE_TOTAL` in each node, the scale, and what it is relative to."""
    largest = reduced(values.abs(), node, n_nodes, "amax")
    relative = values / largest.where(largest > 0, 1.0)[node]
    scale = (
        NODE_TOTAL
        * 2.0**30
        / reduced((relative.abs() * 2.0**30).ceil().long(), node, n_nodes, "sum").clamp(min=1).double()
    )
    return relative * scale[node], scale, largest


def quantise(entries: Entries, limits: Tensor, params: TreeParams) -> Nodes:
    """Return the nodes that `entries` make up, whose values lie within `limits` [2, nodes]."""
    node = entries.node
    n_nodes = limits.shape[1]
    exact, scale, largest = _scaled(entries.weight, node, n_nodes)
    fixed = (exact + 0.5).long().clamp_(min=1)
    if params.n_classes:
        own = fixed.new_zeros((params.n_classes, len(node))).scatter_(0, entries.y.long()[None], fixed[None])
    elif params.criterion == Criterion.NEWTON:
        gradients, gradient_scale, steepest = _scaled(entries.y, node, n_nodes)
        own = gradients.round().long()[None]
    else:
        low, high = (reduced(entries.y, node, n_nodes, how) for how in ("amin", "amax"))
        size = high / 2 - low / 2
        upper = (entries.y / 2 - low[node] / 2) / size.where(size > 0, 1.0)[node]
        shares = torch.stack([1 - upper, upper])
        parts = torch.maximum((exact * shares + 0.5).long(), shares > 0)
        fixed = parts.sum(0)
        sums = reduced(parts, node, n_nodes, "sum")
        centre = sums[1] / sums.sum(0).double()
        own = (exact * (upper - centre[node])).round().long()[None]

    lanes = torch.cat([own, fixed[None], entries.count[None]])
    total = reduced(lanes, node, n_nodes, "sum")
    spread = reduced(own[0].abs(), node, n_nodes, "sum").double()
    weight = total[WEIGHT].double() / scale * largest
    if params.n_classes:
        value = total[:WEIGHT] / total[WEIGHT].double()
        size = ((total[:WEIGHT] > 0).sum(0) > 1).double()
    elif params.criterion == Criterion.NEWTON:
        value = newton_step(total[:1].double() / gradient_scale * steepest, weight + params.l2, params.l1, limits)
        size = spread / gradient_scale * steepest
    else:
        value = (low + size * centre + size * centre)[None]
    return Nodes(node, entries.row, lanes, total, weight, value, size, spread, limits)


class Evaluator:
    """Scores splits of `nodes`; lower is better. What few trees need is worked out late: on a GPU it costs launches."""

    def __init__(
        self,
        params: TreeParams,
        nodes: Nodes,
        least_share: Tensor,
        sample: Sample,
        member: Tensor,
        constraints: Constraints,
        paths: Tensor,
    ) -> None:
        self._constraints = constraints
        self._paths = paths
        self.params = params
        self.nodes = nodes
        self.tolerance = tolerance(sample.weights.shape[1])
        self._min_leaf = sample.min_leaf[member]
        self._whole = whole = nodes.total[WEIGHT].double()
        self._least = (least_share.clamp(max=1) * whole).ceil().long().clamp(min=1)
        self._penalised = nodes.weight + params.l2
        self._cost = sample.group_cost[member]
        self._h_unit = nodes.weight / self._penalised
        self._l2 = params.l2 / self._penalised * whole
        self.unsplit = self._impurity(nodes.total, slice(None))

    @cached_property
    def group_cost(self) -> Tensor:
        """What each group of categories but one adds to a set's score [nodes]."""
        nodes = self.nodes
        cost = self._cost / nodes.size * self._penalised / nodes.size * nodes.spread.square() / self._whole
        return cost.where(self._cost > 0, 0.0)

    @cached_property
    def _l1(self) -> Tensor:
        return self.params.l1 / self.nodes.size * self.nodes.spread

    @cached_property
    def _limits(self) -> Tensor:
        return self.nodes.limits / self.nodes.size * self._penalised * (self.nodes.spread / self._whole)

    @cached_property
    def _usable(self) -> Tensor:
        return self._constraints.usable(self._paths)

    @cached_property
    def _score_size(self) -> Tensor:
        return self.nodes.spread.square() / self._whole

    def _impurity(self, sums: Tensor, node: Tensor | slice) -> Tensor:
        if self.params.n_classes:
            return impurity(self.params.criterion, sums[:WEIGHT])
        gradient, curvature = self._newton(sums, node)
        if self.params.clips_steps:
            return newton_score(gradient, curvature, self._l1[node], self._step(sums, node))
        return -gradient.square() / curvature

    def _newton(self, sums: Tensor, node: Tensor | slice) -> tuple[Tensor, Tensor]:
        return sums[0].double(), sums[WEIGHT].double() * self._h_unit[node] + self._l2[node]

    def _step(self, sums: Tensor, node: Tensor | slice) -> Tensor:
        return newton_step(*self._newton(sums, node), self._l1[node], self._limits[:, node])

    def scores(self, left: Tensor, node: Tensor, feature: Tensor) -> Tensor:
        """Score cuts from their `left` sums [lanes, cuts], their `node` and each node's `feature`.

        One that is not allowed gets infinity.
        """
        right = self.nodes.total[:, node] - left
        smaller = torch.minimum(left[WEIGHT:], right[WEIGHT:])
        allowed = (smaller[WEIGHT] >= self._least[node]) & (smaller[COUNT] >= self._min_leaf[node])
        if self.params.interactions:
            allowed &= self._usable.gather(1, feature[:, None].clamp(max=self._usable.shape[1] - 1))[node, 0]
        if self.params.monotone:
            rise = self._step(right, node) - self._step(left, node)
            allowed &= self._constraints.direction(feature)[node] * rise >= 0
        return (self._impurity(left, node) + self._impurity(right, node)).where(allowed, torch.inf)

    def within(self, score: Tensor) -> Tensor:
        """Return the highest score [nodes] that ties with `score`."""
        if self.params.criterion == Criterion.NEWTON:
            return score + self.tolerance * (self._score_size + score.abs())
        return score + self.tolerance * self._whole / (1 if self.params.n_classes else 2)

    def gains(self, score: Tensor, root_size: Tensor) -> Tensor:
        """Return the gains of splits with this `score` [nodes], on a scale that a tree shares; -1 if too small."""
        nodes = self.nodes
        params = self.params
        gain = self.unsplit - score
        slack = self.within(score) - score
        least: Tensor | float = -torch.inf
        if params.criterion == Criterion.NEWTON:
            unit = self._whole / nodes.spread.square() / self._penalised
            worth = (nodes.size / root_size).square() * unit
            least = params.min_gain / nodes.size / unit / nodes.size
        else:
            worth = (nodes.size / root_size).square() * nodes.weight / self._whole
        return (gain * worth * (gain > slack)).where(score.isfinite() & (gain - slack > least), -1.0)

    def means(self, sums: Tensor, node: Tensor, by_class: Tensor) -> Tensor:
        """Return what orders groups of categories with these `sums` [lanes, groups]."""
        total = self.nodes.total[:, node].double()
        sums = sums.double() + self.params.category_smoothing / total[COUNT] * total
        mean = sums.gather(0, by_class[node][None])[0] / sums[WEIGHT]
        if not self.params.n_classes:
            return (mean * (total[WEIGHT] / (self.nodes.spread[node] + 1)) * MEAN_STEPS).round()
        return mean if self.params.n_classes == 2 else (mean * SHARE_STEPS).round()
