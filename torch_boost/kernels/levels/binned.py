"""Newton trees on a `CodedTable`, by one histogram for each node. Ranks that share out the rows add up theirs.

The fixed point is that of `kernels.trees`, so the sums, and with them the trees, are those of the CPU's engine.
"""

import math
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.sorted import midpoints
from torch_boost.kernels.bins import CodedTable
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.constraints import Constraints
from torch_boost.kernels.levels.grow import grow
from torch_boost.kernels.levels.nodes import NodeTable, as_slice
from torch_boost.kernels.trees import N_LANES, Sample, TreeArrays, TreeParams

KEPT_BYTES = 2**30  # of histograms, from which children subtract: enough for depth 12 at 28 columns


class Columns(NamedTuple):
    """A table's columns as the steps read them, on its device. A histogram has a cell for each code of each."""

    first_cell: Tensor  # [features + 1]
    is_categorical: Tensor  # [features], int8
    first_pair: Tensor  # [features]: where its square of `last_left` begins, or -1 if it has none
    last_left: Tensor  # uint8: for two bins on either side of a threshold, the last bin that the model sends left
    n_cells: int
    max_categories: int

    @classmethod
    def of(cls, table: CodedTable) -> "Columns":
        device = table.codes.device
        first_cell = np.append(0, np.cumsum(table.n_bins + 1))
        first_pair, last_left = _last_left_bins(table)
        return cls(
            first_cell=torch.from_numpy(first_cell).to(device),
            is_categorical=torch.from_numpy(table.is_categorical.astype(np.int8)).to(device),
            first_pair=torch.from_numpy(first_pair).to(device),
            last_left=last_left.to(device),
            n_cells=int(first_cell[-1]),
            max_categories=int(table.n_bins[table.is_categorical].max(initial=0)),
        )


def _last_left_bins(table: CodedTable) -> tuple[np.ndarray, Tensor]:
    """Say where the thresholds of uncut columns fall among their values, by which absent rows are routed.

    A cut column needs no such table: its threshold is the edge halfway between the two bins.
    """
    bins = table.bins
    first_pair = np.full(len(table.n_bins), -1)
    squares = [torch.zeros(1, dtype=torch.uint8, device="cpu")]
    first_of_values: dict[bytes, int] = {}  # since many columns, such as pixels, have the same
    size = 1
    for feature in np.flatnonzero(~bins.is_cut.numpy() & ~table.is_categorical & (table.n_bins > 2)):
        values = bins.lowest[bins.first[feature] : bins.first[feature + 1]]
        key = values.numpy().tobytes()
        if key not in first_of_values:
            low, high = torch.cartesian_prod(values, values).T
            n_left = torch.searchsorted(values.double(), midpoints(low, high), right=True)
            squares.append((n_left - 1).to(torch.uint8))
            first_of_values[key] = size
            size += len(n_left)
        first_pair[feature] = first_of_values[key]
    return first_pair, torch.cat(squares)


class BinnedProblem(NamedTuple):
    """What stays the same while a batch of trees grows, again and again."""

    table: CodedTable
    columns: Columns
    params: TreeParams
    sample: Sample
    n_rows: int  # of all ranks


class RowPasses(Protocol):
    """The passes over this rank's rows. Every row is in a node, even one that is absent and so adds nothing."""

    def plant(self) -> None:
        """Put each member's rows in its root."""

    def measure(self, nodes: NodeTable, new: range) -> Tensor:
        """Return the measures of the nodes that are light [parts of their rows, nodes, `N_MEASURES`]."""

    def add(self, nodes: NodeTable, new: range) -> Tensor:
        """Return the histograms of the nodes that are summed [parts of their rows, nodes, cells, lanes]."""

    def route(self, nodes: NodeTable, parents: Tensor) -> None:
        """Send the rows of the parents that have been split to their children."""

    def leaves(self, nodes: NodeTable, index_in_tree: Tensor) -> Tensor:
        """Return the leaf of each row [members, rows], by its index in its tree."""


class NodeSteps(Protocol):
    """The work on nodes, which is the same on every rank. Node `n` keeps its histogram in `kept[n % len(kept)]`."""

    unread_levels: int

    def open_children(self, nodes: NodeTable, parents: Tensor, new: range, first_kept: int) -> None:
        """Give children their sums, limits and `SOURCE`. Parents from `first_kept` on still have a histogram."""

    def weigh(self, nodes: NodeTable, new: range, measures: Tensor) -> None:
        """Choose the light nodes' scales, and write all weights and values. Without any, `measures` may be empty."""

    def search(self, nodes: NodeTable, new: range, summed: Tensor, kept: Tensor) -> None:
        """Complete and keep the nodes' histograms, and write their best splits."""

    def trees(self, nodes: NodeTable, rows: RowPasses) -> list[TreeArrays]:
        """Return the finished trees."""


