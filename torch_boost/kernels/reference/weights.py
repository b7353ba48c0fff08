"""Boosting weights kept as logarithms, which no number of rounds can overflow or round to zero."""

from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from torch_boost.data.sorted import ROW_BITS, SortedColumns
from torch_boost.kernels.interface import CUT, FEATURE, MISSING_LEFT, SplitInfo, quantise_logs

Search = Callable[[Tensor, Tensor], SplitInfo]  # of fixed-point weights and labels


class LogWeights:
    """`BoostedWeights` that search afresh in every round."""

    xp: ModuleType = torch

    def __init__(self, search: Search, columns: SortedColumns, log_weights: Tensor, labels: Tensor) -> None:
        self._search = search
        self._columns = columns
        self._log_weights = log_weights
        self._labels = labels

    def best_splits(self) -> SplitInfo:
        self._splits = self._search(quantise_logs(self._log_weights), self._labels)
        return self._splits

    def goes_right(self) -> Tensor:
        """Say which rows the last splits send right [members, rows]."""
        return ~rows_going_left(self._columns, self._splits)

    def scale(self, log_factors: Tensor, running: Tensor) -> None:
        self.scale_sides(log_factors, self.goes_right())

    def scale_sides(self, log_factors: Tensor, goes_right: Tensor) -> None:
        """As `scale`, for a split that is given by its rows."""
        cells = goes_right.long() * log_factors.shape[-1] + self._labels
        self._log_weights = scaled(self._log_weights, log_factors, cells)

    def log_weights(self) -> Tensor:
        return self._log_weights


def scaled(log_weights: Tensor, log_factors: Tensor, cells: Tensor) -> Tensor:
    """Add to each row the entry of `log_factors` [members, leaves, classes] that its `leaf * classes + class` names."""
    log_weights = log_weights + log_factors.flatten(1).gather(1, cells)
    return log_weights - log_weights.amax(1, keepdim=True)  # the rows that matter stay near 0, where floats are dense


def rows_going_left(columns: SortedColumns, splits: SplitInfo) -> Tensor:
    """Return which rows each split sends left [members, rows]. Rows without weight may go either way."""
    feature = splits.where[..., FEATURE].clamp(min=0)
    order = columns.order[feature]
    positions = torch.arange(order.shape[-1], device=order.device)
    left = positions < splits.where[..., CUT, None]

    max_categories = splits.left_categories.shape[-1]
    if max_categories:
        ends_value = (order >= 0).long()
        category = (ends_value.cumsum(-1) - ends_value).clamp(max=max_categories - 1)
        left |= splits.left_categories.gather(-1, category)

    is_present = positions < columns.n_present[feature][..., None]
    left = torch.where(is_present, left, splits.where[..., MISSING_LEFT, None] == 1)
    return torch.empty_like(left).scatter_(-1, (order & ROW_BITS).long(), left)
