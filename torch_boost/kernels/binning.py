"""Finding the bins of a table, as `bins.py` defines them.

Only rows that have weight count, each once, and the target is never looked at. Distinct values are counted over all
those rows. The fractions come from a hashed sample of them, if there are many and the sample needs cutting.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from torch_boost.data.limits import check_memory
from torch_boost.data.schema import Schema
from torch_boost.data.sparse import SparseMatrix
from torch_boost.data.table import Table
from torch_boost.kernels.bins import Bins, bin_fractions
from torch_boost.kernels.cpu.draws import draw_by_hash
from torch_boost.kernels.cpu.index.sorting import sorted_present
from torch_boost.kernels.cpu.runtime.threads import for_each, serial_torch, thread_count
from torch_boost.kernels.hashing import Stream

Result = TypeVar("Result")

SAMPLE_ROWS = 2**18  # of which ten lie in the outermost of 255 bins
_MAX_SHIFT = 4  # distinct values
_MIN_FLOAT32_STEPS = 4
_COLUMNS_AT_ONCE = 8
_PROBED_ROWS = 2**11  # which show of most columns that they must be cut


class ColumnBins(NamedTuple):
    """One column's bins, in ascending order."""

    lowest: np.ndarray  # each bin's minimum and maximum
    highest: np.ndarray
    is_cut: bool


class ValueCounts(NamedTuple):
    """A column's distinct values in ascending order, and how many rows have each."""

    values: np.ndarray
    counts: np.ndarray

    def merged(self, other: "ValueCounts") -> "ValueCounts":
        values = np.union1d(self.values, other.values)
        counts = np.zeros(len(values), np.int64)
        for part in (self, other):
            counts[values.searchsorted(part.values)] += part.counts
        return ValueCounts(values, counts)


class BinSummary:
    """What decides the bins, of some of a dense table's rows: their part of the sample, and counts of their values.

    A column is counted only until its sample shows that it must be cut, so a summary stays small. However the rows
    are divided among blocks and summaries, the merged summary gives the same bins. It can be pickled.
    """

    def __init__(self, schema: Schema, max_bins: int, n_rows: int) -> None:
        """`n_rows` counts the rows that have weight, in the whole table."""
        self._n_features = schema.n_features
        self._features = np.flatnonzero(schema.n_categories == 0).tolist()
        self._max_bins = max_bins
        self._n_rows = n_rows
        self._samples: list[Tensor] = []  # each [rows, features], on the CPU

        # Of the columns that may stay uncut: the distinct values in the sample, and the counts in all rows.
        counted = self._features if n_rows > SAMPLE_ROWS else []
        no_values = np.empty(0, np.float32)
        self._sampled = dict.fromkeys(counted, no_values)
        self._counts = dict.fromkeys(counted, ValueCounts(no_values, np.empty(0, np.int64)))

    def add(self, values: Tensor, first_row: int, has_weight: Tensor | None = None) -> None:
        """Take in a block [rows, features] that follows `first_row` rows with weight. `has_weight` marks its own."""
        rows = _marked_rows(has_weight)
        sampled_rows = _sampled_rows(rows, len(values), first_row, self._n_rows)
        with serial_torch():
            sample = values if sampled_rows is None else values.index_select(0, sampled_rows.to(values.device))
            sample = sample.cpu()
        self._samples.append(sample)

        for part in (sample[:_PROBED_ROWS], sample[_PROBED_ROWS:]):
            for feature, found in _map_columns(_count_values, part, list(self._counts)).items():
                self._note_sampled(feature, found.values)
        for feature, by_part in _map_parts(_count_values, values, rows, list(self._counts), SAMPLE_ROWS).items():
            self._counts[feature] = reduce(ValueCounts.merged, by_part, self._counts[feature])

    def with_blocks(self, blocks: Iterable[Tensor], first_row: int, has_weight: np.ndarray) -> "BinSummary":
        """`add` consecutive blocks, all of whose rows `has_weight` covers, and return this summary."""
        for block in blocks:
            own, has_weight = np.split(has_weight, [len(block)])
            self.add(block, first_row, torch.from_numpy(own))
            first_row += int(np.count_nonzero(own))
        return self

    def pop_sample(self) -> Tensor:
        """Remove the sampled rows, and return them. They are most of a summary, and travel best as a tensor."""
        samples = self._samples
        self._samples = []
        with serial_torch():  # one block in float64 makes the whole table so
            return samples[0] if len(samples) == 1 else torch.cat(samples)

    def add_sample(self, sample: Tensor) -> None:
        """Put back rows that `pop_sample` has removed."""
        self._samples.append(sample)

    def merge(self, other: "BinSummary") -> None:
        """Take in the summary of other rows of the same table."""
        self._samples += other._samples
        for feature in list(self._counts):
            if feature in other._counts:
                self._counts[feature] = self._counts[feature].merged(other._counts[feature])
                self._note_sampled(feature, other._sampled[feature])
            else:
                self._stop_counting(feature)

    def bins(self) -> Bins:
        """Return the table's bins, once all its rows have been taken in."""
        sample = self.pop_sample()
        self.add_sample(sample)

        uncounted = [feature for feature in self._features if feature not in self._counts]
        columns = _map_columns(lambda cells: _bin_column(_count_values(cells), self._max_bins), sample, uncounted)
        for feature, counts in self._counts.items():
            columns[feature] = _bin_column(counts, self._max_bins)
        return _gather_columns(columns, self._n_features, sample.dtype)

    def _note_sampled(self, feature: int, values: np.ndarray) -> None:
        self._sampled[feature] = np.union1d(self._sampled[feature], values)
        if len(self._sampled[feature]) > self._max_bins:
            self._stop_counting(feature)

    def _stop_counting(self, feature: int) -> None:
        del self._sampled[feature]
        del self._counts[feature]


