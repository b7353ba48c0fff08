"""The split criteria: the scores of the bins' edges, and a lower bound for any cut inside each bin.

Classes are folded in one at a time, so that their number costs no registers. The criterion is an argument, on which all
threads branch alike, so that each kernel is compiled once. Two tuples travel between the helpers:

- a `column` is one feature as one node sees it: a pointer to the first class's sums left of each edge, the
  stride to the next class, the number of classes, the edge at which missing values begin, and the last edge;
- a `node` is its fixed-point sum, the reciprocal of that, and the minimum sum that a side may have.

`missing_left` is 0 or 1, and multiplies the missing rows' sums, so that one loop tries both sides without a branch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.bins import ThresholdBins
from torch_boost.kernels.cuda.launch import INFINITY, NO_SPILLS, Tiling, ceil_div, kernel, launch, unravel
from torch_boost.kernels.interface import Criterion, Problem

ERROR = tl.constexpr(int(Criterion.ERROR))
GINI = tl.constexpr(int(Criterion.GINI))
ENTROPY = tl.constexpr(int(Criterion.ENTROPY))
EXPONENTIAL = tl.constexpr(int(Criterion.EXPONENTIAL))
SQUARED_ERROR = tl.constexpr(int(Criterion.SQUARED_ERROR))
NEWTON = tl.constexpr(int(Criterion.NEWTON))

# Indices into a search's `fractions` of a node's weight
TOLERANCE = tl.constexpr(0)
MIN_FRACTION = tl.constexpr(1)

CLASSES = tl.constexpr(128)  # summed at once
ROUNDING = tl.constexpr(2.0**-44)  # of a node's weight: more than the error of a bound, far less than the tolerance


@triton.jit
def no_terms(fixed: tl.tensor, criterion: tl.tensor) -> tl.tensor:
    """Return what `fold` starts from, shaped like `fixed`."""
    return tl.full(fixed.shape, 0, tl.float64) + (criterion == EXPONENTIAL).to(tl.float64)


@triton.jit
def fold(terms: tl.tensor, fixed: tl.tensor, inverse: tl.tensor, criterion: tl.tensor) -> tl.tensor:
    """Take one more class into a side's `terms`."""
    weight = fixed.to(tl.float64)
    if criterion == ERROR:
        terms = tl.maximum(terms, weight)
    elif criterion == GINI:
        terms += weight * weight
    elif criterion == ENTROPY:
        terms += weight * tl.log(tl.maximum(weight, 1.0) * inverse)  # of a fraction, so that little cancels later
    else:
        terms *= weight
    return terms


@triton.jit
def impurity(terms: tl.tensor, fixed: tl.tensor, inverse: tl.tensor, criterion: tl.tensor) -> tl.tensor:
    """Return the impurity of a side whose sum is `fixed`, from the `terms` of all its classes."""
    weight = fixed.to(tl.float64)
    if criterion == ERROR:
        score = weight - terms
    elif criterion == GINI:
        score = weight - terms / tl.maximum(weight, 1.0)
    elif criterion == ENTROPY:
        score = weight * tl.log(tl.maximum(weight, 1.0) * inverse) - terms
    else:
        score = tl.sqrt(terms) * 2.0
    return score


@triton.jit
def open_column(
    left: tl.tensor,
    present: tl.tensor,
    node: tl.tensor,
    feature: tl.tensor,
    n_classes: tl.tensor,
    n_features: tl.tensor,
    n_edges: tl.tensor,
) -> tl.tuple:
    """Return a `column` of `left` [nodes, classes, features, edges]."""
    first = left + (node * n_classes * n_features + feature) * n_edges
    return first, n_features * n_edges, n_classes, tl.load(present + feature), n_edges - 1


@triton.jit
def sum_at(column: tl.tuple, edge: tl.tensor) -> tl.tensor:
    """Return the sum of all classes left of one edge."""
    left, stride, n_classes, _, _ = column
    fixed = tl.full((), 0, tl.int64)
    first = tl.full((), 0, tl.int64)
    while first < n_classes:
        classes = first + tl.arange(0, CLASSES)
        fixed += tl.sum(tl.load(left + classes * stride + edge, mask=classes < n_classes, other=0), 0)
        first += CLASSES
    return fixed


@triton.jit
def class_sums(column: tl.tuple, k: tl.tensor, missing_left: tl.tensor) -> tl.tuple:
    """Return a pointer to class `k`'s sums left of each edge, what missing values add to those, and its total."""
    left, stride, _, present, last = column
    edges = left + k * stride
    total = tl.load(edges + last)
    return edges, (total - tl.load(edges + present)) * missing_left, total


