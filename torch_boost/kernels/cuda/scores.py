"""The split criteria: the scores of the bins' edges, and a floor for any cut inside each bin.

Classes are folded in one at a time, so that their number costs no registers. The criterion is an argument, on which all
threads branch alike, so that each kernel is compiled once. Two tuples travel between the helpers:

- a `column` is one feature as one node sees it: a pointer to the first class's sums left of each edge, the
  stride to the next class, the number of classes, the edge at which missing values begin, and the last edge;
- a `node` is its fixed-point sum, the reciprocal of that, and the least sum that a side may have.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.bins import ThresholdBins
from torch_boost.kernels.cuda.launch import INFINITY, NO_SPILLS, Tiling, ceil_div, kernel, launch, peel
from torch_boost.kernels.interface import Criterion, Problem

ERROR, GINI, ENTROPY, EXPONENTIAL, SQUARED_ERROR, NEWTON = (tl.constexpr(int(criterion)) for criterion in Criterion)
TOLERANCE, LEAST_SHARE = tl.constexpr(0), tl.constexpr(1)  # places in a search's `shares`
CLASSES = tl.constexpr(128)  # summed at once
ROUNDING = tl.constexpr(2.0**-44)  # of a node's weight: more than the error of a floor, far less than the tolerance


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
        terms += weight * tl.log(tl.maximum(weight, 1.0) * inverse)  # of a share, so that little cancels later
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
    own = left + k * stride
    total = tl.load(own + last)
    return own, (total - tl.load(own + present)) * missing_left, total


@triton.jit
def open_node(column: tl.tuple, shares: tl.tensor) -> tl.tuple:
    """Return the `node`, and its sum of the rows that are missing in this column."""
    whole = sum_at(column, column[4])
    weight = whole.to(tl.float64)
    least = tl.maximum((weight * tl.load(shares + LEAST_SHARE)).to(tl.int64), 1)
    return (whole, 1.0 / tl.maximum(weight, 1.0), least), whole - sum_at(column, column[3])


@triton.jit
def score_to_beat(column: tl.tuple, node: tl.tuple, criterion: tl.tensor) -> tl.tensor:
    """Return the constant stump's score, or minus infinity where one class has all the weight."""
    left, stride, n_classes, _, last = column
    whole, inverse, _ = node
    terms = no_terms(whole, criterion)
    n_live = tl.full((), 0, tl.int64)
    k = tl.full((), 0, tl.int64)
    while k < n_classes:
        total = tl.load(left + k * stride + last)
        terms = fold(terms, total, inverse, criterion)
        n_live += (total > 0).to(tl.int64)
        k += 1
    return tl.where(n_live > 1, impurity(terms, whole, inverse, criterion), -INFINITY)


@triton.jit
def is_allowed(on_left: tl.tensor, missing_on_left: tl.tensor, node: tl.tuple) -> tl.tensor:
    """Say which cuts leave both sides enough, and the left one more than missing values."""
    whole, _, least = node
    return (on_left >= least) & (whole - on_left >= least) & (on_left > missing_on_left)


@triton.jit
def _two_classes(first: tl.tensor, second: tl.tensor, inverse: tl.tensor, criterion: tl.tensor) -> tl.tensor:
    terms = fold(fold(no_terms(first, criterion), first, inverse, criterion), second, inverse, criterion)
    return impurity(terms, first + second, inverse, criterion)


