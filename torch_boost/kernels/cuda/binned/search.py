"""The best split of each new node: one kernel scores every feature, and the next chooses among them."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.binned.cuts import column_sums, open_node, score_block
from torch_boost.kernels.cuda.binned.lanes import (
    COUNT_LANE,
    GRADIENT_LANE,
    MIN_GAIN,
    N_LANES,
    TOLERANCE,
    WEIGHT_LANE,
    no_lanes,
    only,
    plus,
    store_lanes,
    summed,
)
from torch_boost.kernels.cuda.binned.nodes import may_split
from torch_boost.kernels.cuda.launch import INFINITY, kernel, unravel
from torch_boost.kernels.cuda.newton import side_score
from torch_boost.kernels.cuda.records import (
    CURVATURE,
    CUT,
    DEPTH,
    FEATURE,
    GAIN,
    GRADIENT_FACTOR,
    GRADIENT_UNIT,
    HIGH_ROW,
    LAST_LEFT,
    LEFT,
    LOW_ROW,
    MEMBER,
    MISSING_LEFT,
    N_FLOATS,
    N_INTS,
    NEVER,
    NO_HISTOGRAM,
    PARENT,
    SIZE,
    SOURCE,
    SUBTRACTED,
    TOTAL,
    WHERE,
)

NO_CUT = tl.constexpr(2**62)


class ColumnTensors(NamedTuple):
    """The tensors of a table's `Columns`, and each feature's monotone direction."""

    first_cell: Tensor
    is_categorical: Tensor
    first_pair: Tensor
    last_left: Tensor
    directions: Tensor


@triton.jit
def _open_column(columns: tl.tuple, histogram: tl.tensor, feature: tl.tensor, min_count: tl.tensor) -> tl.tuple:
    """Return one feature's `column` of a node's histogram."""
    first_cell = tl.load(columns.first_cell + feature)
    n_cells = tl.load(columns.first_cell + feature + 1) - first_cell
    return histogram + first_cell * N_LANES, n_cells, tl.load(columns.is_categorical + feature) != 0, min_count


@triton.jit
def _is_searched(nodes: tl.tuple, number: tl.tensor, max_depth: tl.tensor) -> tl.tensor:
    record = nodes.ints + number * N_INTS
    count = tl.load(record + TOTAL + COUNT_LANE)
    limits = (nodes.min_split, nodes.min_leaf, max_depth)
    has_room = may_split(count, tl.load(record + DEPTH), tl.load(record + MEMBER), limits)
    return has_room & (tl.load(nodes.floats + number * N_FLOATS + GRADIENT_FACTOR) > 0)


@triton.jit
def _complete(
    own: tl.tensor, parent: tl.tensor, subtracts: tl.tensor, copies: tl.tuple, n_words: tl.tensor, WORDS: tl.constexpr
) -> None:
    """Write a column of a node's histogram: the sum of some `copies`, or its `parent`'s less that."""
    first_copy, n_copies, stride = copies
    start = tl.full((), 0, tl.int64)
    while start < n_words:
        word = start + tl.arange(0, WORDS)
        sums = tl.full((WORDS,), 0, tl.int64)
        copy = tl.full((), 0, tl.int64)
        while copy < n_copies:
            sums += tl.load(first_copy + copy * stride + word, mask=word < n_words, other=0)
            copy += 1
        if subtracts:
            sums = tl.load(parent + word, mask=word < n_words, other=0) - sums
        tl.store(own + word, sums, mask=word < n_words)
        start += WORDS
    tl.debug_barrier()


@kernel
def score_features(
    scores: tl.tensor,
    turns: tl.tensor,
    kept: tl.tensor,
    columns: tl.tuple,
    nodes: tl.tuple,
    min_category_count: tl.int64,
    n_features: tl.int64,
    n_cells: tl.int64,
    n_kept: tl.int64,
    first: tl.int64,
    first_turn: tl.int64,
    cells: tl.tensor,
    n_copies: tl.int64,
    n_new: tl.int64,
    max_depth: tl.int64,
    CELLS: tl.constexpr,
    OTHERS: tl.constexpr,
) -> None:
    """A program has one feature of one node."""
    feature, index = unravel(tl.program_id(0), n_features)
    number = first + index
    record = nodes.ints + number * N_INTS
    source = tl.load(record + SOURCE)
    lowest = tl.full((), INFINITY, tl.float64)
    if source != NO_HISTOGRAM:
        offset = tl.load(columns.first_cell + feature)
        column = _open_column(columns, kept + number % n_kept * n_cells * N_LANES, feature, min_category_count)
        own = column[0]
        width = column[1]
        parent = kept + (tl.load(record + PARENT) % n_kept * n_cells + offset) * N_LANES
        subtracts = source == SUBTRACTED
        first_copy = cells + ((index ^ subtracts.to(tl.int64)) * n_cells + offset) * N_LANES
        copies = (first_copy, n_copies, n_new * n_cells * N_LANES)
        _complete(own, parent, subtracts, copies, width * N_LANES, N_LANES * CELLS)

        is_usable = tl.load(turns + (first_turn + index) * n_features + feature) != NEVER
        if is_usable & _is_searched(nodes, number, max_depth):
            sums = column_sums(column, CELLS)
            node = open_node(nodes, number, sums[0])
            direction = tl.load(columns.directions + feature)
            start = tl.full((), 0, tl.int64)
            while start < width:
                block = score_block(column, node, sums, start + tl.arange(0, CELLS), direction, OTHERS)
                lowest = tl.minimum(lowest, tl.min(tl.minimum(block[2], block[3]), 0))
                start += CELLS
    tl.store(scores + index * n_features + feature, lowest)


@triton.jit
def _load_features(features: tl.tuple, start: tl.tensor, CELLS: tl.constexpr) -> tl.tuple:
    """Return a block of features' scores, turns and draws. One without a split is never drawn."""
    scores, turns, n_features, n_drawn = features
    feature = start + tl.arange(0, CELLS)
    score = tl.load(scores + feature, mask=feature < n_features, other=INFINITY)
    turn = tl.load(turns + feature, mask=score < INFINITY, other=NEVER)
    return score, turn, tl.where(score < INFINITY, turn // n_drawn, NEVER)


@triton.jit
def _lowest_of_first_draw(features: tl.tuple, CELLS: tl.constexpr) -> tl.tuple:
    """Return the first draw in which a feature has a split, and the lowest score in it."""
    first_draw = tl.full((), NEVER, tl.int64)
    lowest = tl.full((), INFINITY, tl.float64)
    start = tl.full((), 0, tl.int64)
    while start < features[2]:
        score, _, draw = _load_features(features, start, CELLS)
        earliest = tl.minimum(first_draw, tl.min(draw, 0))
        lowest = tl.where(earliest < first_draw, INFINITY, lowest)
        lowest = tl.minimum(lowest, tl.min(tl.where(draw == earliest, score, INFINITY), 0))
        first_draw = earliest
        start += CELLS
    return first_draw, lowest


@triton.jit
def _first_feature(features: tl.tuple, first_draw: tl.tensor, threshold: tl.tensor, CELLS: tl.constexpr) -> tl.tensor:
    """Return the first feature of that draw to score the `threshold` or less."""
    n_features = features[2]
    first = tl.full((), NO_CUT, tl.int64)
    start = tl.full((), 0, tl.int64)
    while start < n_features:
        score, turn, draw = _load_features(features, start, CELLS)
        key = turn * n_features + start + tl.arange(0, CELLS)
        first = tl.minimum(first, tl.min(tl.where((draw == first_draw) & (score <= threshold), key, NO_CUT), 0))
        start += CELLS
    return first % n_features


@triton.jit
def _first_cut(search: tl.tuple, threshold: tl.tensor, CELLS: tl.constexpr, OTHERS: tl.constexpr) -> tl.tuple:
    """Return the sums left of the first cut that scores the `threshold`, and whether missing values then join them."""
    column, node, sums, direction = search
    first = tl.full((), NO_CUT, tl.int64)
    chosen = no_lanes(first)
    start = tl.full((), 0, tl.int64)
    while start < column[1]:
        _, left, missing_right, missing_left = score_block(
            column, node, sums, start + tl.arange(0, CELLS), direction, OTHERS
        )
        key = tl.where(missing_left <= threshold, 2 * left[COUNT_LANE] + 1, NO_CUT)
        key = tl.where(missing_right <= threshold, 2 * left[COUNT_LANE], key)
        earliest = tl.min(key, 0)
        if earliest < first:
            first = earliest
            chosen = summed(only(key == earliest, left), 0)
        start += CELLS
    return chosen, (first & 1) == 1


@triton.jit
def _write_sides(
    search: tl.tuple,
    n_left: tl.tensor,
    missing_left: tl.tensor,
    listed: tl.tensor,
    CELLS: tl.constexpr,
    OTHERS: tl.constexpr,
) -> tl.tuple:
    """List the categories that go against missing values. Return where those go, and the bins beside a threshold."""
    column, node, sums, direction = search
    _, width, is_categorical, _ = column
    low = tl.full((), -1, tl.int64)
    high = tl.full((), -1, tl.int64)
    start = tl.full((), 0, tl.int64)
    while start < width:
        code = start + tl.arange(0, CELLS)
        has_cut, left, _right, _left = score_block(column, node, sums, code, direction, OTHERS)
        is_left = left[COUNT_LANE] <= n_left
        if is_categorical:
            pool_side = tl.max(tl.where(has_cut & (code == 0), is_left.to(tl.int64), -1), 0)  # it is in the first block
            missing_left = tl.where(pool_side < 0, missing_left, pool_side == 1)
            is_listed = has_cut & (is_left != missing_left)
            tl.store(listed + code - 1, is_listed.to(tl.int8), mask=(code > 0) & (code < width))
        else:
            low = tl.max(tl.where(has_cut & is_left, code, 0), 0) - 1
            high = tl.min(tl.where(has_cut & ~is_left, code, width), 0) % width - 1
        start += CELLS
    return missing_left, low, high


@triton.jit
def _last_left(columns: tl.tuple, feature: tl.tensor, n_bins: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """Return the last code that the finished model sends left."""
    first_pair = tl.load(columns.first_pair + feature)
    pair = first_pair + low * n_bins + high
    listed = tl.load(columns.last_left + pair, mask=(first_pair >= 0) & (high >= 0), other=0)
    last_bin = tl.where(first_pair >= 0, listed.to(tl.int64), (low + high) >> 1)
    return tl.where(high >= 0, last_bin + 1, n_bins)


@kernel
def choose_splits(
    scores: tl.tensor,
    turns: tl.tensor,
    kept: tl.tensor,
    columns: tl.tuple,
    nodes: tl.tuple,
    min_category_count: tl.int64,
    n_features: tl.int64,
    n_cells: tl.int64,
    n_kept: tl.int64,
    first: tl.int64,
    first_turn: tl.int64,
    listed: tl.tensor,
    max_categories: tl.int64,
    n_drawn: tl.int64,
    CELLS: tl.constexpr,
    OTHERS: tl.constexpr,
) -> None:
    """A program has one node."""
    index = tl.program_id(0).to(tl.int64)
    number = first + index
    record = nodes.ints + number * N_INTS
    own_floats = nodes.floats + number * N_FLOATS
    features = (scores + index * n_features, turns + (first_turn + index) * n_features, n_features, n_drawn)
    first_draw, lowest = _lowest_of_first_draw(features, CELLS)
    scaled_gain = tl.full((), -1, tl.float64)
    if lowest < INFINITY:
        histogram = kept + number % n_kept * n_cells * N_LANES
        total = column_sums(_open_column(columns, histogram, 0, min_category_count), CELLS)[0]
        node = open_node(nodes, number, total)
        penalties = node[2]
        size = node[3][0].to(tl.float64)
        whole = total[WEIGHT_LANE].to(tl.float64)
        tolerance = tl.load(nodes.settings + TOLERANCE)
        node_curvature = whole * penalties[0] + penalties[1]
        threshold = lowest + tolerance * size * size / node_curvature + tolerance * tl.abs(lowest)

        feature = _first_feature(features, first_draw, threshold, CELLS)
        column = _open_column(columns, histogram, feature, min_category_count)
        sums = column_sums(column, CELLS)
        search = (column, node, sums, tl.load(columns.directions + feature))
        left, missing_left = _first_cut(search, threshold, CELLS, OTHERS)

        # Missing values that the node has not seen go to its heavier side.
        right_weight = total[WEIGHT_LANE] - left[WEIGHT_LANE]
        left_is_heavier = (left[WEIGHT_LANE] - right_weight).to(tl.float64) >= -tolerance * whole
        side = tl.where(sums[1][COUNT_LANE] > 0, missing_left, left_is_heavier)
        side, low, high = _write_sides(search, left[COUNT_LANE], side, listed + number * max_categories, CELLS, OTHERS)

        tl.store(record + WHERE + FEATURE, feature)
        tl.store(record + WHERE + CUT, 0)
        tl.store(record + WHERE + LOW_ROW, low)
        tl.store(record + WHERE + HIGH_ROW, high)
        tl.store(record + WHERE + MISSING_LEFT, side.to(tl.int64))
        tl.store(record + LAST_LEFT, _last_left(columns, feature, column[1] - 1, low, high))
        store_lanes(record + TOTAL, total)
        store_lanes(record + LEFT, plus(left, only(missing_left, sums[1])))

        gain = side_score(total[GRADIENT_LANE], total[WEIGHT_LANE], penalties)[0] - lowest
        slack = threshold - lowest
        gradient_unit = tl.load(own_floats + GRADIENT_UNIT)
        curvature = tl.load(own_floats + CURVATURE)
        relative_unit = gradient_unit / tl.load(nodes.floats + tl.load(record + MEMBER) * N_FLOATS + SIZE)
        min_gain = tl.load(nodes.settings + MIN_GAIN) / gradient_unit * curvature / gradient_unit
        if (size > 0) & (gain - slack > min_gain):
            scaled_gain = gain * (relative_unit * relative_unit / curvature)
    tl.store(own_floats + GAIN, scaled_gain)
