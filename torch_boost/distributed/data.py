"""The training table of one rank among several: its own rows to predict, and its own columns to search."""

from copy import copy
from dataclasses import replace
from itertools import chain

import torch
from scipy import sparse
from torch import Tensor

from torch_boost.data.rows import Rows
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import Matrix, SparseMatrix, as_csr, dense
from torch_boost.data.table import Table
from torch_boost.distributed.columns import exchange
from torch_boost.distributed.group import Group
from torch_boost.distributed.search import DistributedBackend
from torch_boost.distributed.settings import check_same_backend
from torch_boost.ensembles.bagging import Bagging
from torch_boost.kernels.binning import find_bins
from torch_boost.kernels.bins import Bins
from torch_boost.kernels.interface import Backend
from torch_boost.learners.binned import BinNumbers, TreeTable
from torch_boost.learners.data import Data
from torch_boost.learners.interface import Learner
from torch_boost.learners.stump import StumpLearner
from torch_boost.learners.tree import TreeLearner
from torch_boost.learners.wrappers import WithClassWeightAndSeed


def works_by_columns(learner: Learner) -> bool:
    """Say whether `learner` can be fitted where no rank has all the features of a row."""
    if isinstance(learner, WithClassWeightAndSeed | Bagging):
        return works_by_columns(learner.learner)
    return isinstance(learner, StumpLearner | TreeLearner)


class DistributedData(Data):
    """`n_rows` and `n_features` are the whole table's. All ranks must use it in the same way, at the same time."""

    fits_singly = True  # ranks cut batches by their own threads and memory, yet must send the same messages

    def __init__(
        self, group: Group, values: Matrix, sizes: list[int], schema: Schema, device: torch.device, backend: str
    ) -> None:
        """`values` are this rank's rows, and `sizes` every rank's number of them."""
        self.group = group
        self._sizes = sizes
        self._columns = exchange(group, values, sizes, schema)
        if len(values) == 0:  # a rank without rows predicts a dummy, which `of_all_rows` drops
            values = dense(values).new_zeros((1, schema.n_features))
        super().__init__(Rows(values, schema, device, values), None, backend)
        self.n_rows = sum(sizes)
        self._local_data = Data.of(self._columns.table, device, backend)

    def index_occurring_categories(self) -> None:
        """Do as `Data.recoded` does, for a schema with categories that no rank's rows have."""
        self._local_data = self._local_data.recoded(self._columns.table.schema)
        table = self._local_data.indexed_table

        n_local = len(self._columns.features)
        by_rank = self.group.each(lambda: table.schema.categories[:n_local])
        schema = Schema(list(chain.from_iterable(by_rank)))
        self._columns = replace(self._columns, schema=schema, table=table)
        self._indexed_schema = schema

    def _make_backend(self, n_classes: int) -> Backend:
        # Back ends round differently, and do not send the same messages.
        check_same_backend(self.group.each(lambda: self._local_data.backend(n_classes).name))
        return DistributedBackend(self._columns, self._local_data.backend(n_classes))

    def _bin(self, max_bins: int) -> TreeTable:
        """Each rank bins its own columns, of which it has all the rows."""
        table = self._columns.table
        bins = self.group.together(lambda: find_bins(table, max_bins, self.has_weight))
        binned_table = self.group.together(lambda: Table(bins.numbered(table.values), table.schema))

        binned = copy(self)
        binned._columns = replace(self._columns, table=binned_table)
        binned._local_data = Data.of(binned_table, self.device, self._wanted)
        binned._backend = None
        self.backend_name = binned.backend(2).name

        by_rank = self.group.each(lambda: bins if self._columns.features else None)
        return BinNumbers(binned, Bins.joined([part for part in by_rank if part is not None]))

    def beside(self, where: Tensor) -> Tensor:
        return self._columns.beside(where)

    def of_all_rows(self, values: Tensor) -> Tensor:
        return self.group.joined(values[: self._sizes[self.group.rank]], self._sizes)

    def of_own_rows(self, values: Tensor) -> Tensor:
        return values.split(self._sizes)[self.group.rank]

    def like(self, values: Matrix, schema: Schema) -> Data:
        on_host = values.to(torch.device("cpu"))
        data = DistributedData(self.group, on_host, self._sizes, schema, self.device, self._wanted)
        data.has_weight = self.has_weight
        return data

    def gathered(self, chosen: Tensor) -> Rows:
        rank = self.group.rank
        first_rows = torch.tensor([0, *self._sizes], device="cpu").cumsum(0)
        n_chosen = torch.searchsorted(chosen, first_rows).diff().tolist()  # on each rank
        local_rows = chosen.split(n_chosen)[rank] - first_rows[rank]
        local_values = self.rows[local_rows].values

        if isinstance(self._columns.table.values, SparseMatrix):
            by_rank = self.group.each(lambda: as_csr(local_values))
            values: Matrix = SparseMatrix.of(sparse.vstack(by_rank, "csr")).to(self.device)
        else:
            values = self.group.joined(dense(local_values), n_chosen)
        return Rows(values, self.schema, self.device, values)