@triton.jit
def _corner_floor(
    column: tl.tuple, whole: tl.tensor, bin: tl.tuple, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tensor:
    """Bound two classes: a cut lies in the box between the bin's edges, and a concave score is least at a corner."""
    start, end = bin
    inverse = 1.0 / tl.maximum(whole, 1).to(tl.float64)
    own0, shift0, total0 = class_sums(column, 0, missing_left)
    own1, shift1, total1 = class_sums(column, 1, missing_left)
    floor = tl.full(end.shape, INFINITY, tl.float64)
    corner = 0
    while corner < 4:
        left0 = tl.load(own0 + tl.where(corner < 2, start, end)) + shift0
        left1 = tl.load(own1 + tl.where((corner & 1) == 0, start, end)) + shift1
        on_right = _two_classes(total0 - left0, total1 - left1, inverse, criterion)
        floor = tl.minimum(floor, _two_classes(left0, left1, inverse, criterion) + on_right)
        corner += 1
    return floor


@triton.jit
def _term(own: tl.tensor, others: tl.tensor, criterion: tl.tensor) -> tl.tensor:
    """Return one class's part of a side's Gini impurity or entropy."""
    weight = own.to(tl.float64)
    side = tl.maximum(own + others, 1).to(tl.float64)
    if criterion == GINI:  # noqa: SIM108 - a branch, so that no logarithm is taken in vain
        each = others.to(tl.float64) / side
    else:
        each = tl.log(side / tl.maximum(weight, 1.0))
    return weight * each


@triton.jit
def _class_by_class_floor(
    column: tl.tuple, whole: tl.tensor, bin: tl.tuple, sides: tl.tuple, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tensor:
    """Bound any number of classes: each one's term is concave in its own weight and that of the others."""
    start, end = bin
    before, after = sides
    floor = tl.full(end.shape, 0, tl.float64)
    k = tl.full((), 0, tl.int64)
    left_most = tl.full(end.shape, 0, tl.int64)
    right_most = tl.full(end.shape, 0, tl.int64)
    while k < column[2]:
        edges, shift, total = class_sums(column, k, missing_left)
        low = tl.load(edges + start) + shift
        high = tl.load(edges + end) + shift
        if criterion == ERROR:
            left_most = tl.maximum(left_most, high)
            right_most = tl.maximum(right_most, total - low)
        else:
            least = tl.full(end.shape, INFINITY, tl.float64)
            corner = 0
            while corner < 4:
                own = tl.where(corner < 2, low, high)
                others = tl.where((corner & 1) == 0, before - low, after - high)
                on_right = _term(total - own, whole - total - others, criterion)
                least = tl.minimum(least, _term(own, others, criterion) + on_right)
                corner += 1
            floor += least
        k += 1
    if criterion == ERROR:
        floor = (whole - left_most - right_most).to(tl.float64)
    return floor


@triton.jit
def class_floor(
    column: tl.tuple, whole: tl.tensor, bin: tl.tuple, sides: tl.tuple, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tensor:
    """Return what no cut in a `bin` scores less than. `sides` are the sums left of its start and of its end."""
    if column[2] == 2:
        floor = _corner_floor(column, whole, bin, missing_left, criterion)
    else:
        floor = _class_by_class_floor(column, whole, bin, sides, missing_left, criterion)
    return floor


@triton.jit
def _score_ends(
    column: tl.tuple, node: tl.tuple, bin: tl.tuple, missing_left: tl.tensor, criterion: tl.tensor
) -> tl.tuple:
    """Return the score of each bin's end, and the sums left of its start and of its end."""
    start, end = bin
    whole, inverse, _ = node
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
    return impurity(left, after, inverse, criterion) + impurity(right, whole - after, inverse, criterion), before, after


@kernel
def _bound_bins(
    floors: tl.tensor,
    cutoffs: tl.tensor,
    left: tl.tensor,
    has_cut: tl.tensor,
    present: tl.tensor,
    shares: tl.tensor,
    n_classes: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    criterion: tl.int64,
    BINS: tl.constexpr,
) -> None:
    group, rest = peel(tl.program_id(0), (n_edges + BINS - 1) // BINS)
    feature, number = peel(rest, n_features)
    column = open_column(left, present, number, feature, n_classes, n_features, n_edges)
    node, missing = open_node(column, shares)
    whole, _, least = node
    edge = group * BINS + tl.arange(0, BINS)
    cuttable = tl.load(has_cut + feature * n_edges + edge, mask=edge < n_edges, other=0) != 0
    end = tl.minimum(edge, n_edges - 1)
    bin = (tl.maximum(end - 1, 0), end)

    floor = tl.full((BINS,), INFINITY, tl.float64)
    reached = tl.full((BINS,), INFINITY, tl.float64)
    missing_left = tl.full((), 0, tl.int64)
    while missing_left <= tl.minimum(missing, 1):
        score, before, after = _score_ends(column, node, bin, missing_left, criterion)
        allowed = cuttable & is_allowed(after, missing * missing_left, node)
        reached = tl.minimum(reached, tl.where(allowed, score, INFINITY))
        inside = class_floor(column, whole, bin, (before, after), missing_left, criterion)
        floor = tl.minimum(floor, tl.where(cuttable & (after >= least) & (whole - before >= least), inside, INFINITY))
        missing_left += 1

    # A split that only ties with the constant stump loses to it. Under the error criterion, most splits often do.
    weight = whole.to(tl.float64)
    hopeful = floor <= score_to_beat(column, node, criterion) - weight * ROUNDING
    tl.store(floors + rest * n_edges + edge, tl.where(hopeful, floor, INFINITY), mask=edge < n_edges)
    tl.store(cutoffs + tl.program_id(0), tl.min(reached, 0) + weight * (tl.load(shares + TOLERANCE) + ROUNDING))


def bound_bins(
    left: Tensor, numeric: ThresholdBins, problem: Problem, shares: Tensor, tiling: Tiling, barred: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return each bin's floor [nodes, features, edges], and the score above which no cut can win or tie [nodes].

    `left` is [nodes, classes, features, edges]. A bin that cannot hold the split has an infinite floor, as have all
    those of a feature that is `barred` [nodes, features].
    """
    n_nodes, _, n_features, n_edges = left.shape
    floors = left.new_empty((n_nodes, n_features, n_edges), dtype=torch.float64)
    cutoffs = floors.new_empty((n_nodes, n_features * ceil_div(n_edges, tiling.bounded_bins)))
    tensors = (floors, cutoffs, left, numeric.has_cut, numeric.present, shares)
    sizes = {"criterion": int(problem.criterion), "BINS": tiling.bounded_bins}
    launch(_bound_bins, cutoffs.numel(), *tensors, *left.shape[1:], **NO_SPILLS, **sizes)
    if barred is not None:  # nor may its edges prune the bins of other features
        for scores in (floors, cutoffs.view(n_nodes, n_features, -1)):
            scores.masked_fill_(barred[..., None], torch.inf)
    return floors, cutoffs.amin(1)
