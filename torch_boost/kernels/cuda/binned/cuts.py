"""The cuts of one column of one node's histogram, a block at a time, and their scores.

A cut follows each cell that has rows: in the order of the codes or, for categories, of the groups' means. The rows on
its left are the more the later it comes, so their count stands in for its index, and no group is ever moved.

A `column` is its first cell, its number of cells, whether it is categorical, and the count that a group needs.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from torch_boost.kernels import trees
from torch_boost.kernels.cuda.binned.lanes import (
    COUNT_LANE,
    GRADIENT_LANE,
    L1,
    L2,
    MIN_WEIGHT,
    MIN_WEIGHT_FRACTION,
    N_LANES,
    SIZE_LANE,
    SMOOTHING,
    TINY,
    TOLERANCE,
    WEIGHT_LANE,
    load_lanes,
    no_lanes,
    only,
    plus,
    rounded,
    summed,
)
from torch_boost.kernels.cuda.launch import INFINITY
from torch_boost.kernels.cuda.newton import side_score
from torch_boost.kernels.cuda.records import (
    CURVATURE,
    GRADIENT_UNIT,
    LOWER_BOUND,
    MEMBER,
    N_FLOATS,
    N_INTS,
    SIZE_SHIFT,
    UPPER_BOUND,
    WEIGHT,
    WEIGHT_UNIT,
)

MEAN_STEPS = tl.constexpr(trees.MEAN_STEPS)


class NodeTensors(NamedTuple):
    """The nodes' records, and what limits their splits."""

    ints: Tensor
    floats: Tensor
    settings: Tensor  # from `float_settings`
    min_split: Tensor  # [members], as are the next two
    min_leaf: Tensor
    group_costs: Tensor


@triton.jit
def _load_cells(column: tl.tuple, code: tl.tensor) -> tl.tuple:
    cells, n_cells, _, _ = column
    return only(code < n_cells, load_lanes(cells + tl.minimum(code, n_cells - 1) * N_LANES))


@triton.jit
def _is_pooled(column: tl.tuple, code: tl.tensor, lanes: tl.tuple) -> tl.tensor:
    _, _, is_categorical, min_count = column
    return (code == 0) | (lanes[COUNT_LANE] < tl.where(is_categorical, min_count, 0))


@triton.jit
def column_sums(column: tl.tuple, CELLS: tl.constexpr) -> tl.tuple:
    """Return the node's total; the *pool* of the missing rows and the rare categories; and the number of groups."""
    start = tl.full((), 0, tl.int64)
    total = no_lanes(start)
    pool = no_lanes(start)
    n_groups = tl.full((), 0, tl.int64)
    while start < column[1]:
        code = start + tl.arange(0, CELLS)
        lanes = _load_cells(column, code)
        is_pooled = _is_pooled(column, code, lanes)
        total = plus(total, summed(lanes, 0))
        pool = plus(pool, summed(only(is_pooled, lanes), 0))
        n_groups += tl.sum((~is_pooled).to(tl.int64), 0)
        start += CELLS
    return total, pool, n_groups + (pool[COUNT_LANE] > 0).to(tl.int64)


@triton.jit
def open_node(nodes: tl.tuple, node: tl.tensor, total: tl.tuple) -> tl.tuple:
    """Return what a node's scores depend on: its `total`, a side's minimums, its penalties, what orders groups."""
    ints, floats, settings, _, min_leaf, group_costs = nodes
    member = tl.load(ints + node * N_INTS + MEMBER)
    own_floats = floats + node * N_FLOATS
    gradient_unit = tl.load(own_floats + GRADIENT_UNIT)
    weight_unit = tl.load(own_floats + WEIGHT_UNIT)
    curvature = tl.load(own_floats + CURVATURE)
    penalties = (
        weight_unit / curvature,
        tl.load(settings + L2) / curvature + tl.load(settings + TINY),
        tl.minimum(tl.load(settings + L1) / gradient_unit, 2.0**64),
        tl.load(own_floats + LOWER_BOUND) / (gradient_unit / curvature),
        tl.load(own_floats + UPPER_BOUND) / (gradient_unit / curvature),
    )

    weight = total[WEIGHT_LANE].to(tl.float64)
    of_root = tl.load(settings + MIN_WEIGHT_FRACTION) * tl.load(floats + member * N_FLOATS + WEIGHT)
    min_weight = tl.minimum(tl.maximum(tl.load(settings + MIN_WEIGHT), of_root) / weight_unit, weight)
    min_weight = tl.maximum(tl.ceil(min_weight - tl.load(settings + TOLERANCE) * weight).to(tl.int64), 1)

    size = total[SIZE_LANE] << tl.load(ints + node * N_INTS + SIZE_SHIFT)
    added = tl.load(settings + SMOOTHING) / total[COUNT_LANE].to(tl.float64)
    group_cost = tl.load(group_costs + member) / gradient_unit * curvature / gradient_unit
    return total, (min_weight, tl.load(min_leaf + member)), penalties, (size, added, group_cost)


