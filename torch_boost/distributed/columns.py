"""Exchanging rows for columns, so that each rank has all the rows of a few features."""

from dataclasses import dataclass

import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data.limits import check_memory
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import Matrix, SparseMatrix
from torch_boost.data.table import Table
from torch_boost.distributed.group import Group
from torch_boost.distributed.messages import zeroed_outside
from torch_boost.kernels.interface import FEATURE
from torch_boost.models.splits import values_beside

EXCHANGED_CELLS = 2**22  # sent by a rank at once, which bounds the buffers on its device


@dataclass(frozen=True)
class LocalColumns:
    """This rank's features. Lower ranks have lower features, so the first rank with a tie has the first feature.

    A rank beyond the last feature has one constant column, which never splits.
    """

    group: Group
    schema: Schema  # of all the features
    features: range
    table: Table  # all the rows of `features`

    def owns(self, features: Tensor) -> Tensor:
        """Say which of `features` are this rank's."""
        return (features >= self.features.start) & (features < self.features.stop)

    def local_indices(self, features: Tensor) -> Tensor:
        """Return the columns of `table` that hold `features`; for another rank's feature, any column."""
        return (features - self.features.start).clamp(0, self.table.values.shape[1] - 1)

    def with_local_features(self, where: Tensor) -> Tensor:
        """Return a copy of the splits `where` [splits, 5] that names columns of `table`."""
        local_where = where.clone()
        local_where[:, FEATURE] = self.local_indices(where[:, FEATURE])
        return local_where

    def beside(self, where: Tensor) -> Tensor:
        """Return the values on either side of the splits `where` [splits, 5], from the ranks that have them."""
        local_values = values_beside(self.table.values, self.with_local_features(where))
        is_local = self.owns(where[:, FEATURE])
        (values,) = self.group.merged(zeroed_outside(is_local, local_values))
        return values


def exchange(group: Group, rows: Matrix, sizes: list[int], schema: Schema) -> LocalColumns:
    """Trade this rank's `rows` for its columns, which stay on the device that the rows were on.

    `sizes` holds each rank's number of rows.
    """
    spans = group.even_spans(schema.n_features)
    if isinstance(rows, SparseMatrix):
        values: Matrix = _exchange_sparse(group, rows, sizes, spans)
    else:
        values = _exchange_dense(group, rows, sizes, spans)

    span = spans[group.rank]
    local_schema = Schema(schema.categories[span] or [None])
    return LocalColumns(group, schema, range(span.start, span.stop), Table(values, local_schema))


def _exchange_sparse(group: Group, rows: SparseMatrix, sizes: list[int], spans: list[slice]) -> SparseMatrix:
    outgoing = group.together(lambda: [SparseMatrix(rows.csr[:, span]) for span in spans])
    n_outgoing = torch.tensor([len(part.data) for part in outgoing], device="cpu")
    n_incoming = group.stacked(n_outgoing)[:, group.rank].tolist()

    row_lengths = torch.cat(group.exchanged([part.indptr.diff() for part in outgoing], sizes)).cpu()
    indices = torch.cat(group.exchanged([part.indices for part in outgoing], n_incoming)).cpu()
    data = torch.cat(group.exchanged([part.data for part in outgoing], n_incoming)).cpu()

    indptr = pad(row_lengths.cumsum(0), (1, 0))
    shape = (sum(sizes), max(1, outgoing[group.rank].shape[1]))
    # Of SciPy's two classes, this is the one that keeps indices as narrow as they can be.
    return SparseMatrix.of(sparse.csr_matrix((data.numpy(), indices.numpy(), indptr.numpy()), shape))


def _exchange_dense(group: Group, rows: Tensor, sizes: list[int], spans: list[slice]) -> Tensor:
    n_local = spans[group.rank].stop - spans[group.rank].start

    def allocate() -> Tensor:
        shape = (sum(sizes), max(1, n_local))
        check_memory("Holding this rank's columns", shape[0] * shape[1] * rows.element_size(), rows.device)
        return rows.new_empty(shape) if n_local else rows.new_zeros(shape)

    values = group.together(allocate)
    rows_by_rank = values[:, :n_local].split(sizes)
    rows_at_once = max(1, EXCHANGED_CELLS // rows.shape[1])
    for first in range(0, max(sizes), rows_at_once):
        chunk = slice(first, first + rows_at_once)
        outgoing = [rows[chunk, span] for span in spans]
        destinations = [rank_rows[chunk] for rank_rows in rows_by_rank]
        incoming = group.exchanged(outgoing, [destination.numel() for destination in destinations])
        for destination, cells in zip(destinations, incoming, strict=True):
            destination.copy_(cells.view(destination.shape))
    return values
