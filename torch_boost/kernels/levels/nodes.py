"""The nodes of a batch of trees while they grow, and the trees that they become."""

import torch
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.kernels.hashing import hashed
from torch_boost.kernels.interface import FEATURE
from torch_boost.kernels.levels import records
from torch_boost.kernels.levels.constraints import Constraints
from torch_boost.kernels.trees import TreeArrays

CATEGORY_BITS = 16  # sets travel as ascending keys, `node << CATEGORY_BITS | category`
NEVER = 2**40  # the turn of a feature that a node may not split on


class NodeTable:
    """The nodes of all members, in the order in which they were made. A root has its member's number.

    The table keeps its memory from one batch to the next. Its properties are views of the nodes made so far.
    """

    def __init__(self, keys: Tensor, n_outputs: int, constraints: Constraints, n_categories: int = 0) -> None:
        """The roots' `keys` are read at each restart. A search that lists sets here gives their `n_categories`."""
        self.n_members = len(keys)
        self.constraints = constraints
        self._keys = keys
        self._size = 0
        self._numbers: dict[range, Tensor] = {}

        self.ints = keys.new_zeros((self.n_members, records.N_INTS))
        self.floats = keys.new_zeros((self.n_members, records.N_FLOATS), dtype=torch.float64)
        self.value = self.floats.new_zeros((self.n_members, n_outputs))
        self.path = constraints.root_paths(self.n_members)
        self.listed = keys.new_zeros((self.n_members, n_categories), dtype=torch.int8)  # go against missing values

        self.ints[:, records.MEMBER] = self.numbers(range(self.n_members))
        self.ints[:, records.IS_LIGHT] = 1
        self.ints[:, records.SOURCE] = records.SUMMED
        self.floats[:, records.GAIN] = -1.0
        self.floats[:, records.LOWER_BOUND] = -torch.inf
        self.floats[:, records.UPPER_BOUND] = torch.inf
        self._root_ints = self.ints.clone()
        self._is_key = torch.arange(records.N_INTS, device=keys.device) == records.KEY

    def __len__(self) -> int:
        return self._size

    @property
    def member(self) -> Tensor:
        return self.ints[: self._size, records.MEMBER]

    @property
    def child(self) -> Tensor:
        return self.ints[: self._size, records.CHILD]

    @property
    def where(self) -> Tensor:
        return self.ints[: self._size, records.WHERE : records.WHERE + 5]

    @property
    def gain(self) -> Tensor:
        return self.floats[: self._size, records.GAIN]

    @property
    def limits(self) -> Tensor:
        return self.floats[: self._size, records.LOWER_BOUND : records.UPPER_BOUND + 1]

    def numbers(self, nodes: range) -> Tensor:
        """Return a range of nodes as a tensor, which must not be changed."""
        if nodes not in self._numbers:
            if len(self._numbers) > 64:  # ranges that depend on the data seldom come again
                self._numbers.clear()
            self._numbers[nodes] = torch.arange(nodes.start, nodes.stop, device=self._keys.device)
        return self._numbers[nodes]

    def restart(self) -> range:
        """Forget all nodes but the roots, and return those."""
        self._size = self.n_members
        torch.where(self._is_key, self._keys[:, None], self._root_ints, out=self.ints[: self._size])
        return range(self._size)

    def add(self, n_nodes: int) -> range:
        """Make room for more nodes, and return them."""
        new = range(self._size, self._size + n_nodes)
        self._size = new.stop
        if new.stop > len(self.ints):
            capacity = max(new.stop, 3 * len(self.ints) // 2)
            for name in ("ints", "floats", "value", "path", "listed"):
                old = getattr(self, name)
                enlarged = old.new_zeros((capacity, old.shape[1]))
                enlarged[: len(old)] = old
                setattr(self, name, enlarged)
        return new

    def open_children(self, parents: Tensor, new: range) -> None:
        """Begin each parent's two children as copies of it, and mark it as split if it has a split."""
        children = as_slice(new)
        numbers = self.numbers(new)
        parent = parents.repeat_interleave(2)
        ints = self.ints[parent]
        ints[:, records.KEY] = hashed(ints[:, records.KEY], (numbers - new.start) % 2)
        ints[:, records.DEPTH] += 1
        ints[:, records.PARENT] = parent
        ints[:, records.CHILD] = 0
        self.ints[children] = ints
        self.floats[children] = self.floats[parent]

        self.child[parents] = numbers[::2].where(self.gain[parents] >= 0, self.child[parents])
        self.gain.index_fill_(0, parents, -1.0)
        self.gain[children].fill_(-1.0)
        self.extend_paths(parents, new)

    def extend_paths(self, parents: Tensor, new: range) -> None:
        """Give the children their parents' paths and features, if some features may not interact."""
        if self.path.shape[1]:
            self.path[as_slice(new)] = self.constraints.child_paths(self.path[parents], self.where[parents, FEATURE])

    def narrow_limits(self, new: range, values: Tensor) -> None:
        """After splits on monotone features, keep children to their side of the middle of their `values`."""
        left = slice(new.start, new.stop, 2)
        feature = self.where[self.ints[left, records.PARENT], FEATURE]
        self.limits[as_slice(new)] = self.constraints.child_limits(self.limits[left].T, feature, values).T

    def listed_sets(self, first_nodes: range) -> Tensor:
        """Return the sets that the first nodes have in `listed`, as keys."""
        node, category = self.listed[as_slice(first_nodes)].nonzero().unbind(1)
        return node << CATEGORY_BITS | category

    def level_order(self) -> tuple[Tensor, Tensor]:
        """Return the nodes in the order of their trees' `TreeArrays`, and each node's index within its own tree."""
        levels = []
        level = self.numbers(range(self.n_members))
        while len(level):
            levels.append(level)
            left = self.child[level]
            left = left[left > 0]
            level = torch.stack([left, left + 1], 1).flatten()
        order = torch.cat(levels)
        order = order[self.member[order].argsort(stable=True)]

        member = self.member[order]
        index_in_tree = torch.zeros(self._size, dtype=torch.int32, device=order.device)
        indices = torch.arange(len(order), device=order.device) - ragged.starts(member.bincount())[member]
        index_in_tree[order] = indices.int()
        return order, index_in_tree

    def trees(self, order: Tensor, sets: Tensor, node_of_row: Tensor) -> list[TreeArrays]:
        """Return each member's nodes as a tree, given their `level_order` and the keys of their `sets`."""
        is_split = self.child > 0
        sets = sets[is_split[sets >> CATEGORY_BITS]]
        set_sizes = (sets >> CATEGORY_BITS).bincount(minlength=self._size)
        categories = (sets[ragged.indices(set_sizes, order)] % 2**CATEGORY_BITS).int()
        n_categories = set_sizes.new_zeros(self.n_members).index_add_(0, self.member, set_sizes)

        tree_sizes = self.member[order].bincount().tolist()
        trees = zip(
            self.where.where(is_split[:, None], -1)[order].split(tree_sizes),
            set_sizes[order].split(tree_sizes),
            categories.split(n_categories.tolist()),
            self.floats[order, records.WEIGHT].split(tree_sizes),
            self.value[order].split(tree_sizes),
            node_of_row,
            strict=True,
        )
        return [TreeArrays(*fields) for fields in trees]


def feature_positions(features: Tensor, n_features: int) -> Tensor:
    """Return each feature's index among a member's `features` [members, features of the table], or else `NEVER`."""
    indices = torch.arange(features.shape[1], device=features.device).expand_as(features)
    return features.new_full((len(features), n_features), NEVER).scatter_(1, features, indices)


def as_slice(nodes: range) -> slice:
    """Return a range as an index that gives a view."""
    return slice(nodes.start, nodes.stop)
