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
from torch_boost.data.table import Table
from torch_boost.kernels.cpu import scheduler
from torch_boost.kernels.cpu.bins import BinnedColumns, cut_bins, sort_columns
from torch_boost.kernels.cpu.jit import entry, kernel, specialise, splice
from torch_boost.kernels.cpu.scan import ROUNDING, choose_feature, scan_feature, write_shares
from torch_boost.kernels.cpu.scores import NodeTotals, bound_bins, first_set, least, score_cuts, weigh
from torch_boost.kernels.cpu.state import FROM_FIXED, FROM_LOGS, MISSING, SCALE, SEARCHED, TOTAL, SearchState, allocate
from torch_boost.kernels.cpu.threads import thread_count
from torch_boost.kernels.cpu.tree.engine import TreeEngine
from torch_boost.kernels.cpu.weights import add_changes, list_changes, mark_smaller_side, plan, restart_if_coarse
from torch_boost.kernels.interface import Problem, SplitInfo
from torch_boost.kernels.trees import Sample, TreeArrays, TreeParams

BINS_PER_ROOT = 4.0  # times sqrt(rows): more bins cost more to bound, fewer leave more rows to scan
_MARK, _PLAN, _LIST, _SUM, _SCAN, _PICK, _N_PHASES = range(7)


class NumbaBackend:
    """The exact search by bin sums, bounds and scans."""

    name = "numba"

    def __init__(self, table: Table, device: torch.device, n_classes: int) -> None:
        n_rows, n_features = table.values.shape
        check_memory(f"Indexing {n_rows:,} x {n_features:,} values", n_rows * (6 * n_features + 25))
        self.columns = sort_columns(table)
        self._n_classes = n_classes

    @cached_property
    def _bins(self) -> BinnedColumns:
        n_rows = self.columns.order.shape[1]
        return cut_bins(self.columns, min(BINS_PER_ROOT * n_rows**0.5, 2 * n_rows / self._n_classes))

    def grow(self, params: TreeParams, sample: Sample) -> list[TreeArrays]:
        return self._trees.grow(params, sample)

    @cached_property
    def _trees(self) -> TreeEngine:
        return TreeEngine(self.columns)

    def boost(self, problem: Problem, log_weights: Tensor, node_classes: Tensor) -> "RunningSums":
        return self._start(problem, FROM_LOGS, log_weights, node_classes, 1)

    def search(self, problem: Problem, weights: Tensor, node_classes: Tensor, n_nodes: int = 1) -> SplitInfo:
        found = self._start(problem, FROM_FIXED, weights, node_classes, n_nodes).search()
        return SplitInfo(*map(torch.from_numpy, found))

    def _start(self, problem: Problem, task: int, level: Tensor, node_classes: Tensor, n_nodes: int) -> "RunningSums":
        n_threads = thread_count(len(node_classes) * self._bins.order.size)
        state = allocate(self._bins, problem, len(node_classes), n_nodes, n_threads)
        state.weights.level[:], state.weights.node_classes[:] = level.numpy(), node_classes.numpy()
        state.weights.task[:] = task
        return RunningSums(state, problem)


class RunningSums:
    """`BoostedWeights` that keep the bin sums up to date. A change is applied with the search that follows it."""

    xp: ModuleType = np
    _compiled: Any = None  # `allocate` always gives the same types

    def __init__(self, state: SearchState, problem: Problem) -> None:
        self.state, self._weights, self._allreduce_best = state, state.weights, problem.allreduce_best
        nodes = (len(state.weights.task), state.sums.nodes_per_member)
        self._views = SplitInfo(*(part.reshape(*nodes, *part.shape[1:]) for part in state.found[:3]))
        self._tasks = np.array([SEARCHED, SCALE])
        if RunningSums._compiled is None:
            RunningSums._compiled = specialise(_work, self._tasks, 0, state, 0)
        self._scheduler = scheduler.Scheduler(len(state.scratch.left), RunningSums._compiled, state, -1)

    def search(self) -> SplitInfo:
        """Carry out each member's task, and search it. The next search overwrites the result."""
        weights, sums = self._weights, self.state.sums
        if self._allreduce_best is None:
            self._lead(-1)
            return self._views
        while (weights.task != SEARCHED).any():
            self._lead(_SCAN)
            by_class = sums.total * weights.scale.repeat(sums.nodes_per_member, 0)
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
        return torch.from_numpy(logs + np.take_along_axis(self._weights.log_scale, self._weights.node_classes, 1))


