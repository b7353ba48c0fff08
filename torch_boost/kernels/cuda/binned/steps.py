"""Launching the kernels that work on nodes. Every shape is known beforehand, so a tree can be replayed as a graph."""

import torch
from torch import Tensor

from torch_boost.kernels.bins import MAX_BINS
from torch_boost.kernels.cuda.binned.cuts import NodeTensors
from torch_boost.kernels.cuda.binned.lanes import float_settings
from torch_boost.kernels.cuda.binned.nodes import open_children, weigh
from torch_boost.kernels.cuda.binned.output import N_TREE_INTS, SET_SIZE, write_trees
from torch_boost.kernels.cuda.binned.search import ColumnTensors, choose_splits, score_features
from torch_boost.kernels.cuda.launch import FEW_REGISTERS, NO_SPILLS, Scratch, Tiling, launch
from torch_boost.kernels.cuda.turns import FEATURES
from torch_boost.kernels.levels.binned import BinnedProblem, RowPasses
from torch_boost.kernels.levels.nodes import NEVER, NodeTable, as_slice, feature_positions
from torch_boost.kernels.trees import TreeArrays

MAX_UNREAD_DEPTH = 12
UNREAD_LEVELS = 8  # of a deeper tree, whose later levels would be mostly spare nodes
CELLS = MAX_BINS + 1  # so that a numeric column is one block


class TritonSteps:
    """`NodeSteps`. The trees end in spare nodes, and their sets in spare entries."""

    def __init__(self, problem: BinnedProblem, tiling: Tiling) -> None:
        params = problem.params
        columns = problem.columns
        device = problem.table.codes.device
        self.unread_levels = params.max_depth if params.max_depth <= MAX_UNREAD_DEPTH else UNREAD_LEVELS
        self._params = params
        self._sample = problem.sample
        self._columns = columns
        self._tiling = tiling
        self._n_features = len(problem.table.n_bins)
        self._settings = float_settings(problem)
        self._directions = torch.tensor(params.monotone or [0] * self._n_features, device=device)
        self._column_tensors = ColumnTensors(
            columns.first_cell, columns.is_categorical, columns.first_pair, columns.last_left, self._directions
        )
        self._positions = feature_positions(problem.sample.features, self._n_features)
        self._no_sets = torch.empty((len(self._positions), 0), dtype=torch.int32, device=device)

        self._turns = Scratch(torch.int64, device)
        self._scores = Scratch(torch.float64, device)
        self._queue = Scratch(torch.int64, device)
        self._index_in_tree = Scratch(torch.int32, device)

    def open_children(self, nodes: NodeTable, parents: Tensor, new: range, first_kept: int) -> None:
        tables = (nodes.ints, nodes.floats, parents, self._directions, self._settings)
        limits = (self._sample.min_split, self._sample.min_leaf, self._params.max_depth)
        launch(open_children, len(parents), *tables, *limits, new.start, first_kept, warps=1)
        nodes.extend_paths(parents, new)

    def weigh(self, nodes: NodeTable, new: range, measures: Tensor) -> None:
        assert len(measures) <= self._tiling.parts
        self._weighed = new
        turns = self._turns(len(new), self._n_features)
        tables = (nodes.ints, nodes.floats, nodes.value, turns, measures, self._settings)
        draw = (self._positions, self._n_features, self._sample.features.shape[1], self._params.n_drawn)
        sizes = (new.start, len(new), len(measures))
        launch(weigh, len(new), *tables, *draw, *sizes, PARTS=self._tiling.parts, FEATURES=FEATURES)
        if self._params.interactions:
            turns.masked_fill_(~nodes.constraints.usable(nodes.path[as_slice(new)]), NEVER)

    def search(self, nodes: NodeTable, new: range, summed: Tensor, kept: Tensor) -> None:
        params = self._params
        sample = self._sample
        columns = self._columns
        shared = (
            self._scores(len(new), self._n_features),
            self._turns(len(self._weighed), self._n_features),
            kept,
            self._column_tensors,
            NodeTensors(nodes.ints, nodes.floats, self._settings, sample.min_split, sample.min_leaf, sample.group_cost),
            params.min_category_count,
            self._n_features,
            columns.n_cells,
            len(kept),
            new.start,
            new.start - self._weighed.start,
        )
        other_groups = self._tiling.other_groups if columns.max_categories else 0
        options = {"warps": 8, "CELLS": CELLS, "OTHERS": other_groups}
        copies = (summed, len(summed), len(new))
        n_programs = len(new) * self._n_features
        launch(score_features, n_programs, *shared, *copies, params.max_depth, **options, **FEW_REGISTERS)
        sets = (nodes.listed, columns.max_categories)
        launch(choose_splits, len(new), *shared, *sets, params.n_drawn, **options, **NO_SPILLS)

    def trees(self, nodes: NodeTable, rows: RowPasses) -> list[TreeArrays]:
        params = self._params
        columns = self._columns
        max_leaves = min(params.max_leaves or len(nodes), 2 ** min(params.max_depth, 31))
        max_nodes = min(2 * max_leaves - 1, len(nodes) - nodes.n_members + 1)
        tree_ints = nodes.ints.new_empty((nodes.n_members, max_nodes, N_TREE_INTS.value))
        tree_floats = nodes.floats.new_empty((nodes.n_members, max_nodes, 2))
        sets = self._no_sets
        if columns.max_categories:
            sets = sets.new_empty((nodes.n_members, max_nodes // 2 * columns.max_categories))

        index_in_tree = self._index_in_tree(len(nodes))
        outputs = (tree_ints, tree_floats, sets, index_in_tree, self._queue(nodes.n_members, max_nodes))
        tables = (nodes.ints, nodes.floats, nodes.value, nodes.listed, columns.first_cell, columns.is_categorical)
        sizes = (columns.max_categories, max_nodes)
        launch(write_trees, nodes.n_members, *outputs, *tables, *sizes, NODES=self._tiling.block // 8)

        leaves = rows.leaves(nodes, index_in_tree)
        where = tree_ints[..., : SET_SIZE.value]
        set_sizes = tree_ints[..., SET_SIZE.value]
        fields = (where, set_sizes, sets, tree_floats[..., 0], tree_floats[..., 1:], leaves)
        return [TreeArrays(*tree) for tree in zip(*fields, strict=True)]
