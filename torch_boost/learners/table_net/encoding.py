"""Fitting the encoder that a batch's members share, as they share bins, and encoding the training rows once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from torch_boost.data.limits import free_bytes
from torch_boost.data.sparse import Matrix, column_blocks, dense
from torch_boost.learners.data import Data
from torch_boost.models.chunks import row_slices
from torch_boost.models.table_encoder import Encoded, TableEncoder

N_QUANTILES = 48
ROWS_PER_QUANTILE = 4  # at least, so that a small table's quantiles are not the table
SAMPLED_ROWS = 20_000  # from which the quantiles come
MAX_RANKED_COLUMNS = 256  # a wider table has only z-scores, or its first layer would be several times as large
MIN_CATEGORY_ROWS = 2  # of a member's own, for an embedding. A single row's would hold its target
MAX_EMBEDDED_CATEGORIES = 10_000  # of a column: every step updates the whole embedding table
COUNTED_CELLS = 2**22  # of the rows whose codes are counted at once
MAX_SPARSE_BYTES = 2**27  # of a sparse table that is made dense as a whole
LARGEST = 1e300  # beyond which a value counts as infinite, so that no sum or difference overflows


class MemberCodes(NamedTuple):
    """What a member's training rows say about each of the encoder's codes [..., codes]."""

    read_as: Tensor  # the code itself or, if too few of the rows have it, that of its column's other values
    counts: Tensor  # of the rows that are read as it
    log_counts: Tensor  # less the mean over its column's rows. Other values count as one row each


def fit_encoder(data: Data, features: Tensor) -> TableEncoder:
    """Return the encoder of these `features`, from the rows that have weight. Constant columns are left out."""
    X = data.rows.values
    rows = torch.arange(data.n_rows, device=data.device)
    if data.has_weight is not None:
        rows = rows[data.has_weight.to(data.device)]
    is_categorical = torch.from_numpy(data.schema.n_categories).to(data.device)[features] > 0

    numeric = features[~is_categorical]
    blocks = [_summary(block.double()) for _, block in column_blocks(X, rows, numeric)]
    summary = torch.cat(blocks, 1) if blocks else rows.new_zeros((5, 0), dtype=torch.float64)
    varies, has_missing, has_three_values = summary[2:].bool()

    ranked = numeric[has_three_values]
    if len(ranked) > MAX_RANKED_COLUMNS:
        ranked = ranked[:0]
    return TableEncoder(
        numeric_columns=numeric[varies],
        scaling=summary[:2, varies],
        flagged_columns=numeric[has_missing],
        ranked_columns=ranked,
        **_quantiles(X, rows, ranked),
        **_frequent_categories(X, rows, features[is_categorical]),
    )


def _summary(X: Tensor) -> Tensor:
    """Return [5, columns]: the mean, the spread, and whether it varies, is partly missing, and has three values."""
    is_missing = X.isnan()
    is_finite = X.abs() <= LARGEST
    n_finite = is_finite.sum(0).clamp(min=1)
    mean = (X.where(is_finite, 0.0) / n_finite).sum(0)
    centred = (X - mean).where(is_finite, 0.0)
    largest = centred.abs().amax(0)  # taken out of the squares, which might overflow
    spread = ((centred / largest).square().sum(0) / n_finite).sqrt() * largest

    lowest = X.where(~is_missing, math.inf).amin(0)
    highest = X.where(~is_missing, -math.inf).amax(0)
    has_missing = is_missing.any(0) & ~is_missing.all(0)
    has_three_values = (X.gt(lowest) & X.lt(highest)).any(0)
    return torch.stack([mean, spread.where(spread > 0, 1.0), lowest < highest, has_missing, has_three_values])


def _quantiles(X: Matrix, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
    """Return the encoder's `quantiles` and `normal_scores`. As with bins, they lie closest at a column's ends."""
    if len(rows) > SAMPLED_ROWS:
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0), device="cpu")
        rows = rows[order[:SAMPLED_ROWS].to(rows.device)]
    values = dense(X, rows, columns).double().T.clamp(-LARGEST, LARGEST)
    n_present = (~values.isnan()).sum(1, keepdim=True).clamp(min=1)
    values = values.nan_to_num(LARGEST).contiguous().sort(1).values

    n_quantiles = min(N_QUANTILES, max(3, len(rows) // ROWS_PER_QUANTILE))
    steps = torch.arange(n_quantiles, dtype=torch.float64, device=values.device)
    fractions = (math.pi / 2 * (steps + 1) / (n_quantiles + 1)).sin().square()
    quantiles = values.gather(1, (fractions * n_present).long())

    n_below = torch.searchsorted(values, quantiles)
    n_up_to = torch.searchsorted(values, quantiles, right=True).minimum(n_present)
    middle_rank = (n_below + n_up_to).double() / (2 * n_present)
    return {"quantiles": quantiles, "normal_scores": torch.special.ndtri(middle_rank)}


def _frequent_categories(X: Matrix, rows: Tensor, columns: Tensor) -> dict[str, Tensor]:
    """Return the encoder's `categorical_columns`, `categories` and `n_categories`."""
    lists = []
    for _, block in column_blocks(X, rows, columns):
        for column in block.double().T:
            categories, counts = column[~column.isnan()].unique(return_counts=True)
            frequent = counts.argsort(descending=True, stable=True)[:MAX_EMBEDDED_CATEGORIES]
            frequent = frequent[counts[frequent] >= MIN_CATEGORY_ROWS].sort().values
            lists.append(categories[frequent])

    n_categories = columns.new_tensor([len(categories) for categories in lists])
    width = max(map(len, lists), default=0)
    padded = columns.new_zeros((len(lists), max(width, 1)), dtype=torch.float64)
    for row, categories in zip(padded, lists, strict=True):
        if len(categories):
            row[: len(categories)] = categories
            row[len(categories) :] = categories[-1]

    is_used = n_categories > 0
    return {
        "categorical_columns": columns[is_used],
        "categories": padded[is_used],
        "n_categories": n_categories[is_used],
    }