@triton.jit
def open_node(column: tl.tuple, fractions: tl.tensor) -> tl.tuple:
    """Return the `node`, and its sum of the rows that are missing in this column."""
    node_sum = sum_at(column, column[4])
    weight = node_sum.to(tl.float64)
    min_sum = tl.maximum((weight * tl.load(fractions + MIN_FRACTION)).to(tl.int64), 1)
    return (node_sum, 1.0 / tl.maximum(weight, 1.0), min_sum), node_sum - sum_at(column, column[3])


@triton.jit
def score_to_beat(column: tl.tuple, node: tl.tuple, criterion: tl.tensor) -> tl.tensor:
    """Return the constant stump's score, or minus infinity where one class has all the weight."""
    left, stride, n_classes, _, last = column
    node_sum, inverse, _ = node
    terms = no_terms(node_sum, criterion)
    n_live = tl.full((), 0, tl.int64)
    k = tl.full((), 0, tl.int64)
    while k < n_classes:
        total = tl.load(left + k * stride + last)
        terms = fold(terms, total, inverse, criterion)
        n_live += (total > 0).to(tl.int64)
        k += 1
    return tl.where(n_live > 1, impurity(terms, node_sum, inverse, criterion), -INFINITY)


@triton.jit
def is_allowed(on_left: tl.tensor, missing_on_left: tl.tensor, node: tl.tuple) -> tl.tensor:
    """Say which cuts leave both sides enough, and the left one more than missing values."""
    node_sum, _, min_sum = node
    return (on_left >= min_sum) & (node_sum - on_left >= min_sum) & (on_left > missing_on_left)


@triton.jit
def _two_classes(first: tl.tensor, second: tl.tensor, inverse: tl.tensor, criterion: tl.tensor) -> tl.tensor:
    terms = fold(fold(no_terms(first, criterion), first, inverse, criterion), second, inverse, criterion)
    return impurity(terms, first + second, inverse, criterion)


