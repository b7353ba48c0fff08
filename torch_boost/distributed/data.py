"""The training table of one rank among several: its own rows to predict, and its own columns to search."""

from copy import copy
from dataclasses import replace

import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data.rows import Rows
from torch_boost.data.sparse import Matrix, SparseMatrix, as_csr, dense
from torch_boost.data.table import Schema, Table
from torch_boost.distributed.columns import exchange
from torch_boost.distributed.group import Group
from torch_boost.distributed.search import DistributedBackend
from torch_boost.kernels.bins import Bins, find_bins
from torch_boost.kernels.interface import Backend
from torch_boost.learners.binned import BinNumbers, TreeTable
from torch_boost.learners.data import Data


class DistributedData(Data):
    """`n_rows` and `n_features` are the whole table's. All ranks must use it in the same way, at the same time."""

    fits_singly = True  # ranks cut batches by their own threads and memory, yet must send the same messages

    def __init__(
        self, group: Group, values: Matrix, sizes: list[int], schema: Schema, device: torch.device, backend: str
    ) -> None:
        """`values` are this rank's rows, and `sizes` every rank's number of them."""
        self.group = group
        self._sizes = sizes
        self._own = exchange(group, values, sizes, schema)
        predicted = values if len(values) else dense(values).new_zeros((1, schema.n_features))  # `of_all_rows` drops it
        super().__init__(Rows(predicted, schema, device, predicted), None, backend)
        self.n_rows = sum(sizes)
        self._local = Data.of(self._own.table, device, backend)

    def index_occurring_categories(self) -> None:
        """Do as `Data.recoded` does, for a schema with categories that no rank's rows have."""
        own = self._own
        self._local = self._local.recoded(self._own.table.schema)
        table = self._local._indexed
        assert table is not None
        by_rank = self.group.each(lambda: table.schema.categories[: len(own.features)])
        schema = Schema([found for part in by_rank for found in part])
        self._own = replace(own, schema=schema, table=table)
        self._indexed = Table(self.rows.values, schema)

    def _make_backend(self, n_classes: int) -> Backend:
        # Back ends round differently, and do not send the same messages.
        names = self.group.each(lambda: self._local.backend(n_classes).name)
        if len(set(names)) > 1:
            raise ValueError(f"The ranks search with different back ends, {names}. Pass the same backend to all.")
        return DistributedBackend(self._own, self._local.backend(n_classes))

    def _bin(self, max_bins: int) -> TreeTable:
        """Each rank bins its own columns, of which it has all the rows."""
        table = self._own.table
        bins = self.group.together(lambda: find_bins(table, max_bins, self.has_weight))
        table = self.group.together(lambda: Table(bins.numbered(table.values), table.schema))
        numbered = copy(self)
        numbered._own = replace(self._own, table=table)
        numbered._local = Data.of(table, self.device, self._wanted)
        numbered._backend = None
        self.backend_name = numbered.backend(2).name
        by_rank = self.group.each(lambda: bins if self._own.features else None)
        return BinNumbers(numbered, Bins.joined([part for part in by_rank if part is not None]))

    def beside(self, where: Tensor) -> Tensor:
        return self._own.beside(where)

    def of_all_rows(self, values: Tensor) -> Tensor:
        return self.group.joined(values[: self._sizes[self.group.rank]], self._sizes)

    def gathered(self, chosen: Tensor) -> Rows:
        edges = torch.tensor([0, *self._sizes], device="cpu").cumsum(0)
        sizes = torch.searchsorted(chosen, edges).diff().tolist()
        rank = self.group.rank
        own = self.rows[chosen.split(sizes)[rank] - edges[rank]].values
        if isinstance(self._own.table.values, SparseMatrix):
            values: Matrix = SparseMatrix.of(sparse.vstack(self.group.each(lambda: as_csr(own)), "csr")).to(self.device)
        else:
            values = self.group.joined(dense(own), sizes)
        return Rows(values, self.schema, self.device, values)