@entry
def _work(board: np.ndarray, thread: int, state: SearchState, halt: int) -> None:
    """Help with any search, or lead one as thread 0: to its end or, unless that is -1, through the phase `halt`."""
    weights, sums, n_members = state.weights, state.sums, len(state.weights.task)
    phase, finished = scheduler.current_phase(board), False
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
            for node in range(len(sums.total)):
                if weights.task[node // sums.nodes_per_member] != SEARCHED:
                    _set_cutoff(state, node)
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
    if phase == _SCAN:
        return state.sums.nodes_per_member * len(state.bins.order)
    return state.sums.nodes_per_member if phase == _PICK else 1


@splice
def _do(state: SearchState, phase: int, member: int, item: int, thread: int) -> None:
    bins, weights, sums = state.bins, state.weights, state.sums
    first_node = member * sums.nodes_per_member
    if phase == _MARK:
        where, categories = state.found.where[first_node], state.found.left_categories[first_node]
        state.changes.marked_side[member] = mark_smaller_side(bins, where, categories, state.changes.marks[member])
    elif phase == _PLAN:
        plan(weights, state.changes, state.found, member)
    elif phase == _LIST:
        list_changes(weights, state.changes, member, item)
    elif phase == _SUM:
        if weights.task[member] == FROM_FIXED or weights.task[member] == FROM_LOGS:
            for node in range(first_node, first_node + sums.nodes_per_member):
                for k in range(sums.by_bin.shape[1]):
                    stale = sums.by_bin[node, k, bins.first[bins.blocks[item]] : bins.first[bins.blocks[item + 1]]]
                    for bin in range(len(stale)):
                        stale[bin] = 0
        add_changes(bins, state.changes, sums.by_member[member], member, item)
        for node in range(first_node, first_node + sums.nodes_per_member):
            for feature in range(bins.blocks[item], bins.blocks[item + 1]):
                _bound_feature(state, node, feature, thread)
    elif phase == _SCAN:
        feature, node = item // sums.nodes_per_member, first_node + item % sums.nodes_per_member
        if sums.lowest_floor[node, feature] > sums.cutoff[node] or not sums.allowed[member, feature]:
            sums.lowest[node, feature] = np.inf
        elif bins.categorical[feature]:
            sums.lowest[node, feature] = sums.reached[node, feature]
        else:
            sums.lowest[node, feature] = scan_feature(state, node, feature, thread, -np.inf)
    else:
        feature, enough = choose_feature(state, first_node + item)
        if feature >= 0:
            scan_feature(state, first_node + item, feature, thread, enough)
        write_shares(state.found, first_node + item, sums.total[first_node + item], weights.scale[member])


@kernel
def _bound_feature(state: SearchState, node: int, feature: int, thread: int) -> None:
    """Find the floors of a feature's bins, and a score that one of its splits reaches."""
    bins, sums = state.bins, state.sums
    left, scores, classes = state.scratch.left[thread], state.scratch.scores[thread], state.scratch.classes[thread]
    first, last = bins.first[feature], bins.first[feature + 1] - 1
    for k in range(len(left)):
        bin_sums, edges = sums.by_bin[node, k, first:last], left[k]
        edges[0] = left_sum = 0
        for bin in range(len(bin_sums)):
            left_sum += bin_sums[bin]
            edges[bin + 1] = left_sum
        classes[MISSING, k] = sums.by_bin[node, k, last]
        classes[TOTAL, k] = left_sum + sums.by_bin[node, k, last]
        if feature == 0:
            sums.total[node, k] = classes[TOTAL, k]
    scale = state.weights.scale[node // sums.nodes_per_member]
    view = NodeTotals(sums.criterion, sums.least_share, classes[TOTAL], scale, classes[MISSING])
    if not sums.allowed[node // sums.nodes_per_member, feature]:
        sums.lowest_floor[node, feature] = sums.reached[node, feature] = np.inf
    elif bins.categorical[feature]:
        space = (left, scores[0], state.scratch.ranked[thread])
        lowest = first_set(view, sums.by_bin[node, :, first : last + 1], space, -np.inf)[0]
        sums.lowest_floor[node, feature] = sums.reached[node, feature] = lowest
    else:
        floor = sums.floor[node, first:last]
        sums.reached[node, feature] = bound_bins(view, left, bins.divisible[first:last], scores, floor)
        sums.lowest_floor[node, feature] = least(floor)


@kernel
def _set_cutoff(state: SearchState, node: int) -> None:
    """Find the score above which no split of a node can win or tie."""
    sums, left, score = state.sums, state.scratch.left[0], state.scratch.scores[0, 0]
    total, scale = sums.total[node], state.weights.scale[node // sums.nodes_per_member]
    n_present_classes = 0
    for k in range(len(total)):
        left[k, 0] = 0
        n_present_classes += total[k] > 0
    score_cuts(NodeTotals(sums.criterion, sums.least_share, total, scale, total), left, 0, score[:1])
    sums.unsplit[node] = score[0] if sums.allow_constant else np.inf
    reached, weight = np.inf, weigh(total, scale)
    for feature in range(sums.reached.shape[1]):
        reached = min(reached, sums.reached[node, feature])
    # A split that only ties with the constant stump loses to it. Under the error criterion, most splits often do.
    cutoff = min(reached + (sums.tolerance + ROUNDING) * weight, sums.unsplit[node] - ROUNDING * weight)
    sums.cutoff[node] = cutoff if n_present_classes > 1 else -np.inf