class RowRanks(Protocol):
    """The ranks among which the rows are shared out."""

    n_rows: int  # of all ranks

    def summed(self, local: Tensor) -> Tensor:
        """Return the sum of every rank's integers."""

    def stacked(self, local: Tensor) -> Tensor:
        """Return every rank's small tensor [ranks, ...]."""


def count_kept(n_members: int, max_depth: int, max_leaves: int, n_cells: int) -> int:
    """Return how many histograms are kept. Half as many are summed at a time."""
    n_searched = 2 * max_leaves if max_leaves else 2 ** min(max_depth, 31)
    n_fitting = KEPT_BYTES // (8 * N_LANES * n_cells)
    return 4 * max(1, min(math.ceil(n_members * n_searched / 4), n_fitting // 4))


def histogram_bytes(n_members: int, max_depth: int, max_leaves: int, n_cells: int) -> int:
    """Return the memory of the kept histograms and of those being summed."""
    return 3 * count_kept(n_members, max_depth, max_leaves, n_cells) // 2 * 8 * N_LANES * n_cells


class BinnedGrowth:
    """A `Growth`. Calling it grows a tree for each member, so it is a `Grower` too."""

    def __init__(self, problem: BinnedProblem, rows: RowPasses, steps: NodeSteps, ranks: RowRanks | None) -> None:
        params = problem.params
        keys = problem.sample.keys
        columns = problem.columns
        self.nodes = NodeTable(keys, 1, Constraints(params, keys.device), columns.max_categories)
        self.unread_levels = steps.unread_levels if ranks is None else 0
        self._params = params
        self._rows = rows
        self._steps = steps
        self._ranks = ranks
        n_kept = count_kept(len(keys), params.max_depth, params.max_leaves, columns.n_cells)
        self._kept = keys.new_empty((n_kept, columns.n_cells, N_LANES))

    def __call__(self) -> list[TreeArrays]:
        self.grow_nodes()
        return self._steps.trees(self.nodes, self._rows)

    def grow_nodes(self) -> None:
        """Fill the table of nodes, and leave each row in its leaf."""
        grow(self, self._params.max_depth, self._params.max_leaves)

    def plant(self) -> None:
        self._rows.plant()

    def weigh(self, new: range) -> None:
        if self._ranks is None:
            measures = self._rows.measure(self.nodes, new)
        elif self.nodes.ints[as_slice(new), records.IS_LIGHT].any():
            own = joined_measures(self._rows.measure(self.nodes, new))
            measures = self._ranks.stacked(own)
        else:
            measures = self.nodes.floats.new_empty((0, len(new), records.N_MEASURES))  # no part has any
        self._steps.weigh(self.nodes, new, measures)

    def search(self, new: range) -> None:
        n_at_once = len(self._kept) // 2
        for first in range(0, len(new), n_at_once):
            some = new[first : first + n_at_once]
            summed = self._rows.add(self.nodes, some)
            if self._ranks is not None:
                summed = self._of_all_ranks(self._ranks, some, summed)
            self._steps.search(self.nodes, some, summed, self._kept)

    def _of_all_ranks(self, ranks: RowRanks, new: range, summed: Tensor) -> Tensor:
        """The one message of a level. It leaves out the nodes that subtract."""
        sent = (self.nodes.ints[as_slice(new), records.SOURCE] == records.SUMMED).nonzero()[:, 0]
        histograms = joined_histograms(summed)
        if len(sent):
            histograms.index_copy_(0, sent, ranks.summed(histograms.index_select(0, sent)))
        return histograms[None]

    def split(self, parents: Tensor, new: range) -> None:
        self._steps.open_children(self.nodes, parents, new, first_kept=new.stop - len(self._kept))
        self._rows.route(self.nodes, parents)


def joined_histograms(parts: Tensor) -> Tensor:
    """Return the histograms of nodes, given those of some parts of their rows. A single part is not copied."""
    return parts[0] if len(parts) == 1 else parts.sum(0)


def joined_measures(parts: Tensor) -> Tensor:
    """Return the measures of nodes, given those of some parts of their rows [parts, nodes, `N_MEASURES`]."""
    return torch.cat([parts[..., : records.N_SUMS].sum(0), parts[..., records.N_SUMS :].amax(0)], 1)
