"""A fitted sum of trees, or of stumps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torch_boost.data import ragged
from torch_boost.data.rows import Input
from torch_boost.data.sparse import SparseMatrix
from torch_boost.models.base import Model
from torch_boost.models.checks import require, require_numbers, require_tensor
from torch_boost.models.chunks import in_chunks
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.predictor import DeviceTrees, HostTrees, StepTable, descend, pack_trees, tabulate
from torch_boost.models.splits import Splits

_BUFFERS = ("is_split", "sizes", "gains", "covers", "leaf_values")
_STAGED_CELLS = 2**22  # the outputs that `round_outputs` computes at once


class Trees(Ensemble, kind="trees"):
    """Nodes lie tree after tree, level by level and from left to right, and so do the splits and the leaves.

    That order is the whole structure: a tree's split number `j` has the children `2j + 1` and `2j + 2`.
    """

    is_split: Tensor  # [nodes], bool
    sizes: Tensor  # [rounds, members], int64: each tree's splits
    gains: Tensor  # [splits], float64: each split's fraction of its tree's decrease in impurity
    covers: Tensor  # [leaves], float64: the weight, or H, of each leaf's rows; zeros in a tree of format 1
    leaf_values: Tensor  # [leaves, outputs]; a parameter in a trainable copy
    has_logits = False  # whether that parameter holds the logits of class probabilities

    def __init__(
        self, splits: Splits, is_split: Tensor, sizes: Tensor, gains: Tensor, covers: Tensor, leaf_values: Tensor
    ) -> None:
        super().__init__()
        self.splits = splits
        self.register_buffer("is_split", is_split)
        self.register_buffer("sizes", sizes)
        self.register_buffer("gains", gains)
        self.register_buffer("covers", covers)
        self.set_leaf_values(leaf_values)

    def set_leaf_values(self, leaf_values: Tensor) -> None:
        """Replace the leaves' values in place. An `nn.Parameter` makes the trees trainable."""
        if isinstance(leaf_values, nn.Parameter):
            self.leaf_values = leaf_values
        else:
            self.register_buffer("leaf_values", leaf_values)
        self._reset_derived()

    @property
    def is_trainable(self) -> bool:
        return "leaf_values" in self._parameters

    def leaf_outputs(self) -> Tensor:
        """Return what each leaf adds to the scores [leaves, outputs]."""
        return self.leaf_values.softmax(1) if self.has_logits else self.leaf_values

    def _reset_derived(self) -> None:
        """Measure the depth, and forget the faster forms, each of which is made when it is first needed."""
        self.depth = self._measure_depth()
        self._on_host: HostTrees | None = None
        self._on_device: DeviceTrees | None = None
        self._narrowed: tuple[Tensor, Trees] | None = None

    def _measure_depth(self) -> int:
        tree_nodes = 2 * self.sizes.cpu().numpy().ravel() + 1
        roots = tree_nodes.cumsum() - tree_nodes
        splits_before = np.append(0, self.is_split.cpu().numpy().cumsum())

        depth = 0
        n_reached = np.ones_like(tree_nodes)  # each tree's nodes down to `depth`
        while (n_reached < tree_nodes).any():
            n_splits = splits_before[roots + n_reached] - splits_before[roots]
            n_reached = 1 + 2 * n_splits  # the root, and those splits' children
            depth += 1
        return depth

    @property
    def device(self) -> torch.device:
        return self.sizes.device

    @property
    def shape(self) -> tuple[int, int]:
        n_rounds, n_members = self.sizes.shape
        return n_rounds, n_members

    def scores(self, X: Input) -> Tensor:
        X = self.splits.checked(X)
        if not self.shape[0]:  # onnxruntime cannot reshape the values of no rounds
            return torch.zeros((X.shape[0], self.n_outputs), dtype=torch.float64, device=X.device)
        if self.is_trainable:
            return self._summed_rounds(X)
        if isinstance(X, SparseMatrix):
            return self._by_blocks(X, Trees.scores)

        if self._by_kernel(X):
            return self._host_trees().sum_leaves(X, self.leaf_values)
        if DeviceTrees.serve(X):
            return self._by_triton(X, self._roots().view(self.shape), self.leaf_values)
        return self._summed_rounds(X)

    def _summed_rounds(self, X: Input) -> Tensor:
        """Return the scores by a lookup in torch, through which gradients reach the leaves."""
        row_width = self.sizes.numel() * (1 + self.leaf_values.shape[1])
        return in_chunks(X, row_width, lambda rows: self.each(rows).sum(1))

    def leaves(self, X: Input, trees: Tensor | None = None) -> Tensor:
        """Return the leaf that each row reaches in all or some `trees` [rows, trees], numbered through all trees."""
        X = self.splits.checked(X)
        if isinstance(X, SparseMatrix):
            return self._by_blocks(X, lambda narrow, block: narrow.leaves(block, trees))

        trees = torch.arange(self.sizes.numel(), device=X.device) if trees is None else trees.to(X.device)
        roots = self._roots()[trees]
        if self._by_kernel(X):
            return self._host_trees().find_leaves(roots, X)
        if DeviceTrees.serve(X):
            numbers = torch.arange(len(self.leaf_values), dtype=torch.float64, device=X.device)
            return self._by_triton(X, roots[None], numbers[:, None]).long()
        return descend(self.splits, self.is_split, (trees, roots), self.depth, self.splits.coded(X))

    def nodes(self, X: Input) -> Tensor:
        """Return the node that each row ends in [rows, trees], numbered from each tree's root."""
        node_of_leaf = (~self.is_split).nonzero()[:, 0]
        roots = self._roots()
        return in_chunks(X, len(roots), lambda rows: node_of_leaf[self.leaves(rows)] - roots)

    def each(self, X: Input) -> Tensor:
        outputs = self.leaf_outputs()
        leaves = self.leaves(X).reshape(-1, 1).expand(-1, outputs.shape[1])
        # The gradient of `gather` is one scatter, where that of indexing sorts the indices on CUDA.
        return outputs.gather(0, leaves).reshape(X.shape[0], self.shape[0], self.n_outputs)

    def round_outputs(self, X: Input) -> Iterator[Tensor]:
        if not self.shape[0]:
            return
        cells_per_round = max(1, len(X) * self.n_outputs)
        for rounds in self.numbers().split(max(1, _STAGED_CELLS // cells_per_round)):
            leaves = self.leaves(X, rounds.flatten()).unflatten(1, rounds.shape)  # [rows, rounds, members]
            yield from self.leaf_outputs()[leaves.transpose(0, 1)].flatten(2).unbind()

    def _by_blocks(self, X: SparseMatrix, work: Callable[[Any, Tensor], Tensor]) -> Tensor:
        """Return `work(trees, block)` for dense blocks of rows, which have only the features that the trees read."""
        if self._narrowed is None or self._narrowed[0].device != X.device:
            features, splits = self.splits.narrowed()
            self._narrowed = features, self.with_splits(splits)
        features, narrow = self._narrowed
        return torch.cat([work(narrow, block) for block in X.blocks(features)])

    def _by_kernel(self, X: Tensor) -> bool:
        return X.is_cpu and not torch.compiler.is_compiling()

    def _by_triton(self, X: Tensor, roots: Tensor, leaf_values: Tensor) -> Tensor:
        if self._on_device is None or self._on_device.device != X.device:
            self._on_device = DeviceTrees(pack_trees(self.splits, self.is_split, self.sizes.flatten()), X.device)
        return self._on_device.sum_leaves(roots, self.splits.coded(X), leaf_values)

    def _host_trees(self) -> HostTrees:
        if self._on_host is None:
            self._on_host = HostTrees(self.splits, self.is_split, self.sizes)
        return self._on_host

    def _roots(self) -> Tensor:
        return ragged.starts(2 * self.sizes.flatten() + 1)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        buffers = {name: torch.cat([part.get_buffer(name) for part in parts]) for name in _BUFFERS}
        return cls(Splits.joined([part.splits for part in parts]), **buffers)

    def take(self, numbers: Tensor) -> Self:
        numbers = numbers.to(self.device)
        sizes = self.sizes.flatten()
        splits = ragged.indices(sizes, numbers.flatten())
        nodes = ragged.indices(2 * sizes + 1, numbers.flatten())
        leaves = ragged.indices(sizes + 1, numbers.flatten())
        return type(self)(
            splits=self.splits.take(splits),
            is_split=self.is_split[nodes],
            sizes=sizes[numbers],
            gains=self.gains[splits],
            covers=self.covers[leaves],
            leaf_values=self.leaf_values[leaves],
        )

    def singles(self) -> list[Model]:
        sizes = self.sizes.flatten()
        n_leaves = (sizes + 1).tolist()
        arguments_by_tree = zip(
            self.splits.chunks(sizes),
            self.is_split.split((2 * sizes + 1).tolist()),
            sizes[:, None, None],
            self.gains.split(sizes.tolist()),
            self.covers.split(n_leaves),
            self.leaf_values.split(n_leaves),
            strict=True,
        )
        return [type(self)(*arguments) for arguments in arguments_by_tree]

    def leaf_counts(self) -> Tensor:
        return self.sizes.flatten().cpu() + 1

    def with_leaf_values(self, leaf_values: Tensor) -> Self:
        return type(self)(self.splits, self.is_split, self.sizes, self.gains, self.covers, leaf_values)

    def with_splits(self, splits: Splits) -> Self:
        return type(self)(splits, self.is_split, self.sizes, self.gains, self.covers, self.leaf_values)

    def weighted_importances(self, weights: Tensor) -> Tensor:
        split_weights = weights.repeat_interleave(self.sizes.flatten().cpu())
        return self.splits.by_feature(self.gains.cpu() * split_weights)

    def additive_terms(self) -> Self:
        return self

    def check_columns(self, n_categories: list[int]) -> None:
        require(n_categories == self.splits.n_categories.tolist(), "the columns do not match the model")

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"kind": self.kind, **self._buffers, **self.splits._buffers}
        if self.is_trainable:  # which only a pickle holds
            state |= {"leaf_values": self.leaf_values, "has_logits": self.has_logits}
        return state

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        splits = Splits.from_state(state)
        n_splits = len(splits.feature)

        sizes = state["sizes"]
        require_tensor(sizes, "sizes", torch.int64, None, None)
        require((sizes >= 0).all() and sum(sizes.flatten().tolist()) == n_splits, "trees and splits differ in number")
        n_leaves = n_splits + sizes.numel()

        gains = require_numbers(state["gains"], "gains", n_splits)
        leaf_values = require_numbers(state["leaf_values"], "leaf_values", n_leaves, None)
        covers = require_numbers(state["covers"], "covers", n_leaves)
        require((covers >= 0).all(), "a cover is negative")
        _check_structure(state["is_split"], sizes.flatten())

        trees = cls(splits, state["is_split"], sizes, gains, covers, leaf_values)
        trees.has_logits = trees.is_trainable and state.get("has_logits", False)
        return trees

    def _check_loadable(self, state_dict: dict[str, Tensor], prefix: str) -> None:
        """Hold a `state_dict` to a model file's checks, since kernels trust their indices."""
        state = {}
        for key, present in self.state_dict().items():
            state[key.removeprefix("splits.")] = state_dict.get(prefix + key, present)
        try:
            self._rebuilt(state)
        except ValueError as error:
            raise ValueError(
                f"The state_dict does not fit {type(self).__name__}: {error}. Load all its tensors, and cast none."
            ) from error

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._reset_derived()


class Stumps(Trees, kind="stumps"):
    """Trees of exactly one split. Their sum is a step function of each feature, which predicts faster.

    A constant stump has a split too, whose sides are alike.
    """

    @classmethod
    def of(cls, splits: Splits, sides: Tensor, covers: Tensor | None = None) -> Self:
        """Return the stumps whose leaves have the values `sides` [rounds, members, 2, outputs], and these `covers`."""
        if covers is None:
            covers = sides.new_zeros(sides.shape[:3])
        sizes = torch.ones(sides.shape[:2], dtype=torch.int64, device=sides.device)
        is_split = torch.arange(3 * sizes.numel(), device=sides.device) % 3 == 0
        gains = sizes.flatten().double()
        return cls(splits, is_split, sizes, gains, covers.flatten(), sides.flatten(0, 2))

    @property
    def sides(self) -> Tensor:
        """The leaves' values [rounds, members, 2, outputs]."""
        return self.leaf_values.view(*self.shape, 2, self.leaf_values.shape[1])

    def _reset_derived(self) -> None:
        super()._reset_derived()
        self._step_table: StepTable | None = None

    def _measure_depth(self) -> int:
        return 1 if self.sizes.numel() else 0

    def scores(self, X: Input) -> Tensor:
        if torch.compiler.is_compiling() or self.is_trainable:
            return super().scores(X)
        X = self.splits.checked(X)
        if isinstance(X, SparseMatrix):
            return self._by_blocks(X, Stumps.scores)
        if self._step_table is None:
            self._step_table = StepTable(tabulate(self.splits, self.sides))
        return self._step_table(X)

    def _by_kernel(self, X: Tensor) -> bool:
        return False  # one level of plain torch is fast enough, and needs no compiling

    def learners(self, leaf_weights: Tensor) -> list[Model]:
        sides = leaf_weights.unflatten(0, (len(leaf_weights) // 2, 2))
        has_weight = sides.any(2, keepdim=True)  # a constant stump's empty side takes the other's weights
        sides = torch.where(has_weight, sides, sides.sum(1, keepdim=True))
        return super().learners(sides.flatten(0, 1))

    def weighted_importances(self, weights: Tensor) -> Tensor:
        is_constant = ~self.depend_on_rows().flatten().cpu()
        return super().weighted_importances(weights.masked_fill(is_constant, 0.0))

    def depend_on_rows(self) -> Tensor:
        """Say which stumps' sides differ [rounds, members]."""
        return (self.sides[:, :, 0] != self.sides[:, :, 1]).any(-1)

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        stumps = super()._rebuilt(state)
        require((stumps.sizes == 1).all(), "a stump does not have exactly one split")
        return stumps


def _check_structure(is_split: Tensor, sizes: Tensor) -> None:
    """Raise unless every node but a root is the child of an earlier split in its tree, and every child exists."""
    n_nodes = 2 * sizes + 1
    require_tensor(is_split, "is_split", torch.bool, int(n_nodes.sum()))

    # A tree starts with one node pending, its root. Each node uses one up, and a split adds two.
    tree = torch.repeat_interleave(n_nodes)
    n_pending = torch.where(is_split, 1, -1).cumsum(0) + tree + 1
    is_last = torch.zeros_like(is_split).index_fill(0, n_nodes.cumsum(0) - 1, True)
    require(torch.equal(n_pending == 0, is_last) and (n_pending >= 0).all(), "a node is out of range in its tree")
