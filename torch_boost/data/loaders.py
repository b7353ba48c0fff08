"""A torch Dataset or DataLoader of `(X, y)` as one table."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from torch_boost.data.limits import check_memory

BATCH_ROWS = 4096


def unpack(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """Return the features, targets and weights of a Dataset or DataLoader, and any other arguments unchanged."""
    if not isinstance(X, Dataset | DataLoader):
        return X, y, sample_weight
    if y is not None:
        raise ValueError("A Dataset or DataLoader brings its own targets. Leave y out.")
    if sample_weight is not None and isinstance(X, DataLoader):
        raise ValueError("A DataLoader may reorder rows. Let it yield (X, y, weight), and leave sample_weight out.")

    batches = _read_batches(X)
    _check_batches(batches)
    features, targets, *weights = map(_concatenate, zip(*batches, strict=True))

    if not weights:
        return features, targets, sample_weight
    if sample_weight is not None:
        raise ValueError("The Dataset yields weights, so leave sample_weight out.")
    return features, targets, weights[0]


def _read_batches(source: Dataset | DataLoader) -> list[Any]:
    if isinstance(source, DataLoader):
        return list(source)
    if type(source) is TensorDataset:  # a subclass may transform its rows
        return [source.tensors]
    # A loader without a generator draws from the global one, which a net in another thread may be using.
    return list(DataLoader(source, BATCH_ROWS, generator=torch.Generator()))


def _check_batches(batches: list[Any]) -> None:
    if not batches:
        raise ValueError("X has no rows: the Dataset or DataLoader is empty.")

    lengths = {len(batch) if isinstance(batch, tuple | list) else 0 for batch in batches}
    if lengths not in ({2}, {3}):
        raise ValueError("A Dataset or DataLoader must yield (X, y) or (X, y, weight).")
    if not all(isinstance(batch[0], Tensor) and batch[0].ndim == 2 for batch in batches):
        raise ValueError("Each row of a Dataset or DataLoader must be one vector of features: a tensor or an array.")


def _concatenate(parts: Sequence[Any]) -> Any:
    if not isinstance(parts[0], Tensor):
        return [label for part in parts for label in part]
    if len(parts) == 1:
        return parts[0]

    if len({part.shape[1:] for part in parts}) > 1:
        raise ValueError("The batches of the DataLoader differ in their number of columns.")
    check_memory("Joining the batches", sum(part.nbytes for part in parts), parts[0].device)
    return torch.cat([part.detach() for part in parts])
