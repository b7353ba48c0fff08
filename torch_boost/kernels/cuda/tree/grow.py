"""Growing a batch of trees in steps whose shapes are known beforehand, so that nothing is read back.

A step makes two children for each node that it chooses: all of the last level or, under a limit on the leaves, each
member's best. The children of a node that is not split are *spare*, and have no rows.
"""

import torch
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.kernels import interface
from torch_boost.kernels.cuda.bins import Index
from torch_boost.kernels.cuda.launch import Tiling, ceil_div, kernel, launch, peel
from torch_boost.kernels.cuda.scan import FEATURE, LOW_ROW, MISSING_LEFT
from torch_boost.kernels.cuda.tree.criteria import FusedEvaluator
from torch_boost.kernels.cuda.tree.histogram import plan_sums
from torch_boost.kernels.cuda.tree.search import NEVER, HistogramSearch, draw_turns
from torch_boost.kernels.cuda.tree.statistics import Scales, TreeRows
from torch_boost.kernels.reference.scores import first_true
from torch_boost.kernels.reference.tree.constraints import Constraints
from torch_boost.kernels.reference.tree.grow import GrownNodes, NewNodes, children, may_split, min_fractions, roots
from torch_boost.kernels.reference.tree.scan import CATEGORY_BITS, Ordinals
from torch_boost.kernels.reference.tree.statistics import Entries
from torch_boost.kernels.trees import GAIN_TIE, Sample, TreeArrays, TreeParams

LEAVES_PER_READ = 64  # a limit on the leaves may be far beyond what the rows allow


