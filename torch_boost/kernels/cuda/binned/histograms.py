"""Adding the rows of new nodes to their histograms, in shared memory where those fit, and otherwise directly.

No pass lists a node's rows. Each reads them all in their own order, and masks those of the nodes that subtract.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels import trees
from torch_boost.kernels.cuda import shared
from torch_boost.kernels.cuda.binned.lanes import COUNT_LANE, GRADIENT_LANE, N_LANES, SIZE_LANE, rounded
from torch_boost.kernels.cuda.launch import Argument, Scratch, Tiling, ceil_div, kernel, launch, unravel
from torch_boost.kernels.cuda.records import (
    GRADIENT_FACTOR,
    MEMBER,
    N_FLOATS,
    N_INTS,
    SIZE_SHIFT,
    SOURCE,
    SUMMED,
    WEIGHT_UNIT,
)
from torch_boost.kernels.levels.binned import BinnedProblem
from torch_boost.kernels.levels.nodes import NodeTable

SIZE_BITS = tl.constexpr(trees.SIZE_BITS)
MAX_PACKED_COUNT = 2**trees.MAX_COUNT_BITS - 1

# Shared memory begins with a table of the new nodes, whose columns these are. Packed histograms fill the rest.
SLOT, NODE_IN_SLOT, SHIFT, FACTOR, UNIT, N_COLUMNS = map(tl.constexpr, range(6))


@triton.jit
def _lanes(gradient: tl.tensor, weight: tl.tensor, scale: tl.tuple) -> tl.tuple:
    """Return some rows' gradient, size and weight in fixed point."""
    gradient_factor, weight_unit, size_shift = scale
    fixed_gradient = rounded(gradient * gradient_factor).to(tl.int64)
    fixed_weight = tl.maximum(rounded(weight / weight_unit).to(tl.int64), 1)
    return fixed_gradient, tl.abs(fixed_gradient) >> size_shift, fixed_weight


@triton.jit
def _in_lane(lane: tl.tensor, gradient: tl.tensor, size: tl.tensor, weight: tl.tensor, count: tl.tensor) -> tl.tensor:
    amount = tl.where(lane == COUNT_LANE, count.to(tl.int64), weight)
    return tl.where(lane == GRADIENT_LANE, gradient, tl.where(lane == SIZE_LANE, size, amount))