class EncodedTable:
    """The training table as float32 inputs. It is encoded once if that fits in memory, and else as rows are drawn."""

    def __init__(self, data: Data, features: Tensor) -> None:
        encoder = fit_encoder(data, features)
        self.encoder = encoder
        self._X = data.rows.values
        n_categorical = len(encoder.categorical_columns)
        self.width = max(1, encoder.n_numbers + 2 * n_categorical)  # a row's size, in units of four bytes

        self._whole: Encoded | None = None
        max_bytes = MAX_SPARSE_BYTES if data.rows.is_sparse else free_bytes(data.device) / 4
        if 4 * data.n_rows * self.width <= max_bytes:
            parts = [self._encode(self._X[chunk]) for chunk in row_slices(self._X, 16 * self.width)]
            self._whole = Encoded(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))

    def __getitem__(self, rows: Tensor) -> Encoded:
        """Return the inputs of `rows` [..., rows] with the rows last, along which the network's operations run."""
        flat_rows = rows.flatten()
        if self._whole is None:
            encoded = self._encode(self._X[flat_rows])
        else:
            encoded = Encoded(*(tensor.index_select(0, flat_rows) for tensor in self._whole))
        return Encoded(*(tensor.unflatten(0, rows.shape).mT.contiguous() for tensor in encoded))

    def member_codes(self, training_rows: Tensor) -> MemberCodes:
        """Count the codes in a member's `training_rows`.

        A held-out row must not count towards its own category, or it would be predicted better than a new row.
        """
        encoder = self.encoder
        codes = torch.arange(encoder.n_codes, device=training_rows.device)
        counts = torch.zeros_like(codes)
        if encoder.n_codes:
            for rows in training_rows.unique().split(max(1, COUNTED_CELLS // self._X.shape[1])):
                counts += encoder.codes(self._X[rows]).flatten().bincount(minlength=encoder.n_codes)

        sizes = encoder.n_categories + 1
        other_values = (sizes.cumsum(0) - 1).repeat_interleave(sizes)
        read_as = codes.where(counts >= MIN_CATEGORY_ROWS, other_values)
        counts = torch.zeros_like(counts).index_add_(0, read_as, counts).double()

        log_counts = counts.log().where(read_as != other_values, 0.0)
        by_column = sizes.tolist()
        for column_logs, column_counts in zip(log_counts.split(by_column), counts.split(by_column), strict=True):
            column_logs -= column_logs @ column_counts / column_counts.sum()
        return MemberCodes(read_as, counts, log_counts)

    def _encode(self, X: Matrix) -> Encoded:
        numbers, codes = self.encoder(X)
        return Encoded(numbers.float(), codes)
