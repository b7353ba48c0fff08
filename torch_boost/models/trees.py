"""A fitted sum of trees, or of stumps."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.rows import Input
from torch_boost.data.sparse import SparseMatrix
from torch_boost.kernels.cpu.prediction.predictor import PackedTrees, find_leaves, sum_leaves
from torch_boost.kernels.cpu.prediction.shallow import FEWEST_ROWS, MOST_SPLITS, sum_shallow
from torch_boost.models.base import Model, in_chunks, require, require_numbers, require_tensor
from torch_boost.models.ensemble import Ensemble
from torch_boost.models.predictor import DeviceTrees, StepTable, descend, pack_trees, tabulate
from torch_boost.models.splits import Splits

_LISTS = ("is_split", "sizes", "gains", "covers", "leaf_values")


class Trees(Ensemble, kind="trees"):
    """Nodes lie tree after tree, level by level and from left to right, and so do the splits and the leaves.

    That order is the whole structure: a tree's split number `j` has the children `2j + 1` and `2j + 2`.
    """

    is_split: Tensor  # [nodes], bool
    sizes: Tensor  # [rounds, members], int64: each tree's splits
    gains: Tensor  # [splits], float64: each split's share of its tree's fall in impurity
    covers: Tensor  # [leaves], float64: the weight, or H, of each leaf's rows; zeros in a tree from release 1
    leaf_values: Tensor  # [leaves, outputs]

    def __init__(self, splits: Splits, *lists: Tensor) -> None:
        """Take the buffers in the order in which they are declared."""
        super().__init__()
        self.splits = splits  # [splits]
        for name, tensor in zip(_LISTS, lists, strict=True):
            self.register_buffer(name, tensor)
        self._derive()

    def _derive(self) -> None:
        self._predictor: Any = None  # derived when first needed
        self._narrowed: tuple[Tensor, Trees] | None = None  # likewise
        self._on_device: DeviceTrees | None = None
        sizes = self.sizes.cpu().numpy().ravel()
        before = np.append(0, self.is_split.cpu().numpy().cumsum())
        roots = (2 * sizes + 1).cumsum() - 2 * sizes - 1
        n_nodes = np.ones_like(sizes)
        self.depth = 0
        while (n_nodes <= 2 * sizes).any():  # the nodes down to the next level are the root and the splits' children
            n_nodes = 1 + 2 * (before[roots + n_nodes] - before[roots])
            self.depth = self.depth + 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.sizes.shape[0], self.sizes.shape[1]

    def scores(self, X: Input) -> Tensor:
        X = self.splits.checked(X)
        if isinstance(X, SparseMatrix):
            return self._by_blocks(X, Trees.scores)
        if not self.shape[0]:  # onnxruntime cannot reshape the values of no rounds
            return X.new_zeros((X.shape[0], self.n_outputs), dtype=torch.float64)
        if self._by_kernel(X):
            roots = self._roots().view(self.shape).numpy()
            add = sum_shallow if len(X) >= FEWEST_ROWS and self.sizes.max() <= MOST_SPLITS else sum_leaves
            return torch.from_numpy(add(self._packed(), roots, self._coded(X), self.leaf_values.numpy()))
        if DeviceTrees.serve(X):
            return self._by_triton(X, self._roots().view(self.shape), self.leaf_values)
        return in_chunks(X, self.sizes.numel() * (1 + self.leaf_values.shape[1]), lambda rows: self.each(rows).sum(1))

    def leaves(self, X: Input, trees: Tensor | None = None) -> Tensor:
        """Return the leaf that each row reaches in all or some `trees` [rows, trees], numbered through all trees."""
        X = self.splits.checked(X)
        if isinstance(X, SparseMatrix):
            return self._by_blocks(X, lambda narrow, block: narrow.leaves(block, trees))
        trees = torch.arange(self.sizes.numel(), device=X.device) if trees is None else trees.to(X.device)
        roots = self._roots()[trees]
        if self._by_kernel(X):
            return torch.from_numpy(find_leaves(self._packed(), roots.numpy(), self._coded(X)))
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
        return self.leaf_values[self.leaves(X)].reshape(X.shape[0], self.shape[0], self.n_outputs)

    def round_outputs(self, X: Input) -> Iterator[Tensor]:
        for rounds in self.numbers().split(max(1, 2**22 // (len(X) * self.n_outputs or 1))) if self.shape[0] else ():
            leaves = self.leaves(X, rounds.flatten()).unflatten(1, rounds.shape).transpose(0, 1)
            yield from self.leaf_values[leaves].flatten(2).unbind()

    def _by_blocks(self, X: SparseMatrix, work: Callable[[Any, Tensor], Tensor]) -> Tensor:
        """Return `work` of these trees on only the features that they read, of which a few rows at a time are dense."""
        if self._narrowed is None or self._narrowed[0].device != X.device:
            features, splits = self.splits.narrowed()
            self._narrowed = features, type(self)(splits, *map(self.get_buffer, _LISTS))
        features, narrow = self._narrowed
        return torch.cat([work(narrow, block) for block in X.blocks(features)])

    def _by_kernel(self, X: Tensor) -> bool:
        return X.device.type == "cpu" and not torch.compiler.is_compiling()

    def _by_triton(self, X: Tensor, roots: Tensor, leaf_values: Tensor) -> Tensor:
        if self._on_device is None or self._on_device.device != X.device:
            self._on_device = DeviceTrees(pack_trees(self.splits, self.is_split, self.sizes.flatten()), X.device)
        return self._on_device.sum_leaves(roots, self.splits.coded(X), leaf_values)

    def _coded(self, X: Tensor) -> np.ndarray:
        return self.splits.coded(X).numpy()

    def _packed(self) -> PackedTrees:
        if self._predictor is None:
            self._predictor = pack_trees(self.splits, self.is_split, self.sizes.flatten())
        return self._predictor

    def _roots(self) -> Tensor:
        return ragged.starts(2 * self.sizes.flatten() + 1)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        lists = (torch.cat([part.get_buffer(name) for part in parts]) for name in _LISTS)
        return cls(Splits.joined([part.splits for part in parts]), *lists)

    def take(self, numbers: Tensor) -> Self:
        sizes = self.sizes.flatten()
        numbers = numbers.to(self.device)
        splits, nodes, leaves = (ragged.places(each, numbers.flatten()) for each in (sizes, 2 * sizes + 1, sizes + 1))
        lists = (self.is_split[nodes], sizes[numbers], self.gains[splits], self.covers[leaves])
        return type(self)(self.splits.take(splits), *lists, self.leaf_values[leaves])

    def singles(self) -> list[Model]:
        sizes = self.sizes.flatten()
        nodes = self.is_split.split((2 * sizes + 1).tolist())
        gains = self.gains.split(sizes.tolist())
        leaves = (each.split((sizes + 1).tolist()) for each in (self.covers, self.leaf_values))
        return list(map(type(self), self.splits.chunks(sizes), nodes, sizes[:, None, None], gains, *leaves))

    def leaf_counts(self) -> Tensor:
        return self.sizes.flatten().cpu() + 1

    def with_leaf_values(self, leaf_values: Tensor) -> Self:
        return type(self)(self.splits, self.is_split, self.sizes, self.gains, self.covers, leaf_values)

    def weighted_importances(self, weights: Tensor) -> Tensor:
        return self.splits.by_feature(self.gains.cpu() * weights.repeat_interleave(self.sizes.flatten().cpu()))

    def additive_terms(self) -> Self:
        return self

    def check_columns(self, n_categories: list[int]) -> None:
        require(n_categories == self.splits.n_categories.tolist(), "the columns do not match the model")

    def state(self) -> dict[str, Any]:
        return {"kind": self.kind, **self._buffers, **self.splits._buffers}

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        is_split, sizes, gains, covers, leaf_values = (state[name] for name in _LISTS)
        splits = Splits.from_state(state)
        n_splits = len(splits.feature)
        require_tensor(sizes, "sizes", torch.int64, None, None)
        require((sizes >= 0).all() and sum(sizes.flatten().tolist()) == n_splits, "trees and splits differ in number")
        require_numbers(gains, "gains", n_splits)
        require_numbers(leaf_values, "leaf_values", n_splits + sizes.numel(), None)
        require((require_numbers(covers, "covers", len(leaf_values)) >= 0).all(), "a cover is negative")
        _check_structure(is_split, sizes.flatten())
        return cls(splits, is_split, sizes, gains, covers, leaf_values)

    def _check_loadable(self, state_dict: dict[str, Tensor], prefix: str) -> None:
        """Hold a `state_dict` to a model file's checks, since kernels trust their indices."""
        given = {name.rpartition(".")[2]: state_dict.get(prefix + name, own) for name, own in self.state_dict().items()}
        try:
            self._rebuilt(given)
        except ValueError as error:
            raise ValueError(
                f"The state_dict does not fit {type(self).__name__}: {error}. Load all its tensors, and cast none."
            ) from error

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self._derive()


