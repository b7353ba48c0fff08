"""Binned trees on the Triton kernels. Launching a tree takes the host longer than a million rows take the card."""

import threading

import torch

from torch_boost.kernels.cuda.binned.rows import TritonRows
from torch_boost.kernels.cuda.binned.steps import TritonSteps
from torch_boost.kernels.cuda.launch import Tiling, card_tiling
from torch_boost.kernels.levels.binned import BinnedGrowth, BinnedProblem, RowRanks
from torch_boost.kernels.levels.grow import waits_for_device

PLAIN_CALLS = 2  # the first compiles and allocates, and a graph costs about as much as another


class TritonGrowth(BinnedGrowth):
    """Trees that are grown again and again without a read are replayed as a CUDA graph.

    While one is captured, no other thread may synchronise the device or draw from torch's generator on it. Fits in a
    pool of threads would do so to one another, so only the main thread captures.
    """

    def __init__(self, problem: BinnedProblem, ranks: RowRanks | None = None, tiling: Tiling | None = None) -> None:
        params = problem.params
        self._device = problem.table.codes.device
        tiling = tiling or card_tiling(self._device)
        super().__init__(problem, TritonRows(problem, tiling), TritonSteps(problem, tiling), ranks)
        has_fixed_launches = ranks is None and not waits_for_device(self, params.max_depth, params.max_leaves)
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._may_capture = self._device.type == "cuda" and has_fixed_launches and is_main_thread
        self._n_calls = 0
        self._graph: torch.cuda.CUDAGraph | None = None

    def grow_nodes(self) -> None:
        self._n_calls += 1
        if not self._may_capture or self._n_calls <= PLAIN_CALLS:
            super().grow_nodes()
            return
        if self._graph is None:
            self._graph = self._capture()
        self._graph.replay()

    def _capture(self) -> torch.cuda.CUDAGraph:
        """`torch.cuda.graph` would wait for the device, empty its cache, and forbid other threads to use it."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self._device), torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(capture_error_mode="relaxed")
            try:
                super().grow_nodes()
            finally:
                graph.capture_end()
        return graph
