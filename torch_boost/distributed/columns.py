"""Exchanging rows for columns, so that each rank has all the rows of a few features."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from torch_boost.data.limits import check_memory
from torch_boost.data.sparse import Matrix, SparseMatrix
from torch_boost.data.table import Schema, Table
from torch_boost.distributed.group import Group, only
from torch_boost.kernels.interface import FEATURE
from torch_boost.models.splits import values_beside

EXCHANGED_CELLS = 2**22  # sent by a rank at once, which bounds the buffers on its device


@dataclass(frozen=True)
class OwnColumns:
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

    def owner(self, feature: int) -> int:
        """Return the rank that has a feature."""
        return feature * self.group.size // self.schema.n_features

    def places(self, features: Tensor) -> Tensor:
        """Return where `features` are in `table`; for another rank's, any place."""
        return (features - self.features.start).clamp(0, self.table.values.shape[1] - 1)

    def beside(self, where: Tensor) -> Tensor:
        """Return the values on either side of the splits `where` [splits, 5], from the ranks that have them."""
        here = where.clone()
        here[:, FEATURE] = self.places(where[:, FEATURE])
        (values,) = self.group.merged(only(self.owns(where[:, FEATURE]), values_beside(self.table.values, here)))
        return values


def exchange(group: Group, rows: Matrix, sizes: list[int], schema: Schema) -> OwnColumns:
    """Trade this rank's `rows` for its columns, which stay on the device that the rows were on."""
    edges = [-(-rank * schema.n_features // group.size) for rank in range(group.size + 1)]
    spans = [slice(*pair) for pair in pairwise(edges)]
    features = range(schema.n_features)[spans[group.rank]]
    own = Schema(schema.categories[spans[group.rank]] or [None])
    if isinstance(rows, SparseMatrix):
        return OwnColumns(group, schema, features, Table(_stored_cells(group, rows, sizes, spans), own))
    return OwnColumns(group, schema, features, Table(_all_cells(group, rows, sizes, spans), own))


def _stored_cells(group: Group, rows: SparseMatrix, sizes: list[int], spans: list[slice]) -> SparseMatrix:
    parts = group.together(lambda: [SparseMatrix(rows.csr[:, span]) for span in spans])
    n_cells = group.stacked(torch.tensor([len(part.data) for part in parts], device="cpu"))[:, group.rank].tolist()
    lengths = torch.cat(group.exchanged([part.indptr.diff() for part in parts], sizes)).cpu()
    indices = torch.cat(group.exchanged([part.indices for part in parts], n_cells)).cpu()
    data = torch.cat(group.exchanged([part.data for part in parts], n_cells)).cpu()
    lists = data.numpy(), indices.numpy(), pad(lengths.cumsum(0), (1, 0)).numpy()
    # Of SciPy's two classes, this is the one that keeps indices as narrow as they can be.
    return SparseMatrix.of(sparse.csr_matrix(lists, (sum(sizes), max(1, parts[group.rank].shape[1]))))


def _all_cells(group: Group, rows: Tensor, sizes: list[int], spans: list[slice]) -> Tensor:
    features = range(rows.shape[1])[spans[group.rank]]

    def allocate() -> Tensor:
        shape = (sum(sizes), max(1, len(features)))
        check_memory("Holding this rank's columns", shape[0] * shape[1] * rows.element_size(), rows.device)
        return rows.new_empty(shape) if features else rows.new_zeros(shape)

    values = group.together(allocate)
    step = max(1, EXCHANGED_CELLS // rows.shape[1])
    for first in range(0, max(sizes), step):
        places = [own[first : first + step] for own in values[:, : len(features)].split(sizes)]
        parts = group.exchanged([rows[first : first + step, span] for span in spans], [own.numel() for own in places])
        for place, part in zip(places, parts, strict=True):
            place.copy_(part.view(place.shape))
    return values
