"""The rows of some nodes as fixed-point lanes, each node on a scale of its own, and the criteria that read them."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.kernels.interface import FRACTION_STEPS, Criterion, tolerance
from torch_boost.kernels.levels.constraints import Constraints, newton_score, newton_step
from torch_boost.kernels.reference.scores import impurity
from torch_boost.kernels.trees import MEAN_STEPS, NODE_TOTAL, Sample, TreeParams

# The last two lanes. Those before them are the classes' weights, or else the gradient.
WEIGHT = -2
COUNT = -1
STRIPES = {"cuda": 1024}  # slots for each node in a scatter: on few addresses, a GPU's compare-and-swap loops collide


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
    limits: Tensor  # [2, nodes]: the minimum and the maximum of a Newton node's value

    def subset(self, is_selected: Tensor) -> "Nodes":
        """Return the nodes that `is_selected` [nodes] marks, numbered anew."""
        if is_selected.all():
            return self
        entries = is_selected[self.node].nonzero()[:, 0]
        new_number = is_selected.cumsum(0) - 1
        return Nodes(
            node=new_number[self.node[entries]],
            row=self.row[entries],
            lanes=self.lanes[:, entries],
            total=self.total[:, is_selected],
            weight=self.weight[is_selected],
            value=self.value[:, is_selected],
            size=self.size[is_selected],
            spread=self.spread[is_selected],
            limits=self.limits[:, is_selected],
        )


def reduce_by_node(values: Tensor, node: Tensor, n_nodes: int, how: str) -> Tensor:
    """Return the "sum", "amin" or "amax" of each node's `values` [..., entries]. A sum must be exact."""
    n_stripes = min(STRIPES.get(values.device.type, 1), len(node) // max(1, n_nodes))
    if n_stripes <= 1:
        result = values.new_zeros((*values.shape[:-1], n_nodes))
        return result.scatter_reduce_(-1, node.expand_as(values), values, how, include_self=how == "sum")

    largest = torch.inf if values.is_floating_point() else torch.iinfo(values.dtype).max
    identity = {"sum": 0, "amin": largest, "amax": -largest}[how]
    stripes = values.new_full((*values.shape[:-1], n_nodes * n_stripes), identity)
    stripe = node * n_stripes + torch.arange(len(node), device=node.device) % n_stripes
    stripes.scatter_reduce_(-1, stripe.expand_as(values), values, how)
    return getattr(stripes.unflatten(-1, (n_nodes, n_stripes)), how)(-1)


def repeatable_sums(values: Tensor, node: Tensor, n_nodes: int) -> Tensor:
    """Return the sum of each node's floats, which are added as integers: a GPU's atomics come in any order."""
    finite = values.nan_to_num(0.0, 0.0, 0.0)
    largest = reduce_by_node(finite.abs(), node, n_nodes, "amax").clamp(min=torch.finfo(values.dtype).tiny)
    steps = finite / largest[node] * 2.0**30
    high_and_low = torch.stack([steps.trunc(), (steps.frac() * 2.0**30).round()]).long()
    high, low = reduce_by_node(high_and_low, node, n_nodes, "sum").double()
    finite_sums = (high + low * 2.0**-30) * 2.0**-30 * largest
    return finite_sums + reduce_by_node(values - finite, node, n_nodes, "sum")


class _Scaled(NamedTuple):
    """Floats whose sizes sum to about `NODE_TOTAL` in each node."""

    values: Tensor  # [entries]
    largest: Tensor  # [nodes]: the size by which the floats were first divided
    scale: Tensor  # [nodes]: by which they were then multiplied

    def rounded_weights(self) -> Tensor:
        """Return the values as a weight lane, in which no row has less than 1."""
        return (self.values + 0.5).long().clamp_(min=1)

    def unscale(self, sums: Tensor) -> Tensor:
        """Return each node's `sums` in the floats' own unit."""
        return sums.double() / self.scale * self.largest


def _scale(values: Tensor, node: Tensor, n_nodes: int) -> _Scaled:
    largest = reduce_by_node(values.abs(), node, n_nodes, "amax")
    relative = values / largest.where(largest > 0, 1.0)[node]
    bound = reduce_by_node((relative.abs() * 2.0**30).ceil().long(), node, n_nodes, "sum")
    scale = NODE_TOTAL * 2.0**30 / bound.clamp(min=1).double()
    return _Scaled(relative * scale[node], largest, scale)


class _Sums(NamedTuple):
    """The fields of `Nodes` that every criterion works out alike."""

    lanes: Tensor
    total: Tensor
    weight: Tensor
    spread: Tensor


def _sum_lanes(entries: Entries, weights: _Scaled, criterion_lanes: Tensor, weight_lane: Tensor) -> _Sums:
    n_nodes = len(weights.scale)
    lanes = torch.cat([criterion_lanes, weight_lane[None], entries.count[None]])
    total = reduce_by_node(lanes, entries.node, n_nodes, "sum")
    spread = reduce_by_node(criterion_lanes[0].abs(), entries.node, n_nodes, "sum").double()
    return _Sums(lanes, total, weights.unscale(total[WEIGHT]), spread)


def quantise(entries: Entries, limits: Tensor, params: TreeParams) -> Nodes:
    """Return the nodes that `entries` make up, whose values lie within `limits` [2, nodes]."""
    weights = _scale(entries.weight, entries.node, n_nodes=limits.shape[1])
    if params.n_classes:
        sums, value, size = _quantise_classes(entries, weights, params.n_classes)
    elif params.criterion == Criterion.NEWTON:
        sums, value, size = _quantise_gradients(entries, weights, limits, params)
    else:
        sums, value, size = _quantise_targets(entries, weights)
    return Nodes(entries.node, entries.row, sums.lanes, sums.total, sums.weight, value, size, sums.spread, limits)


def _quantise_classes(entries: Entries, weights: _Scaled, n_classes: int) -> tuple[_Sums, Tensor, Tensor]:
    """Return the nodes' sums, values and sizes, with a lane for each class."""
    weight_lane = weights.rounded_weights()
    class_lanes = weight_lane.new_zeros((n_classes, len(weight_lane)))
    class_lanes.scatter_(0, entries.y.long()[None], weight_lane[None])
    sums = _sum_lanes(entries, weights, class_lanes, weight_lane)

    class_totals = sums.total[:WEIGHT]
    has_several_classes = (class_totals > 0).sum(0) > 1
    return sums, class_totals / sums.total[WEIGHT].double(), has_several_classes.double()


def _quantise_gradients(
    entries: Entries, weights: _Scaled, limits: Tensor, params: TreeParams
) -> tuple[_Sums, Tensor, Tensor]:
    """The same for a Newton tree, whose gradients have a scale of their own."""
    gradients = _scale(entries.y, entries.node, len(weights.scale))
    sums = _sum_lanes(entries, weights, gradients.values.round().long()[None], weights.rounded_weights())
    step = newton_step(gradients.unscale(sums.total[:1]), sums.weight + params.l2, params.l1, limits)
    return sums, step, gradients.unscale(sums.spread)


def _quantise_targets(entries: Entries, weights: _Scaled) -> tuple[_Sums, Tensor, Tensor]:
    """The same for squared error. A gradient is the distance from the node's mean, as a fraction of its range."""
    node = entries.node
    n_nodes = len(weights.scale)
    low = reduce_by_node(entries.y, node, n_nodes, "amin")
    high = reduce_by_node(entries.y, node, n_nodes, "amax")
    half_range = high / 2 - low / 2  # high - low overflows near the largest float
    fraction = (entries.y / 2 - low[node] / 2) / half_range.where(half_range > 0, 1.0)[node]

    # A row's weight is divided between the two ends of the range, so that the mean is a ratio of exact sums.
    end_fractions = torch.stack([1 - fraction, fraction])
    end_weights = torch.maximum((weights.values * end_fractions + 0.5).long(), end_fractions > 0)
    end_totals = reduce_by_node(end_weights, node, n_nodes, "sum")
    centre = end_totals[1] / end_totals.sum(0).double()

    gradient_lane = (weights.values * (fraction - centre[node])).round().long()
    sums = _sum_lanes(entries, weights, gradient_lane[None], end_weights.sum(0))
    mean = low + half_range * centre + half_range * centre
    return sums, mean[None], half_range


class Evaluator:
    """Scores splits of `nodes`; lower is better. What few trees need is worked out late: on a GPU it costs launches."""

    def __init__(
        self,
        params: TreeParams,
        nodes: Nodes,
        min_fraction: Tensor,
        sample: Sample,
        member: Tensor,
        constraints: Constraints,
        paths: Tensor,
    ) -> None:
        self.params = params
        self.nodes = nodes
        self.tolerance = tolerance(sample.weights.shape[1])
        self._constraints = constraints
        self._paths = paths
        self._cost = sample.group_cost[member]

        self._weight = nodes.total[WEIGHT].double()  # in fixed point, as is the next
        self._min_weight = (min_fraction.clamp(max=1) * self._weight).ceil().long().clamp(min=1)
        self._min_leaf = sample.min_leaf[member]

        # A side's curvature is relative to its node's, so that no score overflows.
        self._curvature = nodes.weight + params.l2
        self._curvature_unit = nodes.weight / self._curvature
        self._l2 = params.l2 / self._curvature * self._weight
        self.unsplit = self._impurity(nodes.total, slice(None))

    @cached_property
    def group_cost(self) -> Tensor:
        """What each group of categories but one adds to a set's score [nodes]."""
        nodes = self.nodes
        cost = self._cost / nodes.size * self._curvature / nodes.size * nodes.spread.square() / self._weight
        return cost.where(self._cost > 0, 0.0)

    @cached_property
    def _l1(self) -> Tensor:
        return self.params.l1 / self.nodes.size * self.nodes.spread

    @cached_property
    def _limits(self) -> Tensor:
        return self.nodes.limits / self.nodes.size * self._curvature * (self.nodes.spread / self._weight)

    @cached_property
    def _usable(self) -> Tensor:
        return self._constraints.usable(self._paths)

    @cached_property
    def _score_size(self) -> Tensor:
        return self.nodes.spread.square() / self._weight

    def _impurity(self, sums: Tensor, node: Tensor | slice) -> Tensor:
        if self.params.n_classes:
            return impurity(self.params.criterion, sums[:WEIGHT])
        gradient, curvature = self._newton(sums, node)
        if self.params.clips_steps:
            return newton_score(gradient, curvature, self._l1[node], self._step(sums, node))
        return -gradient.square() / curvature

    def _newton(self, sums: Tensor, node: Tensor | slice) -> tuple[Tensor, Tensor]:
        """Return the gradient and the curvature of sides with these `sums`."""
        return sums[0].double(), sums[WEIGHT].double() * self._curvature_unit[node] + self._l2[node]

    def _step(self, sums: Tensor, node: Tensor | slice) -> Tensor:
        return newton_step(*self._newton(sums, node), self._l1[node], self._limits[:, node])

    def scores(self, left: Tensor, node: Tensor, feature: Tensor) -> Tensor:
        """Score cuts from their `left` sums [lanes, cuts], their `node` and each node's `feature`.

        One that is not allowed gets infinity.
        """
        right = self.nodes.total[:, node] - left
        smaller = torch.minimum(left[WEIGHT:], right[WEIGHT:])
        allowed = (smaller[WEIGHT] >= self._min_weight[node]) & (smaller[COUNT] >= self._min_leaf[node])
        if self.params.interactions:
            column = feature[:, None].clamp(max=self._usable.shape[1] - 1)
            allowed &= self._usable.gather(1, column)[node, 0]
        if self.params.monotone:
            rise = self._step(right, node) - self._step(left, node)
            allowed &= self._constraints.direction(feature)[node] * rise >= 0
        return (self._impurity(left, node) + self._impurity(right, node)).where(allowed, torch.inf)

    def tie_threshold(self, score: Tensor) -> Tensor:
        """Return the highest score [nodes] that ties with `score`."""
        if self.params.criterion == Criterion.NEWTON:
            return score + self.tolerance * (self._score_size + score.abs())
        slack = self.tolerance * self._weight
        if not self.params.n_classes:  # squared error is half the Gini impurity of the two ends of the range
            slack = slack / 2
        return score + slack

    def left_is_heavier(self, left_weight: Tensor) -> Tensor:
        """Say whether left is the heavier side [nodes], which takes missing values that the node has not seen."""
        return (2 * left_weight - self.nodes.total[WEIGHT]).double() >= -self.tolerance * self._weight

    def gains(self, score: Tensor, root_size: Tensor) -> Tensor:
        """Return the gains of splits with this `score` [nodes], on a scale that a tree shares; -1 if too small."""
        nodes = self.nodes
        gain = self.unsplit - score
        slack = self.tie_threshold(score) - score
        relative_size = nodes.size / root_size
        min_gain: Tensor | float = -torch.inf
        if self.params.criterion == Criterion.NEWTON:
            unit = self._weight / nodes.spread.square() / self._curvature
            gain_scale = relative_size.square() * unit
            min_gain = self.params.min_gain / nodes.size / unit / nodes.size
        else:
            gain_scale = relative_size.square() * nodes.weight / self._weight

        scaled_gain = (gain * gain_scale).masked_fill(gain <= slack, 0.0)
        return scaled_gain.where(score.isfinite() & (gain - slack > min_gain), -1.0)

    def means(self, sums: Tensor, node: Tensor, by_class: Tensor) -> Tensor:
        """Return the smoothed means that order groups of categories with these `sums` [lanes, groups]."""
        total = self.nodes.total[:, node].double()
        sums = sums.double() + self.params.category_smoothing / total[COUNT] * total
        mean = sums.gather(0, by_class[node][None])[0] / sums[WEIGHT]
        if not self.params.n_classes:
            return (mean * (total[WEIGHT] / (self.nodes.spread[node] + 1)) * MEAN_STEPS).round()
        return mean if self.params.n_classes == 2 else (mean * FRACTION_STEPS).round()