def find_bins(table: Table, max_bins: int, has_weight: Tensor | None = None) -> Bins:
    """Return the bins of a table, by the rows that `has_weight` [rows] marks; by default, by all."""
    values = table.values
    if isinstance(values, SparseMatrix):
        return _sparse_bins(values, table.schema, max_bins, _marked_rows(has_weight))
    # Any binned form takes at least this much, which is known before the work.
    check_memory(f"Binning {len(values):,} x {values.shape[1]:,} values", 2 * values.numel(), values.device)
    is_present = np.ones(len(values), bool) if has_weight is None else has_weight.numpy(force=True)
    summary = BinSummary(table.schema, max_bins, int(np.count_nonzero(is_present)))
    return summary.with_blocks([values], 0, is_present).bins()


def _marked_rows(mask: Tensor | None) -> Tensor | None:
    """Return the indices of the rows that `mask` marks, on the CPU, or None if that is all of them."""
    if mask is None or mask.all():
        return None
    return mask.cpu().nonzero()[:, 0]


def _sampled_rows(rows: Tensor | None, block_rows: int, first_row: int, n_rows: int) -> Tensor | None:
    """Return which of a block's `rows` are in the sample: about `SAMPLE_ROWS` of `n_rows`, by their numbers alone."""
    if n_rows <= SAMPLE_ROWS:
        return rows

    numbers = range(first_row, first_row + (block_rows if rows is None else len(rows)))
    sample = torch.from_numpy(draw_by_hash(int(Stream.BINS), numbers, limit=2**63 * SAMPLE_ROWS // n_rows))
    with serial_torch():
        return sample if rows is None else rows[sample]


def _sparse_bins(values: SparseMatrix, schema: Schema, max_bins: int, rows: Tensor | None) -> Bins:
    """Return the bins of the columns that are cut. One that the sample leaves uncut may have rare values."""
    n_stored = np.bincount(values.csr.indices, minlength=schema.n_features)
    may_be_cut = (schema.n_categories == 0) & (n_stored >= max_bins)
    n_rows = len(values) if rows is None else len(rows)

    sample = _sampled_rows(rows, len(values), 0, n_rows)
    columns = _cut_sparse_columns(values, sample, np.flatnonzero(may_be_cut), max_bins)
    if n_rows > SAMPLE_ROWS:
        may_be_cut[list(columns)] = False
        columns |= _cut_sparse_columns(values, rows, np.flatnonzero(may_be_cut), max_bins)

    bins = _gather_columns(columns, schema.n_features, values.dtype)
    for feature in columns:
        bins.zero[feature] = (bins.edges(feature) < 0).sum()
    return bins


def _cut_sparse_columns(
    values: SparseMatrix, rows: Tensor | None, features: np.ndarray, max_bins: int
) -> dict[int, ColumnBins]:
    """Return the bins of those `features` that must be cut, by all or some `rows`."""
    columns: dict[int, ColumnBins] = {}
    if not len(features):
        return columns
    selected = values if rows is None else values[rows]
    csc = selected.csr[:, features].tocsc()
    for index, feature in enumerate(features.tolist()):
        cells = csc.data[csc.indptr[index] : csc.indptr[index + 1]]
        column = _bin_column(_count_values(cells, n_implicit_zeros=len(selected) - len(cells)), max_bins)
        if column.is_cut:
            columns[feature] = column
    return columns


def _map_columns(work: Callable[[np.ndarray], Result], values: Tensor, features: Sequence[int]) -> dict[int, Result]:
    """Return `work` of the cells of each of the `features`."""
    by_part = _map_parts(work, values, None, features, part_rows=max(1, len(values)))
    return {feature: result for feature, (result,) in by_part.items()}


def _map_parts(
    work: Callable[[np.ndarray], Result], values: Tensor, rows: Tensor | None, features: Sequence[int], part_rows: int
) -> dict[int, list[Result]]:
    """Return `work` of the cells that each of the `features` has in each part of all or some `rows`, in any order."""
    n_rows = len(values) if rows is None else len(rows)
    parts = [slice(first, first + part_rows) for first in range(0, max(1, n_rows), part_rows)]
    results: dict[int, list[Result]] = {feature: [] for feature in features}

    def on_block(block: tuple[slice, Sequence[int]]) -> None:
        part, group = block
        columns = _read_columns(values[part], None, group) if rows is None else _read_columns(values, rows[part], group)
        for feature, cells in zip(group, columns, strict=True):
            results[feature].append(work(cells))

    n_threads = thread_count(n_rows * len(features))
    for_two_blocks_each = len(parts) * len(features) // (2 * n_threads)
    step = max(1, min(_COLUMNS_AT_ONCE, for_two_blocks_each))
    groups = [features[first : first + step] for first in range(0, len(features), step)]
    for_each(on_block, product(parts, groups), n_threads)
    return results


def _read_columns(values: Tensor, rows: Tensor | None, features: Sequence[int]) -> Iterable[np.ndarray]:
    """Return some neighbouring columns on the host. Read together, they pass over the table's memory once."""
    columns = torch.tensor(features, device=values.device)
    with serial_torch():
        block = values.index_select(1, columns) if rows is None else values[rows.to(values.device)[:, None], columns]
        return block.T.contiguous().cpu().numpy()


def _count_values(cells: np.ndarray, n_implicit_zeros: int = 0) -> ValueCounts:
    values = sorted_present(cells)
    if n_implicit_zeros:
        values = np.insert(values, values.searchsorted(0), 0)
    starts = np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))
    counts = np.diff(starts, append=len(values))
    values = values[starts] + 0  # without a negative zero
    if n_implicit_zeros:
        counts[values.searchsorted(0)] += n_implicit_zeros - 1
    return ValueCounts(values, counts)


