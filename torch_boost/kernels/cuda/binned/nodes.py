"""Opening a split's children, and weighing new nodes. `reference.binned.steps` is the plain twin."""

import triton
import triton.language as tl

from torch_boost.kernels import trees
from torch_boost.kernels.cuda.binned.lanes import (
    COUNT_LANE,
    GRADIENT_LANE,
    L1,
    L2,
    MIN_SIZE,
    SIZE_LANE,
    WEIGHT_LANE,
    load_lanes,
    minus,
    only,
    store_lanes,
)
from torch_boost.kernels.cuda.launch import kernel
from torch_boost.kernels.cuda.newton import newton_step
from torch_boost.kernels.cuda.records import (
    CHILD,
    CURVATURE,
    DEPTH,
    FEATURE,
    GAIN,
    GRADIENT_FACTOR,
    GRADIENT_UNIT,
    IS_LIGHT,
    KEY,
    LEFT,
    LOWER_BOUND,
    MEMBER,
    MIN_MEAN_SIZE,
    MIN_MEAN_WEIGHT,
    N_FLOATS,
    N_INTS,
    N_MEASURES,
    NO_HISTOGRAM,
    PARENT,
    SIZE,
    SIZE_SHIFT,
    SOURCE,
    SUBTRACTED,
    SUMMED,
    TOTAL,
    UPPER_BOUND,
    WEIGHT,
    WEIGHT_UNIT,
    WHERE,
)
from torch_boost.kernels.cuda.turns import hashed, write_turns

MAX_COUNT_BITS = tl.constexpr(trees.MAX_COUNT_BITS)
SIZE_BITS = tl.constexpr(trees.SIZE_BITS)
HEADROOM = tl.constexpr(trees.HEADROOM)
LIGHT = tl.constexpr(trees.LIGHT)
MANTISSA = tl.constexpr(trees.MANTISSA)


@triton.jit
def may_split(count: tl.tensor, depth: tl.tensor, member: tl.tensor, limits: tl.tuple) -> tl.tensor:
    """Say whether a node has the rows, and the room below it, for a split."""
    min_split, min_leaf, max_depth = limits
    has_rows = (count >= tl.load(min_split + member)) & ((count >> 1) >= tl.load(min_leaf + member))
    return has_rows & (depth < max_depth)


@triton.jit
def _value(own_floats: tl.tensor, gradient: tl.tensor, weight: tl.tensor, settings: tl.tensor) -> tl.tensor:
    curvature = tl.where(weight > 0, weight + tl.load(settings + L2), 1)  # a spare node has no weight
    lower = tl.load(own_floats + LOWER_BOUND)
    return newton_step(gradient, curvature, tl.load(settings + L1), lower, tl.load(own_floats + UPPER_BOUND))


@triton.jit
def _unscaled(own_floats: tl.tensor, total: tl.tuple) -> tl.tuple:
    """Return the gradient and the weight that some lanes stand for, on the scale in a node's floats."""
    gradient = total[GRADIENT_LANE].to(tl.float64) * tl.load(own_floats + GRADIENT_UNIT)
    return gradient, total[WEIGHT_LANE].to(tl.float64) * tl.load(own_floats + WEIGHT_UNIT)


@triton.jit
def _is_light(own_floats: tl.tensor, total: tl.tuple) -> tl.tensor:
    count = total[COUNT_LANE].to(tl.float64)
    has_light_weights = total[WEIGHT_LANE].to(tl.float64) < tl.load(own_floats + MIN_MEAN_WEIGHT) * count
    return has_light_weights | (total[SIZE_LANE].to(tl.float64) < tl.load(own_floats + MIN_MEAN_SIZE) * count)


@triton.jit
def _copy_record(table: tl.tensor, source: tl.tensor, target: tl.tensor, WIDTH: tl.constexpr) -> None:
    column = tl.arange(0, 32)
    record = tl.load(table + source * WIDTH + column, mask=column < WIDTH, other=0)
    tl.store(table + target * WIDTH + column, record, mask=column < WIDTH)


