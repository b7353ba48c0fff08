"""The best split of each new node: one kernel scores every feature, and the next chooses among them."""

import triton
import triton.language as tl

from torch_boost.kernels.cuda.binned.cuts import column_sums, open_node, score_block, side_score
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
from torch_boost.kernels.cuda.launch import INFINITY, kernel, peel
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
)

NO_CUT = tl.constexpr(2**62)


@triton.jit
def _is_searched(record: tl.tensor, reals: tl.tensor, limits: tl.tuple) -> tl.tensor:
    count = tl.load(record + TOTAL + COUNT_LANE)
    has_room = may_split(count, tl.load(record + DEPTH), tl.load(record + MEMBER), limits)
    return has_room & (tl.load(reals + GRADIENT_FACTOR) > 0)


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
    first_cell: tl.tensor,
    is_categorical: tl.tensor,
    directions: tl.tensor,
    ints: tl.tensor,
    floats: tl.tensor,
    settings: tl.tensor,
    min_split: tl.tensor,
    min_leaf: tl.tensor,
    group_costs: tl.tensor,
    max_depth: tl.int64,
    min_category_count: tl.int64,
    n_features: tl.int64,
    n_cells: tl.int64,
    n_kept: tl.int64,
    first: tl.int64,
    first_turn: tl.int64,
    cells: tl.tensor,
    n_copies: tl.int64,
    n_new: tl.int64,
    CELLS: tl.constexpr,
    OTHERS: tl.constexpr,
) -> None:
    """A program has one feature of one node."""
    feature, index = peel(tl.program_id(0), n_features)
    number = first + index
    record = ints + number * N_INTS
    source = tl.load(record + SOURCE)
    lowest = tl.full((), INFINITY, tl.float64)
    if source != NO_HISTOGRAM:
        offset = tl.load(first_cell + feature)
        width = tl.load(first_cell + feature + 1) - offset
        own = kept + (number % n_kept * n_cells + offset) * N_LANES
        parent = kept + (tl.load(record + PARENT) % n_kept * n_cells + offset) * N_LANES
        subtracts = source == SUBTRACTED
        first_copy = cells + ((index ^ subtracts.to(tl.int64)) * n_cells + offset) * N_LANES
        _complete(
            own, parent, subtracts, (first_copy, n_copies, n_new * n_cells * N_LANES), width * N_LANES, N_LANES * CELLS
        )

        is_usable = tl.load(turns + (first_turn + index) * n_features + feature) != NEVER
        if is_usable & _is_searched(record, floats + number * N_FLOATS, (min_split, min_leaf, max_depth)):
            column = (own, width, tl.load(is_categorical + feature) != 0, min_category_count)
            sums = column_sums(column, CELLS)
            node = open_node((ints, floats, settings, min_leaf, group_costs), number, sums[0])
            direction = tl.load(directions + feature)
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
            tl.store(
                listed + code - 1, (has_cut & (is_left != missing_left)).to(tl.int8), mask=(code > 0) & (code < width)
            )
        else:
            low = tl.max(tl.where(has_cut & is_left, code, 0), 0) - 1
            high = tl.min(tl.where(has_cut & ~is_left, code, width), 0) % width - 1
        start += CELLS
    return missing_left, low, high


@triton.jit
def _last_left(
    low: tl.tensor, high: tl.tensor, n_bins: tl.tensor, first_pair: tl.tensor, last_left: tl.tensor
) -> tl.tensor:
    """Return the last code that the finished model sends left."""
    listed = tl.load(last_left + first_pair + low * n_bins + high, mask=(first_pair >= 0) & (high >= 0), other=0)
    last_bin = tl.where(first_pair >= 0, listed.to(tl.int64), (low + high) >> 1)
    return tl.where(high >= 0, last_bin + 1, n_bins)


