"""A table, indexed for the Triton kernels."""

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import count_categories, sort_columns, sorting_bytes
from torch_boost.data.table import Table
from torch_boost.kernels.cuda.launch import Tiling
from torch_boost.kernels.cuda.runs import category_runs, threshold_runs
from torch_boost.kernels.cuda.search import WORD_BYTES, Index, Search, node_bytes
from torch_boost.kernels.cuda.weights import HELD_BYTES, TritonWeights
from torch_boost.kernels.cuda.words import plain_slots
from torch_boost.kernels.interface import Problem, SplitInfo
from torch_boost.kernels.reference.search import DEVICE_BUDGET_BYTES

CALLER_BYTES = 24  # per row: the labels and weights that a fit starts from


class TritonBackend:
    """The fused search. Only the index lives on the device, never the table."""

    name = "triton"

    def __init__(self, table: Table, device: torch.device, n_classes: int, tiling: Tiling | None = None) -> None:
        self.tiling, self.budget = tiling or Tiling(), DEVICE_BUDGET_BYTES
        n_rows, n_features = table.values.shape
        searching = n_rows * (WORD_BYTES + HELD_BYTES + CALLER_BYTES)
        searching += node_bytes(n_rows, count_categories(table), n_classes, self.tiling)
        index = n_rows * n_features * (4 + 9 / self.tiling.run)
        needed = index + max(sorting_bytes(table), searching)
        check_memory(f"Searching {n_rows:,} x {n_features:,} values in {n_classes:,} classes", needed, device)
        self.columns = columns = sort_columns(table, device)
        self.index = Index(columns, threshold_runs(columns, self.tiling.run), category_runs(columns, self.tiling.run))

    def boost(self, problem: Problem, log_weights: Tensor, slots: Tensor) -> TritonWeights:
        search = Search(self.index, problem, len(log_weights), 1, self.tiling, self.budget, HELD_BYTES)
        return TritonWeights(search, log_weights, plain_slots(slots.expand_as(log_weights)))

    def search(self, problem: Problem, units: Tensor, slots: Tensor, n_nodes: int = 1) -> SplitInfo:
        search = Search(self.index, problem, len(units), n_nodes, self.tiling, self.budget, held=4)
        return search(units.contiguous(), plain_slots(slots.expand_as(units)))
