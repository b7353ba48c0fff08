"""The Python side of the stump search. A search is one call of the kernel `run_phases`."""

from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_boost.kernels.cpu.runtime.jit import specialise
from torch_boost.kernels.cpu.runtime.scheduler import LEADER, Scheduler
from torch_boost.kernels.cpu.stumps.phases import MARK, NO_HALT, SCAN, run_phases
from torch_boost.kernels.cpu.stumps.state import SCALE, SEARCHED, SearchState
from torch_boost.kernels.interface import AllreduceBest, Problem, SplitInfo

_NEXT_TASK = np.array([SEARCHED, SCALE])  # for a member that has stopped, and one that is running


class RunningSums:
    """`BoostedWeights` that keep the bin sums up to date. A change is applied with the search that follows it."""

    xp: ModuleType = np
    _kernel: Any = None  # `allocate` always gives the same types, so one specialisation serves every search

    def __init__(self, state: SearchState, problem: Problem) -> None:
        self.state = state
        self._weights = state.weights
        self._allreduce_best = problem.allreduce_best
        self._splits = SplitInfo(state.splits.where, state.splits.left_categories, state.splits.class_weights)

        if RunningSums._kernel is None:
            any_board = np.empty(0, np.int64)
            RunningSums._kernel = specialise(run_phases, any_board, LEADER, state, NO_HALT)
        n_threads = len(state.scratch.left)
        self._scheduler = Scheduler(n_threads, RunningSums._kernel, state, NO_HALT)

    def search(self) -> SplitInfo:
        """Carry out each member's task, and search it. The next search overwrites the result."""
        if self._allreduce_best is None:
            self._lead(NO_HALT)
        else:
            self._search_with_ranks(self._allreduce_best)
        return self._splits

    def best_splits(self) -> SplitInfo:
        where, left_categories, class_weights = self.search()
        return SplitInfo(where.copy(), left_categories.copy(), class_weights.copy())

    def scale(self, log_factors: np.ndarray, running: np.ndarray) -> None:
        self._weights.log_factors[:] = log_factors
        _NEXT_TASK.take(running, out=self._weights.task)  # faster than `np.where`, which shows in a short round

    def log_weights(self) -> Tensor:
        self.search()
        level = self._weights.level
        log_levels = np.log(level, out=level.copy(), where=level >= 1)
        log_scales = np.take_along_axis(self._weights.log_scale, self._weights.labels, 1)
        return torch.from_numpy(log_levels + log_scales)

    def _search_with_ranks(self, allreduce_best: AllreduceBest) -> None:
        """Halt between scanning and picking, to learn the best score of all ranks."""
        state = self.state
        while (state.weights.task != SEARCHED).any():
            self._lead(halt=SCAN)

            class_weights = state.sums.total * state.weights.scale
            weight = class_weights.cumsum(1)[:, -1]  # unlike `sum`, this adds in the kernels' order
            slack = torch.from_numpy(state.rules.tolerance * weight)
            best = torch.from_numpy(state.bounds.best.min(1))
            state.bounds.best_of_ranks[:] = allreduce_best(best, slack).numpy()

            self._lead(halt=MARK)

    def _lead(self, halt: int) -> None:
        self._scheduler.start()
        RunningSums._kernel(self._scheduler.board, LEADER, self.state, halt)
