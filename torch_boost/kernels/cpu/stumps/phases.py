"""The kernel of a search: six phases, each of whose items the scheduler shares among the threads.

| Phase | An item is a member's | What it does | File |
|---|---|---|---|
| MARK | last split | Marks the rows on its smaller side | `changes.py` |
| PLAN | weights | Decides what the marked rows are multiplied by | `weights.py` |
| LIST | chunk of rows | Multiplies them, and lists their changes | `changes.py` |
| SUM | block of features | Adds the changes to the bins' sums, and bounds each bin | `changes.py`, `bounds.py` |
| SCAN | group of features | Scores the cuts of the bins that could win or tie | `scan.py` |
| PICK | scores | Writes the first split that ties with the best | `pick.py` |

MARK needs no factors. So a search ends by announcing it, and the helpers do it while the caller works those out.
That is why this drives the scheduler itself: the loop of a `Team` returns only when all its items are done.
"""

import numpy as np

from torch_boost.kernels.cpu.index.bins import is_sparse
from torch_boost.kernels.cpu.runtime import scheduler
from torch_boost.kernels.cpu.runtime.jit import entry, inline, kernel, splice
from torch_boost.kernels.cpu.stumps.bounds import bound_block, set_cutoff
from torch_boost.kernels.cpu.stumps.changes import (
    add_changes,
    add_stored_changes,
    clear_block,
    list_changes,
    mark_smaller_side,
)
from torch_boost.kernels.cpu.stumps.pick import pick_split
from torch_boost.kernels.cpu.stumps.scan import scan_features
from torch_boost.kernels.cpu.stumps.state import FROM_LOGS, SCALE, SEARCHED, RowWeights, SearchState
from torch_boost.kernels.cpu.stumps.weights import plan_scaling, restart_if_coarse

MARK, PLAN, LIST, SUM, SCAN, PICK = range(6)
NO_HALT = -1
_N_PHASES = 6
_MAX_GROUPS = 256  # of features, in which their scans are shared out


@entry
def run_phases(board: np.ndarray, thread: int, state: SearchState, halt: int) -> None:
    """Help with any search, or lead one: to its end or, unless `halt` is `NO_HALT`, to the end of that phase."""
    tasks = state.weights.task
    n_members = len(tasks)
    phase = scheduler.current_phase(board)
    finished = False
    while phase.kind != scheduler.LEAVE and not finished:
        items_per_member = phase.n_items // n_members
        for turn in range(scheduler.count_pieces(board, phase)):
            first, last = scheduler.claim(board, phase, thread, turn)
            for item in range(first, last):
                member = item // items_per_member
                if phase.kind == MARK or tasks[member] != SEARCHED:
                    _do_item(state, phase.kind, member, item % items_per_member, thread)
            scheduler.mark_done(board, last - first)
        if thread != scheduler.LEADER:
            phase = scheduler.next_phase(board, phase)
            continue

        scheduler.wait_until_done(board, phase)
        if phase.kind == halt:
            break
        if phase.kind == SUM:
            for member in range(n_members):
                if tasks[member] != SEARCHED:
                    set_cutoff(state, member)
        elif phase.kind == PICK:
            all_searched = _finish_tasks(state.weights, state.sums.total)
            finished = all_searched and halt == NO_HALT

        next_kind = (phase.kind + 1) % _N_PHASES
        phase = scheduler.announce(board, next_kind, n_members * _items_per_member(state, next_kind))

    if thread == scheduler.LEADER:
        scheduler.rest(board)


@splice
def _items_per_member(state: SearchState, kind: int) -> int:
    if kind == LIST:
        return state.changes.counts.shape[1]
    if kind == SUM:
        return len(state.bins.blocks) - 1
    if kind == SCAN:
        return min(len(state.bins.categorical), _MAX_GROUPS)
    return 1


@splice
def _do_item(state: SearchState, kind: int, member: int, item: int, thread: int) -> None:
    if kind == MARK:
        where = state.splits.where[member]
        left_categories = state.splits.left_categories[member]
        marks = state.changes.marks[member]
        state.changes.marked_side[member] = mark_smaller_side(state.bins, where, left_categories, marks)
    elif kind == PLAN:
        plan_scaling(state.weights, state.changes, state.splits.side_sums[member], member)
    elif kind == LIST:
        list_changes(state.weights, state.changes, member, item)
    elif kind == SUM:
        _sum_block(state, member, item, thread)
    elif kind == SCAN:
        n_features = len(state.bins.categorical)
        n_groups = min(n_features, _MAX_GROUPS)
        first = n_features * item // n_groups
        last = n_features * (item + 1) // n_groups
        scan_features(state, member, first, last, thread)
    else:
        pick_split(state, member, thread)


@kernel
def _sum_block(state: SearchState, member: int, block: int, thread: int) -> None:
    if state.weights.task[member] != SCALE:  # then the changes are whole weights
        clear_block(state.bins, state.sums, member, block)
    if is_sparse(state.bins):
        add_stored_changes(state.bins, state.changes, state.sums, member, block)
    else:
        add_changes(state.bins, state.changes, state.sums.flat[member], member, block)
    bound_block(state, member, block, thread)


@inline
def _finish_tasks(weights: RowWeights, totals: np.ndarray) -> bool:
    """Mark the members as searched, but for those that must start again. Return whether all are searched."""
    all_searched = True
    for member in range(len(weights.task)):
        if weights.task[member] == SCALE and restart_if_coarse(weights, totals[member], member):
            weights.task[member] = FROM_LOGS
            all_searched = False
        else:
            weights.task[member] = SEARCHED
    return all_searched