@kernel
def _route(
    node_of_row: tl.tensor,
    child: tl.tensor,
    where: tl.tensor,
    listed: tl.tensor,
    ordinals: tl.tensor,
    missing: tl.tensor,
    most_categories: tl.int64,
    n_rows: tl.int64,
    ROWS: tl.constexpr,
) -> None:
    """Move each row of a node that has a `child` to its side."""
    tile, member = peel(tl.program_id(0), (n_rows + ROWS - 1) // ROWS)
    row = tile * ROWS + tl.arange(0, ROWS)
    node = tl.load(node_of_row + member * n_rows + row, mask=row < n_rows, other=-1).to(tl.int64)
    left_child = tl.load(child + node, mask=node >= 0, other=0)
    moves = left_child > 0
    where = where + node * 5
    feature = tl.load(where + FEATURE, mask=moves, other=0)
    low_row = tl.load(where + LOW_ROW, mask=moves, other=0)
    ordinal = tl.load(ordinals + feature * n_rows + row, mask=moves, other=0)
    present = ordinal != tl.load(missing + feature)
    by_set = low_row < 0
    highest_left = tl.load(ordinals + feature * n_rows + low_row, mask=moves & ~by_set, other=0)
    in_set = tl.load(listed + node * most_categories + ordinal, mask=moves & present & by_set, other=0)
    as_missing = tl.load(where + MISSING_LEFT, mask=moves, other=0) == in_set
    goes_right = tl.where(present & ~by_set, ordinal > highest_left, as_missing)
    tl.debug_barrier()  # the compiler may have several threads load one row's node
    tl.store(node_of_row + member * n_rows + row, left_child + goes_right.to(tl.int64), mask=moves)


class Growth:
    """A batch of trees in the making. It begins with their roots searched."""

    def __init__(
        self,
        index: Index,
        ordinals: Ordinals,
        params: TreeParams,
        sample: Sample,
        constraints: Constraints,
        tiling: Tiling,
    ) -> None:
        self._ordinals = ordinals
        self._params = params
        self._sample = sample
        self._constraints = constraints
        self._rows = TreeRows(params, sample, tiling)
        self._tile = tiling.block // 4
        self._search = HistogramSearch(index, self._rows, tiling)
        self._n_members = len(sample.keys)
        self._most_categories = max(index.columns.n_categories)
        self._made: GrownNodes | None = None
        self._add(roots(sample, constraints), None, searched=True)
        self._numbers = self.made.member[:, None]  # [members, nodes]: each member's nodes, in the order made
        self._places = torch.zeros_like(self._numbers)  # the same: what orders a level's nodes from left to right

    @property
    def made(self) -> GrownNodes:
        assert self._made is not None
        return self._made

    def add_levels(self, n_levels: int) -> None:
        """Split all nodes that can be, `n_levels` times."""
        params = self._params
        subtracts = params.criterion != interface.Criterion.SQUARED_ERROR  # whose gradients differ from node to node
        for depth in range(1, n_levels + 1):
            searched = depth < params.max_depth
            chosen = self._numbers[:, -(2 ** (depth - 1)) :].flatten()
            self._split(chosen, self._scales if subtracts and searched else None, searched)
        self._places = self._numbers

    def add_leaves(self, n_leaves: int) -> None:
        """Split each member's best leaf, `n_leaves` times or until there is none."""
        for done in range(n_leaves):
            gains = self.made.gain[self._numbers]
            if done and done % LEAVES_PER_READ == 0 and not (gains >= 0).any():
                break
            best = first_true(gains >= gains.amax(1, keepdim=True).clamp(min=0) * (1 - GAIN_TIE))[:, None]
            place = self._places.gather(1, best)  # of the leftmost leaf below a node, among all leaves
            self._places = torch.cat([self._places + (self._places > place), place, place + 1], 1)
            self._split(self._numbers.gather(1, best)[:, 0], None, searched=done + 1 < n_leaves)

    def _split(self, chosen: Tensor, scales: Scales | None, searched: bool) -> None:
        made = self.made
        (n_members, n_rows) = self._rows.node.shape
        first = len(self.made.member)
        numbers = torch.arange(first, first + 2 * len(chosen), device=chosen.device)
        made.child[chosen] = numbers[::2].where(made.gain[chosen] >= 0, made.child[chosen])
        made.gain.index_fill_(0, chosen, -1.0)
        listed = self._listed.view(torch.int8) if self._most_categories else made.child.view(torch.int8)
        splits = (made.child, made.where, listed, self._ordinals.of_row, self._ordinals.missing, self._most_categories)
        launch(_route, n_members * ceil_div(n_rows, self._tile), self._rows.node, *splits, n_rows, ROWS=self._tile)
        self._numbers = torch.cat([self._numbers, numbers.view(n_members, -1)], 1)
        new = children(made, chosen, self._constraints, draws=self._params.n_drawn < self._sample.features.shape[1])
        self._add(new, scales, searched, made.where[chosen, interface.FEATURE])

    def _add(self, new: NewNodes, scales: Scales | None, searched: bool, split_on: Tensor | None = None) -> None:
        """Weigh the `new` nodes, whose parents have these `scales` and were `split_on` these features."""
        params = self._params
        sample = self._sample
        earlier = self._made
        first = 0 if earlier is None else len(earlier.member)
        nodes, self._scales, inherits, n_rows = self._rows.weigh(first, new.limits.T, scales)
        if params.monotone and split_on is not None:
            limits = self._constraints.child_limits(nodes.limits[:, ::2], split_on, nodes.value)
            new = new._replace(limits=limits.T)
            nodes = nodes._replace(limits=limits, value=nodes.value.clamp(*limits))

        where = new.member.new_full((len(new.member), 5), -1)
        gain = torch.full_like(nodes.weight, -1.0)
        listed = inherits.new_zeros((len(inherits), self._most_categories))
        if searched:
            root = earlier or nodes
            wanted = may_split(params, sample, new, nodes)
            least = min_fractions(params, sample, root.weight[new.member], nodes)
            evaluator = FusedEvaluator(params, nodes, least, sample, new.member, self._constraints, new.path)
            turns = draw_turns(sample.features[new.member], new.key, params.n_drawn, len(self._ordinals.of_row))
            turns = turns.where(wanted[:, None] & evaluator.usable(), NEVER)
            score, where, listed = self._search(plan_sums(first, wanted, inherits, n_rows), evaluator, turns)
            gain = evaluator.gains(score, root.size[new.member])

        later = GrownNodes(*new, nodes.weight, nodes.size, nodes.value.T, where, gain, torch.zeros_like(new.member))
        self._made = later if earlier is None else GrownNodes(*map(torch.cat, zip(earlier, later, strict=True)))
        self._listed: Tensor = listed if earlier is None else torch.cat([self._listed, listed])

    def _exists(self) -> Tensor:
        """Say which nodes are not spare."""
        child = self.made.child
        exists = torch.zeros_like(child, dtype=torch.bool).index_fill_(0, torch.cat([child, child + (child > 0)]), True)
        return exists | (self.made.depth == 0)

    def trees(self) -> list[TreeArrays]:
        """Return the trees, each of which ends in its spare nodes, and its `sets` in spare entries."""
        made = self.made
        numbers = self._numbers
        exists = self._exists()
        keys = (made.depth[numbers] * len(exists) + self._places).where(exists[numbers], 2**62)
        order = numbers.gather(1, keys.argsort(stable=True))
        is_split = made.child > 0
        in_tree = pad((order.flatten().argsort() % order.shape[1]).int(), (0, 1))  # absent rows take the last entry
        listed = (self._listed & is_split[:, None])[order]
        sets = (~listed).flatten(1).to(torch.uint8).argsort(stable=True) % max(1, self._most_categories)
        parts = (
            made.where.where(is_split[:, None], -1),
            made.weight.where(exists, 0),
            made.value.where(exists[:, None], 0),
        )
        where, weight, value = (part[order] for part in parts)
        lists = (where, listed.sum(-1), sets.int(), weight, value, in_tree[self._rows.node])
        return [TreeArrays(*tree) for tree in zip(*lists, strict=True)]

    def unfinished(self) -> tuple[Entries, GrownNodes, Tensor]:
        """Return the rows, the nodes that are not spare and their sets, as `TreeBuilder.finish` takes them."""
        sample = self._sample
        exists = self._exists()
        number = exists.cumsum(0) - 1
        kept = exists.nonzero()[:, 0]
        made = GrownNodes(*(part[kept] for part in self.made._replace(child=number[self.made.child])))
        node, category = self._listed[kept].nonzero().unbind(1)
        own = (self._rows.node >= 0).nonzero(as_tuple=True)
        rows = (number[self._rows.node[own]], own[1], sample.y[own], sample.weights[own], sample.counts[own].long())
        return Entries(*rows), made, node << CATEGORY_BITS | category