@triton.jit
def _scores(node: tl.tuple, left: tl.tuple, direction: tl.tensor) -> tl.tensor:
    total, minimums, penalties, _ = node
    min_weight, min_count = minimums
    right_weight = total[WEIGHT_LANE] - left[WEIGHT_LANE]
    has_weight = tl.minimum(left[WEIGHT_LANE], right_weight) >= min_weight
    has_count = tl.minimum(left[COUNT_LANE], total[COUNT_LANE] - left[COUNT_LANE]) >= min_count
    left_score, left_step = side_score(left[GRADIENT_LANE], left[WEIGHT_LANE], penalties)
    right_score, right_step = side_score(total[GRADIENT_LANE] - left[GRADIENT_LANE], right_weight, penalties)
    is_ordered = direction.to(tl.float64) * (right_step - left_step) >= 0
    return tl.where(has_weight & has_count & is_ordered, left_score + right_score, INFINITY)


@triton.jit
def _groups(column: tl.tuple, pool: tl.tuple, code: tl.tensor) -> tl.tuple:
    """Return the sums that stand at some codes: the pool at 0, and nothing for what it has taken."""
    lanes = _load_cells(column, code)
    return plus(only(~_is_pooled(column, code, lanes), lanes), only(code == 0, pool))


@triton.jit
def _means(node: tl.tuple, groups: tl.tuple) -> tl.tensor:
    total, _, _, ordering = node
    size, added, _ = ordering
    whole = total[WEIGHT_LANE].to(tl.float64)
    gradient = groups[GRADIENT_LANE].to(tl.float64) + added * total[GRADIENT_LANE].to(tl.float64)
    weight = tl.maximum(groups[WEIGHT_LANE], 1).to(tl.float64) + added * whole
    return rounded(gradient / weight * (whole / (size + 1).to(tl.float64)) * MEAN_STEPS)


@triton.jit
def _sums_in_order(column: tl.tuple, node: tl.tuple, pool: tl.tuple, code: tl.tensor, OTHERS: tl.constexpr) -> tl.tuple:
    """Return the sums of the groups up to and including each one. Of equal means, the pool's is the last."""
    n_cells = column[1]
    mean = _means(node, _groups(column, pool, code))[:, None]
    index = tl.where(code == 0, n_cells, code)[:, None]
    left = no_lanes(code)
    start = tl.full((), 0, tl.int64)
    while start < n_cells:
        other = start + tl.arange(0, OTHERS)[None, :]
        groups = _groups(column, pool, other)
        other_mean = _means(node, groups)
        is_before = (other_mean < mean) | ((other_mean == mean) & (tl.where(other == 0, n_cells, other) <= index))
        left = plus(left, summed(only(is_before, groups), 1))
        start += OTHERS
    return left


@triton.jit
def score_block(
    column: tl.tuple, node: tl.tuple, sums: tl.tuple, code: tl.tensor, direction: tl.tensor, OTHERS: tl.constexpr
) -> tl.tuple:
    """Return which `code`s have a cut, the sums on their left, and their scores with missing values right and left.

    A numeric column is one block. Its sums leave out the missing values, which for categories are just a group.
    """
    _, pool, n_groups = sums
    is_categorical = column[2]
    groups = only(code >= tl.where(is_categorical, 0, 1), _groups(column, pool, code))
    has_cut = groups[COUNT_LANE] > 0
    left = (tl.cumsum(groups[0], 0), tl.cumsum(groups[1], 0), tl.cumsum(groups[2], 0), tl.cumsum(groups[3], 0))
    if OTHERS > 0:  # noqa: SIM102  # a table without categories gets a kernel that needs fewer registers
        if is_categorical:
            left = _sums_in_order(column, node, pool, code, OTHERS)

    group_cost = node[3][2]
    cost = tl.where(is_categorical, group_cost * tl.maximum(n_groups - 1, 1).to(tl.float64), 0)
    missing_right = tl.where(has_cut, _scores(node, left, direction) + cost, INFINITY)
    missing_left = tl.full(code.shape, INFINITY, tl.float64)
    if ~is_categorical & (pool[COUNT_LANE] > 0):
        missing_left = tl.where(has_cut, _scores(node, plus(left, pool), direction), INFINITY)
    return has_cut, left, missing_right, missing_left