@kernel
def _add_directly(
    cells: tl.tensor,
    codes: tl.tensor,
    first_cell: tl.tensor,
    floats: tl.tensor,
    ints: tl.tensor,
    rows: tl.tuple,
    count_member_stride: tl.int64,
    count_row_stride: tl.int64,
    n_rows: tl.int64,
    first: tl.int64,
    n_new: tl.int64,
    n_members: tl.int64,
    n_cells: tl.int64,
    n_features: tl.int64,
    features_at_once: tl.int64,
    n_copies: tl.int64,
    WORDS: tl.constexpr,
) -> None:
    """Neighbouring threads take the four lanes of one row, so that its atomics share a sector and a request."""
    tile, rest = unravel(tl.program_id(0), (n_rows * N_LANES + WORDS - 1) // WORDS)
    member, group = unravel(rest, n_members)
    word = tile * WORDS + tl.arange(0, WORDS)
    row = word >> 2
    lane = word & 3
    count = tl.load(rows.counts + member * count_member_stride + row * count_row_stride, mask=row < n_rows, other=0)
    node = tl.load(rows.node + member * n_rows + row, mask=count > 0, other=-1).to(tl.int64)
    is_new = (node >= first) & (node < first + n_new)
    is_summed = tl.load(ints + node * N_INTS + SOURCE, mask=is_new, other=0) == SUMMED
    if tl.max(is_summed.to(tl.int32), 0) > 0:
        scale = (
            tl.load(floats + node * N_FLOATS + GRADIENT_FACTOR, mask=is_summed, other=0),
            tl.load(floats + node * N_FLOATS + WEIGHT_UNIT, mask=is_summed, other=1),
            tl.load(ints + node * N_INTS + SIZE_SHIFT, mask=is_summed, other=0),
        )
        gradient = tl.load(rows.gradients + member * n_rows + row, mask=is_summed, other=0)
        weight = tl.load(rows.weights + member * n_rows + row, mask=is_summed, other=0)
        fixed_gradient, size, fixed_weight = _lanes(gradient, weight, scale)
        amount = _in_lane(lane, fixed_gradient, size, fixed_weight, count)

        histogram = cells + (tile % n_copies * n_new + node - first) * n_cells * N_LANES + lane
        feature = group * features_at_once
        last = tl.minimum(feature + features_at_once, n_features)
        while feature < last:
            code = tl.load(codes + feature * n_rows + row, mask=is_summed, other=0).to(tl.int64)
            cell = tl.load(first_cell + feature) + code
            tl.atomic_add(histogram + cell * N_LANES, amount, mask=is_summed, sem="relaxed")
            feature += 1


@triton.jit
def _count_bits(size_shift: tl.tensor) -> tl.tensor:
    """Return the `b` of `kernels.trees`, by which a node's lanes are packed."""
    return (63 - SIZE_BITS - size_shift) >> 1


@triton.jit
def _list_nodes(
    memory: tl.tuple, floats: tl.tensor, ints: tl.tensor, member: tl.tensor, n_new: tl.tensor, THREADS: tl.constexpr
) -> tl.tensor:
    """Write the table, in which each of a member's summed nodes takes a slot. Return how many those are."""
    n_summed = tl.full((), 0, tl.int64)
    start = tl.full((), 0, tl.int64)
    while start < n_new:
        node = start + tl.arange(0, THREADS)
        is_own = tl.load(ints + node * N_INTS + MEMBER, mask=node < n_new, other=-1) == member
        is_summed = tl.load(ints + node * N_INTS + SOURCE, mask=is_own, other=0) == SUMMED
        slot = n_summed + tl.cumsum(is_summed.to(tl.int32), 0) - 1
        n_summed += tl.sum(is_summed.to(tl.int32), 0)
        shared.store(memory, n_new * SLOT + node, tl.where(is_summed, slot, -1), node < n_new)
        shared.store(memory, n_new * NODE_IN_SLOT + slot, node, is_summed)

        size_shift = tl.load(ints + node * N_INTS + SIZE_SHIFT, mask=is_summed, other=0)
        gradient_factor = tl.load(floats + node * N_FLOATS + GRADIENT_FACTOR, mask=is_summed, other=0)
        weight_unit = tl.load(floats + node * N_FLOATS + WEIGHT_UNIT, mask=is_summed, other=1)
        shared.store(memory, n_new * SHIFT + node, size_shift, node < n_new)
        shared.store(memory, n_new * FACTOR + node, gradient_factor.to(tl.int64, bitcast=True), node < n_new)
        shared.store(memory, n_new * UNIT + node, weight_unit.to(tl.int64, bitcast=True), node < n_new)
        start += THREADS
    tl.debug_barrier()
    return n_summed


@triton.jit
def _packed_rows(memory: tl.tuple, n_new: tl.tensor, node: tl.tensor, row: tl.tuple) -> tl.tuple:
    """Return the two words of rows with a gradient, a weight and a count."""
    gradient, weight, count = row
    size_shift = shared.load(memory, n_new * SHIFT + node)
    gradient_factor = shared.load(memory, n_new * FACTOR + node).to(tl.float64, bitcast=True)
    weight_unit = shared.load(memory, n_new * UNIT + node).to(tl.float64, bitcast=True)
    fixed_gradient, size, fixed_weight = _lanes(gradient, weight, (gradient_factor, weight_unit, size_shift))
    count_bits = _count_bits(size_shift)
    return (fixed_gradient << count_bits) + count, (fixed_weight << (count_bits + SIZE_BITS)) + size


@triton.jit
def _flush(
    cells: tl.tensor, memory: tl.tuple, slot: tl.tensor, width: tl.tensor, count_bits: tl.tensor, THREADS: tl.constexpr
) -> None:
    """Unpack the `width` cells that begin at `slot`, and add them to a node's `cells`."""
    weight_shift = count_bits + SIZE_BITS
    start = tl.full((), 0, tl.int64)
    while start < width * N_LANES:
        word = start + tl.arange(0, THREADS)
        cell = slot + tl.minimum(word >> 2, width - 1)
        first_word = shared.load(memory, cell)
        second_word = shared.load(memory, cell + width)
        gradient = first_word >> count_bits
        weight = second_word >> weight_shift
        count = first_word - (gradient << count_bits)
        amount = _in_lane(word & 3, gradient, second_word - (weight << weight_shift), weight, count)
        tl.atomic_add(cells + word, amount, mask=(word < width * N_LANES) & (count > 0), sem="relaxed")
        start += THREADS


@kernel
def _add_in_shared(
    cells: tl.tensor,
    codes: tl.tensor,
    first_cell: tl.tensor,
    floats: tl.tensor,
    ints: tl.tensor,
    rows: tl.tuple,
    count_member_stride: tl.int64,
    count_row_stride: tl.int64,
    n_rows: tl.int64,
    first: tl.int64,
    n_new: tl.int64,
    n_members: tl.int64,
    n_cells: tl.int64,
    n_features: tl.int64,
    features_at_once: tl.int64,
    part_rows: tl.int64,
    WORDS: tl.constexpr,
    THREADS: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """A program has some features of a part of one member's rows, which is too short to overflow a packed cell.

    It takes as many nodes at a time as it has room for. Programs that read the same rows run side by side.
    """
    group, rest = unravel(tl.program_id(0), (n_features + features_at_once - 1) // features_at_once)
    member, part = unravel(rest, n_members)
    first_feature = group * features_at_once
    last_feature = tl.minimum(first_feature + features_at_once, n_features)
    lowest_cell = tl.load(first_cell + first_feature)
    width = tl.load(first_cell + last_feature) - lowest_cell
    last_row = tl.minimum((part + 1) * part_rows, n_rows)

    memory = shared.allocate(WORDS)
    n_summed = _list_nodes(memory, floats + first * N_FLOATS, ints + first * N_INTS, member, n_new, THREADS)
    table_size = n_new * N_COLUMNS
    first_slot = tl.full((), 0, tl.int64)
    while first_slot < n_summed:
        n_slots = tl.minimum((WORDS - table_size) // (2 * width), n_summed - first_slot)
        start = tl.full((), 0, tl.int64)
        while start < n_slots * 2 * width:
            word = start + tl.arange(0, THREADS)
            shared.store(memory, table_size + word, 0, word < n_slots * 2 * width)
            start += THREADS
        tl.debug_barrier()

        start = part * part_rows
        while start < last_row:
            row = start + tl.arange(0, ROWS)
            inside = row < last_row
            count = tl.load(rows.counts + member * count_member_stride + row * count_row_stride, mask=inside, other=0)
            node = tl.load(rows.node + member * n_rows + row, mask=inside, other=-1) - first
            gradient = tl.load(rows.gradients + member * n_rows + row, mask=inside, other=0)
            weight = tl.load(rows.weights + member * n_rows + row, mask=inside, other=0)
            code = tl.load(codes + first_feature * n_rows + row, mask=inside, other=0)

            is_new = (node >= 0) & (node < n_new) & (count > 0)
            node = tl.where(is_new, node, 0)
            slot = shared.load(memory, n_new * SLOT + node) - first_slot
            is_summed = is_new & (slot >= 0) & (slot < n_slots)
            words = _packed_rows(memory, n_new, node, (gradient, weight, count))
            histogram = (table_size + slot * 2 * width - lowest_cell).to(tl.int32)

            feature = first_feature
            while feature < last_feature:
                cell = histogram + tl.load(first_cell + feature).to(tl.int32) + code.to(tl.int32)
                feature += 1
                code = tl.load(codes + tl.minimum(feature, last_feature - 1) * n_rows + row, mask=is_summed, other=0)
                shared.add_two(memory, (cell, cell + width.to(tl.int32)), words, is_summed)
            start += ROWS
        tl.debug_barrier()

        flushed = tl.full((), 0, tl.int64)
        while flushed < n_slots:
            number = shared.load(memory, n_new * NODE_IN_SLOT + first_slot + flushed)
            count_bits = _count_bits(shared.load(memory, n_new * SHIFT + number))
            own_cells = cells + (number * n_cells + lowest_cell) * N_LANES
            _flush(own_cells, memory, table_size + flushed * 2 * width, width, count_bits, THREADS)
            flushed += 1
        tl.debug_barrier()
        first_slot += n_slots


class Histograms:
    """The histograms of one batch of trees. `rows` are the arguments by which the kernels find its rows."""

    def __init__(self, problem: BinnedProblem, rows: tuple[Argument, ...], tiling: Tiling) -> None:
        counts = problem.sample.counts
        self._codes = problem.table.codes
        self._columns = problem.columns
        self._rows = rows
        self._tiling = tiling
        self._n_members, self._n_rows = counts.shape
        self._n_features = len(self._codes)
        self._widest_column = int(problem.table.n_bins.max()) + 1
        max_count = 1 if counts.is_meta or not counts.numel() else max(1, int(counts.max()))
        self._max_part_rows = MAX_PACKED_COUNT // max_count
        self._cells = Scratch(torch.int64, counts.device)

    def __call__(self, nodes: NodeTable, new: range) -> Tensor:
        """Return the histograms of the nodes that are summed [copies, nodes, cells, lanes]."""
        n_summed = ceil_div(len(new), 2 * self._n_members)  # of one member, as a rule
        room = self._tiling.shared_words - N_COLUMNS.value * len(new)
        n_fitting = room // (2 * n_summed * self._widest_column)
        if n_fitting >= self._tiling.min_shared_features and self._max_part_rows >= self._tiling.shared_rows:
            return self._in_shared(nodes, new, n_fitting)
        return self._directly(nodes, new, n_summed)

    def _arguments(self, nodes: NodeTable, new: range) -> tuple[Argument, ...]:
        tables = (self._codes, self._columns.first_cell, nodes.floats, nodes.ints, *self._rows)
        return *tables, new.start, len(new), self._n_members, self._columns.n_cells, self._n_features

    def _in_shared(self, nodes: NodeTable, new: range, n_fitting: int) -> Tensor:
        """The rows are cut so that the programs fill the card a whole number of times."""
        tiling = self._tiling
        n_groups = ceil_div(self._n_features, n_fitting)
        features_at_once = ceil_div(self._n_features, n_groups)
        for_each_part = ceil_div(self._n_features, features_at_once) * self._n_members
        n_waves = ceil_div(ceil_div(self._n_rows, self._max_part_rows) * for_each_part, tiling.processors)
        n_parts = max(1, n_waves * tiling.processors // for_each_part)
        part_rows = max(tiling.shared_rows, ceil_div(self._n_rows, n_parts))

        cells = self._cells(1, len(new), self._columns.n_cells, trees.N_LANES).zero_()
        arguments = (*self._arguments(nodes, new), features_at_once, part_rows)
        sizes = {"WORDS": tiling.shared_words, "THREADS": tiling.block, "ROWS": tiling.shared_rows}
        n_programs = for_each_part * ceil_div(self._n_rows, part_rows)
        launch(
            _add_in_shared,
            n_programs,
            cells,
            *arguments,
            warps=tiling.block // 32,
            shared_words=tiling.shared_words,
            **sizes,
        )
        return cells

    def _directly(self, nodes: NodeTable, new: range, n_summed: int) -> Tensor:
        """Few histograms have copies, so that atomics seldom collide. Many are added to a few columns at a time."""
        tiling = self._tiling
        n_cells = self._columns.n_cells
        n_tiles = ceil_div(trees.N_LANES * self._n_rows, tiling.block)
        summed_bytes = 8 * trees.N_LANES * n_cells * n_summed
        n_cached = tiling.cached_bytes // (4 * summed_bytes * self._n_members)
        n_copies = max(1, min(tiling.copies, n_tiles // tiling.copies, n_cached))
        features_at_once = max(1, self._n_features * tiling.cached_bytes // (n_copies * summed_bytes))

        cells = self._cells(n_copies, len(new), n_cells, trees.N_LANES).zero_()
        arguments = (*self._arguments(nodes, new), features_at_once, n_copies)
        n_programs = n_tiles * self._n_members * ceil_div(self._n_features, features_at_once)
        launch(_add_directly, n_programs, cells, *arguments, warps=8, WORDS=tiling.block)
        return cells