class Stumps(Trees, kind="stumps"):
    """Trees of exactly one split. Their sum is a step function of each feature, which predicts faster.

    A constant stump has a split too, whose sides are alike.
    """

    @classmethod
    def of(cls, splits: Splits, sides: Tensor, covers: Tensor | None = None) -> Self:
        """Return the stumps whose leaves have the values `sides` [rounds, members, 2, outputs], and these `covers`."""
        covers = sides.new_zeros(sides.shape[:3]) if covers is None else covers
        sizes = torch.ones(sides.shape[:2], dtype=torch.int64, device=sides.device)
        is_split = torch.arange(3 * sizes.numel(), device=sides.device) % 3 == 0
        return cls(splits, is_split, sizes, sizes.flatten().double(), covers.flatten(), sides.flatten(0, 2))

    @property
    def sides(self) -> Tensor:
        """The leaves' values [rounds, members, 2, outputs]."""
        return self.leaf_values.view(*self.shape, 2, self.leaf_values.shape[1])

    def _derive(self) -> None:
        self._predictor = self._narrowed = self._on_device = None
        self.depth = int(self.sizes.numel() > 0)

    def scores(self, X: Input) -> Tensor:
        if torch.compiler.is_compiling():
            return super().scores(X)
        X = self.splits.checked(X)
        if isinstance(X, SparseMatrix):
            return self._by_blocks(X, Stumps.scores)
        if self._predictor is None:
            self._predictor = StepTable(tabulate(self.splits, self.sides))
        return self._predictor(X)

    def _by_kernel(self, X: Tensor) -> bool:
        return False  # one level of plain torch is fast enough, and needs no compiling

    def learners(self, leaf_weights: Tensor) -> list[Model]:
        sides = leaf_weights.unflatten(0, (len(leaf_weights) // 2, 2))
        sides = torch.where(sides.any(2, keepdim=True), sides, sides.sum(1, keepdim=True))  # the constant's empty side
        return super().learners(sides.flatten(0, 1))

    def weighted_importances(self, weights: Tensor) -> Tensor:
        return super().weighted_importances(weights * self.depend_on_rows().flatten().cpu())

    def depend_on_rows(self) -> Tensor:
        """Say which stumps' sides differ [rounds, members]."""
        return (self.sides[:, :, 0] != self.sides[:, :, 1]).any(-1)

    @classmethod
    def _rebuilt(cls, state: dict[str, Any]) -> Self:
        stumps = super()._rebuilt(state)
        require((stumps.sizes == 1).all(), "a stump has more or less than one split")
        return stumps


def _check_structure(is_split: Tensor, sizes: Tensor) -> None:
    """Raise unless every node but a root is the child of an earlier split in its tree, and every child exists."""
    require_tensor(is_split, "is_split", torch.bool, int((2 * sizes + 1).sum()))
    tree = torch.repeat_interleave(2 * sizes + 1)
    waiting = (2 * is_split - 1).cumsum(0) + tree + 1  # after each node, the children of its tree that are yet to come
    is_last = torch.zeros_like(is_split).index_fill(0, (2 * sizes + 1).cumsum(0) - 1, True)
    require(torch.equal(waiting == 0, is_last) and (waiting >= 0).all(), "a node is out of range in its tree")