@kernel
def choose_splits(
    scores: tl.tensor,
    turns: tl.tensor,
    kept: tl.tensor,
    first_cell: tl.tensor,
    is_categorical: tl.tensor,
    directions: tl.tensor,
    ints: tl.tensor,
    floats: tl.tensor,
    settings: tl.tensor,
    min_split: tl.tensor,
    min_leaf: tl.tensor,
    group_costs: tl.tensor,
    max_depth: tl.int64,
    min_category_count: tl.int64,
    n_features: tl.int64,
    n_cells: tl.int64,
    n_kept: tl.int64,
    first: tl.int64,
    first_turn: tl.int64,
    listed: tl.tensor,
    first_pair: tl.tensor,
    last_left: tl.tensor,
    max_categories: tl.int64,
    n_drawn: tl.int64,
    CELLS: tl.constexpr,
    OTHERS: tl.constexpr,
) -> None:
    """A program has one node."""
    index = tl.program_id(0).to(tl.int64)
    number = first + index
    record = ints + number * N_INTS
    reals = floats + number * N_FLOATS
    features = (scores + index * n_features, turns + (first_turn + index) * n_features, n_features, n_drawn)
    first_draw, lowest = _lowest_of_first_draw(features, CELLS)
    scaled_gain = tl.full((), -1, tl.float64)
    if lowest < INFINITY:
        histogram = kept + number % n_kept * n_cells * N_LANES
        first_column = (histogram, tl.load(first_cell + 1), tl.load(is_categorical) != 0, min_category_count)
        total = column_sums(first_column, CELLS)[0]
        node = open_node((ints, floats, settings, min_leaf, group_costs), number, total)
        penalties = node[2]
        size = node[3][0].to(tl.float64)
        whole = total[WEIGHT_LANE].to(tl.float64)
        tolerance = tl.load(settings + TOLERANCE)
        threshold = (
            lowest + tolerance * size * size / (whole * penalties[0] + penalties[1]) + tolerance * tl.abs(lowest)
        )

        feature = _first_feature(features, first_draw, threshold, CELLS)
        offset = tl.load(first_cell + feature)
        width = tl.load(first_cell + feature + 1) - offset
        column = (histogram + offset * N_LANES, width, tl.load(is_categorical + feature) != 0, min_category_count)
        sums = column_sums(column, CELLS)
        search = (column, node, sums, tl.load(directions + feature))
        left, missing_left = _first_cut(search, threshold, CELLS, OTHERS)

        # Missing values that the node has not seen go to its heavier side.
        left_is_heavier = (left[WEIGHT_LANE] - (total[WEIGHT_LANE] - left[WEIGHT_LANE])).to(
            tl.float64
        ) >= -tolerance * whole
        side = tl.where(sums[1][COUNT_LANE] > 0, missing_left, left_is_heavier)
        side, low, high = _write_sides(search, left[COUNT_LANE], side, listed + number * max_categories, CELLS, OTHERS)

        tl.store(record + FEATURE, feature)
        tl.store(record + CUT, 0)
        tl.store(record + LOW_ROW, low)
        tl.store(record + HIGH_ROW, high)
        tl.store(record + MISSING_LEFT, side.to(tl.int64))
        tl.store(record + LAST_LEFT, _last_left(low, high, width - 1, tl.load(first_pair + feature), last_left))
        store_lanes(record + TOTAL, total)
        store_lanes(record + LEFT, plus(left, only(missing_left, sums[1])))

        gain = side_score(total[GRADIENT_LANE], total[WEIGHT_LANE], penalties)[0] - lowest
        slack = threshold - lowest
        gradient_unit = tl.load(reals + GRADIENT_UNIT)
        curvature = tl.load(reals + CURVATURE)
        relative_unit = gradient_unit / tl.load(floats + tl.load(record + MEMBER) * N_FLOATS + SIZE)
        min_gain = tl.load(settings + MIN_GAIN) / gradient_unit * curvature / gradient_unit
        if (size > 0) & (gain - slack > min_gain):
            scaled_gain = gain * (relative_unit * relative_unit / curvature)
    tl.store(reals + GAIN, scaled_gain)
