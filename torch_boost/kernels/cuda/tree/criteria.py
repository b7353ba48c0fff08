"""The score of a cut, as the reference's `Evaluator` defines it, and a lower bound from a bin's gradients.

A `node` is a tuple here: the criterion, the number of own lanes, a side's minimum weight and count, the direction in
which the sides' values must be ordered, and the penalties that `side_score` takes.
"""

from functools import cached_property

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.launch import INFINITY, ceil_div, kernel, launch
from torch_boost.kernels.cuda.newton import side_score
from torch_boost.kernels.cuda.scores import SQUARED_ERROR, class_sums, fold, impurity, no_terms
from torch_boost.kernels.reference.tree.statistics import Evaluator

CUTS = 256  # per program
SLACK = tl.constexpr(5)  # in a node's `constants`, after its penalties
N_CONSTANTS = tl.constexpr(6)


@triton.jit
def open_node(
    minimums: tl.tensor,
    constants: tl.tensor,
    number: tl.tensor,
    criterion: tl.tensor,
    n_own: tl.tensor,
    direction: tl.tensor,
) -> tl.tuple:
    """Return the `node` with this `number`, or a block of them."""
    own = constants + number * N_CONSTANTS
    penalties = (tl.load(own), tl.load(own + 1), tl.load(own + 2), tl.load(own + 3), tl.load(own + 4))
    min_weight = tl.load(minimums + 2 * number)
    min_count = tl.load(minimums + 2 * number + 1)
    return criterion, n_own, min_weight, min_count, direction, penalties


@triton.jit
def score_cuts(sums: tl.constexpr, cuts: tl.tuple, node: tl.tuple) -> tl.tuple:
    """Return the scores of `cuts`, infinite where one is not allowed, and the weights on their left.

    `sums(cuts, lane)` gives a lane's sums on their left, and its total.
    """
    criterion, n_own, min_weight, min_count, direction, penalties = node
    weight, whole = sums(cuts, n_own)
    count, all_rows = sums(cuts, n_own + 1)
    has_weight = tl.minimum(weight, whole - weight) >= min_weight
    has_count = tl.minimum(count, all_rows - count) >= min_count
    allowed = has_weight & has_count
    if criterion < SQUARED_ERROR:
        inverse = 1.0 / tl.maximum(whole, 1).to(tl.float64)
        k = tl.full((), 0, tl.int64)
        left = no_terms(weight, criterion)
        right = no_terms(weight, criterion)
        while k < n_own:
            own, total = sums(cuts, k)
            left = fold(left, own, inverse, criterion)
            right = fold(right, total - own, inverse, criterion)
            k += 1
        score = impurity(left, weight, inverse, criterion) + impurity(right, whole - weight, inverse, criterion)
    else:
        gradient, of_node = sums(cuts, 0)
        if n_own == 2:
            negative, all_negative = sums(cuts, 1)
            gradient = gradient - negative
            of_node = of_node - all_negative
        left_score, left_step = side_score(gradient, weight, penalties)
        right_score, right_step = side_score(of_node - gradient, whole - weight, penalties)
        ordered = direction.to(tl.float64) * (right_step - left_step) >= 0
        score = tl.where(ordered, left_score + right_score, INFINITY)
    return tl.where(allowed, score, INFINITY), weight


@triton.jit
def edge_sums(cuts: tl.tuple, lane: tl.tensor) -> tl.tuple:
    """The `sums` of cuts at the edges of bins."""
    column, edge, missing_left = cuts
    left, shift, total = class_sums(column, lane, missing_left)
    return tl.load(left + edge) + shift, total


@triton.jit
def gradient_bound(starts: tl.tuple, ends: tl.tuple, weights: tl.tuple, penalties: tl.tuple) -> tl.tensor:
    """Bound the cuts between two edges: their sums lie in a box, and a concave score is lowest at a corner."""
    min_left, max_left, whole = weights
    plus_before, plus = edge_sums(starts, 0)
    minus_before, minus = edge_sums(starts, 1)
    lowest = plus_before - edge_sums(ends, 1)[0]
    highest = edge_sums(ends, 0)[0] - minus_before
    bound = tl.full(lowest.shape, INFINITY, tl.float64)
    corner = 0
    while corner < 4:
        gradient = tl.where(corner < 2, lowest, highest)
        weight = tl.where((corner & 1) == 0, min_left, max_left)
        on_right = side_score(plus - minus - gradient, whole - weight, penalties)[0]
        bound = tl.minimum(bound, side_score(gradient, weight, penalties)[0] + on_right)
        corner += 1
    return bound


@triton.jit
def _listed_sums(cuts: tl.tuple, lane: tl.tensor) -> tl.tuple:
    left, n_cuts, totals, n_nodes = cuts
    return tl.load(left + lane * n_cuts), tl.load(totals + lane * n_nodes)


@kernel
def _score_listed(
    scores: tl.tensor,
    left: tl.tensor,
    nodes: tl.tensor,
    totals: tl.tensor,
    directions: tl.tensor,
    minimums: tl.tensor,
    constants: tl.tensor,
    criterion: tl.int64,
    n_own: tl.int64,
    n_cuts: tl.int64,
    n_nodes: tl.int64,
    CUTS: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * CUTS + tl.arange(0, CUTS)
    cut = tl.minimum(index, n_cuts - 1)
    number = tl.load(nodes + cut)
    node = open_node(minimums, constants, number, criterion, n_own, tl.load(directions + number))
    score, _ = score_cuts(_listed_sums, (left + cut, n_cuts, totals + number, n_nodes), node)
    tl.store(scores + index, score, mask=index < n_cuts)


class FusedEvaluator(Evaluator):
    """The reference's evaluator, whose scores take one kernel."""

    @cached_property
    def arguments(self) -> tuple[Tensor, Tensor, int]:
        """The `minimums`, `constants` and `criterion` from which a kernel opens a node."""
        clipping = [self._l1, *self._limits]
        if not self.params.clips_steps:
            clipping = [torch.full_like(self._weight, value) for value in (0, -torch.inf, torch.inf)]
        constants = torch.stack([self._curvature_unit, self._l2, *clipping, self.tolerance * self._weight], 1)
        return torch.stack([self._min_weight, self._min_leaf], 1), constants, int(self.params.criterion)

    def scores(self, left: Tensor, node: Tensor, feature: Tensor) -> Tensor:
        scores = self.ordered_scores(left, node, self.directions(feature))
        return scores.where(self._usable[node, feature[node]], torch.inf) if self.params.interactions else scores

    def ordered_scores(self, left: Tensor, node: Tensor, directions: Tensor) -> Tensor:
        """As `scores`, on features that the nodes may use, and in which each has one of `directions` [nodes]."""
        n_lanes, n_cuts = left.shape
        total = self.nodes.total.contiguous()
        scores = left.new_empty(n_cuts, dtype=torch.float64)
        tensors = (left.contiguous(), node, total, directions)
        sizes = (n_lanes - 2, n_cuts, total.shape[1])
        launch(_score_listed, ceil_div(n_cuts, CUTS), scores, *tensors, *self.arguments, *sizes, warps=8, CUTS=CUTS)
        return scores

    def directions(self, features: Tensor) -> Tensor:
        """Return the order in which a split on each of `features` must put its sides' values."""
        return self._constraints.direction(features)

    def usable(self) -> Tensor | bool:
        """Say which features the `interactions` let each node split on [nodes, features]."""
        return self._usable if self.params.interactions else True
