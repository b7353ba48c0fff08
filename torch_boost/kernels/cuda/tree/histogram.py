"""Each new node's sums left of every edge: its rows are added into bins, unless its sibling's can be subtracted.

The bins are those of the stumps. A long tie spans many of them, so atomics collide no more on a flag than on a float.
"""

from typing import NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from torch_boost.kernels.cuda.bins import BinEdges
from torch_boost.kernels.cuda.launch import Tiling, ceil_div, kernel, launch, unravel
from torch_boost.kernels.cuda.tree.statistics import TreeRows


@kernel
def _add_rows(
    cells: tl.tensor,
    node_of_row: tl.tensor,
    records: tl.tensor,
    bins: tl.tensor,
    features: tl.tensor,
    summed: tl.tensor,
    first: tl.int64,
    n_members: tl.int64,
    n_rows: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    n_lanes: tl.int64,
    features_at_once: tl.int64,
    WORDS: tl.constexpr,
) -> None:
    # Neighbouring threads take the words of one record, so that its three atomics share a sector.
    tile, rest = unravel(tl.program_id(0), (4 * n_rows + WORDS - 1) // WORDS)
    member, group = unravel(rest, n_members)
    word = tile * WORDS + tl.arange(0, WORDS)
    row = word >> 2
    part = word & 3
    node = tl.load(node_of_row + member * n_rows + row, mask=(row < n_rows) & (part < 3), other=-1) - first
    wanted = tl.load(summed + node, mask=node >= 0, other=0) != 0
    records += (member * n_rows + row) * 4
    amount = tl.load(records + tl.minimum(part, 2), mask=wanted, other=0)  # not as a vector, which atomics cannot take
    lane = tl.load(records + 3, mask=wanted & (part == 0), other=n_lanes - 3 + part)
    cells += node * n_features * n_edges * n_lanes + lane

    feature = group * features_at_once
    while feature < tl.minimum(group * features_at_once + features_at_once, n_features):
        bin = tl.load(bins + tl.load(features + feature) * n_rows + row, mask=wanted, other=0)
        tl.atomic_add(cells + (feature * n_edges + bin) * n_lanes, amount, mask=wanted, sem="relaxed")
        feature += 1


@kernel
def _accumulate(
    left: tl.tensor,
    cells: tl.tensor,
    parents: tl.tensor,
    subtracted: tl.tensor,
    n_lanes: tl.int64,
    n_features: tl.int64,
    n_edges: tl.int64,
    BINS: tl.constexpr,
) -> None:
    chunk, rest = unravel(tl.program_id(0), (n_lanes + 3) // 4)
    feature, node = unravel(rest, n_features)
    by_sibling = tl.load(subtracted + node).to(tl.int64)
    lane = chunk * 4 + tl.arange(0, 4)[None, :]
    cells += ((node ^ by_sibling) * n_features + feature) * n_edges * n_lanes + lane
    left += ((node * n_lanes + lane) * n_features + feature) * n_edges
    parents += (((node >> 1) * n_lanes + lane) * n_features + feature) * n_edges

    before = tl.full((1, 4), 0, tl.int64)
    start = tl.full((), 0, tl.int64)
    while start < n_edges:
        edge = start + tl.arange(0, BINS)[:, None]
        inside = (edge < n_edges) & (lane < n_lanes)
        own = tl.load(cells + edge * n_lanes, mask=inside, other=0)
        running = before + tl.cumsum(own, 0)
        if by_sibling != 0:
            running = tl.load(parents + edge, mask=inside, other=0) - running
        tl.store(left + edge, running, mask=inside)
        before += tl.sum(own, 0)[None, :]
        start += BINS


class Plan(NamedTuple):
    """How the nodes from number `first` on get their sums."""

    first: int
    summed: Tensor  # [nodes], bool
    subtracted: Tensor  # [nodes], bool: as its parent's less its sibling's


def plan_sums(first: int, wanted: Tensor, inherits: Tensor, n_rows: Tensor) -> Plan:
    """Subtract for the larger of two siblings that have their parent's scales. All arguments are [nodes]."""
    if not first:
        return Plan(first, wanted, inherits)
    left_is_larger = n_rows[::2] > n_rows[1::2]
    subtracted = wanted & inherits & torch.stack([left_is_larger, ~left_is_larger], 1).flatten()
    return Plan(first, (wanted ^ subtracted) | subtracted.view(-1, 2).flip(1).flatten(), subtracted)


def left_sums(
    rows: TreeRows, bins: Tensor, cut: BinEdges, plan: Plan, parents: Tensor | None, tiling: Tiling
) -> Tensor:
    """Return the sums left of each edge of `cut` [nodes, lanes, features, edges], as `parents` has them for theirs."""
    n_nodes = len(plan.summed)
    n_lanes = rows.n_own + 2
    n_features, n_edges = cut.edges.shape
    cells = rows.records.new_zeros((n_nodes, n_features, n_edges, n_lanes))
    n_members, n_rows = rows.node.shape
    summed_bytes = 8 * n_lanes * n_edges * ceil_div(n_nodes, 2 * n_members)  # for one member and feature
    features_at_once = max(1, tiling.cached_bytes // summed_bytes)
    n_programs = ceil_div(4 * n_rows, tiling.block) * n_members * ceil_div(n_features, features_at_once)
    tensors = (rows.node, rows.records, bins, cut.features, plan.summed.view(torch.int8))
    sizes = (plan.first, n_members, n_rows, *cells.shape[1:], features_at_once)
    launch(_add_rows, n_programs, cells, *tensors, *sizes, warps=8, WORDS=tiling.block)

    left = cells.new_empty((n_nodes, n_lanes, n_features, n_edges))
    sources = (cells, cells if parents is None else parents, plan.subtracted.view(torch.int8))
    n_programs = n_nodes * n_features * ceil_div(n_lanes, 4)
    launch(_accumulate, n_programs, left, *sources, *left.shape[1:], warps=8, BINS=tiling.block // 4)
    return left
