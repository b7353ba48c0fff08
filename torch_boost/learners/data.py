"""The training table, with the indexes that all learners fitted on it share."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.conventions import for_training
from torch_boost.data.rows import Rows
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import Matrix, SparseMatrix, dense, iter_columns
from torch_boost.data.streams import batch_rows
from torch_boost.data.table import Table, report_identifiers
from torch_boost.kernels.backends import binned_backend_name, check_backend, is_numba, make_backend
from torch_boost.kernels.binning import BinSummary, find_bins
from torch_boost.kernels.bins import Bins, CodedTable
from torch_boost.kernels.coding import check_room_for_codes, coded_table
from torch_boost.kernels.cpu.runtime.threads import for_each, serial_torch, thread_count
from torch_boost.kernels.interface import Backend
from torch_boost.kernels.levels.binned import RowRanks
from torch_boost.kernels.trees import Grower, Sample, TreeParams
from torch_boost.learners.binned import BinCodes, BinNumbers, TreeTable
from torch_boost.learners.ranks import ONE_RANK, Ranks
from torch_boost.models.splits import Splits, values_beside

Result = TypeVar("Result")
CHUNK_CELLS = 2**16  # the numbers in a chunk of rows, which stays in the cache


class Data:
    """Each index is built when a learner first asks for it, so nets and third-party estimators cost no sort.

    Where several `ranks` share out the rows, this holds one rank's, of which there is at least one.
    """

    fits_singly = False  # whether the members of a batch must be fitted one by one
    routes_absent = False  # as a `TreeTable`

    def __init__(self, rows: Rows, table: Table | None, backend: str) -> None:
        check_backend(backend, rows.device)
        self.rows = rows
        self.schema = rows.schema
        self.device = rows.device
        self.n_rows, self.n_features = rows.shape
        self.ranks: Ranks = ONE_RANK
        self.has_weight: Tensor | None = None  # [rows]: those from which bins are found, if not all
        self.groups: np.ndarray | None = None  # [rows], integer codes: the rows that are held out together
        self._table = table
        self._indexed_schema = rows.schema  # as the back ends know it, without any categories that no row has
        self._has_reported_identifiers = table is not None  # encoding a table reports them

        self._wanted = backend
        self.on_cpu_kernels = is_numba(backend, self.device)
        self.backend_name = "torch"  # the back end that has searched this table, if any has
        self._backend: Backend | None = None
        self._binned: dict[int, TreeTable] = {}  # by `max_bins`
        self._coded: dict[int, CodedTable] = {}  # likewise

    @classmethod
    def of(cls, table: Table, device: torch.device, backend: str, given: Any = None) -> "Data":
        """Return `table` for training on `device`. Third-party estimators read `given`, by default its numbers."""
        rows = Rows(table.values if given is None else given, table.schema, device, table.values)
        return cls(rows, table, backend)

    def recoded(self, schema: Schema) -> "Data":
        """Return the same rows under a `schema` that has further categories."""
        values = for_training(schema.values(self.rows.given))
        data = Data.of(Table(values, schema), self.device, self._wanted, self.rows.given)
        data.rows.with_original_of(self.rows)
        data.has_weight = self.has_weight
        data.groups = self.groups
        data.index_occurring_categories()
        return data

    def index_occurring_categories(self) -> None:
        """Leave out of the codes any categories of the schema that no row of any rank has.

        The back ends number a column's categories by sorting it, so they must be told only of those that occur.
        """
        features = np.flatnonzero(self.schema.n_categories).tolist()
        if not features:
            return
        categories = [values.numpy() for values in self.schema.category_values()]

        def find_own() -> dict[int, np.ndarray]:
            occurs = {feature: np.zeros(len(categories[feature]), bool) for feature in features}
            for feature, cells in self._host_columns(features, "Finding categories"):
                occurs[feature] |= np.isin(categories[feature], cells)
            return occurs

        by_rank = self.ranks.each(find_own)
        occurring: list[np.ndarray | None] = [None] * self.n_features
        for feature in features:
            occurring[feature] = categories[feature][np.any([occurs[feature] for occurs in by_rank], 0)]
        self._indexed_schema = Schema(occurring)

    def _host_columns(self, features: list[int], title: str) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each of the `features` with its cells, whole or in parts. A stream's progress has the `title`."""
        return zip(features, iter_columns(self.table.values, features), strict=True)

    def like(self, values: Matrix, schema: Schema) -> "Data":
        """Return other columns of the same rows. `values` are this rank's rows."""
        data = Data.of(Table(values.to(torch.device("cpu")), schema), self.device, self._wanted)
        data.has_weight = self.has_weight
        return data

    @property
    def n_total_rows(self) -> int:
        """The number of rows of all ranks."""
        return self.n_rows if self._row_ranks is None else self._row_ranks.n_rows

    @property
    def _row_ranks(self) -> RowRanks | None:
        return cast(RowRanks, self.ranks) if self.ranks.are_several else None

    @property
    def table(self) -> Table:
        assert self._table is not None, "only third-party estimators were expected"
        return self._table

    @property
    def indexed_table(self) -> Table:
        """The table as the back ends know it."""
        return Table(self.table.values, self._indexed_schema)

    def report_identifiers(self) -> None:
        """Tell the user, once, that the identifiers are left out."""
        if not self._has_reported_identifiers:
            report_identifiers(self.schema)
        self._has_reported_identifiers = True

    def backend(self, n_classes: int) -> Backend:
        """Return the search. The first `n_classes` asked for sizes its index, which serves any number."""
        if self._backend is None:
            self._backend = self._make_backend(n_classes)
            self.backend_name = self._backend.name
        return self._backend

    def _make_backend(self, n_classes: int) -> Backend:
        return make_backend(self._wanted, self.indexed_table, self.device, n_classes)

    def for_trees(self, max_bins: int | None) -> TreeTable:
        """Return the table that trees with `max_bins` are grown on."""
        if max_bins is None:
            return self
        if max_bins not in self._binned:
            self._binned[max_bins] = self._bin(int(max_bins))  # a narrow NumPy integer would overflow
        return self._binned[max_bins]

    def _bin(self, max_bins: int) -> TreeTable:
        if not (self.on_cpu_kernels and self.is_sparse):
            codes = BinCodes(self.coded(max_bins), self._wanted, self._row_ranks)
            self.backend_name = codes.backend_name
            return codes

        table = self.indexed_table
        bins = find_bins(table, max_bins, self.has_weight)
        numbered = Data.of(Table(bins.numbered(table.values), table.schema), self.device, self._wanted)
        self.backend_name = numbered.backend(2).name
        return BinNumbers(numbered, bins)

    @property
    def has_round_kernels(self) -> bool:
        """Whether gradient boosting's rounds run on the Triton kernels."""
        return binned_backend_name(self._wanted, self.device) == "triton"

    def has_codes(self, max_bins: int) -> bool:
        """Say whether `coded` has been worked out."""
        return max_bins in self._coded

    def coded(self, max_bins: int) -> CodedTable:
        """Return the table as codes on the training device. Those of a sparse table are dense."""
        if max_bins not in self._coded:
            self.ranks.together(lambda: check_room_for_codes(self.n_rows, self._indexed_schema, self.device))
            bins = self._find_bins(int(max_bins))
            self._coded[max_bins] = self.ranks.together(
                lambda: coded_table(self.blocks("Binning"), self.n_rows, self._indexed_schema, bins, self.device)
            )
        return self._coded[max_bins]

    def _find_bins(self, max_bins: int) -> Bins:
        ranks = self.ranks
        has_weight = np.ones(self.n_rows, bool) if self.has_weight is None else self.has_weight.numpy(force=True)
        n_present = torch.tensor(np.count_nonzero(has_weight), device="cpu")
        first_row = int(ranks.count_before(n_present))
        own = BinSummary(self._indexed_schema, max_bins, int(ranks.sum(n_present)))
        ranks.together(lambda: own.with_blocks(self.blocks("Finding bins"), first_row, has_weight))

        sample = own.pop_sample()
        if ranks.any(torch.tensor(sample.dtype == torch.float64, device="cpu")):
            sample = sample.double()
        summary, *others = ranks.each(lambda: own)
        for other in others:
            summary.merge(other)
        summary.add_sample(ranks.joined(sample))
        return summary.bins()

    @property
    def is_sparse(self) -> bool:
        """Whether the table's numbers are held as a sparse matrix."""
        return isinstance(self.table.values, SparseMatrix)

    def blocks(self, title: str) -> Iterator[Tensor]:
        """Yield the table's numbers as dense blocks of rows, wherever they are. A stream's progress has the `title`."""
        values = self.table.values
        if isinstance(values, Tensor):
            yield values
            return
        step = batch_rows(self.n_features)
        for first in range(0, self.n_rows, step):
            yield values.dense(slice(first, first + step))

    def batches(self) -> Iterator[tuple[slice, Rows]]:
        """Yield `rows` for a model to predict, each batch with its span. A table in memory is one batch."""
        yield slice(None), self.rows

    def column(self, position: int) -> Tensor:
        """Return the numbers of one column of `rows` [rows, 1], on the training device."""
        values = self.rows.values if self._table is None else self._table.values
        return dense(values, columns=torch.tensor([position], device=values.device)).to(self.device)

    def grower(self, params: TreeParams, sample: Sample) -> Grower:
        """Return a function that grows an exact tree for each member."""
        return self.backend(params.n_classes or 2).grower(params, sample)

    def beside(self, where: Tensor) -> Tensor:
        """Return the values on either side of the thresholds [splits, 2] that an exact search has found."""
        return values_beside(self.table.values, where)

    def between_kernels(self) -> AbstractContextManager[None]:
        """Return the context for work in which short torch operations alternate with the CPU kernels."""
        return serial_torch() if self.on_cpu_kernels else nullcontext()

    def by_chunks(self, work: Callable[[slice], Result], width: int = 1) -> list[Result]:
        """Return `work` of each chunk of the rows, which have `width` numbers each.

        On the CPU a chunk stays in the cache through many torch operations, and the kernels' threads share the chunks.
        """
        if self.device.type != "cpu":
            return [work(slice(None))]

        chunks = self.chunks(width)
        results: dict[int, Result] = {}

        def on_chunk(number: int) -> None:
            with serial_torch(), torch.no_grad():
                results[number] = work(chunks[number])

        for_each(on_chunk, range(len(chunks)), thread_count(self.n_rows * width))
        return [results[number] for number in range(len(chunks))]

    def chunks(self, width: int = 1) -> list[slice]:
        """Cut the rows into chunks of about `CHUNK_CELLS`, which do not depend on the number of threads."""
        n_chunks = _round_up(self.n_rows * width / CHUNK_CELLS, 2)  # even, so that two threads end together
        min_rows = 64 * max(16, CHUNK_CELLS // (256 * width))
        chunk_rows = max(min_rows, _round_up(self.n_rows / n_chunks, 64))
        return [slice(start, min(start + chunk_rows, self.n_rows)) for start in range(0, self.n_rows, chunk_rows)]

    def splits(self, where: Tensor, set_sizes: Tensor, sets: Tensor, max_bins: int | None = None) -> Splits:
        """Return the splits that a search or a tree engine has found, with their thresholds."""
        beside = self.for_trees(max_bins).beside(where)
        splits = Splits.between(self._indexed_schema, where, beside, set_sizes, sets)
        if self._indexed_schema is not self.schema:
            splits.extend_categories(self.schema)
        return splits

    def searched_categories(self) -> list[Tensor]:
        """Return each feature's categories, as the back end numbers them."""
        return self._indexed_schema.category_values()

    @cached_property
    def n_categories(self) -> Tensor:
        """Each feature's number of categories, as the back end knows them; 0 for a numeric one."""
        return torch.from_numpy(self._indexed_schema.n_categories).to(self.device)

    def gathered(self, chosen: Tensor) -> Rows:
        """Return the rows with these ascending numbers, and those that any other ranks have chosen of theirs."""
        if not self.ranks.are_several:
            return self._chosen_rows(chosen)
        by_rank = self.ranks.each(lambda: dense(self._chosen_rows(chosen).values).cpu() if len(chosen) else None)
        values = torch.cat([part for part in by_rank if part is not None])
        return Rows(values, self.schema, self.device, values)

    def _chosen_rows(self, chosen: Tensor) -> Rows:
        return self.rows[chosen]

    def of_all_rows(self, values: Tensor) -> Tensor:
        """Return `values`, which were computed from `rows`, joined with those of ranks that share out the columns."""
        return values

    def of_own_rows(self, values: Tensor) -> Tensor:
        """Undo `of_all_rows`."""
        return values


def _round_up(value: float, multiple: int) -> int:
    return multiple * math.ceil(value / multiple)
