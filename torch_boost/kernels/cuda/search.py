"""The steps of a search in order: sum the runs, bound them, scan the survivors, and choose.

Nothing here reads a value back from the device, and no shape depends on the data.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.sorted import SortedColumns
from torch_boost.kernels.cuda.bounds import bound_runs
from torch_boost.kernels.cuda.choice import Choice, choose
from torch_boost.kernels.cuda.launch import Tiling, ceil_div
from torch_boost.kernels.cuda.runs import CategoryRuns, Runs, ThresholdRuns
from torch_boost.kernels.cuda.scan import scan_runs
from torch_boost.kernels.cuda.sums import left_units
from torch_boost.kernels.cuda.words import MAX_SLOTS, pack
from torch_boost.kernels.interface import FEATURE, Problem, SplitInfo, least_share, tolerance
from torch_boost.kernels.reference.categories import best_set_score, first_set
from torch_boost.kernels.reference.scores import SplitEvaluator, first_true
from torch_boost.kernels.reference.search import BYTES_PER_SUM, set_split, settle

WORD_BYTES = 16  # per row and member


class Index(NamedTuple):
    """What all searches of a table share."""

    columns: SortedColumns
    numeric: ThresholdRuns | None
    categorical: CategoryRuns | None


class Part(NamedTuple):
    """The members that are searched at once."""

    words: Tensor  # as `pack` returns them, perhaps with spare lanes
    members: range


def node_bytes(n_rows: int, n_categories: list[int], n_classes: int, tiling: Tiling) -> int:
    """Return the scratch memory that searching one node takes."""
    n_edges, n_sets = ceil_div(n_rows, tiling.run) + 2, sum(map(bool, n_categories))
    by_category = n_sets * (max(n_categories) + 2) * n_classes * (BYTES_PER_SUM + 16)
    return 8 * len(n_categories) * n_edges * (n_classes + 2) + by_category


def member_width(n_members: int, n_slots: int) -> int:
    """Return how many members share a gather: one, a 32-byte sector's worth, or a 128-byte line's."""
    if n_members <= 2:
        return 1
    return 16 if n_members > 12 and n_slots <= 8 else 4  # a wider block leaves registers for fewer slots


class Search:
    """A search of one size, which may be run many times. Members are taken as many at a time as fit the `budget`."""

    def __init__(
        self, index: Index, problem: Problem, n_members: int, n_nodes: int, tiling: Tiling, budget: int, held: int
    ) -> None:
        """Refuse a search that does not fit beside `held` more bytes per row and member."""
        self.index, self.problem, self.tiling, self._n_nodes = index, problem, tiling, n_nodes
        n_rows, device = index.columns.order.shape[1], index.columns.order.device
        self._n_slots = n_nodes * problem.n_classes
        if self._n_slots > MAX_SLOTS:
            raise ValueError(
                f"{n_nodes:,} nodes of {problem.n_classes:,} classes need {self._n_slots:,} sums per run; the limit "
                f"of backend='triton' is {MAX_SLOTS:,}. Use fewer nodes, or backend='torch'."
            )
        scratch = n_nodes * node_bytes(n_rows, index.columns.n_categories, problem.n_classes, tiling)
        self._width = tiling.width or member_width(min(n_members, budget // scratch), self._n_slots)
        self._step = self._width * max(1, budget // (scratch * self._width))
        if problem.rivals is not None:  # all ranks must take the same steps, whatever their number of columns
            self._width = self._step = 1
        words = WORD_BYTES * n_rows * self._width * ceil_div(n_members, self._width)
        needed = words + held * n_rows * n_members + scratch * min(n_members, self._step)
        check_memory(f"Searching {n_rows:,} rows for {n_members:,} members of {n_nodes:,} nodes", needed, device)

        self._evaluator, self._tolerance = (
            SplitEvaluator(problem.criterion, least_share(problem, n_rows)),
            tolerance(n_rows),
        )
        self._shares = torch.full((2,), self._tolerance, dtype=torch.float64, device=device)
        self._shares[1:].fill_(self._evaluator.least_share)  # a copy from the host would wait for the stream
        self._barred = None if problem.allowed is None else ~problem.allowed

    def __call__(self, weights: Tensor, slots: Tensor, scale: tuple[Tensor, Tensor] | None = None) -> SplitInfo:
        """Search under weights as `pack` takes them."""
        words = pack(weights, slots, self._n_slots, self._width, self.tiling, scale)
        members, blocks = range(len(weights)), words.split(self._step // self._width)
        found = [
            self._search(Part(own, members[first : first + self._step]))
            for first, own in zip(members[:: self._step], blocks, strict=True)
        ]
        whole = found[0] if len(found) == 1 else map(torch.cat, zip(*found, strict=True))
        return SplitInfo(*(part.unflatten(0, (len(weights), self._n_nodes)) for part in whole))

    def _left_units(self, part: Part, runs: Runs) -> Tensor:
        left = left_units(part.words, self.index.columns.order, runs, len(part.members), self._n_slots, self.tiling)
        return left.view(-1, self.problem.n_classes, *runs.edges.shape)

    def _barred_features(self, part: Part, runs: Runs) -> Tensor | None:
        """Say which features of `runs` each node may not split on [nodes, features]."""
        if self._barred is None:
            return None
        barred = self._barred[part.members.start : part.members.stop].index_select(1, runs.features)
        return barred[:, None].expand(-1, self._n_nodes, -1).flatten(0, 1)

    def _search(self, part: Part) -> SplitInfo:
        """Return the splits with members and nodes along one axis."""
        if (categorical := self.index.categorical) is not None:
            return self._search_with_categories(part, categorical)
        choice = self._thresholds(part, None)[0]
        no_sets = part.words.new_empty((len(choice.where), 0), dtype=torch.bool)
        return SplitInfo(choice.where, no_sets, choice.class_weights)

    def _thresholds(self, part: Part, rival: Tensor | None) -> tuple[Choice, Tensor]:
        """Choose among thresholds that tie with or beat a `rival` score [nodes]. Return the lower score too."""
        numeric, order = self.index.numeric, self.index.columns.order
        assert numeric is not None
        left, barred = self._left_units(part, numeric.runs), self._barred_features(part, numeric.runs)
        bounds = bound_runs(left, numeric, self.problem, self._shares, self.tiling, barred)
        task = (left, part.words, order, numeric, self.problem, self._shares, self._n_nodes, self.tiling)
        by_run = scan_runs(bounds, *task)
        by_feature = by_run.amin(2)
        by_node = by_feature.amin(1) if rival is None else by_feature.amin(1).minimum(rival)
        by_node = self._of_all_ranks(by_node, left)
        return choose((by_node, by_feature, by_run), *task), by_node

    def _of_all_ranks(self, lowest: Tensor, left: Tensor) -> Tensor:
        if self.problem.rivals is None:
            return lowest
        return self.problem.rivals(lowest, left[:, :, 0, -1].sum(-1).double() * self._tolerance)

    def _search_with_categories(self, part: Part, categorical: CategoryRuns) -> SplitInfo:
        left = self._left_units(part, categorical.runs)
        sums = left.gather(-1, categorical.end_edges.expand(*left.shape[:2], -1, -1)).diff().transpose(1, 2)
        scores, total = best_set_score(self._evaluator, sums), left[:, :, 0, -1]
        if (barred := self._barred_features(part, categorical.runs)) is not None:
            scores = scores.masked_fill(barred, torch.inf)
        choice, lowest = None, scores.amin(1)
        if self.index.numeric is not None:
            choice, lowest = self._thresholds(part, lowest)
        else:
            lowest = self._of_all_ranks(lowest, left)

        slack = total.sum(-1).double() * self._tolerance
        cutoff = lowest + slack
        good = scores <= cutoff[:, None]
        first = first_true(good)
        own = sums.gather(1, first[:, None, None, None].expand(-1, 1, *sums.shape[2:]))[:, 0]
        goes_left, units = first_set(self._evaluator, own, cutoff, slack)
        where = set_split(categorical.runs.features[first], goes_left[:, -1])
        if choice is not None:
            other = choice.where[:, FEATURE]
            by_set = (good.any(1) & ((other < 0) | (where[:, FEATURE] < other)))[:, None]
            where, units = where.where(by_set, choice.where), units.where(by_set, choice.left)
            goes_left = goes_left & by_set
        return settle(self.problem, SplitInfo(where, goes_left[:, :-1], units), total, cutoff)
