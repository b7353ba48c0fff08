"""The Numba back end, as the rest of the package sees it."""

from functools import cached_property
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.table import Table
from torch_boost.kernels.cpu.crew import Crew
from torch_boost.kernels.cpu.runs import Runs, cut_runs
from torch_boost.kernels.cpu.sorting import sort_columns
from torch_boost.kernels.cpu.state import FROM_LOGS, FROM_UNITS, SCALE, SEARCHED, State, allocate
from torch_boost.kernels.cpu.threads import thread_count
from torch_boost.kernels.interface import Problem, Rivals, SplitInfo


class NumbaBackend:
    """The exact search by run sums, bounds and scans."""

    name = "numba"

    def __init__(self, table: Table, device: torch.device, n_classes: int) -> None:
        n_rows, n_features = table.values.shape
        check_memory(f"Indexing {n_rows:,} x {n_features:,} values", n_rows * (6 * n_features + 25))
        self.columns = sort_columns(table)
        self._n_classes = n_classes

    @cached_property
    def _runs(self) -> Runs:
        return cut_runs(self.columns, self._n_classes)  # deep trees never need them

    def boost(self, problem: Problem, log_weights: Tensor, slots: Tensor) -> "RunningSums":
        crew = self._crew(problem, slots, 1)
        crew.state.weights.level[:] = log_weights.numpy()
        crew.state.weights.task[:] = FROM_LOGS
        return RunningSums(crew, problem.rivals)

    def search(self, problem: Problem, units: Tensor, slots: Tensor, n_nodes: int = 1) -> SplitInfo:
        crew = self._crew(problem, slots, n_nodes)
        crew.state.weights.level[:] = units.numpy()
        crew.state.weights.task[:] = FROM_UNITS
        _search(crew, problem.rivals)
        return SplitInfo(*map(torch.from_numpy, _result(crew.state)))

    def _crew(self, problem: Problem, slots: Tensor, n_nodes: int) -> Crew:
        n_threads = thread_count(len(slots) * self._runs.order.size)
        state = allocate(self._runs, problem, len(slots), n_nodes, n_threads)
        state.weights.slots[:] = slots.numpy()
        return Crew(state)


class RunningSums:
    """`BoostedWeights` that keep the run sums up to date. A change is applied with the search that follows it."""

    xp: ModuleType = np

    def __init__(self, crew: Crew, rivals: Rivals | None) -> None:
        self.state, self._rivals = crew.state, rivals
        self._crew, self._weights, self._views = crew, crew.state.weights, _result(crew.state)
        self._tasks = np.array([SEARCHED, SCALE])

    def best_splits(self) -> SplitInfo:
        _search(self._crew, self._rivals)
        where, left_categories, class_weights = self._views
        return SplitInfo(where.copy(), left_categories.copy(), class_weights.copy())

    def scale(self, log_factors: np.ndarray, running: np.ndarray) -> None:
        self._weights.log_factors[:] = log_factors
        self._tasks.take(running, out=self._weights.task)

    def log_weights(self) -> Tensor:
        _search(self._crew, self._rivals)
        level = self._weights.level
        logs = np.log(level, out=level.copy(), where=level >= 1)
        return torch.from_numpy(logs + np.take_along_axis(self._weights.log_scale, self._weights.slots, 1))


def _search(crew: Crew, rivals: Rivals | None) -> None:
    if rivals is None:
        return crew.search()
    weights, sums = crew.state.weights, crew.state.sums
    while (weights.task != SEARCHED).any():
        crew.score()
        by_class = sums.total * weights.scale.repeat(sums.nodes_per_member, 0)
        slack = sums.tolerance * by_class.cumsum(1)[:, -1]  # added in the kernels' order
        sums.rival[:] = rivals(torch.from_numpy(sums.lowest.min(1)), torch.from_numpy(slack)).numpy()
        crew.pick()


def _result(state: State) -> SplitInfo:
    nodes = (len(state.weights.task), state.sums.nodes_per_member)
    return SplitInfo(*(part.reshape(*nodes, *part.shape[1:]) for part in state.found[:3]))