def _bin_column(column: ValueCounts, max_bins: int) -> ColumnBins:
    values, counts = column
    if len(values) <= max_bins:
        return ColumnBins(values, values, is_cut=False)

    ends = counts.cumsum()
    middles = ends - counts / 2
    firsts = middles.searchsorted(ends[-1] * bin_fractions(max_bins))
    firsts = np.unique(_off_float32_ties(firsts[firsts < len(values)], values))
    lasts = np.append(firsts[1:], len(values)) - 1
    return ColumnBins(values[firsts], values[lasts], is_cut=True)


def _off_float32_ties(firsts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Move a bin's first value up a little, where float32 has no room for a threshold below it.

    A float32 copy of the table, which is what an exported model reads, then falls into the same bins. Where float32 is
    too coarse for the whole neighbourhood, as for timestamps, the bin stays as it is.
    """
    if values.dtype == np.float32:
        return firsts
    candidates = np.minimum(firsts[:, None] + np.arange(_MAX_SHIFT + 1), len(values) - 1)
    low = values[candidates - 1]
    high = values[candidates]
    with np.errstate(over="ignore", invalid="ignore"):
        is_apart = high - low > _MIN_FLOAT32_STEPS * np.finfo(np.float32).eps * np.abs(high)
    is_apart |= np.isinf(high)
    is_apart[firsts == 0] = True
    return candidates[np.arange(len(firsts)), is_apart.argmax(1)]  # with none apart, argmax is 0


def _gather_columns(columns: dict[int, ColumnBins], n_features: int, dtype: torch.dtype) -> Bins:
    """Put the bins of some of a table's columns end to end."""
    no_values = torch.empty(0, dtype=dtype, device="cpu").numpy()
    lowest = [no_values]
    highest = [no_values]
    n_bins = np.zeros(n_features + 1, np.int64)
    is_cut = np.zeros(n_features, bool)
    for feature in sorted(columns):
        column = columns[feature]
        lowest.append(column.lowest)
        highest.append(column.highest)
        n_bins[feature + 1] = len(column.lowest)
        is_cut[feature] = column.is_cut

    return Bins(
        lowest=torch.from_numpy(np.concatenate(lowest)),
        highest=torch.from_numpy(np.concatenate(highest)),
        first=torch.from_numpy(n_bins.cumsum()),
        is_cut=torch.from_numpy(is_cut),
        zero=torch.zeros(n_features, dtype=torch.int64, device="cpu"),
    )
