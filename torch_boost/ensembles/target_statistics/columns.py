"""The columns that trees with target statistics are grown on: some of the user's own, and then the statistics."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data import ragged
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import Matrix, SparseMatrix, dense
from torch_boost.kernels.bins import Bins, CodedTable
from torch_boost.kernels.trees import TreeArrays
from torch_boost.learners.binned import BinCodes, TreeTable
from torch_boost.learners.data import Data
from torch_boost.learners.ranks import Ranks
from torch_boost.learners.tree import TreeLearner, trimmed


class Columns(NamedTuple):
    """A table to grow trees on."""

    table: TreeTable
    find_leaves: Callable[[list[TreeArrays]], Tensor] | None  # [trees, rows], unless the table `routes_absent`


def category_codes(data: Data, max_bins: int | None, feature: int) -> Tensor:
    """Return each row's category as its number among `Data.searched_categories`, from 1; 0 for a missing value."""
    table = data.for_trees(max_bins)
    if isinstance(table, BinCodes):
        return table.table.codes[feature]

    column = dense(data.rows.values, columns=torch.tensor([feature], device=data.device))[:, 0]
    column = data.of_all_rows(column.double().contiguous())
    codes = torch.searchsorted(data.searched_categories()[feature].to(column), column) + 1
    return codes.masked_fill(column.isnan(), 0)


def make_columns(data: Data, learner: TreeLearner, kept: list[int], added: Tensor) -> Columns:
    """Return the `kept` features, followed by the columns whose bins are `added` [statistics, rows]."""
    table = data.for_trees(learner.max_bins)
    if isinstance(table, BinCodes):
        return Columns(table.like(_joined_codes(table.table, kept, added, data.ranks)), None)

    categories = data.searched_categories()
    kept_categories = [categories[feature].numpy() if len(categories[feature]) else None for feature in kept]
    schema = Schema([*kept_categories, *[None] * len(added)])
    joined = data.like(joined_values(data.rows.values, kept, data.of_own_rows(added.T)), schema)

    def find_leaves(trees: list[TreeArrays]) -> Tensor:
        model = learner.model(joined, trimmed(joined, trees))
        return joined.of_all_rows(model.nodes(joined.rows.values)).T

    searched = joined.for_trees(learner.max_bins)
    if learner.max_bins is None:
        joined.backend(n_classes=2)  # making the search sets `backend_name`
    data.backend_name = joined.backend_name
    return Columns(searched, None if searched.routes_absent else find_leaves)


def joined_values(values: Matrix, kept: list[int], added: Tensor) -> Matrix:
    """Return the `kept` columns of `values`, followed by the `added` [rows, statistics]."""
    values = values[: len(added)]  # a rank without rows has a dummy
    if isinstance(values, SparseMatrix):
        blocks = [values.csr[:, kept], sparse.csr_array(added.cpu().numpy(), dtype=values.csr.dtype)]
        return SparseMatrix.of(sparse.hstack(blocks, "csr")).to(values.device)
    return torch.cat([values[:, kept], added.to(values.dtype)], 1)


def _joined_codes(table: CodedTable, kept: list[int], added: Tensor, ranks: Ranks) -> CodedTable:
    n_added_bins = ranks.max(added.amax(1).long()).cpu()
    n_bins = np.append(table.n_bins[kept], n_added_bins.numpy())
    dtype = torch.uint8 if n_bins.max() <= torch.iinfo(torch.uint8).max else table.codes.dtype

    codes = added.new_empty((len(n_bins), added.shape[1]), dtype=dtype)
    for column, feature in enumerate(kept):
        codes[column] = table.codes[feature]
    codes[len(kept) :] = added

    is_categorical = np.append(table.is_categorical[kept], np.zeros(len(added), bool))
    bins = Bins.joined([_bins_of(table.bins, kept), _numbered_bins(n_added_bins, table.bins.lowest.dtype)])
    return CodedTable(codes, n_bins, is_categorical, bins)


def _bins_of(bins: Bins, features: list[int]) -> Bins:
    chosen = bins.first.new_tensor(features)
    n_bins = bins.first.diff()
    indices = ragged.indices(n_bins, chosen)
    first = torch.nn.functional.pad(n_bins[chosen].cumsum(0), (1, 0))
    return Bins(bins.lowest[indices], bins.highest[indices], first, bins.is_cut[chosen], bins.zero[chosen])


def _numbered_bins(n_bins: Tensor, dtype: torch.dtype) -> Bins:
    """Return the bins of columns whose values are the whole numbers from 1 to their `n_bins`."""
    values = ragged.spans(torch.ones_like(n_bins), n_bins).to(dtype)
    first = torch.nn.functional.pad(n_bins.cumsum(0), (1, 0))
    return Bins(values, values, first, is_cut=torch.zeros_like(n_bins, dtype=torch.bool), zero=torch.zeros_like(n_bins))
