"""The passes over a coded table's rows, in plain torch."""

import torch
from torch import Tensor

from torch_boost.kernels.interface import FEATURE, MISSING_LEFT
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.binned import BinnedProblem
from torch_boost.kernels.levels.nodes import NodeTable, as_slice
from torch_boost.kernels.reference.tree.statistics import reduce_by_node, repeatable_sums
from torch_boost.kernels.trees import N_LANES

ROWS_AT_ONCE = 2**22  # times members. It bounds the temporaries


class TorchRows:
    """`RowPasses`."""

    def __init__(self, problem: BinnedProblem) -> None:
        self._sample = problem.sample
        self._columns = problem.columns
        self._first_cells = problem.columns.first_cell[:-1].unbind()
        self._codes = viewed_as_signed(problem.table.codes)
        self._node = torch.empty_like(self._sample.y, dtype=torch.int32)
        n_members, n_rows = self._node.shape
        step = max(1, ROWS_AT_ONCE // n_members)
        self._chunks = [slice(first, first + step) for first in range(0, max(n_rows, 1), step)]

    def plant(self) -> None:
        self._node.copy_(torch.arange(len(self._node), device=self._node.device)[:, None])

    def measure(self, nodes: NodeTable, new: range) -> Tensor:
        is_light = nodes.ints[as_slice(new), records.IS_LIGHT] != 0
        parts = []
        for rows in self._chunks:
            member, row, node = self._present_rows(rows, new, is_light)
            gradient = self._sample.y[member, row]
            weight = self._sample.weights[member, row]
            count = self._sample.counts[member, row].double()
            sums = [repeatable_sums(values, node, len(new)) for values in (count, weight, gradient, gradient.abs())]
            sums[0].round_()
            maxima = reduce_by_node(torch.stack([weight, gradient.abs()]), node, len(new), "amax").clamp(min=0)
            parts.append(torch.stack([*sums, *maxima], 1))
        return torch.stack(parts)

    def add(self, nodes: NodeTable, new: range) -> Tensor:
        ints = nodes.ints[as_slice(new)]
        floats = nodes.floats[as_slice(new)]
        n_cells = self._columns.n_cells
        cells = ints.new_zeros((len(new) * n_cells, N_LANES))
        for rows in self._chunks:
            member, row, node = self._present_rows(rows, new, ints[:, records.SOURCE] == records.SUMMED)
            gradient = (self._sample.y[member, row] * floats[node, records.GRADIENT_FACTOR]).round().long()
            size = gradient.abs() >> ints[node, records.SIZE_SHIFT]
            weight = (self._sample.weights[member, row] / floats[node, records.WEIGHT_UNIT]).round().long()
            lanes = torch.stack([gradient, size, weight.clamp(min=1), self._sample.counts[member, row]], 1)
            start = node * n_cells
            for codes, first_cell in zip(self._codes, self._first_cells, strict=True):
                cells.index_add_(0, start + first_cell + unsigned(codes[row]), lanes)
        return cells.view(1, len(new), n_cells, N_LANES)

    def _present_rows(self, rows: slice, new: range, is_wanted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the members, rows and nodes of the present rows in the wanted ones of the `new` nodes."""
        node = self._node[:, rows].long() - new.start
        is_new = (node >= 0) & (node < len(new)) & (self._sample.counts[:, rows] > 0)
        member, row = (is_new & is_wanted[node.clamp(0, len(new) - 1)]).nonzero().unbind(1)
        return member, row + rows.start, node[member, row]

    def route(self, nodes: NodeTable, parents: Tensor) -> None:
        for rows in self._chunks:
            member, row = (nodes.child[self._node[:, rows]] > 0).nonzero().unbind(1)
            row = row + rows.start
            node = self._node[member, row].long()
            feature = nodes.where[node, FEATURE]
            code = unsigned(self._codes[feature, row])

            missing_right = nodes.where[node, MISSING_LEFT] == 0
            goes_right = code > nodes.ints[node, records.LAST_LEFT]
            if self._columns.max_categories:
                is_listed = nodes.listed[node, (code - 1).clamp(0, self._columns.max_categories - 1)] != 0
                by_set = self._columns.is_categorical[feature] != 0
                goes_right = torch.where(by_set, missing_right ^ is_listed, goes_right)
            self._node[member, row] = (nodes.child[node] + torch.where(code == 0, missing_right, goes_right)).int()

    def leaves(self, nodes: NodeTable, index_in_tree: Tensor) -> Tensor:
        for rows in self._chunks:
            self._node[:, rows] = index_in_tree[self._node[:, rows]]
        return self._node


def viewed_as_signed(codes: Tensor) -> Tensor:
    """Return codes in a type that torch can index, which uint16 is not."""
    return codes if codes.dtype == torch.uint8 else codes.view(torch.int16)


def unsigned(codes: Tensor) -> Tensor:
    """Return some of those as int64."""
    return codes.long() & 0xFFFF
