"""The Numba back end: a search is one kernel call, whose six phases the scheduler shares among threads.

The next round's first phase needs no factors, so the helpers do it while the caller works those out.
"""

from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import SortedColumns, SparseColumns
from torch_boost.data.sparse import SparseMatrix
from torch_boost.data.table import Table
from torch_boost.kernels.cpu.index.bins import BinnedColumns, cut_bins, is_sparse, sort_columns
from torch_boost.kernels.cpu.index.sparse import cut_stored, is_summed, sort_stored, with_codes
from torch_boost.kernels.cpu.runtime import scheduler
from torch_boost.kernels.cpu.runtime.jit import entry, kernel, specialise, splice
from torch_boost.kernels.cpu.runtime.threads import thread_count
from torch_boost.kernels.cpu.stumps.bounds import bound_block, set_cutoff
from torch_boost.kernels.cpu.stumps.scan import choose_feature, scan_feature, scan_features, write_shares
from torch_boost.kernels.cpu.stumps.state import FROM_FIXED, FROM_LOGS, SCALE, SEARCHED, SearchState, allocate
from torch_boost.kernels.cpu.stumps.weights import (
    add_changes,
    add_stored_changes,
    list_changes,
    mark_smaller_side,
    plan,
    restart_if_coarse,
)
from torch_boost.kernels.cpu.trees.engine import TreeEngine
from torch_boost.kernels.interface import Problem, SplitInfo
from torch_boost.kernels.trees import Grower, Sample, TreeParams

BINS_PER_ROOT = 4.0  # times sqrt(rows): more bins cost more to bound, fewer leave more rows to scan
_MOST_SPANS = 256  # of features, in which their scans are shared out
_MARK, _PLAN, _LIST, _SUM, _SCAN, _PICK, _N_PHASES = range(7)


class NumbaBackend:
    """The exact search by bin sums, bounds and scans."""

    name = "numba"

    def __init__(self, table: Table, device: torch.device, n_classes: int) -> None:
        (n_rows, n_features) = table.values.shape
        self._n_classes = n_classes
        self.columns: SortedColumns | SparseColumns
        if isinstance(table.values, SparseMatrix):
            self.columns = sort_stored(table.values, table.schema.n_categories)
        else:
            check_memory(f"Indexing {n_rows:,} x {n_features:,} values", n_rows * (6 * n_features + 25))
            self.columns = sort_columns(table)

    @cached_property
    def _bins(self) -> BinnedColumns:
        if isinstance(self.columns, SparseColumns):
            bins = cut_stored(self.columns)
            return with_codes(bins, np.where(is_summed(bins), np.arange(len(bins.start)), -1), 8 * self._n_classes)
        n_rows = self.columns.order.shape[1]
        return cut_bins(self.columns, min(BINS_PER_ROOT * n_rows**0.5, 2 * n_rows / self._n_classes))

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        return self._trees.grower(params, sample)

    @cached_property
    def _trees(self) -> TreeEngine:
        return TreeEngine(self.columns)

    def boost(self, problem: Problem, log_weights: Tensor, labels: Tensor) -> "RunningSums":
        return self._start(problem, FROM_LOGS, log_weights, labels)

    def search(self, problem: Problem, weights: Tensor, labels: Tensor) -> SplitInfo:
        found = self._start(problem, FROM_FIXED, weights, labels).search()
        return SplitInfo(*map(torch.from_numpy, found))

    def _start(self, problem: Problem, task: int, level: Tensor, labels: Tensor) -> "RunningSums":
        n_threads = thread_count(len(labels) * self._bins.order.size)
        state = allocate(self._bins, problem, len(labels), n_threads)
        state.weights.level[:] = level.numpy()
        state.weights.labels[:] = labels.numpy()
        state.weights.task[:] = task
        return RunningSums(state, problem)


