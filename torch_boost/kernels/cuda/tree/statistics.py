"""The rows of new nodes in fixed point, in three passes: their extremes, their rough sums, and their lanes.

The lanes of a sum are the classes' weights, or the gradient's positive and negative part; then the weight and the
count. A row adds to only one of the first kind, its *own*. So its *record* is four words, which fill a 32-byte sector:
its own amount, its weight, its count, and the number of its own lane.

A node's sums are spread over *stripes*, which neighbouring rows take in turn, so that their atomics do not collide.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.launch import Tiling, ceil_div, kernel, launch
from torch_boost.kernels.cuda.scores import NEWTON, SQUARED_ERROR
from torch_boost.kernels.interface import MIN_FIXED_SUM, Criterion
from torch_boost.kernels.levels.constraints import newton_step
from torch_boost.kernels.reference.tree.statistics import WEIGHT, Nodes
from torch_boost.kernels.trees import NODE_TOTAL, Sample, TreeParams

ROUGH = tl.constexpr(2.0**30)  # the steps of a rough sum's largest term: 2**31 such terms cannot overflow
STRIPED_SUMS = 2**16  # stripes times nodes times lanes


class Scales(NamedTuple):
    """How each node's rows become fixed point [nodes]. A row's `y` is first made relative to the `unit`."""

    largest: Tensor  # of the weights
    unit: Tensor  # the largest gradient's size, or half the targets' range
    low: Tensor  # the lowest target
    centre: Tensor  # about the mean of the relative targets
    weight: Tensor  # what the largest weight becomes
    gradient: Tensor  # what a gradient of one unit becomes


LARGEST, UNIT, LOW, CENTRE, WEIGHT_SCALE, GRADIENT_SCALE = map(tl.constexpr, range(len(Scales._fields)))


@triton.jit
def _open_rows(
    node_of_row: tl.tensor,
    first: tl.tensor,
    n_nodes: tl.tensor,
    n_cells: tl.tensor,
    n_stripes: tl.tensor,
    ROWS: tl.constexpr,
) -> tl.tuple:
    """Return a tile's rows, which of them are in a new node, that node, and its index among all stripes' nodes."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    node = tl.load(node_of_row + row, mask=row < n_cells, other=-1) - first
    return row, node >= 0, node, (row & (n_stripes - 1)) * n_nodes + node


@triton.jit
def _side_by_side(first: tl.tensor, second: tl.tensor, third: tl.tensor) -> tl.tuple:
    """Return three words of each row as [rows, 4], and each word's index."""
    part = tl.arange(0, 4)[None, :]
    return tl.where(part == 0, first[:, None], tl.where(part == 1, second[:, None], third[:, None])), part


