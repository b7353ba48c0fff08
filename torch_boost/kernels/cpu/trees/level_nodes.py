"""Opening a level's nodes, as `TorchSteps.open_children` does. Its many small operations would hold up every rank."""

from torch_boost.kernels.cpu.draws import hashed
from torch_boost.kernels.cpu.runtime.jit import inline, kernel
from torch_boost.kernels.cpu.runtime.spans import Int64s
from torch_boost.kernels.cpu.runtime.structs import Struct
from torch_boost.kernels.cpu.runtime.vectors import load, store
from torch_boost.kernels.cpu.trees.constraints import direction
from torch_boost.kernels.cpu.trees.criteria.gradients import newton_step
from torch_boost.kernels.cpu.trees.records import COUNT, GRADIENT, SIZE, WEIGHT
from torch_boost.kernels.cpu.trees.row_passes import TableViews, floats_of, ints_of
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.levels import records


class Opening(Struct):
    """The parents are the table's nodes in hand, and each has a split."""

    table: TableViews
    max_depth: int
    min_split: Int64s  # [members], as is the next
    min_leaf: Int64s
    first_new: int
    first_kept: int  # the first parent that still has a histogram


@kernel
def open_children(state: Opening, item: int, thread: int) -> None:
    """Make each parent's children, with weights and values that hold unless they are light. Paths are not kept."""
    table = state.table
    for pair in range(len(table.numbers)):
        parent = table.numbers[pair]
        left = state.first_new + 2 * pair
        floats_of(table, parent)[records.GAIN] = -1.0  # which the children inherit, as they do its `CHILD` of 0
        for side in range(2):
            _inherit(table, parent, left + side, side)
        ints_of(table, parent)[records.CHILD] = left

        _narrow_limits(table, parent, left)
        _choose_sources(state, parent, left)
        for child in range(left, left + 2):
            table.values[child] = _value(table, child)


@inline
def _inherit(table: TableViews, parent: int, child: int, side: int) -> None:
    record = ints_of(table, child)
    floats = floats_of(table, child)
    for column in range(records.N_INTS):
        record[column] = ints_of(table, parent)[column]
    for column in range(records.N_FLOATS):
        floats[column] = floats_of(table, parent)[column]
    record[records.KEY] = hashed(record[records.KEY], side)
    record[records.DEPTH] += 1
    record[records.PARENT] = parent

    left = load(record, records.LEFT)
    total = load(record, records.TOTAL) - left if side else left
    store(record, records.TOTAL, total)
    floats[records.WEIGHT] = total[WEIGHT] * floats[records.WEIGHT_UNIT]
    has_light_weights = total[WEIGHT] < floats[records.MIN_MEAN_WEIGHT] * total[COUNT]
    record[records.IS_LIGHT] = has_light_weights or total[SIZE] < floats[records.MIN_MEAN_SIZE] * total[COUNT]


@inline
def _value(table: TableViews, number: int) -> float:
    params = table.trees[0].params
    floats = floats_of(table, number)
    gradient = ints_of(table, number)[records.TOTAL + GRADIENT] * floats[records.GRADIENT_UNIT]
    curvature = floats[records.WEIGHT] + params.l2
    return newton_step(gradient, curvature, params.l1, floats[records.LOWER_BOUND], floats[records.UPPER_BOUND])


@inline
def _narrow_limits(table: TableViews, parent: int, left: int) -> None:
    rising = direction(table.trees[0], ints_of(table, parent)[records.WHERE + FEATURE])
    if not rising:
        return
    right = left + 1
    middle = _value(table, left) / 2 + _value(table, right) / 2
    floats_of(table, left if rising > 0 else right)[records.UPPER_BOUND] = middle
    floats_of(table, right if rising > 0 else left)[records.LOWER_BOUND] = middle


@inline
def _choose_sources(state: Opening, parent: int, left: int) -> None:
    """The larger of two siblings subtracts, if both have their parent's scale and its histogram is still there."""
    larger = ints_of(state.table, left + 1)
    smaller = ints_of(state.table, left)
    if smaller[records.TOTAL + COUNT] > larger[records.TOTAL + COUNT]:
        larger, smaller = smaller, larger

    can_subtract = parent >= state.first_kept and not larger[records.IS_LIGHT] and not smaller[records.IS_LIGHT]
    if can_subtract and _may_split(state, larger):
        larger[records.SOURCE] = records.SUBTRACTED
        smaller[records.SOURCE] = records.SUMMED
        return
    larger[records.SOURCE] = records.SUMMED if _may_split(state, larger) else records.NO_HISTOGRAM
    smaller[records.SOURCE] = records.SUMMED if _may_split(state, smaller) else records.NO_HISTOGRAM


@inline
def _may_split(state: Opening, record: Int64s) -> bool:
    return has_rows_to_split(record, state.min_split, state.min_leaf) and record[records.DEPTH] < state.max_depth


@inline
def has_rows_to_split(record: Int64s, min_split: Int64s, min_leaf: Int64s) -> bool:
    """Say whether a node's count allows a split, given the members' limits."""
    member = record[records.MEMBER]
    count = record[records.TOTAL + COUNT]
    return count >= min_split[member] and count >> 1 >= min_leaf[member]