class RunningSums:
    """`BoostedWeights` that keep the bin sums up to date. A change is applied with the search that follows it."""

    xp: ModuleType = np
    _compiled: Any = None  # `allocate` always gives the same types

    def __init__(self, state: SearchState, problem: Problem) -> None:
        self.state = state
        self._weights = state.weights
        self._allreduce_best = problem.allreduce_best
        self._views = SplitInfo(*state.found[:3])
        self._tasks = np.array([SEARCHED, SCALE])
        if RunningSums._compiled is None:
            RunningSums._compiled = specialise(_work, self._tasks, 0, state, 0)
        self._scheduler = scheduler.Scheduler(len(state.scratch.left), RunningSums._compiled, state, -1)

    def search(self) -> SplitInfo:
        """Carry out each member's task, and search it. The next search overwrites the result."""
        weights = self._weights
        sums = self.state.sums
        if self._allreduce_best is None:
            self._lead(-1)
            return self._views
        while (weights.task != SEARCHED).any():
            self._lead(_SCAN)
            by_class = sums.total * weights.scale
            slack = torch.from_numpy(sums.tolerance * by_class.cumsum(1)[:, -1])  # added in the kernels' order
            sums.best_of_ranks[:] = self._allreduce_best(torch.from_numpy(sums.lowest.min(1)), slack).numpy()
            self._lead(_MARK)
        return self._views

    def _lead(self, halt: int) -> None:
        self._scheduler.start()
        RunningSums._compiled(self._scheduler.board, 0, self.state, halt)

    def best_splits(self) -> SplitInfo:
        where, left_categories, class_weights = self.search()
        return SplitInfo(where.copy(), left_categories.copy(), class_weights.copy())

    def scale(self, log_factors: np.ndarray, running: np.ndarray) -> None:
        self._weights.log_factors[:] = log_factors
        self._tasks.take(running, out=self._weights.task)

    def log_weights(self) -> Tensor:
        self.search()
        level = self._weights.level
        logs = np.log(level, out=level.copy(), where=level >= 1)
        return torch.from_numpy(logs + np.take_along_axis(self._weights.log_scale, self._weights.labels, 1))


@entry
def _work(board: np.ndarray, thread: int, state: SearchState, halt: int) -> None:
    """Help with any search, or lead one as thread 0: to its end or, unless that is -1, through the phase `halt`."""
    weights = state.weights
    sums = state.sums
    n_members = len(state.weights.task)
    phase = scheduler.current_phase(board)
    finished = False
    while phase.kind != scheduler.LEAVE and not finished:
        per_member = phase.n_items // n_members
        for turn in range(scheduler.count_pieces(board, phase)):
            first, last = scheduler.claim(board, phase, thread, turn)
            for item in range(first, last):
                if phase.kind == _MARK or weights.task[item // per_member] != SEARCHED:
                    _do(state, phase.kind, item // per_member, item % per_member, thread)
            scheduler.mark_done(board, last - first)
        if thread:
            phase = scheduler.next_phase(board, phase)
            continue

        scheduler.wait_until_done(board, phase)
        if phase.kind == halt:
            break
        if phase.kind == _SUM:
            for member in range(n_members):
                if weights.task[member] != SEARCHED:
                    set_cutoff(state, member)
        elif phase.kind == _PICK:
            finished = halt < 0
            for member in range(n_members):
                coarse = weights.task[member] == SCALE and restart_if_coarse(weights, sums.total[member], member)
                weights.task[member] = FROM_LOGS if coarse else SEARCHED
                finished &= not coarse
        kind = (phase.kind + 1) % _N_PHASES
        phase = scheduler.announce(board, kind, n_members * _items_per_member(state, kind))
    if not thread:
        scheduler.rest(board)


@splice
def _items_per_member(state: SearchState, phase: int) -> int:
    if phase == _LIST:
        return state.changes.counts.shape[1]
    if phase == _SUM:
        return len(state.bins.blocks) - 1
    return min(len(state.bins.categorical), _MOST_SPANS) if phase == _SCAN else 1


@splice
def _do(state: SearchState, phase: int, member: int, item: int, thread: int) -> None:
    bins = state.bins
    weights = state.weights
    sums = state.sums
    if phase == _MARK:
        where = state.found.where[member]
        categories = state.found.left_categories[member]
        state.changes.marked_side[member] = mark_smaller_side(bins, where, categories, state.changes.marks[member])
    elif phase == _PLAN:
        plan(weights, state.changes, state.found, member)
    elif phase == _LIST:
        list_changes(weights, state.changes, member, item)
    elif phase == _SUM:
        _sum_block(state, member, item, thread)
    elif phase == _SCAN:
        n_features = len(bins.categorical)
        n_spans = min(len(bins.categorical), _MOST_SPANS)
        scan_features(state, member, n_features * item // n_spans, n_features * (item + 1) // n_spans, thread)
    else:
        feature, enough = choose_feature(state, member)
        if feature >= 0:
            scan_feature(state, member, feature, thread, enough)
        write_shares(state.found, member, sums.total[member], weights.scale[member])


@kernel
def _sum_block(state: SearchState, member: int, block: int, thread: int) -> None:
    bins = state.bins
    sums = state.sums
    task = state.weights.task[member]
    for k in range(sums.by_bin.shape[1] if task != SCALE else 0):
        stale = sums.by_bin[member, k]
        sums.block_total[member, block, k] = 0
        for bin in range(np.uint64(bins.first[bins.blocks[block]]), np.uint64(bins.first[bins.blocks[block + 1]])):
            stale[bin] = 0
    if is_sparse(bins):
        add_stored_changes(bins, state.changes, sums, member, block)
    else:
        add_changes(bins, state.changes, sums.by_member[member], member, block)
    bound_block(state, member, block, thread)