@triton.jit
def _flat(block: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    """Put [rows, 4] on one axis. Neighbouring threads then take a row's words, whose atomics go out as one request."""
    return tl.reshape(block, (4 * ROWS,))


@triton.jit
def _relative(y: tl.tensor, scales: tl.tensor, n_nodes: tl.tensor, new: tl.tensor, criterion: tl.tensor) -> tl.tensor:
    """Return gradients within [-1, 1], or targets within [0, 1]."""
    low = tl.load(scales + LOW * n_nodes, mask=new, other=0)
    shifted = tl.where(criterion == SQUARED_ERROR, y * 0.5 - low * 0.5, y)
    return shifted / tl.load(scales + UNIT * n_nodes, mask=new, other=1)


@kernel
def _find_extremes(
    extremes: tl.tensor,
    node_of_row: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    first: tl.int64,
    n_nodes: tl.int64,
    n_cells: tl.int64,
    n_stripes: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Take the maxima of floats as integers that order like them, since only those have an atomic maximum."""
    row, new, _, striped = _open_rows(node_of_row, first, n_nodes, n_cells, n_stripes, ROWS)
    weight = tl.load(weights + row, mask=new, other=0).to(tl.int64, bitcast=True)
    bits = tl.load(y + row, mask=new, other=0).to(tl.int64, bitcast=True)
    ordered = bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)
    words, part = _side_by_side(weight, ordered, -1 - ordered)
    offsets = _flat(striped[:, None] * 4 + part, ROWS)
    tl.atomic_max(extremes + offsets, _flat(words, ROWS), mask=_flat(new[:, None] & (part < 3), ROWS), sem="relaxed")


@kernel
def _sum_roughly(
    sums: tl.tensor,
    node_of_row: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    scales: tl.tensor,
    criterion: tl.int64,
    first: tl.int64,
    n_nodes: tl.int64,
    n_cells: tl.int64,
    n_stripes: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Sum the relative weights; the sizes of the relative gradients, or the weighted targets; and the rows."""
    row, new, node, striped = _open_rows(node_of_row, first, n_nodes, n_cells, n_stripes, ROWS)
    scales += node
    weight = tl.load(weights + row, mask=new, other=0) / tl.load(scales + LARGEST * n_nodes, mask=new, other=1)
    size = tl.abs(_relative(tl.load(y + row, mask=new, other=0), scales, n_nodes, new, criterion))
    size *= tl.where(criterion == SQUARED_ERROR, weight, 1.0)
    rough_weight = tl.ceil(weight * ROUGH).to(tl.int64)
    rough_size = tl.ceil(size * ROUGH).to(tl.int64)
    words, part = _side_by_side(rough_weight, rough_size, new.to(tl.int64))
    offsets = _flat(striped[:, None] * 4 + part, ROWS)
    tl.atomic_add(sums + offsets, _flat(words, ROWS), mask=_flat(new[:, None] & (part < 3), ROWS), sem="relaxed")


@kernel
def _quantise(
    totals: tl.tensor,
    node_of_row: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    counts: tl.tensor,
    records: tl.tensor,
    scales: tl.tensor,
    criterion: tl.int64,
    n_own: tl.int64,
    first: tl.int64,
    n_nodes: tl.int64,
    n_cells: tl.int64,
    n_stripes: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    row, new, node, striped = _open_rows(node_of_row, first, n_nodes, n_cells, n_stripes, ROWS)
    scales += node
    exact = tl.load(weights + row, mask=new, other=0) / tl.load(scales + LARGEST * n_nodes, mask=new, other=1)
    exact *= tl.load(scales + WEIGHT_SCALE * n_nodes, mask=new, other=0)
    weight = tl.maximum((exact + 0.5).to(tl.int64), 1)
    target = tl.load(y + row, mask=new, other=0)
    if criterion < SQUARED_ERROR:
        own = weight
        lane = target.to(tl.int64)
    else:
        gradient = _relative(target, scales, n_nodes, new, criterion)
        if criterion == NEWTON:
            gradient *= tl.load(scales + GRADIENT_SCALE * n_nodes, mask=new, other=0)
        else:
            gradient = exact * (gradient - tl.load(scales + CENTRE * n_nodes, mask=new, other=0))
        own = (tl.abs(gradient) + 0.5).to(tl.int64)
        lane = (gradient < 0).to(tl.int64)

    words, part = _side_by_side(own, weight, tl.load(counts + row, mask=new, other=0).to(tl.int64))
    tl.store(records + row[:, None] * 4 + part, tl.where(part < 3, words, lane[:, None]), mask=new[:, None])
    offsets = _flat(striped[:, None] * (n_own + 2) + tl.where(part == 0, lane[:, None], n_own + part - 1), ROWS)
    tl.atomic_add(totals + offsets, _flat(words, ROWS), mask=_flat(new[:, None] & (part < 3), ROWS), sem="relaxed")


class Weighed(NamedTuple):
    """New nodes, whose rows' records have been written."""

    nodes: Nodes  # without entries
    scales: Scales
    inherits: Tensor  # [nodes], bool: whether it and its sibling have their parent's scales, and so add up to it
    n_rows: Tensor  # [nodes]


class TreeRows:
    """Each member's rows [members, rows]: the node that they are in, or -1 if they are absent, and their records."""

    def __init__(self, params: TreeParams, sample: Sample, tiling: Tiling) -> None:
        self._params = params
        self._tile = tiling.block // 4
        self.n_own = params.n_classes or 2
        self._y = sample.y.double().contiguous()
        self._weights = sample.weights.contiguous()
        self._counts = sample.counts.int().contiguous()
        roots = torch.arange(len(self._y), dtype=torch.int32, device=self._y.device)
        self.node = torch.where(self._counts > 0, roots[:, None], -1)
        self.records = self.node.new_empty((*self.node.shape, 4), dtype=torch.int64)

    def weigh(self, first: int, limits: Tensor, parents: Scales | None) -> Weighed:
        """Quantise the nodes from number `first` on, whose values lie within `limits` [2, nodes].

        Siblings keep the scales of their `parents` where those are fine enough for both.
        """
        n_nodes = limits.shape[1]
        criterion = int(self._params.criterion)
        bits = self._pass(_find_extremes, (first, n_nodes, 4), -(2**63)).amax(0).T
        bits[2].bitwise_not_()
        largest, high, low, _ = (bits ^ (bits >> 63 & 2**63 - 1)).view(torch.float64)
        size = high / 2 - low / 2 if criterion == Criterion.SQUARED_ERROR else torch.maximum(high, -low)
        unit = size.where(size > 0, 1.0)

        known = torch.stack([largest, unit, low])
        sums = self._pass(_sum_roughly, (first, n_nodes, 4), 0, known, criterion).sum(0).T.double()
        of_weight, of_gradient = NODE_TOTAL * ROUGH.value / sums[:2].clamp(min=1)
        scales = Scales(largest, unit, low, sums[1] / sums[0], of_weight, of_gradient)
        inherits = torch.zeros_like(unit, dtype=torch.bool)
        if parents is not None:
            scales, inherits = self._inherited(scales, parents, sums[2])

        arguments = (self._counts, self.records, torch.stack(scales), criterion, self.n_own)
        totals = self._pass(_quantise, (first, n_nodes, self.n_own + 2), 0, *arguments).sum(0).T
        return Weighed(self._nodes(totals, scales, size, limits), scales, inherits, sums[2])

    def _pass(self, function: object, sums: tuple[int, int, int], start: int, *arguments: Tensor | int) -> Tensor:
        """Run a kernel over all rows. `sums` is the first node, and the shape of each stripe of what it returns."""
        first, n_nodes, width = sums
        n_cells = self.node.numel()
        n_stripes = 2 ** max(0, min(STRIPED_SUMS // (n_nodes * width), n_cells // n_nodes).bit_length() - 1)
        found = self.records.new_full((n_stripes, n_nodes, width), start)
        arguments = (self.node, self._y, self._weights, *arguments, first, n_nodes, n_cells, n_stripes)
        launch(function, ceil_div(n_cells, self._tile), found, *arguments, ROWS=self._tile)
        return found

    def _inherited(self, own: Scales, parents: Scales, n_rows: Tensor) -> tuple[Scales, Tensor]:
        """A scale is fine enough for a node if the rounding of its rows stays within the `tolerance`."""
        theirs = Scales(*torch.stack(parents).repeat_interleave(2, 1))
        fraction = theirs.weight / own.weight * (own.largest / theirs.largest)  # of `NODE_TOTAL`, on their scale
        if self._params.criterion == Criterion.NEWTON:
            fraction = fraction.minimum(theirs.gradient / own.gradient * (own.unit / theirs.unit))
        fine = fraction * (NODE_TOTAL / MIN_FIXED_SUM * self.node.shape[1]) >= n_rows
        inherits = fine.view(-1, 2).all(1).repeat_interleave(2)
        return Scales(*torch.stack(theirs).where(inherits, torch.stack(own))), inherits

    def _nodes(self, totals: Tensor, scales: Scales, size: Tensor, limits: Tensor) -> Nodes:
        params = self._params
        total = signed(totals, self._params)
        none = totals.new_empty(0)
        whole = total[WEIGHT].double()
        spread = (totals[0] + totals[1]).double()
        weight = whole / scales.weight * scales.largest
        if params.n_classes:
            value = total[:WEIGHT] / whole
            size = ((total[:WEIGHT] > 0).sum(0) > 1).double()
        elif params.criterion == Criterion.NEWTON:
            gradient = total[:1].double() / scales.gradient * scales.unit
            value = newton_step(gradient, weight + params.l2, params.l1, limits)
            size = spread / scales.gradient * scales.unit
        else:
            half = size * (scales.centre + total[:1] / whole).clamp(0, 1)
            value = scales.low + half + half
        return Nodes(none, none, none, total, weight, value, size, spread, limits)


def signed(sums: Tensor, params: TreeParams) -> Tensor:
    """Return `sums` [lanes, ...] as the reference has them, with one lane for the gradient."""
    return sums if params.n_classes else torch.cat([sums[:1] - sums[1:2], sums[2:]])