@kernel
def open_children(
    ints: tl.tensor,
    floats: tl.tensor,
    parents: tl.tensor,
    directions: tl.tensor,
    settings: tl.tensor,
    min_split: tl.tensor,
    min_leaf: tl.tensor,
    max_depth: tl.int64,
    first: tl.int64,
    first_kept: tl.int64,
) -> None:
    """A program has one parent. If that has no split, its children get sums of zero, and so are never searched."""
    pair = tl.program_id(0).to(tl.int64)
    parent = tl.load(parents + pair)
    record = ints + parent * N_INTS
    own_floats = floats + parent * N_FLOATS
    is_split = tl.load(own_floats + GAIN) >= 0
    left = load_lanes(record + LEFT)
    totals = (only(is_split, left), only(is_split, minus(load_lanes(record + TOTAL), left)))
    depth = tl.load(record + DEPTH) + 1

    direction = tl.load(directions + tl.load(record + WHERE + FEATURE), mask=is_split, other=0)
    left_gradient, left_weight = _unscaled(own_floats, totals[0])
    right_gradient, right_weight = _unscaled(own_floats, totals[1])
    middle = _value(own_floats, left_gradient, left_weight, settings) / 2
    middle += _value(own_floats, right_gradient, right_weight, settings) / 2

    # The larger child subtracts, if both have their parent's scale and its histogram is still there.
    limits = (min_split, min_leaf, max_depth)
    member = tl.load(record + MEMBER)
    is_light = (_is_light(own_floats, totals[0]), _is_light(own_floats, totals[1]))
    larger_side = (totals[0][COUNT_LANE] <= totals[1][COUNT_LANE]).to(tl.int64)
    larger_count = tl.maximum(totals[0][COUNT_LANE], totals[1][COUNT_LANE])
    subtracts = may_split(larger_count, depth, member, limits) & ~is_light[0] & ~is_light[1] & (parent >= first_kept)

    for side in tl.static_range(2):
        child = first + 2 * pair + side
        _copy_record(ints, parent, child, N_INTS)
        _copy_record(floats, parent, child, N_FLOATS)
        tl.debug_barrier()
        source = tl.where(subtracts | may_split(totals[side][COUNT_LANE], depth, member, limits), SUMMED, NO_HISTOGRAM)
        own = ints + child * N_INTS
        tl.store(own + KEY, hashed(tl.load(record + KEY), tl.full((), side, tl.int64)))
        tl.store(own + DEPTH, depth)
        tl.store(own + PARENT, parent)
        tl.store(own + CHILD, 0)
        tl.store(own + IS_LIGHT, is_light[side].to(tl.int64))
        tl.store(own + SOURCE, tl.where(subtracts & (larger_side == side), SUBTRACTED, source))
        store_lanes(own + TOTAL, totals[side])
        is_upper = (direction > 0) == (side == 1)
        tl.store(floats + child * N_FLOATS + tl.where(is_upper, LOWER_BOUND, UPPER_BOUND), middle, mask=direction != 0)
        tl.store(floats + child * N_FLOATS + GAIN, tl.full((), -1, tl.float64))

    tl.debug_barrier()
    tl.store(record + CHILD, first + 2 * pair, mask=is_split)
    tl.store(own_floats + GAIN, tl.full((), -1, tl.float64))


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _power_of_two_above(amount: tl.tensor) -> tl.tensor:
    bits = (amount * HEADROOM).to(tl.int64, bitcast=True)
    return ((bits | MANTISSA) + 1).to(tl.float64, bitcast=True)


@triton.jit
def _choose_scale(
    record: tl.tensor, own_floats: tl.tensor, parts: tl.tensor, is_part: tl.tensor, settings: tl.tensor
) -> tl.tuple:
    """Give a light node the scale that `kernels.trees` describes. Return its gradient and its weight."""
    count = tl.sum(tl.load(parts, mask=is_part, other=0), 0)
    weight = tl.sum(tl.load(parts + 1, mask=is_part, other=0), 0)
    gradient = tl.sum(tl.load(parts + 2, mask=is_part, other=0), 0)
    size = tl.sum(tl.load(parts + 3, mask=is_part, other=0), 0)
    max_weight = tl.max(tl.load(parts + 4, mask=is_part, other=0), 0)
    max_gradient = tl.max(tl.load(parts + 5, mask=is_part, other=0), 0)

    exponent = (count.to(tl.int64, bitcast=True) >> 52) - 1023
    count_bits = tl.minimum(tl.maximum(exponent + 1, 1), MAX_COUNT_BITS)
    size_shift = 63 - 2 * count_bits - SIZE_BITS
    max_rows = _power_of_two(count_bits)
    weight_bits = size_shift + count_bits
    weight_unit = _power_of_two_above(tl.minimum(weight, max_weight * max_rows)) / _power_of_two(weight_bits)
    gradient_unit = _power_of_two_above(tl.minimum(size, max_gradient * max_rows)) / _power_of_two(63 - count_bits)
    has_gradient = size > tl.load(settings + MIN_SIZE)
    gradient_unit = tl.where(has_gradient, gradient_unit, 1)
    gradient_factor = tl.where(has_gradient, 1 / gradient_unit, 0)

    tl.store(record + TOTAL + COUNT_LANE, count.to(tl.int64))
    tl.store(record + SIZE_SHIFT, size_shift)
    tl.store(own_floats + SIZE, size)
    tl.store(own_floats + GRADIENT_UNIT, gradient_unit)
    tl.store(own_floats + GRADIENT_FACTOR, gradient_factor)
    tl.store(own_floats + WEIGHT_UNIT, weight_unit)
    tl.store(own_floats + CURVATURE, weight + tl.load(settings + L2))
    tl.store(own_floats + MIN_MEAN_WEIGHT, weight * LIGHT / weight_unit / count)
    tl.store(own_floats + MIN_MEAN_SIZE, size * LIGHT * gradient_factor / _power_of_two(size_shift) / count)
    return gradient, weight


@kernel
def weigh(
    ints: tl.tensor,
    floats: tl.tensor,
    values: tl.tensor,
    turns: tl.tensor,
    measures: tl.tensor,
    settings: tl.tensor,
    positions: tl.tensor,
    n_features: tl.int64,
    n_usable: tl.int64,
    n_drawn: tl.int64,
    first: tl.int64,
    n_new: tl.int64,
    n_parts: tl.int64,
    PARTS: tl.constexpr,
    FEATURES: tl.constexpr,
) -> None:
    """A program has one node. It also draws the node's features, which saves a launch."""
    index = tl.program_id(0).to(tl.int64)
    record = ints + (first + index) * N_INTS
    own_floats = floats + (first + index) * N_FLOATS
    if tl.load(record + IS_LIGHT) != 0:
        part = tl.arange(0, PARTS).to(tl.int64)
        parts = measures + (part * n_new + index) * N_MEASURES
        gradient, weight = _choose_scale(record, own_floats, parts, part < n_parts, settings)
    else:
        gradient, weight = _unscaled(own_floats, load_lanes(record + TOTAL))
    tl.store(own_floats + WEIGHT, weight)
    tl.store(values + first + index, _value(own_floats, gradient, weight, settings))
    if tl.load(record + SOURCE) != NO_HISTOGRAM:
        write_turns(turns + index * n_features, record, (positions, n_features, n_usable, n_drawn), FEATURES)