@triton.jit
def _corner_bound(
    column: tl.tuple, node_sum: tl.tensor, bin: tl.tuple, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tensor:
    """Bound two classes: a cut lies in the box between the bin's edges, and a concave score is lowest at a corner."""
    start, end = bin
    inverse = 1.0 / tl.maximum(node_sum, 1).to(tl.float64)
    edges0, shift0, total0 = class_sums(column, 0, missing_left)
    edges1, shift1, total1 = class_sums(column, 1, missing_left)
    bound = tl.full(end.shape, INFINITY, tl.float64)
    corner = 0
    while corner < 4:
        left0 = tl.load(edges0 + tl.where(corner < 2, start, end)) + shift0
        left1 = tl.load(edges1 + tl.where((corner & 1) == 0, start, end)) + shift1
        on_right = _two_classes(total0 - left0, total1 - left1, inverse, criterion)
        bound = tl.minimum(bound, _two_classes(left0, left1, inverse, criterion) + on_right)
        corner += 1
    return bound


@triton.jit
def _term(of_class: tl.tensor, others: tl.tensor, criterion: tl.tensor) -> tl.tensor:
    """Return one class's part of a side's Gini impurity or entropy."""
    weight = of_class.to(tl.float64)
    side = tl.maximum(of_class + others, 1).to(tl.float64)
    if criterion == GINI:  # noqa: SIM108 - a branch, so that no logarithm is taken in vain
        per_weight = others.to(tl.float64) / side
    else:
        per_weight = tl.log(side / tl.maximum(weight, 1.0))
    return weight * per_weight


@triton.jit
def _class_by_class_bound(
    column: tl.tuple, node_sum: tl.tensor, bin: tl.tuple, sides: tl.tuple, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tensor:
    """Bound any number of classes: each one's term is concave in its own weight and that of the others."""
    start, end = bin
    before, after = sides
    bound = tl.full(end.shape, 0, tl.float64)
    k = tl.full((), 0, tl.int64)
    left_max = tl.full(end.shape, 0, tl.int64)
    right_max = tl.full(end.shape, 0, tl.int64)
    while k < column[2]:
        edges, shift, total = class_sums(column, k, missing_left)
        low = tl.load(edges + start) + shift
        high = tl.load(edges + end) + shift
        if criterion == ERROR:
            left_max = tl.maximum(left_max, high)
            right_max = tl.maximum(right_max, total - low)
        else:
            term_bound = tl.full(end.shape, INFINITY, tl.float64)
            corner = 0
            while corner < 4:
                of_class = tl.where(corner < 2, low, high)
                others = tl.where((corner & 1) == 0, before - low, after - high)
                on_right = _term(total - of_class, node_sum - total - others, criterion)
                term_bound = tl.minimum(term_bound, _term(of_class, others, criterion) + on_right)
                corner += 1
            bound += term_bound
        k += 1
    if criterion == ERROR:
        bound = (node_sum - left_max - right_max).to(tl.float64)
    return bound


@triton.jit
def class_bound(
    column: tl.tuple, node_sum: tl.tensor, bin: tl.tuple, sides: tl.tuple, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tensor:
    """Return a lower bound on the cuts in a `bin`. `sides` are the sums left of its start and of its end."""
    if column[2] == 2:
        bound = _corner_bound(column, node_sum, bin, missing_left, criterion)
    else:
        bound = _class_by_class_bound(column, node_sum, bin, sides, missing_left, criterion)
    return bound


@triton.jit
def _score_ends(
    column: tl.tuple, node: tl.tuple, bin: tl.tuple, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tuple:
    """Return the score of each bin's end, and the sums left of its start and of its end."""
    start, end = bin
    node_sum, inverse, _ = node
    before = tl.full(end.shape, 0, tl.int64)
    after = tl.full(end.shape, 0, tl.int64)
    k = tl.full((), 0, tl.int64)
    left = no_terms(end, criterion)
    right = no_terms(end, criterion)
    while k < column[2]:
        edges, shift, total = class_sums(column, k, missing_left)
        fixed = tl.load(edges + end) + shift
        left = fold(left, fixed, inverse, criterion)
        right = fold(right, total - fixed, inverse, criterion)
        before += tl.load(edges + start) + shift
        after += fixed
        k += 1
    score = impurity(left, after, inverse, criterion) + impurity(right, node_sum - after, inverse, criterion)
    return score, before, after


@kernel
def _bound_bins(
    bounds: tl.tensor,
    cutoffs: tl.tensor,
    left: tl.tensor,
    has_cut: tl.tensor,
    present: tl.tensor,
    fractions: tl.tensor,
    n_classes: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    criterion: tl.int64,
    BINS: tl.constexpr,
) -> None:
    """Write the bounds of a group of one column's bins, and the cutoff that their edges set."""
    group, rest = unravel(tl.program_id(0), (n_edges + BINS - 1) // BINS)
    feature, number = unravel(rest, n_features)
    column = open_column(left, present, number, feature, n_classes, n_features, n_edges)
    node, missing = open_node(column, fractions)
    node_sum, _, min_sum = node
    edge = group * BINS + tl.arange(0, BINS)
    cuttable = tl.load(has_cut + feature * n_edges + edge, mask=edge < n_edges, other=0) != 0
    end = tl.minimum(edge, n_edges - 1)
    bin = (tl.maximum(end - 1, 0), end)

    bound = tl.full((BINS,), INFINITY, tl.float64)
    edge_score = tl.full((BINS,), INFINITY, tl.float64)
    missing_left = tl.full((), 0, tl.int64)
    while missing_left <= tl.minimum(missing, 1):
        score, before, after = _score_ends(column, node, bin, missing_left, criterion)
        allowed = cuttable & is_allowed(after, missing * missing_left, node)
        edge_score = tl.minimum(edge_score, tl.where(allowed, score, INFINITY))
        bin_bound = class_bound(column, node_sum, bin, (before, after), missing_left, criterion)
        may_hold_cut = cuttable & (after >= min_sum) & (node_sum - before >= min_sum)
        bound = tl.minimum(bound, tl.where(may_hold_cut, bin_bound, INFINITY))
        missing_left += 1

    # A split that only ties with the constant stump loses to it. Under the error criterion, most splits often do.
    weight = node_sum.to(tl.float64)
    may_win = bound <= score_to_beat(column, node, criterion) - weight * ROUNDING
    tl.store(bounds + rest * n_edges + edge, tl.where(may_win, bound, INFINITY), mask=edge < n_edges)
    tl.store(cutoffs + tl.program_id(0), tl.min(edge_score, 0) + weight * (tl.load(fractions + TOLERANCE) + ROUNDING))


def bound_bins(
    left: Tensor,
    numeric: ThresholdBins,
    problem: Problem,
    fractions: Tensor,
    tiling: Tiling,
    barred: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return each bin's bound [nodes, features, edges], and the score above which no cut can win or tie [nodes].

    `left` is [nodes, classes, features, edges]. A bin that cannot hold the split has an infinite bound, as have all
    those of a feature that is `barred` [nodes, features].
    """
    n_nodes, n_classes, n_features, n_edges = left.shape
    bounds = left.new_empty((n_nodes, n_features, n_edges), dtype=torch.float64)
    cutoffs = bounds.new_empty((n_nodes, n_features, ceil_div(n_edges, tiling.bounded_bins)))
    launch(
        _bound_bins,
        cutoffs.numel(),
        bounds,
        cutoffs,
        left,
        numeric.has_cut,
        numeric.present,
        fractions,
        n_classes=n_classes,
        n_features=n_features,
        n_edges=n_edges,
        criterion=int(problem.criterion),
        BINS=tiling.bounded_bins,
        **NO_SPILLS,
    )
    if barred is not None:
        bounds.masked_fill_(barred[..., None], torch.inf)
        cutoffs.masked_fill_(barred[..., None], torch.inf)  # nor may its edges prune the bins of other features
    return bounds, cutoffs.flatten(1).amin(1)
